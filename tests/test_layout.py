"""Which part may import which. Imports inside functions and for type checking count too."""

import ast
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import networkx as nx
import pytest

ROOT = Path(__file__).parents[1]
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
MAY_IMPORT = {
    "core": set(),
    "environments": {"core"},
    "inference": {"core"},
    "acquisition": {"core", "inference"},
    "agent": {"core", "environments", "inference", "acquisition"},
}


def dotted(package, relative):
    return ".".join([package, *relative.parts]).removesuffix(".__init__")


def import_graph(root, folders):
    """An edge leads to each of the project's modules that a module imports, and to each library's top package."""
    graph = nx.DiGraph()
    for package, folder in folders.items():
        for path in (root / folder).rglob("*.py"):
            graph.add_node(dotted(package, path.relative_to(root / folder).with_suffix("")), path=path, part=folder)
    modules = dict(graph.nodes(data="path"))
    for module, path in modules.items():
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
            if isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{source}.{name}" if f"{source}.{name}" in modules else source for name in names]
            graph.add_edges_from((module, name if name in modules else name.partition(".")[0]) for name in names)
    return graph


def wrong_ways(graph):
    part = dict(graph.nodes(data="part"))
    return [(a, b) for a, b in graph.edges if part[b] not in {None, part[a], *MAY_IMPORT[part[a]]}]


def cycles(graph):
    """One for each group of modules that import each other."""
    groups = (graph.subgraph(group) for group in nx.strongly_connected_components(graph) if len(group) > 1)
    return [" -> ".join(module for module, _ in nx.find_cycle(group)) for group in groups]


@pytest.fixture(scope="module")
def imports():
    return import_graph(ROOT, SETUP["package-dir"])


def test_parts_import_only_those_below_them(imports):
    assert set(SETUP["package-dir"].values()) == set(MAY_IMPORT)
    assert wrong_ways(imports) == []


def test_core_and_environments_do_without_torch(imports):
    users = {module for library in ("torch", "pyro") for module in imports.predecessors(library)}
    assert users and [module for module in users if imports.nodes[module]["part"] in ("core", "environments")] == []


def test_nothing_installed_imports_what_is_not(imports):
    assert {"experiments", "tests", *MAY_IMPORT} & set(imports) == set()


def test_no_modules_import_each_other(imports):
    assert cycles(imports) == []


def test_the_wheel_lists_every_package():
    found = {
        dotted(package, path.parent.relative_to(ROOT / folder))
        for package, folder in SETUP["package-dir"].items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert sorted(SETUP["packages"]) == sorted(found)


@pytest.mark.parametrize(
    "line",
    [
        "import biols.agent.loop",
        "from ..agent import loop",
        "def late():\n    from biols.agent.loop import run",
        "if TYPE_CHECKING:\n    from biols.agent import loop",
    ],
)
def test_an_import_is_seen_however_it_is_written(tmp_path, line):
    for name, text in {"agent/loop.py": "from biols.inference import fit", "inference/__init__.py": line}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    graph = import_graph(tmp_path, {"biols.agent": "agent", "biols.inference": "inference"})
    assert wrong_ways(graph) == [("biols.inference", "biols.agent.loop")]
    assert len(cycles(graph)) == 1
