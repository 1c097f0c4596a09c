"""Import rules that keep the packages layered, and start-up fast."""

import ast
import graphlib
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.support.commands import ROOT

LAYERS = ("models", "transforms", "pipelines")


def list_imports():
    """Yield each source module's path components, and each module or name that it imports."""
    for layer in LAYERS:
        for path in (ROOT / layer).rglob("*.py"):
            components = path.relative_to(ROOT).with_suffix("").parts
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom):
                    yield from ((components, f"{node.module}.{alias.name}") for alias in node.names)
                elif isinstance(node, ast.Import):
                    yield from ((components, alias.name) for alias in node.names)


def test_imports_run_one_way_without_cycles():
    dependencies = defaultdict(set)
    for components, imported_name in list_imports():
        package, *imported_components = imported_name.split(".")
        if package == "facetracks" and imported_components[0] in LAYERS:
            assert LAYERS.index(imported_components[0]) <= LAYERS.index(components[0]), (components, imported_name)
            dependencies[components[:2]] |= {tuple(imported_components[:2])} - {components[:2]}

    assert len(list(graphlib.TopologicalSorter(dependencies).static_order())) > 20  # raises CycleError


def test_subpackages_of_transforms_import_no_beam():
    importers = {components for components, name in list_imports() if name.startswith("apache_beam")}

    subpackage_modules = {path[1:] for path in importers if path[0] == "transforms" and len(path) > 2}
    assert {module for module in subpackage_modules if module[0] != "execution"} == {("storage", "remote")}
    assert not any(path[0] == "models" for path in importers)


@pytest.mark.parametrize(
    ("module", "absent_modules"),
    [
        ("models.detection.cascade", "apache_beam av torch"),
        ("transforms.indexing.steps", "apache_beam torch scipy.special"),
        ("pipelines.cli.main", "numpy"),
        ("pipelines.detect", "apache_beam av cv2 numba onnxruntime"),
        ("transforms.stills.detection", "apache_beam av pyarrow PIL"),
        ("pipelines.index", "apache_beam av cv2 numba onnxruntime"),
        ("transforms.index_videos", "av cv2 numba"),
        ("transforms.query.database", "numba apache_beam"),
    ],
)
def test_module_imports_only_what_it_needs(module, absent_modules):
    program = f"import sys, facetracks.{module}; print(*sys.modules)"

    result = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True)

    assert not set(result.stdout.split()) & set(absent_modules.split())
