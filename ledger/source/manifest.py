"""A snapshot's list of files. It is stored in chunks, so that a small edit stores only a small part of the list."""

from __future__ import annotations

import os
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple
from zlib import crc32

from ledger.changes import Change, ChangeKind
from ledger.errors import Damaged, Diagnostic
from ledger.store.blobs import BlobStore

_MEAN_FILES_PER_CHUNK = 64


class FileMode(StrEnum):
    """The type of a file in a snapshot. A link's content is its target path."""

    FILE = "file"
    EXECUTABLE = "executable"
    LINK = "link"


class ManifestEntry(NamedTuple):
    """One file of a snapshot."""

    path: str
    mode: str
    """Equals a `FileMode` in any valid manifest."""
    blake3: str
    size: int
    stored_blob: str | None
    """The blob in the store: `blake3` itself, a copy with its secrets redacted, or None if there is no copy."""


def put_manifest(blobs: BlobStore, entries: Iterable[ManifestEntry]) -> str:
    """Store `entries`, which must be sorted by path, and return the snapshot's id."""
    chunks: list[list[tuple[object, ...]]] = [[]]
    for entry in entries:
        # A row omits `stored_blob` if it equals `blake3`.
        chunks[-1].append(entry[:4] if entry.stored_blob == entry.blake3 else entry)
        # Boundaries depend on the path and not on a count, so that a new file changes only one chunk.
        if crc32(os.fsencode(entry.path)) % _MEAN_FILES_PER_CHUNK == 0:
            chunks.append([])
    return blobs.put_json([blobs.put_json(chunk) for chunk in chunks if chunk])


def read_manifest(blobs: BlobStore, snapshot_id: str) -> list[ManifestEntry]:
    """Return the entries of a snapshot, sorted by path. Raise `Damaged` if one of its blobs is missing or corrupted."""
    entries = []
    for chunk_hash in blobs.get_json(snapshot_id):
        for row in blobs.get_json(chunk_hash):
            has_stored_blob = len(row) > 4
            entries.append(ManifestEntry._make(row if has_stored_blob else [*row, row[2]]))
    return entries


def validate_manifest_paths(entries: list[ManifestEntry]) -> None:
    """Raise `Damaged` if writing `entries` could escape the output directory. A snapshot may be untrusted."""
    link_prefixes = tuple(f"{entry.path}/".lower() for entry in entries if entry.mode == FileMode.LINK)
    seen_paths: set[str] = set()
    for entry in entries:
        lowercase_path = entry.path.lower()
        padded = f"/{lowercase_path}/"
        is_unsafe = "//" in padded or "/../" in padded or "/./" in padded or "/.git/" in padded or "\0" in padded
        if is_unsafe or entry.path in seen_paths or lowercase_path.startswith(link_prefixes):
            raise Damaged(Diagnostic(f"the snapshot has a path that no worktree can have: {entry.path}"))
        seen_paths.add(entry.path)


def list_changed_files(before: Iterable[ManifestEntry], after: Iterable[ManifestEntry]) -> list[Change]:
    """Return a change for each path whose mode or content differs between `before` and `after`, sorted by path."""
    old_files = {entry.path: (entry.mode, entry.blake3) for entry in before}
    new_files = {entry.path: (entry.mode, entry.blake3) for entry in after}
    changes = []
    for path in sorted(old_files.keys() | new_files.keys()):
        if path not in old_files:
            changes.append(Change(path, ChangeKind.ADDED))
        elif path not in new_files:
            changes.append(Change(path, ChangeKind.DELETED))
        elif old_files[path] != new_files[path]:
            changes.append(Change(path, ChangeKind.MODIFIED))
    return changes
