"""Imports point down the layers and form no cycle, and importing changes nothing."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"_backend"},
    {"_numerics", "_results"},
    {"_ridge", "kernels"},
    {"_model"},
    {"_theory", "free"},
    {"_simulation"},
    {"_forecast", "_exponents", "scaling", "_sweep"},
    {"_cli", "plot", "_files", "_datasets", "__main__"},
]
HEIGHT = {folder: height for height, folders in enumerate(LAYERS) for folder in folders}


def imports():
    """For each module of the package, the others that it imports anywhere."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "sdrm").rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        names = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                children = {f"{node.module}.{alias.name}" for alias in node.names}
                names |= {child if child in paths else node.module for child in children}
        graph[module] = names & paths.keys()
    del graph["sdrm"]
    return graph


def test_imports_point_down():
    for module, names in imports().items():
        folder = module.split(".")[1]
        for name in names:
            if name == "sdrm":
                assert HEIGHT[folder] == len(LAYERS) - 1, f"{module} imports the whole package"
                continue
            if (module, name) == ("sdrm._forecast.result", "sdrm.plot._forecast"):
                continue  # `Forecast.plot` imports it when called.
            other = name.split(".")[1]
            assert HEIGHT[other] <= HEIGHT[folder], f"{module} imports {name}"
            assert (folder, other) != ("_simulation", "_theory"), f"{module} imports {name}"


def test_imports_have_no_cycle():
    graph = imports()
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= graph.keys()


def test_importing_is_lazy_and_changes_no_setting():
    program = """
import sys, sdrm
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
sdrm.predict
assert not {"pandas", "matplotlib", "xarray"} & sys.modules.keys()
for name in sdrm.__all__:
    getattr(sdrm, name)
assert all(jax.config.values[name] == value for name, value in before.items())
print(jax.numpy.ones(1).dtype)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "float32"


def test_few_files_ask_whether_numpy_runs():
    asking = [
        path.parent.name
        for path in (ROOT / "sdrm").rglob("*.py")
        if re.search("uses_numpy|numpy_route", path.read_text(encoding="utf-8"))
    ]
    assert len(asking) <= 10 and set(asking) == {"_backend", "free"}
