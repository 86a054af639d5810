"""The input of a merge: another store, an export or a bucket. All of them name their files as a store does."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, override

from blake3 import blake3

from ledger.errors import BadInput, Diagnostic
from ledger.store.dropped import read_dropped_blobs
from ledger.store.file_names import (
    BLOBS_DIRECTORY,
    EVENTS_DIRECTORY,
    EVENTS_NAME_PATTERN,
    FILE_NAME_PATTERN,
    POINTS_DIRECTORY,
)
from ledger.store.files import hash_bytes, list_directory
from ledger.store.kinds import StreamState
from ledger.store.layout import Store
from ledger.store.record import StreamRecord
from ledger.store.validation import find_stream_error

MAX_DOCUMENT_BYTES = 256 << 20
"""The size limit for a file that is read into memory: a stream, a grid, or a part of a snapshot's manifest."""

EVENTS_NAME = re.compile(EVENTS_NAME_PATTERN)
FILE_NAME = re.compile(FILE_NAME_PATTERN)


class MalformedRemoteError(ValueError):
    """A remote's content is invalid. The functions that read a remote convert this to a `LedgerError`."""


class HashMismatchError(MalformedRemoteError):
    """The content of the file `name` does not have the hash that is in its name."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name}: its content does not match its hash")


class Remote(ABC):
    """The files that a merge can copy, by name. For a push, these are the local store's."""

    label: str
    """The path or URL, for messages."""
    names: set[str]
    absent_blobs: set[str]
    """The blobs that the remote deliberately does not have."""
    late_names: Collection[str] = ()
    """The streams that a first listing missed. A push is in progress, so what they cite may be missing too."""
    is_on_network = False

    @abstractmethod
    def open_file(self, name: str) -> IO[bytes]:
        """Open the file `name` for reading."""

    @abstractmethod
    def get_size(self, name: str) -> int:
        """Return the size of the file `name` in bytes."""

    def prefetch_files(self, names: Collection[str], description: str | None = None) -> None:  # noqa: B027
        """Download `names` concurrently if the remote is on a network. With a `description`, report progress."""

    def get_staged_path(self, name: str) -> Path | None:
        """Return the path that `name` is downloaded to, and may be moved from, or None if it must be copied."""
        return None

    def read_document(self, name: str) -> bytes:
        """Return the unverified content of `name`. Raise `MalformedRemoteError` if it is over `MAX_DOCUMENT_BYTES`."""
        if self.get_size(name) > MAX_DOCUMENT_BYTES:
            raise MalformedRemoteError(f"{name} is over {MAX_DOCUMENT_BYTES >> 20} MiB")
        with self.open_file(name) as file:
            return file.read()

    def iter_blocks(self, name: str, block_bytes: int = 1 << 20) -> Iterator[bytes]:
        """Yield the content of `name`. After the last block, raise `HashMismatchError` if it was corrupted."""
        hasher = blake3()
        with self.open_file(name) as file:
            while block := file.read(block_bytes):
                hasher.update(block)
                yield block
        if hasher.hexdigest() not in name:
            raise HashMismatchError(name)

    def verify_file(self, name: str) -> None:
        """Raise `HashMismatchError` if the file `name` is corrupted."""
        for _ in self.iter_blocks(name):
            pass

    def copy_file(self, name: str, output: IO[bytes]) -> None:
        """Write the content of `name` to `output`. Then raise `HashMismatchError` if it was corrupted."""
        for block in self.iter_blocks(name):
            output.write(block)


class StoreRemote(Remote):
    """The files that `store` has when this object is created."""

    def __init__(self, store: Store) -> None:
        self._root = store.path
        self.label = str(store.path)
        early_names = _list_sharded_names(store, EVENTS_DIRECTORY)
        self.names = list_file_names(store)
        self.absent_blobs = set(read_dropped_blobs(store))
        self.late_names = set(filter(EVENTS_NAME.fullmatch, self.names.difference(early_names)))

    @override
    def open_file(self, name: str) -> IO[bytes]:
        return (self._root / name).open("rb")

    @override
    def get_size(self, name: str) -> int:
        return os.path.getsize(self._root / name)


def locate_store(directory: Path) -> Store:
    """Return the store of the project `directory`, or else the bare store at `directory`, which need not exist."""
    directory = directory.resolve()
    project_store_path = directory / ".ledger"
    return Store(project_store_path if project_store_path.is_dir() else directory, directory)


def list_file_names(store: Store) -> set[str]:
    """Return the names of the sealed streams, blobs and points files of `store`."""
    # Streams are listed first, since every file that a sealed stream names was written before it.
    names = _list_sharded_names(store, EVENTS_DIRECTORY)
    names += _list_sharded_names(store, BLOBS_DIRECTORY)
    names += (f"{POINTS_DIRECTORY}/{name}" for name in list_directory(store.path / POINTS_DIRECTORY))
    return set(filter(FILE_NAME.fullmatch, names))


def get_staging_directory(store: Store) -> Path:
    """Return the directory in which a pull keeps its downloads until all of them are verified."""
    return store.path / "tmp" / "pull"


def parse_stream(name: str, lines: bytes) -> StreamRecord:
    """Return the sealed stream in the file `name`. Raise `MalformedRemoteError` if its `lines` are invalid."""
    match = EVENTS_NAME.fullmatch(name)
    assert match
    partition, stream_id, expected_hash = match.groups()
    if hash_bytes(lines) != expected_hash:
        raise HashMismatchError(name)
    if error := find_stream_error(partition, stream_id, lines):
        raise MalformedRemoteError(f"{name}: {error}")
    return StreamRecord(partition, stream_id, lines, StreamState.SEALED)


def create_rejection_error(label: str, cause: str) -> BadInput:
    """Return the error for the remote `label`, which was found to be invalid before anything was written."""
    hint = "run `ledger verify` on the store that it came from"
    return BadInput(Diagnostic(f"cannot merge {label}; nothing was written", cause, hint))


def _list_sharded_names(store: Store, directory: str) -> list[str]:
    """Return the names of the files in the subdirectories of `directory`."""
    names: list[str] = []
    for shard in list_directory(store.path / directory):
        names += (f"{directory}/{shard}/{name}" for name in list_directory(store.path / directory / shard))
    return names
