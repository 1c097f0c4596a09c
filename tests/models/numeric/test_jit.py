import os
import subprocess
import sys

import pytest

KERNEL_MODULE = """
from constants import STEP
from facetracks.models.numeric.jit import jit_helper, jit_kernel

@jit_helper
def get_step():
    return STEP

@jit_kernel
def add_step(value):
    return value + get_step()
"""


def write_modules(directory, step):
    (directory / "kernels.py").write_text(KERNEL_MODULE)
    (directory / "constants.py").write_text(f"STEP = {step}\n")


def run_kernel(directory, environment=None):
    """Return `add_step(1)` and the number of cache hits, from a new process."""
    script = "from kernels import add_step; print(add_step(1), len(add_step.stats.cache_hits))"
    output = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=directory, env=environment, text=True)
    return tuple(map(int, output.split()))


@pytest.mark.parametrize("is_user_cache_writable", [True, False])
def test_jit_kernel_runs_in_read_only_installation(tmp_path, is_user_cache_writable):
    installation_directory = tmp_path / "installation"
    installation_directory.mkdir()
    write_modules(installation_directory, step=1)
    # A regular file at a directory's path makes it unwritable even for root.
    (installation_directory / "__pycache__").touch()
    user_cache = tmp_path / "cache"
    if is_user_cache_writable:
        user_cache.mkdir()
    else:
        user_cache.touch()
    environment = os.environ | {"XDG_CACHE_HOME": str(user_cache), "NUMBA_CACHE_DIR": ""}

    first_run = run_kernel(installation_directory, environment)
    second_run = run_kernel(installation_directory, environment)

    assert first_run == (2, 0)
    assert second_run == (2, 1 if is_user_cache_writable else 0)


def test_cached_kernel_loads_without_compiler_modules(tmp_path):
    write_modules(tmp_path, step=1)
    run_kernel(tmp_path)
    script = "import sys; from kernels import add_step; print(add_step(1), 'numba.np.linalg' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True) == "2 False\n"


def test_jit_kernel_recompiles_when_imported_constant_changes(tmp_path):
    write_modules(tmp_path, step=1)
    assert run_kernel(tmp_path) == (2, 0)

    (tmp_path / "constants.py").write_text("STEP = 2\n")

    assert run_kernel(tmp_path) == (3, 0)


def test_log_compilation_reports_only_first_run(tmp_path):
    write_modules(tmp_path, step=1)
    script = "from kernels import *; from facetracks.models.numeric import jit; "
    script += "jit.log_compilation(lambda: print('callback'))(add_step)(1)"

    first_output, second_output = (
        subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, stderr=subprocess.STDOUT, text=True)
        for _ in range(2)
    )

    assert first_output.count("Compiling") == first_output.count("callback") == 1
    assert second_output == ""
