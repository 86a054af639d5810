"""Code that a command can load from outside the snapshot: editable installs, links and installed copies."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path

from ledger.config import MISSING
from ledger.errors import join_truncated, logger
from ledger.runners.planning.worktree import Worktree
from ledger.runners.process.interpreter import PythonEnvironment, build_command_environment, find_python
from ledger.source.manifest import ManifestEntry
from ledger.source.scope import compute_source_hash, select_source_entries
from ledger.source.snapshot import take_snapshot
from ledger.study.placeholders import fill_placeholders, find_placeholders, format_argument, resolve_value_placeholder
from ledger.study.plan import Plan
from ledger.study.resolved_plan import EditableInstall


class EditableSnapshotter:
    """Snapshots each editable install once, unless `entries`, the worktree's own snapshot, already covers it."""

    def __init__(self, worktree: Worktree, entries: list[ManifestEntry], *, store_contents: bool) -> None:
        self._worktree = worktree
        self._entries = entries
        self._store_contents = store_contents
        self._installs_by_root: dict[Path, EditableInstall] = {}

    def snapshot_installs(self, plan: Plan, step_name: str) -> dict[str, EditableInstall]:
        """Return the editable installs that `step_name` can import from outside the snapshot, by package name."""
        installs = {}
        for python in find_step_pythons(self._worktree, plan, step_name):
            for package_name, root in python.editable_roots.items():
                if not self._is_in_snapshot(root):
                    installs[package_name] = self._snapshot_install(root)
        return installs

    def _is_in_snapshot(self, root: Path) -> bool:
        prefix = "" if root == self._worktree.root else f"{os.path.relpath(root, self._worktree.root)}/"
        return any(entry.path.startswith(prefix) for entry in self._entries)

    def _snapshot_install(self, root: Path) -> EditableInstall:
        if root not in self._installs_by_root:
            snapshot = take_snapshot(
                self._worktree.store, root, input_paths=[self._worktree.root], store_contents=self._store_contents
            )
            source_hash = compute_source_hash(select_source_entries(snapshot.entries))
            self._installs_by_root[root] = EditableInstall(snapshot.id, source_hash)
        return self._installs_by_root[root]


def find_step_pythons(worktree: Worktree, plan: Plan, step_name: str) -> list[PythonEnvironment]:
    """Return every Python environment that a cell of `step_name` may start."""
    step = plan.steps[step_name]
    environment = build_command_environment(worktree.study_directory, worktree.root)
    # The program and these two variables select the interpreter, and each may depend on the condition or the task.
    templates = [step.run[0], *(step.env.get(name, environment.get(name, "")) for name in ("PATH", "PYTHONPATH"))]
    tasks = plan.get_step_axis_values(step_name, "task") if any(map(find_placeholders, templates)) else [None]
    variants = set()
    for condition in plan.conditions:
        for task in tasks:
            coordinates = {"condition": condition, "task": task}
            variants.add(tuple(_fill_config_placeholders(plan, template, coordinates) for template in templates))
    pythons = []
    for program, path, python_path in sorted(variants):
        step_environment = environment | {"PATH": path, "PYTHONPATH": python_path}
        if python := find_python([program], step_environment, worktree.study_directory):
            pythons.append(python)
    return pythons


def find_external_file_links(root: Path, link_paths: Iterable[str]) -> list[str]:
    """Return those of `link_paths` that point to a file outside `root`.

    A link to an outside directory is only logged, since it may be where the run writes its logs.
    """
    external_paths = sorted(path for path in link_paths if not Path(os.path.realpath(root / path)).is_relative_to(root))
    directory_paths = [path for path in external_paths if (root / path).is_dir()]
    if directory_paths:
        logger.info(
            "note: these links point to directories outside the repository, which are hashed only if they are in "
            f"[inputs]: {join_truncated(directory_paths)}"
        )
    return [path for path in external_paths if (root / path).is_file()]


def find_shadowed_packages(entries: list[ManifestEntry], python: PythonEnvironment | None) -> dict[str, str]:
    """Return the installed path of each top-level package of `entries` that is also in site-packages.

    Log a warning for each, since the command may import that copy, which is not hashed.
    """
    if python is None:
        return {}
    packages = {posixpath.dirname(entry.path) for entry in entries if entry.path.endswith("/__init__.py")}
    top_level_names = sorted(posixpath.basename(path) for path in packages if posixpath.dirname(path) not in packages)
    site_directories = [path for path in python.interpreter.import_paths if path.endswith("-packages")]
    installed_paths = {}
    for name in top_level_names:
        for site_directory in site_directories:
            if os.path.exists(f"{site_directory}/{name}/__init__.py"):
                installed_paths[name] = f"{site_directory}/{name}"
    for name, path in installed_paths.items():
        logger.warning(f"'{name}' is also installed at {path}; if that copy is imported, it is not hashed")
    return installed_paths


def _fill_config_placeholders(plan: Plan, template: str, coordinates: Mapping[str, str | None]) -> str:
    """Fill in the placeholders that are known before a run. Any other becomes its bare name."""

    def resolve_placeholder(name: str) -> str:
        if name not in coordinates and not name.startswith("config."):
            return name
        value = resolve_value_placeholder(plan, name, coordinates)
        return name if value is MISSING else format_argument(value)

    return fill_placeholders(template, resolve_placeholder)
