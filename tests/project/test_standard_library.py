"""A Python built on an old system lacks some calls. scripts/test-matrix runs this on one."""

import ast
import importlib.util
import sys
from pathlib import Path

import rml
import rml_cli
import rmld
from tests.support import ROOT


def names_used(source):
    """Each `module.name` that the source takes from the standard library."""
    nodes = list(ast.walk(ast.parse(source)))
    modules = {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    for node in nodes:
        match node:
            case ast.ImportFrom(module, names, 0):
                yield from ((module, each.name) for each in names)
            case ast.Attribute(ast.Name(module), name, ast.Load()) if module in modules:
                yield module, name


def has(module, name):
    """A submodule is an attribute only once somebody has imported it."""
    found = importlib.import_module(module)
    is_package = hasattr(found, "__path__")
    return hasattr(found, name) or (is_package and importlib.util.find_spec(f"{module}.{name}"))


def test_this_python_has_all_that_rml_and_its_tests_use():
    folders = [*(Path(each.__file__).parent for each in (rml, rml_cli, rmld)), ROOT / "tests"]
    lacking = [
        f"{path}: {module}.{name}"
        for folder in folders
        for path in folder.rglob("*.py")
        for module, name in names_used(path.read_text())
        if module in sys.stdlib_module_names and not has(module, name)
    ]
    assert lacking == []
