import subprocess
import sys

from facetracks.transforms.indexing import warm_up

# Prints the kernels that indexing loads, or loads with another signature, after the warm-up.
SCRIPT = """
import gc, sys, numba
from facetracks import Settings
from facetracks.transforms.indexing import warm_up
from tests.support.commands import run_steps

def count_signatures():
    kernels = (item for item in gc.get_objects() if type(item) is numba.core.registry.CPUDispatcher)
    return {(kernel.py_func.__module__, kernel.__name__, len(kernel.signatures)) for kernel in kernels}

warm_up.warm_up()
warm_up.warm_up_row_kernels()
counts = count_signatures()
run_steps(sys.argv[1], sys.argv[2], Settings())
print(sorted(name for module, name, count in count_signatures() - counts if count and module.startswith("facetracks")))
"""


def test_warm_up_covers_the_kernels_of_indexing(sample_video, tmp_path):
    assert subprocess.check_output([sys.executable, "-c", SCRIPT, sample_video, tmp_path], text=True) == "[]\n"


def test_warm_up_leaves_blas_unloaded_and_importable():
    program = f"import sys, {warm_up.__name__} as module; module.warm_up(); print('scipy.linalg' in sys.modules)"
    warm_up.warm_up()  # fills the cache, since the compiler may import anything

    output = subprocess.check_output([sys.executable, "-c", f"{program}; import scipy.linalg.cython_blas"], text=True)

    assert output == "False\n"
