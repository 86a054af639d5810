"""Compares two runs."""

from __future__ import annotations

from typing import Any, NamedTuple

from ledger.errors import Damaged
from ledger.query.lookup import MISSING_BLOB_NOTE, RunDetails, read_run_details
from ledger.source.manifest import list_changed_files, read_manifest
from ledger.store.kinds import ArtifactRole
from ledger.store.layout import Store
from ledger.store.record import StreamRecord
from ledger.study.changes import iter_config_changes

_CELL_FIELDS = ("study", "version", "stage", "kind", "condition", "task", "seed", "attempt", "denominator")


class RunDiff(NamedTuple):
    """A description of each difference between two runs, by section. An empty section is the same in both."""

    source: list[str]
    cell: list[str]
    command: list[str]
    config: list[str]
    inputs: list[str]
    environment: list[str]


def compare_runs(store: Store, before: StreamRecord, after: StreamRecord) -> RunDiff:
    """Return the differences from `before` to `after`.

    Raise `FileNotFoundError` if one of them was sealed after it was read.
    """
    old_details = read_run_details(store, before)
    new_details = read_run_details(store, after)
    old_sections = _get_comparable_sections(before, old_details)
    new_sections = _get_comparable_sections(after, new_details)
    changes = {}
    for section, old_value in old_sections.items():
        changes[section] = [str(change) for change in iter_config_changes(old_value, new_sections[section], section)]
    return RunDiff(source=_list_source_changes(store, old_details, new_details), **changes)


def _get_comparable_sections(run: StreamRecord, details: RunDetails) -> dict[str, Any]:
    command_line = str(details.command_line)
    if run.cell_start is not None:
        # Each run's command contains its own run directory, which is not a difference.
        command_line = command_line.replace(run.cell_start.run_directory, "RUN")
    inputs = (artifact for artifact in details.artifacts if artifact.role == ArtifactRole.INPUT)
    return {
        "cell": {name: getattr(details, name) for name in _CELL_FIELDS},
        "command": command_line,
        "config": details.config,
        "inputs": {artifact.name or artifact.path: artifact.blake3[:16] for artifact in inputs},
        "environment": details.environment,
    }


def _list_source_changes(store: Store, before: RunDetails, after: RunDetails) -> list[str]:
    changes = _list_snapshot_changes(store, before.snapshot, after.snapshot)
    for package in before.editables | after.editables:
        package_changes = _list_snapshot_changes(store, before.editables.get(package), after.editables.get(package))
        changes += (f"editable install {package}: {change}" for change in package_changes)
    return changes


def _list_snapshot_changes(store: Store, before: str | None, after: str | None) -> list[str]:
    if before == after:
        return []
    if before is None:
        return ["only the second run has a snapshot"]
    if after is None:
        return ["only the first run has a snapshot"]
    try:
        changes = list_changed_files(read_manifest(store.blobs, before), read_manifest(store.blobs, after))
    except Damaged:
        return [f"the snapshots differ {MISSING_BLOB_NOTE}"]
    return [str(change) for change in changes]
