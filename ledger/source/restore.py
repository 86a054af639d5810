"""Restores a snapshot from the store, without the git repository."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ledger.errors import BadInput, Damaged, Diagnostic
from ledger.source.manifest import FileMode, ManifestEntry, read_manifest, validate_manifest_paths
from ledger.store.files import hash_file, list_directory
from ledger.store.layout import Store


class RestoredSnapshot(NamedTuple):
    """The outcome of restoring a snapshot."""

    exact_count: int
    inexact_files: list[str]
    """`PATH: REASON` for each file that is missing or redacted."""


def restore_snapshot(store: Store, snapshot_id: str, output_directory: Path) -> RestoredSnapshot:
    """Write the files of a snapshot into `output_directory`, and return which of them are exact.

    Raise `BadInput` if `output_directory` exists and is not empty, and `Damaged` if the manifest is invalid.
    """
    if output_directory.exists() and (not output_directory.is_dir() or list_directory(output_directory)):
        message = f"cannot restore into {output_directory}"
        raise BadInput(Diagnostic(message, "it is not an empty directory", "name a new directory"))
    entries = read_manifest(store.blobs, snapshot_id)
    validate_manifest_paths(entries)
    output_directory.mkdir(parents=True, exist_ok=True)
    inexact_files = []
    for entry in entries:
        if reason := _restore_entry(store, entry, output_directory / entry.path):
            inexact_files.append(f"{entry.path}: {reason}")
    return RestoredSnapshot(len(entries) - len(inexact_files), inexact_files)


def _restore_entry(store: Store, entry: ManifestEntry, destination: Path) -> str | None:
    """Write `entry` to `destination`. Return why the result is not exact, or None."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        if entry.mode == FileMode.LINK:
            destination.symlink_to(os.fsdecode(store.blobs.get(entry.blake3)))
            return None
        is_exact = _try_copy_exact_content(store, entry, destination)
        if not is_exact:
            store.blobs.copy_to(entry.stored_blob or entry.blake3, destination)
    except Damaged as error:
        destination.unlink(missing_ok=True)
        if entry.stored_blob:
            return error.diagnostics[0].message
        return f"only its hash was recorded ({entry.blake3[:16]})"
    if entry.mode == FileMode.EXECUTABLE:
        mode = destination.stat().st_mode
        execute_bits = (mode & 0o444) >> 2  # Whoever may read the file may execute it.
        destination.chmod(mode | execute_bits)
    return None if is_exact else "restored with its tokens redacted"


def _try_copy_exact_content(store: Store, entry: ManifestEntry, destination: Path) -> bool:
    with suppress(Damaged):
        store.blobs.copy_to(entry.blake3, destination)
        return True
    # A file that is too large to store, or is missing from the store, may still be in the worktree.
    worktree_path = store.project_root / entry.path
    if not worktree_path.is_file() or worktree_path.stat().st_size != entry.size:
        return False
    shutil.copyfile(worktree_path, destination)
    return hash_file(destination) == entry.blake3
