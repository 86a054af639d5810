"""Hashes what a plan reads from its worktree, and detects later changes to what runs read in place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from ledger.errors import Diagnostic, join_truncated
from ledger.runners.planning.external_code import EditableSnapshotter, find_external_file_links
from ledger.runners.planning.study import StudyFile
from ledger.runners.planning.study_inputs import resolve_study_inputs
from ledger.runners.planning.worktree import LINK_INPUT_PREFIX, Worktree, is_read_in_place
from ledger.runners.studyfile.toml_reader import Document
from ledger.source.inputs import hash_input, is_lfs_pointer
from ledger.source.manifest import FileMode, ManifestEntry, list_changed_files
from ledger.source.scope import compute_source_hash, select_source_entries
from ledger.source.snapshot import take_snapshot
from ledger.study.plan import Plan
from ledger.study.resolved_plan import ResolvedPlan


class HashedWorktree(Struct, frozen=True):
    """The result of `hash_worktree`."""

    resolved_plan: ResolvedPlan
    excluded_paths: list[str]
    """The files that the snapshot omits, which a run's copy of the source will be missing."""
    study_input_errors: list[Diagnostic]
    """Why other studies' outputs could not be resolved."""


def hash_worktree(study_file: StudyFile, worktree: Worktree, *, store_contents: bool) -> HashedWorktree:
    """Hash everything that the plan of `study_file`, which must be valid, would read now.

    With `store_contents`, the source is stored with the next event.
    Raise `BadInput` if an input is unusable, or a `source` pattern matches no file.
    """
    assert study_file.document
    plan = study_file.plan
    store = worktree.store
    input_paths = {key: worktree.get_input_path(plan, key) for key in plan.inputs}
    _validate_inputs(study_file.document, plan, worktree.study_directory, input_paths)
    snapshot = take_snapshot(
        store, worktree.root, study_path=plan.path, input_paths=input_paths.values(), store_contents=store_contents
    )
    worktree.manifests.add(snapshot.id, snapshot.entries)
    _validate_source_patterns(study_file.document, plan, snapshot.entries)

    source_hashes, link_paths = _hash_step_sources(plan, snapshot.entries)
    for path in find_external_file_links(worktree.root, link_paths):
        input_paths[LINK_INPUT_PREFIX + path] = worktree.root / path
    snapshotter = EditableSnapshotter(worktree, snapshot.entries, store_contents=store_contents)
    study_inputs, study_input_errors = resolve_study_inputs(store, plan)
    resolved_plan = ResolvedPlan(
        plan=plan,
        snapshot=snapshot.id,
        source_hashes=source_hashes,
        input_hashes={key: hash_input(store, path).blake3 for key, path in input_paths.items()},
        editable_installs={name: snapshotter.snapshot_installs(plan, name) for name in plan.steps},
        study_inputs=study_inputs or None,
    )
    return HashedWorktree(resolved_plan, snapshot.excluded_paths, study_input_errors)


def list_in_place_changes(
    worktree: Worktree, resolved_plan: ResolvedPlan, step_name: str, task: str | None
) -> list[str]:
    """Describe each file that a run of `step_name` reads in place, and that no longer matches `resolved_plan`."""
    plan = resolved_plan.plan
    store = worktree.store
    changes = []
    for key, blake3 in resolved_plan.get_input_hashes(task).items():
        path = worktree.get_input_path(plan, key)
        if not path.exists():
            changes.append(f"inputs.{key} (deleted)")
        elif hash_input(store, path).blake3 != blake3:
            changes.append(f"inputs.{key} (modified)")
    entries = worktree.manifests.load(resolved_plan.snapshot)
    in_place_entries = [entry for entry in entries if is_read_in_place(store, entry)]
    for entry in select_source_entries(in_place_entries, plan.steps[step_name].source, plan.path):
        path = worktree.root / entry.path
        if not path.is_file() or hash_input(store, path).blake3 != entry.blake3:
            changes.append(f"{entry.path} (modified, and the store has no exact copy)")
    changes += _iter_editable_changes(worktree, resolved_plan, step_name)
    return changes


def _iter_editable_changes(worktree: Worktree, resolved_plan: ResolvedPlan, step_name: str) -> Iterator[str]:
    frozen_installs = resolved_plan.editable_installs[step_name]
    if not frozen_installs:
        return
    manifests = worktree.manifests
    snapshotter = EditableSnapshotter(worktree, manifests.load(resolved_plan.snapshot), store_contents=False)
    current_installs = snapshotter.snapshot_installs(resolved_plan.plan, step_name)
    for name, frozen in frozen_installs.items():
        current = current_installs.get(name)
        if current is None:
            yield f"editable install {name} (removed)"
        elif current.source_hash != frozen.source_hash:
            frozen_entries = select_source_entries(manifests.load(frozen.snapshot))
            current_entries = select_source_entries(manifests.load(current.snapshot))
            yield f"editable install {name}: {join_truncated(list_changed_files(frozen_entries, current_entries))}"


def _hash_step_sources(plan: Plan, entries: list[ManifestEntry]) -> tuple[dict[str, str], set[str]]:
    """Return each step's source hash, and the paths of the symbolic links in any step's source."""
    hashes_by_patterns: dict[tuple[str, ...], str] = {}
    source_hashes = {}
    link_paths: set[str] = set()
    for name, step in plan.steps.items():
        patterns = tuple(step.source or ())
        if patterns not in hashes_by_patterns:
            source_entries = select_source_entries(entries, step.source, plan.path)
            hashes_by_patterns[patterns] = compute_source_hash(source_entries)
            link_paths.update(entry.path for entry in source_entries if entry.mode == FileMode.LINK)
        source_hashes[name] = hashes_by_patterns[patterns]
    return source_hashes, link_paths


def _validate_inputs(document: Document, plan: Plan, study_directory: Path, input_paths: Mapping[str, Path]) -> None:
    for input_key, path in input_paths.items():
        declared = plan.inputs[input_key]
        name = input_key.partition("@")[0]
        is_shared = name in document.root.get_section("inputs").values
        key_path = ("inputs", name) if is_shared else ("tasks", declared.task or "", "inputs", name)
        if not path.is_file() and not path.is_dir():
            hint = declared.hint or "paths are relative to the study file, and are never patterns"
            document.add_error(key_path, f"there is no file or directory at {path}", hint)
        elif study_directory.is_relative_to(path):
            document.add_error(key_path, "an input cannot contain the study itself", "name a directory beside it")
        elif path.is_dir() and declared.sha256:
            document.add_error(key_path, f"sha256 pins a file, and {path} is a directory", "pin it with blake3")
        elif is_lfs_pointer(path):
            document.add_error(key_path, f"{path} is a Git LFS pointer, not the file itself", "git lfs pull")
    document.raise_if_errors()


def _validate_source_patterns(document: Document, plan: Plan, entries: list[ManifestEntry]) -> None:
    """Reject a pattern that matches nothing, since no edit would ever make its step's evidence stale."""
    key_paths: dict[str, tuple[str, ...]] = {}
    for name, step in plan.steps.items():
        for pattern in step.source or []:
            is_shared = pattern in document.root.get_strings("source")
            key_paths[pattern] = ("source",) if is_shared else (f"{step.kind}s", name, "source")
    for pattern, key_path in key_paths.items():
        if not pattern.startswith("!") and not select_source_entries(entries, [pattern], plan.path):
            hint = "patterns are relative to the study file's directory; inputs and git-ignored files are not source"
            document.add_error(key_path, f"'{pattern}' matches no source file", hint)
    document.raise_if_errors()
