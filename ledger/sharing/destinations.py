"""The output of a merge: the interface of a destination, and its implementation for a store in a directory."""

from __future__ import annotations

import shutil
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol

from ledger.errors import BadInput, Diagnostic
from ledger.sharing.garbage_collection import apply_purges, record_drop
from ledger.sharing.remotes import EVENTS_NAME, Remote, list_file_names
from ledger.store.files import sync_paths
from ledger.store.heads import list_streams_with_heads, write_heads
from ledger.store.kinds import DropKind
from ledger.store.layout import MAINTENANCE_PARTITION, Store
from ledger.store.reader import StreamReader
from ledger.store.record import StreamRecord


class MergePlan(NamedTuple):
    """What a destination must write, in the order of these fields."""

    absent_blobs: list[str]
    """The blobs to record as absent: neither side has them."""
    data_names: list[str]
    """The blobs and points files to copy."""
    stream_batches: list[list[str]]
    """The streams to copy. Each cites only streams in earlier batches, or that the destination already has."""

    @property
    def stream_names(self) -> list[str]:
        """The streams of all batches, in order."""
        return list(chain.from_iterable(self.stream_batches))


class Destination(Protocol):
    """A store that a merge writes to."""

    names: set[str]
    """The files that it has."""
    store: Store
    """A store with the destination's id."""

    def read_maintenance_streams(self) -> list[StreamRecord]:
        """Return the streams of the maintenance partition."""

    def read_sealed_streams(self, *, include_all: bool) -> list[StreamRecord]:
        """Return the sealed streams. Without `include_all`, those that the remote does not have may be omitted."""

    def read_blob(self, blake3: str) -> bytes:
        """Return a blob's content. Raise `Damaged` if it is missing."""

    def require_free_space(self, byte_count: int) -> None:
        """Raise `BadInput` if the destination is known to have less than `byte_count` free."""

    def apply_plan(self, remote: Remote, plan: MergePlan) -> None:
        """Write `plan`, copying from `remote`, and then delete the purged blobs."""


class DirectoryDestination:
    """A `Destination` on a file system. `store` is created only when a plan is applied."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.names = list_file_names(store) if store.id else set()

    def read_maintenance_streams(self) -> list[StreamRecord]:
        """Return the streams of the maintenance partition."""
        return StreamReader(self.store).read([MAINTENANCE_PARTITION])

    def read_sealed_streams(self, *, include_all: bool) -> list[StreamRecord]:
        """Return all sealed streams, regardless of `include_all`."""
        return StreamReader(self.store).read(sealed_only=True)

    def read_blob(self, blake3: str) -> bytes:
        """Return a blob's content. Raise `Damaged` if it is missing or corrupted."""
        return self.store.blobs.get(blake3)

    def require_free_space(self, byte_count: int) -> None:
        """Raise `BadInput` if the store's file system has less than `byte_count` free."""
        directory = next(path for path in (self.store.path, *self.store.path.parents) if path.exists())
        free_bytes = shutil.disk_usage(directory).free
        if byte_count > free_bytes:
            cause = f"it needs {byte_count / 1e6:,.0f} MB, and {directory} has {free_bytes / 1e6:,.0f} MB free"
            hint = "free some space, or export with --max-size"
            raise BadInput(Diagnostic("there is not enough disk space; nothing was written", cause, hint))

    def apply_plan(self, remote: Remote, plan: MergePlan) -> None:
        """Write `plan`, copying from `remote`, save the new heads, and delete the purged blobs."""
        self.store.create()
        if plan.absent_blobs:
            record_drop(self.store, DropKind.ABSENT, plan.absent_blobs, "omitted from what was pulled")
        self._publish_files(remote, plan.data_names)
        self._publish_files(remote, plan.stream_names)
        self._write_missing_heads(remote)
        apply_purges(self.store)

    def _publish_files(self, remote: Remote, names: list[str]) -> None:
        """Add the files `names` to the store, in order. All are durable before the first becomes visible."""
        temporary_paths: dict[Path, Path] = {}
        # A staged download is not in this list: it outlives a failure, so that the next pull can reuse it.
        copied_paths = []
        try:
            for name in names:
                temporary_path = remote.get_staged_path(name)
                if temporary_path is None:
                    temporary_path = self.store.generate_temporary_path()
                    copied_paths.append(temporary_path)
                    with temporary_path.open("wb") as output:
                        remote.copy_file(name, output)
                temporary_path.chmod(temporary_path.stat().st_mode & 0o444)
                temporary_paths[self.store.path / name] = temporary_path
            sync_paths(temporary_paths.values())
            directories: set[Path] = set()
            for path, temporary_path in temporary_paths.items():
                path.parent.mkdir(exist_ok=True)
                temporary_path.rename(path)
                directories.update(path.parents[:2])
            sync_paths(directories)
        finally:
            for copied_path in copied_paths:
                copied_path.unlink(missing_ok=True)

    def _write_missing_heads(self, remote: Remote) -> None:
        """Save a head for each stream of `remote` that has none, including those of a pull that was killed."""
        if self.store.git_directory is None:
            return
        matches = filter(None, map(EVENTS_NAME.fullmatch, remote.names))
        streams_without_head = {(match[1], match[2]) for match in matches}
        for partition in {partition for partition, _ in streams_without_head}:
            stream_ids = list_streams_with_heads(self.store, partition)
            streams_without_head -= {(partition, stream_id) for stream_id in stream_ids}
        if not streams_without_head:
            return
        partitions = {partition for partition, _ in streams_without_head}
        line_hashes = {
            (stream.partition, stream.id): stream.hashes
            for stream in StreamReader(self.store).read(partitions, sealed_only=True)
            if (stream.partition, stream.id) in streams_without_head
        }
        write_heads(self.store, line_hashes)
