"""Imports run one way, as the table in docs/architecture.md says. That table is the rule."""

import ast
import graphlib
import re

import pytest

from support import REPOSITORY

PACKAGE = "ultar_dataloader"


def read_layers():
    """For each layer, lowest first: its modules and packages, and the layers that it may use."""
    page = (REPOSITORY / "docs/architecture.md").read_text()
    section = page.partition("\n## The Python package\n")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
    layers = {}
    for name, places, _, uses in rows[2:]:
        used = {"nothing": [], "all": list(layers)}.get(uses.strip(), uses.strip().split(", "))
        layers[name.strip()] = (re.findall(r"`(\w+)/?`", places), used)
    return layers


def read_sources():
    root = REPOSITORY / "python" / PACKAGE
    paths = [*root.rglob("*.py"), *root.rglob("*.pyi")]
    return {".".join(x.relative_to(root).with_suffix("").parts): x.read_text() for x in paths}


def imports_of(module, sources):
    """Each line and what it imports of ours, also in a function or only for the type checker."""
    for node in ast.walk(ast.parse(sources[module])):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = [PACKAGE, *module.split(".")][: -node.level] if node.level else []
            start += node.module.split(".") if node.module else []
            names = [[*start, alias.name] for alias in node.names]
        for top, *parts in names:
            if top == PACKAGE:
                yield node.lineno, module_of(parts, sources)


def module_of(parts, sources):
    """The innermost module in a dotted name."""
    for name in (".".join(parts), ".".join([*parts, "__init__"])):
        if name in sources:
            return name
    return module_of(parts[:-1], sources)


def faults_of(sources, layers):
    layer_of = {place: name for name, (places, _) in layers.items() for place in places}
    graph = {module: set() for module in sources}
    for module in sources:
        place = module.partition(".")[0]
        if place not in layer_of:
            yield f"{module} is in no layer; add it to the table"
            continue
        own = layer_of[place]
        for line, target in imports_of(module, sources):
            graph[module].add(target)
            other = layer_of.get(target.partition(".")[0], own)
            if other not in (own, *layers[own][1]):
                yield f"{module}:{line} imports {target}, but {own} may not use {other}"
            if target == "_native" and place != "_core":
                yield f"{module}:{line} imports _native; wrap the call in _core"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"imports run in a circle: {', '.join(sorted(set(error.args[1])))}"


def test_every_import_keeps_to_the_layers():
    assert list(faults_of(read_sources(), read_layers())) == []


def test_the_table_names_each_place_once_and_layers_use_only_earlier_ones():
    layers = read_layers()
    named = [place for places, _ in layers.values() for place in places]
    assert sorted(named) == sorted({module.partition(".")[0] for module in read_sources()})
    for i, (name, (_, used)) in enumerate(layers.items()):
        assert set(used) <= set(list(layers)[:i]), name


@pytest.mark.parametrize(
    ("module", "source", "fault"),
    [
        ("export.new", f"from {PACKAGE}.cli import main", "export may not use commands"),
        ("export.new", f"def f():\n  import {PACKAGE}.cli.ls", "export.new:2 imports cli.ls"),
        ("stream.new", "if TYPE_CHECKING:\n  from .. import dataset", "new:2 imports dataset"),
        ("keyed.new", f"from {PACKAGE} import Dataset", "imports __init__"),
        ("cli.new", f"from {PACKAGE}._native import lib", "wrap the call in _core"),
        ("_table", f"from {PACKAGE}._rack import Rack", "in a circle: _rack, _table"),
        ("new", "", "new is in no layer"),
    ],
)
def test_a_wrong_import_is_found(module, source, fault):
    faults = faults_of(read_sources() | {module: source}, read_layers())
    assert any(fault in each for each in faults)
