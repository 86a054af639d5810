"""Imports every run directory under a list of paths, and logs each result."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ledger.errors import BadInput, Diagnostic, LedgerError, join_truncated, logger
from ledger.formats.run_directories import RunDirectory, find_run_directories
from ledger.importers.import_index import ImportIndex
from ledger.importers.recording import DirectoryImporter, RunImport
from ledger.progress import create_progress_bar
from ledger.store.layout import Store
from ledger.store.locks import lock_file
from ledger.store.refresh import request_refresh
from ledger.store.stream import seal_lost_streams

# These errors concern the store, so they would recur for every remaining directory.
_UNWRITABLE_STORE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_RECOGNIZED_FILES = "TensorBoard event files, params/agent.yaml, model_N.pt, .hydra/, or a run of MLflow or W&B"


@dataclass
class RunImportResult:
    """The result of importing run directories. An error in one path or directory does not stop the others."""

    runs: list[RunImport] = field(default_factory=list)
    """Each launch that is now in the store, whether it is new or was imported before."""
    errors: list[LedgerError] = field(default_factory=list)
    """A `BadInput` for each path without a run, and a `LedgerError` for each directory that was not read in full."""
    orphan_checkpoints: list[Path] = field(default_factory=list)
    """The checkpoints that are in no run directory, and so were not imported."""

    @property
    def ok(self) -> bool:
        """Whether everything was read."""
        return not self.errors


def import_run_directories(store: Store, paths: Iterable[Path], *, store_checkpoints: bool) -> RunImportResult:
    """Import each run directory at or under `paths`, which must not be empty, and return the result.

    Raise `BadInput` if none of `paths` has a run directory.
    """
    result = RunImportResult()
    # Keyed by path, since `paths` may overlap.
    named_directories: dict[Path, tuple[RunDirectory, str]] = {}
    for path in paths:
        for directory, name in _find_named_directories(path, result):
            named_directories[directory.path] = directory, name
    if not named_directories:
        raise BadInput(*(diagnostic for error in result.errors for diagnostic in error.diagnostics))
    for error in result.errors:
        _log_error(error)

    store.create()
    # Without the lock, concurrent imports would each record the same launch.
    with (
        lock_file(store.path / "cache" / "import.lock"),
        create_progress_bar("importing", len(named_directories), "directory") as progress_bar,
    ):
        seal_lost_streams(store)
        index = ImportIndex(store)
        for directory, name in named_directories.values():
            for outcome in _import_directory(store, index, directory, name, store_checkpoints):
                # Erases the bar, so that log lines start in the first column.
                progress_bar.clear()
                if isinstance(outcome, LedgerError):
                    result.errors.append(outcome)
                    _log_error(outcome)
                else:
                    result.runs.append(outcome)
                    _log_launch(outcome)
                progress_bar.refresh()
            progress_bar.update()
    request_refresh(store)

    new_count = sum(run.is_new for run in result.runs)
    logger.info(
        f"imported {new_count} runs; {len(result.runs) - new_count} were already imported; {len(result.errors)} errors"
    )
    return result


def _find_named_directories(path: Path, result: RunImportResult) -> list[tuple[RunDirectory, str]]:
    """Return each run directory under `path`, named by its relative path. Add errors and orphans to `result`."""
    root = path.resolve()
    if not root.is_dir():
        cause = "it is not a directory" if root.exists() else "there is no such directory"
        hint = "name a run directory, or a parent of one"
        result.errors.append(BadInput(Diagnostic(f"cannot import {path}", cause, hint)))
        return []

    def add_walk_error(error: OSError) -> None:
        result.errors.append(_create_read_error(error.filename, str(error.strerror)))

    directories, orphan_checkpoints = find_run_directories(root, add_walk_error)
    if not directories:
        cause = f"no directory there has {_RECOGNIZED_FILES}"
        result.errors.append(BadInput(Diagnostic(f"there is no run in {path}", cause)))
    if orphan_checkpoints:
        result.orphan_checkpoints += orphan_checkpoints
        display_paths = join_truncated(map(os.path.relpath, orphan_checkpoints), 3)
        logger.info(f"note: in no run directory, so not imported: {display_paths}")
    return [
        (directory, root.name if directory.path == root else str(directory.path.relative_to(root)))
        for directory in directories
    ]


def _import_directory(
    store: Store, index: ImportIndex, directory: RunDirectory, name: str, store_checkpoints: bool
) -> Iterator[RunImport | LedgerError]:
    """Import `directory`. Yield each launch that is then in the store, and an error for whatever was unreadable."""
    try:
        importer = DirectoryImporter(store, index, directory, name, store_checkpoints=store_checkpoints)
        for launch in importer.import_launches():
            if launch.run_id:
                yield launch
            if launch.errors:
                yield _create_read_error(directory.path, "\n".join(launch.errors), is_partial=bool(launch.run_id))
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno in _UNWRITABLE_STORE_ERRNOS:
            raise
        yield _create_read_error(directory.path, str(error))


def _create_read_error(directory: Path | str, cause: str, *, is_partial: bool = False) -> LedgerError:
    display_path = os.path.relpath(directory)
    message = f"cannot import all of {display_path}" if is_partial else f"cannot import {display_path}"
    return LedgerError(Diagnostic(message, cause, "fix it, or find an intact copy, and import that again"))


def _log_launch(launch: RunImport) -> None:
    assert launch.run_id
    counts = f"{launch.point_count:,} points, {launch.checkpoint_count} checkpoints"
    logger.info(f"{launch.name}: run {launch.run_id[:8]}, {counts if launch.is_new else 'already imported'}")
    for note in launch.notes:
        logger.info(f"  note: {note}")


def _log_error(error: LedgerError) -> None:
    for line in str(error).split("\n"):
        logger.info(line)
