"""Reads one run of an MLflow file store."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ledger.formats.configs import parse_integer
from ledger.formats.imported_run import ImportDiagnostics, ImportedRun, MetricHistory
from ledger.formats.run_directories import RunDirectory
from ledger.formats.scalars import Point, ScalarBlock, batch_points, to_microseconds
from ledger.formats.trainer_logs import list_event_histories

_STATUSES_BY_CODE = {"1": "running", "2": "scheduled", "3": "finished", "4": "failed", "5": "killed"}


def read_mlflow_run(directory: RunDirectory) -> ImportedRun:
    """Return the run in `directory`. Its params are its config. Without metrics, its event files are its history."""
    run = ImportedRun()
    metadata = run.read_metadata_file(directory.path / "meta.yaml")
    params = _read_text_values(run, _index_files_by_key(directory, "params"))
    tags = _read_text_values(run, _index_files_by_key(directory, "tags"))
    run.name = tags.get("mlflow.runName")
    run.config = params or None
    run.commit = tags.get("mlflow.source.git.commit")
    run.original_documents = {"meta.yaml": metadata, "tags": tags}
    if start_time_ms := parse_integer(metadata.get("start_time")):
        run.start_time = int(to_microseconds(start_time_ms / 1000))
    if status := _STATUSES_BY_CODE.get(str(metadata.get("status"))):
        run.diagnostics.notes.append(f"its MLflow status is '{status}', which may be stale")

    metric_paths = _index_files_by_key(directory, "metrics")
    if metric_paths:
        identity = str(metadata.get("run_uuid"))
        run.histories = [MetricHistory(list(metric_paths.values()), identity, partial(_read_blocks, metric_paths))]
    else:
        run.histories = list_event_histories(directory, run.diagnostics)
    return run


def _index_files_by_key(directory: RunDirectory, subdirectory_name: str) -> dict[str, Path]:
    """Return the files under `subdirectory_name` by key. MLflow stores a key with slashes in nested directories."""
    root = directory.path / subdirectory_name
    return {path.relative_to(root).as_posix(): path for path in directory.files if path.is_relative_to(root)}


def _read_text_values(run: ImportedRun, paths_by_key: dict[str, Path]) -> dict[str, str]:
    """Return each file's text by key, and add the files to `run.metadata_paths`."""
    run.metadata_paths += paths_by_key.values()
    return {key: path.read_text("utf-8", "replace") for key, path in paths_by_key.items()}


def _read_blocks(metric_paths: dict[str, Path], diagnostics: ImportDiagnostics) -> Iterator[ScalarBlock]:
    return batch_points(_read_points(metric_paths, diagnostics))


def _read_points(metric_paths: dict[str, Path], diagnostics: ImportDiagnostics) -> Iterator[Point]:
    for name, path in metric_paths.items():
        invalid_line_numbers = []
        with path.open("rb") as file:
            for line_number, line in enumerate(file, 1):
                fields = line.split()
                if not fields:
                    continue
                try:
                    yield _parse_point(name, *fields)
                except (TypeError, ValueError, OverflowError):
                    invalid_line_numbers.append(line_number)
        if invalid_line_numbers:
            diagnostics.errors.append(
                f"metrics/{name} has {len(invalid_line_numbers)} unreadable lines, first line {invalid_line_numbers[0]}"
            )


def _parse_point(name: str, time_ms: bytes, value: bytes, step: bytes = b"0", *_dataset_fields: bytes) -> Point:
    step_number = int(step)
    if abs(step_number) >= 2**63:
        raise OverflowError("the step does not fit in 64 bits")
    return name, step_number, int(time_ms) / 1000, float(value)
