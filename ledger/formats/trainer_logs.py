"""Reads the run directories of rsl_rl, Isaac Lab, mjlab, rl_games and Hydra, and plain TensorBoard logs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ledger.formats.configs import read_config
from ledger.formats.documents import MAX_DOCUMENT_BYTES, read_document
from ledger.formats.imported_run import ImportDiagnostics, ImportedRun, MetricHistory
from ledger.formats.run_directories import RunDirectory
from ledger.formats.scalars import ScalarBlock
from ledger.formats.tensorboard import EventFileReader
from ledger.source.inputs import is_lfs_pointer


def read_trainer_run(directory: RunDirectory) -> ImportedRun:
    """Return the run in `directory`: its config, event files, git diffs and Hydra overrides."""
    config_directory = directory.config_owner or directory
    config_paths = config_directory.config_files
    config, errors = read_config(config_directory.path, config_paths)
    run = ImportedRun(config=config, metadata_paths=config_paths, diagnostics=ImportDiagnostics(errors=errors))
    run.histories = list_event_histories(directory, run.diagnostics)
    for path in directory.files:
        relative_path = path.relative_to(directory.path).as_posix()
        if re.fullmatch(r"git/[^/]*\.diff", relative_path):
            _add_git_diff(run, relative_path, path)
        elif relative_path == ".hydra/overrides.yaml":
            run.metadata_paths.append(path)
            run.command = _read_hydra_overrides(path)
        elif relative_path == ".hydra/hydra.yaml":
            # It contains the output directory, which is all that distinguishes two launches of one config.
            run.metadata_paths.append(path)
    return run


def list_event_histories(directory: RunDirectory, diagnostics: ImportDiagnostics) -> list[MetricHistory]:
    """Return a history for each event file in `directory`, oldest first. A writer starts a new file at each launch."""
    histories = []
    for path in directory.event_files:
        if is_lfs_pointer(path):
            diagnostics.notes.append("an event file is a Git LFS pointer, so its points are missing")
            continue
        start_time = EventFileReader(path).read_start_time()
        # TensorFlow's time has a resolution of one second, but its file name also has the process id.
        numbers_in_name = re.findall(r"[.]([0-9]+)", path.name)
        identity = f"{start_time} {numbers_in_name}"
        histories.append(MetricHistory([path], identity, partial(_read_event_file, path), start_time))
    return sorted(histories, key=lambda history: (history.start_time, history.paths))


def _read_event_file(path: Path, diagnostics: ImportDiagnostics) -> Iterator[ScalarBlock]:
    reader = EventFileReader(path)
    file_size = path.stat().st_size
    yield from reader.read_blocks()
    if reader.error:
        diagnostics.errors.append(f"its event file has {reader.error}; the points before that were kept")
    elif file_size > reader.offset:
        trailing_bytes = file_size - reader.offset
        diagnostics.notes.append(f"its event file is truncated: the last {trailing_bytes} bytes are a partial record")


def _read_hydra_overrides(path: Path) -> list[str] | None:
    try:
        overrides = read_document(path)
    except ValueError:
        return None
    return list(map(str, overrides)) if isinstance(overrides, list) else None


def _add_git_diff(run: ImportedRun, relative_path: str, path: Path) -> None:
    """Store one of rsl_rl's diff files with `run`. The first that describes the project gives the run's git state."""
    run.metadata_paths.append(path)
    with path.open("rb") as file:
        text = file.read(MAX_DOCUMENT_BYTES).decode(errors="replace")
        if file.read(1):
            run.diagnostics.notes.append(f"only the first {MAX_DOCUMENT_BYTES >> 20} MiB of {relative_path} were kept")
    run.original_documents[relative_path] = text
    # rsl_rl also writes a diff of its own repository, which is not the project's.
    if path.stem != "rsl_rl" and run.is_dirty is None and "--- git status ---" in text:
        commit_match = re.match(r"--- git commit ---\s+([0-9a-f]{40,64})\b", text)
        run.commit = commit_match[1] if commit_match else None
        status_text = text.partition("--- git diff ---")[0]
        run.is_dirty = "nothing to commit" not in status_text
