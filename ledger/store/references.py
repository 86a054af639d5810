"""Finds the blobs that a stream depends on."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ledger.errors import Damaged
from ledger.store.record import StreamRecord
from ledger.store.validation import find_document_error


class BlobReference(NamedTuple):
    """One use of a blob."""

    blob: str
    role: str
    """A key of an event's `blobs`, or `chunk` or `source` for the parts of a snapshot."""
    path: str | None = None


class ReferenceWalker:
    """Follows each snapshot and chunk once, however many runs share it.

    `read_blob` raises `Damaged` for a blob that it cannot read. The blobs that such a one lists are skipped.
    """

    def __init__(self, read_blob: Callable[[str], bytes]) -> None:
        self.malformed: dict[str, str] = {}
        """The error in each invalid snapshot or chunk, by hash."""
        self._read_blob = read_blob
        self._visited: set[str] = set()

    def iter_references(self, stream: StreamRecord) -> Iterator[BlobReference]:
        """Yield the blobs that the events of `stream` name, and the parts of snapshots that were not yet visited."""
        for fields in stream.get_blob_fields():
            for name, blob in fields.blobs.items():
                role = name.partition(":")[0]
                yield BlobReference(blob, role, fields.path if role == "content" else None)
                if role == "snapshot":
                    yield from self._iter_snapshot_parts(blob)

    def _iter_snapshot_parts(self, snapshot: str) -> Iterator[BlobReference]:
        for chunk in self._read_unvisited(snapshot, "snapshot"):
            yield BlobReference(chunk, "chunk")
            for path, _mode, blake3, _size, *redacted_copy in self._read_unvisited(chunk, "chunk"):
                stored_blob = redacted_copy[0] if redacted_copy else blake3
                if stored_blob:
                    yield BlobReference(stored_blob, "source", path)

    def _read_unvisited(self, blob: str, role: str) -> list[Any]:
        if blob in self._visited:
            return []
        self._visited.add(blob)
        try:
            content = self._read_blob(blob)
        except Damaged:
            return []
        if error := find_document_error(role, content):
            self.malformed[blob] = error
            return []
        return list(json.loads(content))
