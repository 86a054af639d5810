"""Registers the files that Gatebook's commands generate, so that a saved table does not count as a source edit."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ledger.store.files import hash_bytes, list_directory, write_file_atomically
from ledger.store.layout import Store

# It has one file per generated file, which contains that file's path relative to the project root.
_REGISTRY_DIRECTORY = ".written"


def register_generated_file(store: Store, path: Path) -> None:
    """Exclude `path` from later snapshots, if it is a regular file in the project."""
    if not path.is_file():
        return
    real_path = path.resolve()
    if real_path.is_relative_to(store.project_root):
        relative_path = os.fsencode(real_path.relative_to(store.project_root))
        entry_path = store.create_runs_subdirectory(_REGISTRY_DIRECTORY) / hash_bytes(relative_path)[:16]
        write_file_atomically(entry_path, relative_path)


def register_redirected_output(store: Store) -> None:
    """Register the files that receive this process's stdout and stderr.

    This covers `ledger table … > table.md`, `nohup runner launch …` and `… | tee launch.log`.
    """
    standard_streams = [Path(f"/proc/self/fd/{descriptor}") for descriptor in (1, 2)]
    output_paths = list(standard_streams)
    with suppress(OSError):
        pipe_names = {os.readlink(path) for path in standard_streams if path.is_fifo()}
        if pipe_names:
            output_paths += _iter_tee_descriptors(pipe_names)
    for path in output_paths:
        register_generated_file(store, path)


def list_generated_files(store: Store) -> list[Path]:
    """Return the absolute path of each registered file."""
    registry_directory = store.runs_directory / _REGISTRY_DIRECTORY
    entry_names = filter(str.isalnum, list_directory(registry_directory))  # Other names are temporary files.
    return [store.project_root / os.fsdecode((registry_directory / name).read_bytes()) for name in entry_names]


def _iter_tee_descriptors(pipe_names: set[str]) -> Iterator[Path]:
    """Yield the `/proc` path of each open file of a sibling `tee` process that reads one of `pipe_names`."""
    parent_pid = os.getppid()
    for sibling_pid in Path(f"/proc/{parent_pid}/task/{parent_pid}/children").read_text().split():
        process_directory = Path("/proc", sibling_pid)
        with suppress(OSError):
            is_tee = (process_directory / "comm").read_text() == "tee\n"
            if is_tee and os.readlink(process_directory / "fd/0") in pipe_names:
                yield from (process_directory / "fd").iterdir()
