"""Each top-level directory imports only what docs/architecture.md allows, and no files import each other in a cycle.

import-linter checks the layers inside `ledger`, with the contract in pyproject.toml.
"""

import ast
import graphlib
import re
import subprocess

import pytest
from project import REPO

ALLOWED_IMPORTS = {
    "ledger": set(),
    "runners": {"ledger"},
    "controllers": set(),
    "envs": {"controllers", "ledger"},
    "studies": {"ledger", "controllers", "envs"},
}
PROJECT_NAMES = {*ALLOWED_IMPORTS, "queries", "tests", "benchmarks", "gatebook_mjlab"}
SIMULATION_PACKAGES = {"torch", "mujoco", "mujoco_warp", "warp", "mjlab", "isaaclab", "rsl_rl"}
FORBIDDEN_PACKAGES = {
    "ledger": SIMULATION_PACKAGES,
    "runners": SIMULATION_PACKAGES,
    "controllers": SIMULATION_PACKAGES - {"torch"},
}


def list_files(directory):
    """Return the files under `directory` that git does not ignore, relative to the repository."""
    output = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard", directory], cwd=REPO, text=True)
    return [name for name in output.splitlines() if (REPO / name).is_file()]


def find_imports(source):
    """Return the dotted names that `source` imports, also in functions and through `import_module`."""
    names = set(re.findall(r"""(?:import_module|__import__)\(\s*f?["']([\w.]+)""", source))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def read_imports(directory):
    """Return the imports of each Python file under `directory`, by path."""
    return {name: find_imports((REPO / name).read_text()) for name in list_files(directory) if name.endswith(".py")}


def get_module_name(path):
    name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    return f"ledger.{name}" if path.startswith("runners/") else name


def build_import_graph(imports_by_path):
    """Return, for each module in `imports_by_path`, the other modules in it that it imports."""
    graph = {get_module_name(path): set() for path in imports_by_path}
    for path, names in imports_by_path.items():
        imported_modules = {name if name in graph else name.rpartition(".")[0] for name in names}
        graph[get_module_name(path)] = (imported_modules & graph.keys()) - {get_module_name(path)}
    return graph


def test_find_imports_covers_every_form_of_import():
    source = "import a.b, c\nfrom . import sibling\ndef f():\n    from d.e import g\n    importlib.import_module('h.i')"
    assert find_imports(source) == {"a.b", "c", "d.e.g", "h.i"}


@pytest.mark.parametrize("directory", ALLOWED_IMPORTS)
def test_directory_imports_only_allowed_packages(directory):
    forbidden = (PROJECT_NAMES - ALLOWED_IMPORTS[directory] - {directory}) | FORBIDDEN_PACKAGES.get(directory, set())
    imports_by_path = read_imports(directory)
    violations = set()
    for path, names in imports_by_path.items():
        violations.update((path, name.partition(".")[0]) for name in names if name.partition(".")[0] in forbidden)
    assert imports_by_path
    # Only rsl_rl itself imports this writer.
    assert violations <= {("ledger/rsl_rl.py", "rsl_rl")}


def test_cycle_between_two_modules_is_detected():
    graph = build_import_graph({"runners/a.py": {"ledger.b.name"}, "ledger/b.py": {"ledger.runners.a"}})
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(graph).prepare()


def test_no_modules_import_each_other_in_a_cycle():
    imports_by_path = {}
    for directory in ("ledger", "runners", "controllers", "envs"):
        imports_by_path |= read_imports(directory)
    graph = build_import_graph(imports_by_path)
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(imports_by_path)


def test_queries_directory_contains_only_sql():
    assert {name.rpartition(".")[2] for name in list_files("queries")} == {"sql"}


@pytest.mark.parametrize("directory", ["envs", "controllers"])
def test_robot_packages_are_namespace_packages(directory):
    """A user's regular package of the same name then takes precedence."""
    assert (REPO / directory).is_dir()
    assert not (REPO / directory / "__init__.py").exists()
