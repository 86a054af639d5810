"""Reads a W&B run directory, online or offline."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from ledger.config import get_config_value
from ledger.formats.configs import parse_integer, require_config_mapping
from ledger.formats.documents import parse_json
from ledger.formats.imported_run import ImportDiagnostics, ImportedRun, MetricHistory
from ledger.formats.run_directories import RunDirectory
from ledger.formats.scalars import Point, ScalarBlock, batch_points, to_microseconds
from ledger.formats.trainer_logs import list_event_histories
from ledger.formats.wandb_log import parse_log_items, read_log_records
from ledger.source.inputs import is_lfs_pointer
from ledger.store.point_writer import MAX_NESTING

_RUN_STATES = ("running", "finished", "failed", "crashed", "killed")
_INTERNAL_CONFIG_KEY = "_wandb"
_NON_FINITE_STRINGS = ("NaN", "Infinity", "-Infinity")


def read_wandb_run(directory: RunDirectory) -> ImportedRun:
    """Return the run in `directory`. Its history is the `.wandb` log, or else the JSON Lines or the event files."""
    run = ImportedRun()
    files_directory = directory.path / "files"
    if not files_directory.is_dir():
        files_directory = directory.path
    _apply_metadata(run, run.read_metadata_file(files_directory / "wandb-metadata.json"))
    run.original_documents["wandb-summary.json"] = run.read_metadata_file(files_directory / "wandb-summary.json")
    entries = run.read_metadata_file(files_directory / "config.yaml")
    config = {key: entry["value"] for key, entry in entries.items() if isinstance(entry, dict) and "value" in entry}

    log_path = next((path for path in directory.files if path.suffix == ".wandb"), None)
    if log_path and is_lfs_pointer(log_path):
        run.diagnostics.notes.append("its .wandb file is a Git LFS pointer")
        log_path = None
    jsonl_path = files_directory / "wandb-history.jsonl"
    if log_path:
        run.histories = [MetricHistory([log_path], log_path.stem, partial(_read_log_history, log_path))]
        run.name, logged_config = _read_name_and_config(log_path)
        config = logged_config | config
    elif jsonl_path.is_file():
        run.histories = [MetricHistory([jsonl_path], directory.path.name, partial(_read_jsonl_history, jsonl_path))]
    else:
        run.histories = list_event_histories(directory, run.diagnostics)
        run.diagnostics.notes.append("its W&B history is missing; the summary is stored, but not as metrics")

    config.pop(_INTERNAL_CONFIG_KEY, None)
    run.config = config or None
    return run


def _apply_metadata(run: ImportedRun, metadata: dict[str, Any]) -> None:
    # The arguments are moved to `command`, where the redactor can recognize a secret by the flag before it.
    arguments = metadata.pop("args", [])
    if isinstance(arguments, list) and "program" in metadata:
        run.command = list(map(str, [metadata["program"], *arguments]))
    run.original_documents["wandb-metadata.json"] = metadata
    commit = get_config_value(metadata, "git.commit", None)
    if isinstance(commit, str):
        run.commit = commit
    if metadata.get("state") in _RUN_STATES:
        run.diagnostics.notes.append(f"its W&B state is '{metadata['state']}', which may be stale")
    with suppress(ValueError):
        started_at = datetime.fromisoformat(str(metadata.get("startedAt")))
        if started_at.tzinfo is None:
            started_at = started_at.replace(tzinfo=UTC)
        run.start_time = int(to_microseconds(started_at.timestamp()))


def _read_name_and_config(log_path: Path) -> tuple[str | None, dict[str, Any]]:
    """Return the run's name and config from its log, which is the only file of an offline run that has them."""
    name = None
    config = {}
    # Corruption is reported when the history is read, so these diagnostics are discarded.
    for record in read_log_records(log_path, ImportDiagnostics()):
        if record.HasField("history"):
            continue
        name = record.run.name.decode(errors="replace") or name
        try:
            updates = parse_log_items([*record.run.config.items, *record.config.items])
        except ValueError:
            continue
        for key_path, value in updates.items():
            if key_path[0] != _INTERNAL_CONFIG_KEY:
                config["/".join(key_path)] = value
    return name, config


def _read_log_history(log_path: Path, diagnostics: ImportDiagnostics) -> Iterator[ScalarBlock]:
    records = (record for record in read_log_records(log_path, diagnostics) if record.HasField("history"))
    rows = (_unflatten_row(parse_log_items(record.history.items)) for record in records)
    return batch_points(_iter_points(rows, diagnostics))


def _read_jsonl_history(path: Path, diagnostics: ImportDiagnostics) -> Iterator[ScalarBlock]:
    with path.open("rb") as file:
        rows = (require_config_mapping(parse_json(line)) for line in file if line.strip())
        yield from batch_points(_iter_points(rows, diagnostics))


def _iter_points(rows: Iterable[dict[str, Any]], diagnostics: ImportDiagnostics) -> Iterator[Point]:
    """Yield the numbers in `rows`, up to the first invalid row. A row without `_step` follows the previous one."""
    step = -1
    try:
        for row in rows:
            explicit_step = parse_integer(row.get("_step"))
            step = min(step + 1, 2**63 - 1) if explicit_step is None else explicit_step
            timestamp = row.get("_timestamp")
            seconds = float(timestamp) if isinstance(timestamp, int | float) else 0
            for name, value in _iter_numbers(row, ""):
                yield name, step, seconds, value
    except (ValueError, OverflowError) as error:
        diagnostics.errors.append(f"its history cannot be read after step {step}: {error}")


def _unflatten_row(values_by_key_path: dict[tuple[str, ...], Any]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key_path, value in values_by_key_path.items():
        parent = row
        for key in key_path[:-1][:MAX_NESTING]:
            if not isinstance(parent.get(key), dict):
                parent[key] = {}
            parent = parent[key]
        parent[key_path[-1]] = value
    return row


def _iter_numbers(row: dict[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    """Yield each number in `row` with its name. Skip internal keys, and media and histograms, which have a `_type`."""
    for key, value in row.items():
        if isinstance(value, dict) and "_type" not in value:
            yield from _iter_numbers(value, f"{prefix}{key}/")
        elif not key.startswith("_") and (isinstance(value, int | float) or value in _NON_FINITE_STRINGS):
            yield prefix + key, float(value)
