"""Imports run one way: a part of the package imports only from those before it."""

import ast
import re
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import posterity

ORDER = [
    "errors",
    "expressions",
    "numerics",
    "columns",
    "atomic",
    "container",
    "partitions",
    "smoothing",
    "display",
]
ORDER += [
    "distributions",
    "belief",
    "inference",
    "measurements",
    "counts",
    "text",
    "loading",
    "tables",
    "cli",
]
MEASUREMENTS = ["data", "formula", "curves", "model", "estimation", "diagnostics", "posterior", "estimands"]
MEASUREMENTS += ["plots", "results", "api"]
PACKAGE = Path(posterity.__file__).parent


def get_part(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def list_imported_names(source, package):
    """Whatever the source imports, even inside a function or only for its annotations."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.startswith("posterity.")]


def find_imported_parts(source, package):
    """The parts that the source imports; a public name counts as the part it comes from."""
    part_by_name = {name: part.split(".")[0] for part, public in posterity._PARTS.items() for name in public}
    subpackages = {name.split(".")[1] for name in list_imported_names(source, package)}
    return {part_by_name.get(name, name) for name in subpackages} & set(ORDER)


@cache
def build_import_graph():
    """The modules that each module imports, except for the top-level `__init__`, which loads lazily."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
        names = list_imported_names(path.read_text(encoding="utf-8"), package)
        graph[module] = {name if name in paths else name.rpartition(".")[0] for name in names} - {"posterity"}
    return graph


def test_every_part_is_in_the_import_order():
    assert {get_part(path) for path in PACKAGE.rglob("*.py")} - {"__init__", "__main__"} == set(ORDER)


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_from_earlier_ones(part):
    later = set(ORDER[ORDER.index(part) + 1 :])
    for path in PACKAGE.rglob("*.py"):
        if get_part(path) == part:
            package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
            assert not find_imported_parts(path.read_text(encoding="utf-8"), package) & later, path


def test_every_form_of_import_is_detected():
    source = "import posterity.cli.main\nfrom posterity import fit\ndef f():\n    from ..text import load"
    assert find_imported_parts(source, "posterity.inference") == {"cli", "measurements", "text"}


def test_imports_have_no_cycle():
    TopologicalSorter(build_import_graph()).prepare()  # its error names the cycle
    assert "posterity.measurements.results.fit" in build_import_graph()["posterity.measurements.api.fitting"]


def test_the_packages_of_measurements_import_in_pipeline_order():
    def get_stage_index(module):
        parts = module.split(".")
        return MEASUREMENTS.index(parts[2]) if parts[1:2] == ["measurements"] and len(parts) > 2 else -1

    for module, imported in build_import_graph().items():
        if get_stage_index(module) >= 0:
            assert [name for name in imported if get_stage_index(name) > get_stage_index(module)] == [], (
                module
            )


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_the_packages_of_text_import_in_one_direction():
    order = ["limits", "kernels", "inputs", "features", "inference", "training", "storage", "estimators"]
    pattern = re.compile(r"posterity\.text\.(\w+)")
    for module, imported in build_import_graph().items():
        if package := pattern.match(module):
            used = {match[1] for match in map(pattern.match, imported) if match}
            assert used <= set(order[: order.index(package[1]) + 1]), module
