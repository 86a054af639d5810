"""A store in an S3 bucket, as the destination of a push or the remote of a pull. Objects have the names of its files.

No object is ever modified, and two writers of one name write the same content, so concurrent pushes need no lock.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, override

from ledger.errors import BadInput, Diagnostic, LedgerError
from ledger.sharing.destinations import MergePlan
from ledger.sharing.garbage_collection import get_grid_blobs, record_drop
from ledger.sharing.remotes import (
    FILE_NAME,
    MAX_DOCUMENT_BYTES,
    HashMismatchError,
    MalformedRemoteError,
    Remote,
    StoreRemote,
    create_rejection_error,
    get_staging_directory,
    parse_stream,
)
from ledger.sharing.s3 import S3Client, get_part_size
from ledger.sharing.transfer import Transfer
from ledger.store.dropped import read_dropped_blobs
from ledger.store.file_names import (
    BLOBS_DIRECTORY,
    EVENTS_DIRECTORY,
    POINTS_DIRECTORY,
    format_blob_name,
    format_partition_name,
    is_events_name,
)
from ledger.store.files import hash_bytes, hash_file, to_json
from ledger.store.kinds import DropKind
from ledger.store.layout import FORMAT, MAINTENANCE_PARTITION, PLANS_PARTITION, Store
from ledger.store.locks import lock_file
from ledger.store.record import StreamRecord

_HEADER_NAME = "store.json"
_MAX_HEADER_BYTES = 4096
_MAINTENANCE_DIRECTORY = format_partition_name(MAINTENANCE_PARTITION)
_PLANS_DIRECTORY = format_partition_name(PLANS_PARTITION)


class Bucket:
    """A `Destination` in S3. It reads a file from `local_files`, instead of downloading it, if that has a valid copy.

    `store` is a store in `temporary_directory` with the bucket's id, in which the bucket's own events are recorded.
    The constructor raises `BadInput` if the prefix contains objects but no store.
    """

    def __init__(self, client: S3Client, local_files: Remote, temporary_directory: Path) -> None:
        self._client = client
        self._local_files = local_files
        self._downloaded_documents: dict[str, bytes] = {}
        self.sizes: dict[str, int] = {}
        self.names: set[str] = set()
        top_level_names = client.list_top_level_names()
        self.exists = _HEADER_NAME in top_level_names
        if self.exists:
            self._header = client.read_range(_HEADER_NAME, 0, _MAX_HEADER_BYTES)
        elif top_level_names:
            cause = f"it contains other files, such as {min(top_level_names)}"
            raise BadInput(Diagnostic(f"{client.url} is not a store", cause, "name a new or empty prefix"))
        else:
            # The id is not random, so that two concurrent first pushes write the same header.
            self._header = to_json({"format": FORMAT, "id": hash_bytes(client.url.encode())[:16]}) + b"\n"
        self.store = self._create_temporary_store(temporary_directory)

    def load_listing(self, *directories: str) -> set[str]:
        """Add the store's files under `directories`, in that order, to `names` and `sizes`. Return their names."""
        sizes: dict[str, int] = {}
        for directory in directories:
            object_sizes = self._client.list_object_sizes(directory)
            sizes |= {name: size for name, size in object_sizes.items() if FILE_NAME.fullmatch(name)}
        self.sizes |= sizes
        self.names.update(sizes)
        return set(sizes)

    def read_maintenance_streams(self) -> list[StreamRecord]:
        """Return the listed streams of the maintenance partition."""
        return self._read_streams(filter(_is_maintenance_name, self.names))

    def read_sealed_streams(self, *, include_all: bool) -> list[StreamRecord]:
        """Return the listed streams. Without `include_all`, return only those that need no download."""
        names = self.names if include_all else self.names & self._local_files.names
        return self._read_streams(filter(is_events_name, names))

    def read_blob(self, blake3: str) -> bytes:
        """Return a blob's content. Raise `Damaged` if it is missing."""
        name = format_blob_name(blake3)
        return self._read_document(name) if name in self.names else self.store.blobs.get(blake3)

    def require_free_space(self, byte_count: int) -> None:
        """Do nothing, since a bucket does not report its capacity."""

    def apply_plan(self, remote: Remote, plan: MergePlan) -> None:
        """Upload `plan` from `remote`, and then delete the purged blobs."""
        if not self.exists:
            self._client.put_object(_HEADER_NAME, iter([self._header]), len(self._header))
        if plan.absent_blobs:
            record_drop(self.store, DropKind.ABSENT, plan.absent_blobs, "omitted from what was pushed")
            drop_files = StoreRemote(self.store)
            self._upload_batches(drop_files, [list(drop_files.names)])
        largest_first = sorted(plan.data_names, key=remote.get_size, reverse=True)
        self._upload_batches(remote, [largest_first, *plan.stream_batches], "pushing")
        self._apply_purges(plan.stream_names)

    def _create_temporary_store(self, directory: Path) -> Store:
        (directory / _HEADER_NAME).write_bytes(self._header)
        store = Store(directory, directory)
        try:
            store.create()
        except LedgerError as error:
            # An invalid header is the bucket's, so the message must name its URL.
            [diagnostic] = error.diagnostics
            message = diagnostic.message.replace(str(directory), self._client.url)
            raise type(error)(diagnostic._replace(message=message)) from None
        return store

    def _upload_batches(self, remote: Remote, batches: list[list[str]], description: str | None = None) -> None:
        """Upload the files of each batch concurrently, after all those of the previous batch."""
        sizes = {name: remote.get_size(name) for name in chain.from_iterable(batches)}
        with Transfer(description, len(sizes), sum(sizes.values())) as transfer:

            def upload_file(name: str) -> None:
                parts = remote.iter_blocks(name, get_part_size(sizes[name]))
                self._client.put_object(name, transfer.track_parts(parts), sizes[name])

            for batch in batches:
                transfer.run_concurrently(upload_file, batch)
        self.names.update(sizes)

    def _apply_purges(self, pushed_stream_names: list[str]) -> None:
        # If a purge and its blob are pushed concurrently, whichever push finishes second must delete the blob. So the
        # purges are listed again, and a pushed purge deletes its blobs even if the earlier listing did not have them.
        self.load_listing(_MAINTENANCE_DIRECTORY)
        purged_names = self._get_purged_names(self.read_maintenance_streams()) & self.names
        purged_names |= self._get_purged_names(self._read_streams(filter(_is_maintenance_name, pushed_stream_names)))
        if not purged_names:
            return
        grid_blobs = get_grid_blobs(self._read_streams(self.load_listing(_PLANS_DIRECTORY)))
        purged_names.difference_update(map(format_blob_name, grid_blobs))
        with Transfer() as transfer:
            transfer.run_concurrently(self._client.delete_object, purged_names)

    def _get_purged_names(self, streams: list[StreamRecord]) -> set[str]:
        dropped_blobs = read_dropped_blobs(self.store, streams)
        return {format_blob_name(blob) for blob, drop_kind in dropped_blobs.items() if drop_kind == DropKind.PURGED}

    def _read_streams(self, names: Iterable[str]) -> list[StreamRecord]:
        sorted_names = sorted(names)
        names_to_download = [name for name in sorted_names if name not in self._local_files.names]
        try:
            with Transfer() as transfer:
                transfer.run_concurrently(self._read_document, names_to_download)
            return [parse_stream(name, self._read_document(name)) for name in sorted_names]
        except MalformedRemoteError as error:
            raise create_rejection_error(self._client.url, str(error)) from None

    def _read_document(self, name: str) -> bytes:
        if name in self._local_files.names:
            with suppress(FileNotFoundError):
                content = self._local_files.read_document(name)
                if hash_bytes(content) in name:
                    return content
        if name not in self._downloaded_documents:
            self._downloaded_documents[name] = self._client.read_range(name, 0, MAX_DOCUMENT_BYTES)
        return self._downloaded_documents[name]


@contextmanager
def open_bucket_destination(client: S3Client, local_files: Remote) -> Iterator[Bucket]:
    """Open a bucket for a push of `local_files`. Raise `BadInput` if its prefix contains objects but no store."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        bucket = Bucket(client, local_files, Path(temporary_directory))
        if bucket.exists:
            bucket.load_listing(EVENTS_DIRECTORY, BLOBS_DIRECTORY, POINTS_DIRECTORY)
        yield bucket


@contextmanager
def open_bucket_remote(client: S3Client, store: Store) -> Iterator[Remote]:
    """Open a bucket for a pull into `store`. Raise `BadInput` if its prefix has no store.

    Downloads are staged in `store`. They are deleted only if the block succeeds, so an interrupted pull can resume.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        bucket = Bucket(client, StoreRemote(store), Path(temporary_directory))
        if not bucket.exists:
            raise BadInput(Diagnostic(f"there is no store at {client.url}", hint="name what `push` wrote"))
        store.create()
        with lock_file(store.path / "cache" / "pull.lock"):
            staging_directory = get_staging_directory(store)
            staging_directory.mkdir(exist_ok=True)
            yield _BucketRemote(client, bucket, staging_directory)
            shutil.rmtree(staging_directory)


class _BucketRemote(Remote):
    is_on_network = True

    def __init__(self, client: S3Client, bucket: Bucket, staging_directory: Path) -> None:
        self._client = client
        self._sizes = bucket.sizes
        self._staging_directory = staging_directory
        self._verified_names: set[str] = set()
        self.label = client.url
        early_names = bucket.load_listing(EVENTS_DIRECTORY)
        self.late_names = bucket.load_listing(EVENTS_DIRECTORY) - early_names
        bucket.load_listing(BLOBS_DIRECTORY, POINTS_DIRECTORY)
        self.names = set(bucket.names)
        # The drops are listed again, in case a purge deleted a blob after the streams were listed.
        bucket.load_listing(_MAINTENANCE_DIRECTORY)
        self.absent_blobs = set(read_dropped_blobs(bucket.store, bucket.read_maintenance_streams()))

    @override
    def open_file(self, name: str) -> IO[bytes]:
        self.prefetch_files([name])
        return self.get_staged_path(name).open("rb")

    @override
    def get_size(self, name: str) -> int:
        return self._sizes[name]

    @override
    def get_staged_path(self, name: str) -> Path:
        return self._staging_directory / os.path.basename(name)

    @override
    def prefetch_files(self, names: Collection[str], description: str | None = None) -> None:
        remaining_sizes = {
            name: self._sizes[name] - self._get_staged_size(name) for name in names if name not in self._verified_names
        }
        if not remaining_sizes:
            return
        largest_first = sorted(remaining_sizes, key=lambda name: remaining_sizes[name], reverse=True)
        with Transfer(description, len(remaining_sizes), sum(remaining_sizes.values())) as transfer:
            transfer.run_concurrently(lambda name: self._download_file(name, transfer), largest_first)

    def _get_staged_size(self, name: str) -> int:
        path = self.get_staged_path(name)
        return path.stat().st_size if path.exists() else 0

    def _download_file(self, name: str, transfer: Transfer) -> None:
        """Complete the staged copy of `name`. Raise `HashMismatchError` if the object is corrupted."""
        path = self.get_staged_path(name)
        size = self._sizes[name]
        staged_size = self._get_staged_size(name)
        # An empty object has no part to download, but its file must still be created.
        if staged_size < size or size == 0:
            part_size = get_part_size(size)
            offsets = range(staged_size, size, part_size)
            parts = (self._client.read_range(name, offset, offset + part_size) for offset in offsets)
            with path.open("ab") as file:
                file.writelines(transfer.track_parts(parts))
        if hash_file(path) not in name:
            path.unlink()
            if staged_size == 0:
                raise HashMismatchError(name)
            # The corruption may be in the part that an earlier pull staged.
            self._download_file(name, transfer)
        self._verified_names.add(name)


def _is_maintenance_name(name: str) -> bool:
    return name.startswith(f"{_MAINTENANCE_DIRECTORY}/")
