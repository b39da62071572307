"""The direction of imports between the packages, including those inside functions."""

import ast
import graphlib
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["__main__", "plots", "analysis", "sweeps", "trainer", "storage", "training", "factorization", "backends"]
LAYERS += ["domains", "method", "compilation", "config"]
PATHS = {
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
    for root, package in ((ROOT, "vastlib"), (ROOT / "book", "vastbook"))
    for path in (root / package).rglob("*.py")
}


def find_imports(module):
    """Return the modules that `module` imports at run time."""
    imports, nodes = set(), [ast.parse(PATHS[module].read_text())]
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            imports |= {name if name in PATHS else node.module for name in names}
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            nodes += ast.iter_child_nodes(node)
    return imports


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_the_layers(layer):
    modules = [module for module in PATHS if module.split(".")[:2] == ["vastlib", layer]]
    assert modules
    for module in modules:
        for package, *submodules in (name.split(".") for name in find_imports(module)):
            assert package != "vastbook", module
            assert package != "vastlib" or submodules[0] in LAYERS[LAYERS.index(layer) :], (module, submodules)


def test_every_package_has_a_layer():
    assert {module.split(".")[1] for module in PATHS if module.startswith("vastlib.")} == set(LAYERS)


def test_modules_have_no_import_cycle():
    graph = {module: find_imports(module) & PATHS.keys() for module in PATHS}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(PATHS)  # raises CycleError otherwise


def test_method_imports_only_torch_and_the_standard_library():
    packages = {
        name.split(".")[0] for module in PATHS if module.startswith("vastlib.method") for name in find_imports(module)
    }
    assert packages - sys.stdlib_module_names == {"torch", "vastlib"}


def test_library_uses_no_private_torch_api():
    pattern = re.compile(r"\b(torch|Tensor)(\.\w+)*\._[a-z]|\._(parameters|buffers|modules)\b")
    assert [module for module, path in PATHS.items() if pattern.search(path.read_text())] == []
