"""Reads everything that the store has on one run."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct, field

from ledger.errors import BadInput, Damaged, Diagnostic
from ledger.query.results import read_run_last_values
from ledger.store import live
from ledger.store.dropped import read_dropped_blobs
from ledger.store.events import (
    EXTERNAL_PATH_BLOB,
    Artifact,
    CommandLog,
    ImportedStart,
    Points,
    RecordedCheck,
    ResumedFrom,
)
from ledger.store.files import ignore_missing_files
from ledger.store.kinds import ArtifactRole, DropKind, RunStatus, StepKind
from ledger.store.layout import Store
from ledger.store.record import StreamRecord

MISSING_BLOB_NOTE = "(not in the store)"

_EDITABLE_SNAPSHOT_PREFIX = "snapshot:"


class RunArtifact(Struct, frozen=True):
    """A file or directory that a run read or wrote. `name` is set if the study declares it."""

    role: ArtifactRole
    name: str | None
    path: str
    blake3: str
    size: int


class RunDetails(Struct, frozen=True, kw_only=True):
    """One run, with the fields of `ledger show --format json`. The fields of a cell are None outside a study.

    `command`, `config`, `git` and `environment` are JSON documents. Each is None if it was not recorded, and a
    sentence that says so if its blob is missing from the store.
    """

    run_id: str
    name: str
    study: str | None
    version: int | None
    stage: str | None
    kind: StepKind | None
    condition: str | None
    task: str | None
    seed: int | None
    attempt: int | None
    denominator: int | None
    status: RunStatus
    exit_code: int | None
    reason: str | None
    started: datetime
    ended: datetime | None
    source_hash: str | None
    snapshot: str | None
    editables: dict[str, str]
    """The snapshot of each editable install, by package name."""
    run_directory: str | None = field(name="folder")
    """Relative to the working directory, or None if it does not exist on this host."""
    command: list[str] | str | None
    config: Any
    git: dict[str, Any] | str | None
    environment: dict[str, Any] | str | None
    execution: dict[str, str] | None
    resumed: ResumedFrom | None
    evidence: list[str]
    """The ids of the streams that the launch decision read."""
    checks: list[RecordedCheck]
    results: dict[str, float | str | None]
    """The last value of each metric."""
    artifacts: list[RunArtifact]
    notes: list[str]

    @property
    def command_line(self) -> str | None:
        """The command as a shell would accept it."""
        return shlex.join(self.command) if isinstance(self.command, list) else self.command

    def to_json(self) -> dict[str, Any]:
        """Return the object that `ledger show --format json` prints."""
        document: dict[str, Any] = msgspec.to_builtins(self)
        document["started"] = self.started.isoformat(" ", "seconds")
        document["ended"] = None if self.ended is None else self.ended.isoformat(" ", "seconds")
        return document


def read_run_details(store: Store, run: StreamRecord) -> RunDetails:
    """Return the details of `run`. Raise `FileNotFoundError` if it was sealed after it was read."""
    start = run.start
    cell = run.cell_start
    return RunDetails(
        run_id=run.id,
        name=start.name,
        study=cell.study if cell else None,
        version=cell.version if cell else None,
        stage=cell.step if cell else None,
        kind=cell.step_kind if cell else None,
        condition=cell.condition if cell else None,
        task=cell.task if cell else None,
        seed=run.seed,
        attempt=cell.attempt if cell else None,
        denominator=cell.denominator if cell and cell.denominator else None,
        status=run.end.status,
        exit_code=run.end.exit_code,
        reason=run.end.reason,
        started=_convert_timestamp(run.start_time),
        ended=None if run.end_time is None else _convert_timestamp(run.end_time),
        source_hash=start.source_hash,
        snapshot=start.blobs.get("snapshot"),
        editables=get_editable_snapshots(start.blobs),
        run_directory=_find_run_directory(store, run),
        command=_read_json_blob(store, start.blobs.get("command")),
        config=_read_json_blob(store, run.config_blob),
        git=_read_json_blob(store, start.blobs.get("git")),
        environment=_read_json_blob(store, start.blobs.get("environment")),
        execution=cell.execution if cell and cell.execution else None,
        resumed=cell.resumed if cell else None,
        evidence=list(cell.evidence) if cell else [],
        checks=run.get_payloads(RecordedCheck),
        results=_read_results(store, run),
        artifacts=[_read_artifact(store, artifact) for artifact in run.get_payloads(Artifact)],
        notes=start.notes if isinstance(start, ImportedStart) else [],
    )


def describe_run(store: Store, run: StreamRecord) -> dict[str, Any]:
    """Return the details of `run` as a JSON object. Raise `FileNotFoundError` if it was sealed after it was read."""
    return read_run_details(store, run).to_json()


def read_run_log(store: Store, run: StreamRecord) -> bytes:
    """Return the output of the command of `run`, so far.

    Raise `BadInput` if its blob was dropped, and `Damaged` if the blob is otherwise missing or is corrupted.
    """
    if not run.is_sealed:
        with ignore_missing_files():
            return (store.get_live_directory(run.partition, run.id) / live.LOG_NAME).read_bytes()
    log_blobs = [log.blobs["log"] for log in run.get_payloads(CommandLog)]
    for blob in log_blobs:
        if not store.blobs.has(blob) and (drop_kind := read_dropped_blobs(store).get(blob)):
            hint = "" if drop_kind == DropKind.PURGED else "ledger pull REMOTE --freed  (from a store that has it)"
            raise BadInput(Diagnostic(f"the log of run {run.id[:8]} is not in this store", f"it is {drop_kind}", hint))
    return b"".join(map(store.blobs.get, log_blobs))


def get_editable_snapshots(blobs: Mapping[str, str]) -> dict[str, str]:
    """Return the snapshot of each editable install among an event's `blobs`, by package name."""
    return {
        role.removeprefix(_EDITABLE_SNAPSHOT_PREFIX): blob_hash
        for role, blob_hash in blobs.items()
        if role.startswith(_EDITABLE_SNAPSHOT_PREFIX)
    }


def _find_run_directory(store: Store, run: StreamRecord) -> str | None:
    if run.cell_start is None:
        return None
    directory = store.runs_directory / run.cell_start.run_directory
    return os.path.relpath(directory) if directory.is_dir() else None


def _read_results(store: Store, run: StreamRecord) -> dict[str, float | str | None]:
    last_texts: dict[str, str] = {}
    for points in run.get_payloads(Points):
        text_points = _read_json_blob(store, points.blobs.get("texts"))
        if isinstance(text_points, list):
            last_texts |= {point["name"]: point["text"] for point in text_points}
    return {
        row["name"]: last_texts.get(row["name"]) if row["value"] is None else row["value"]
        for row in read_run_last_values(store, run)
    }


def _read_artifact(store: Store, artifact: Artifact) -> RunArtifact:
    path_blob = artifact.blobs.get(EXTERNAL_PATH_BLOB)
    path = artifact.path if path_blob is None else _read_json_blob(store, path_blob)
    return RunArtifact(artifact.role, artifact.name, path, artifact.blake3, artifact.size)


def _read_json_blob(store: Store, blob_hash: str | None) -> Any:
    if blob_hash is None:
        return None
    try:
        return store.blobs.get_json(blob_hash)
    except Damaged:
        return f"blob {blob_hash[:12]} {MISSING_BLOB_NOTE}"


def _convert_timestamp(microseconds: int) -> datetime:
    return datetime.fromtimestamp(microseconds / 1e6, UTC)
