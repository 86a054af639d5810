"""Checks the files that events name against their hashes: Parquet files, blobs, and the outputs in run directories."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from enum import StrEnum

from ledger.store.dropped import read_dropped_blobs
from ledger.store.events import Artifact, Points
from ledger.store.file_names import format_blob_name, format_points_name
from ledger.store.files import hash_bytes, hash_file, join_contained, read_file
from ledger.store.kinds import ArtifactRole, DropKind
from ledger.store.layout import Store
from ledger.store.reader import Corruption
from ledger.store.record import StreamRecord
from ledger.store.references import BlobReference, ReferenceWalker

# For a smaller file, `mmap` costs more than `read`.
_MIN_MMAP_BYTES = 1 << 20

_ROLE_DESCRIPTIONS = {"content": "output", "source": "source file"}


class FileError(StrEnum):
    """How a file differs from its recorded hash. The value is the text that users see."""

    MISSING = "is missing"
    CHANGED = "has changed"


class ContentChecker:
    """Hashes each file once, however many streams name it, and counts what it has checked."""

    def __init__(self, store: Store) -> None:
        self.dropped_blobs = read_dropped_blobs(store)
        self.missing_dropped_blobs: dict[str, DropKind] = {}
        """The checked blobs that are missing because they were dropped."""
        self.point_count = 0
        self.file_count = 0
        self.byte_count = 0
        self._store = store
        self._hashes_by_path: dict[str, str | None] = {}
        self._walker = ReferenceWalker(store.blobs.get)

    def check_stored_files(self, stream: StreamRecord) -> Iterator[Corruption]:
        """Yield the errors in the points file and the blobs of `stream`."""
        for points in stream.get_payloads(Points):
            self.point_count += sum(points.summary.count)
            name = format_points_name(stream.id, points.parquet_hash)
            if file_error := self._check_file(f"{self._store.path}/{name}", points.parquet_hash):
                yield Corruption(stream.id, name, f"its points file {file_error}")
        for reference in self._walker.iter_references(stream):
            if message := self.check_blob(reference):
                yield Corruption(stream.id, format_blob_name(reference.blob), message)
        while self._walker.malformed:
            blob, message = self._walker.malformed.popitem()
            yield Corruption(stream.id, format_blob_name(blob), f"its snapshot cannot be read: {message}")

    def check_blob(self, reference: BlobReference) -> str | None:
        """Return the error in the blob of `reference`, or None if it is valid or is missing because it was dropped."""
        file_error = self._check_file(self._store.blobs.get_path(reference.blob), reference.blob)
        if file_error is None:
            return None
        if file_error == FileError.MISSING and reference.blob in self.dropped_blobs:
            self.missing_dropped_blobs[reference.blob] = self.dropped_blobs[reference.blob]
            return None
        subject = _ROLE_DESCRIPTIONS.get(reference.role, reference.role)
        if reference.path:
            subject += f" {reference.path}"
        return f"its {subject} {file_error}"

    def check_run_directory(self, stream: StreamRecord) -> Iterator[Corruption]:
        """Yield an error for each declared output in the directory of a cell's run that has changed.

        A missing file is not an error, since users may delete run directories.
        """
        start = stream.cell_start
        if start is None:
            return
        for artifact in stream.get_payloads(Artifact):
            if artifact.role != ArtifactRole.OUTPUT or not artifact.name:
                continue
            path = join_contained(self._store.runs_directory / start.run_directory, artifact.path)
            if self._check_file(str(path), artifact.blake3) == FileError.CHANGED:
                message = f"its output {artifact.name} has been replaced by a different file"
                yield Corruption(stream.id, os.path.relpath(path), message)

    def check_unreferenced_blobs(self, blobs: Iterable[str]) -> Iterator[Corruption]:
        """Yield an error for each of `blobs` that has changed and has not been checked yet.

        No event names such a blob, but the next run that stores the same content would reuse it.
        """
        for blob in blobs:
            path = self._store.blobs.get_path(blob)
            if path not in self._hashes_by_path and self._check_file(path, blob) == FileError.CHANGED:
                yield Corruption("", format_blob_name(blob), "a blob that no readable event names has changed")

    def _check_file(self, path: str, expected_hash: str) -> FileError | None:
        if path not in self._hashes_by_path:
            self._hashes_by_path[path] = self._hash_existing_file(path)
        actual_hash = self._hashes_by_path[path]
        if actual_hash is None:
            return FileError.MISSING
        return None if actual_hash == expected_hash else FileError.CHANGED

    def _hash_existing_file(self, path: str) -> str | None:
        if not os.path.isfile(path):
            return None
        size = os.path.getsize(path)
        self.file_count += 1
        self.byte_count += size
        return hash_file(path) if size >= _MIN_MMAP_BYTES else hash_bytes(read_file(path))
