"""The package's structure: imports point down, and solvers ask for no type."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import jaxreg

PACKAGE = Path(jaxreg.__file__).parent
LAYERS = [  # from the top, as in docs/contributing.md
    "__init__",
    "sklearn plot tables optim",
    "display conventions sharding storage streaming stats",
    "analysis",
    "api",
    "exact",
    "selection single_target",
    "inputs",
    "pipeline",
    "results",
    "outputs",
    "derivatives",
    "search",
    "solvers",
    "certificate",
    "problem",
    "designs losses penalties",
    "categories",
    "arrays faults scalar_search extras",
    "frames operators",
    "notices migrations publishing",
    "backend",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
SOURCES = {
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts): ast.parse(file.read_text())
    for file in PACKAGE.rglob("*.py")
}


def imported(tree):
    """Modules of the package, by their names within it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxreg"):
            for alias in node.names:
                module = node.module.removeprefix("jaxreg").lstrip(".")
                whole = f"{module}.{alias.name}".lstrip(".")
                yield whole if whole in SOURCES or not module else module


def calls(tree, name):
    return [n for n in ast.walk(tree) if isinstance(n, ast.Call) and ast.unparse(n.func) == name]


def test_imports_point_down_and_form_no_cycle():
    graph = {name: set(imported(tree)) for name, tree in SOURCES.items()}
    assert "search.compiled.rounds" in graph["search.compiled.newton"]
    for name, modules in graph.items():
        top = name.split(".")[0]
        upward = {m for m in modules if DEPTH[m.split(".")[0]] <= DEPTH[top]}
        assert {m for m in upward if m.split(".")[0] != top} == set(), name
    TopologicalSorter(graph).prepare()


def test_the_hosts_search_and_the_steps_that_it_shares_use_pythons_own_control_flow():
    for_xla = {"backend.control", "backend.packing"}
    assert for_xla <= set(imported(SOURCES["search.compiled.rounds"]))
    for name, tree in SOURCES.items():
        if name.startswith(("search.host", "search.structured", "solvers.saddle")):
            assert not for_xla & set(imported(tree)), name


def test_the_engine_asks_for_no_type_and_nothing_passes_its_locals():
    engine = "solvers", "certificate", "problem", "designs", "losses", "penalties", "pipeline"
    for name, tree in SOURCES.items():
        assert not calls(tree, "locals"), name
        if name.startswith(engine):
            assert not calls(tree, "isinstance") + calls(tree, "hasattr"), name
