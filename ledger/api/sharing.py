"""Exports, pushes and pulls the store, and drops its blobs.

The store is that of the project that contains the working directory, or the one in `$LEDGER_DIR`. A size is a number
of bytes, or a text such as `500k`, `10M` or `2GiB`.
"""

# Each function imports what it needs, since these modules load msgspec, zipfile or the S3 client.
from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ledger.api.normalization import (
    StrPath,
    check_string_arguments,
    normalize_names,
    normalize_path,
    normalize_path_text,
)
from ledger.errors import BadInput, Diagnostic
from ledger.sharing.sizes import parse_size
from ledger.store.kinds import DropKind
from ledger.store.layout import Store
from ledger.store.refresh import request_refresh

if TYPE_CHECKING:
    from ledger.sharing.export import ExportResult
    from ledger.sharing.garbage_collection import BlobInfo
    from ledger.sharing.merge import MergeResult
    from ledger.sharing.remotes import Remote
    from ledger.sharing.s3 import S3Client


class DropResult(NamedTuple):
    """The result of `drop_blobs`."""

    blobs: list[BlobInfo]
    """The selected blobs, largest first."""
    drop_kind: DropKind | None
    """`FREED` or `PURGED`, or None if nothing was dropped."""


@check_string_arguments
def export_store(
    path: StrPath,
    *,
    study: str | None = None,
    max_size: float | str | None = None,
    anonymous: bool = False,
) -> ExportResult:
    """Write the finished runs to the zip file `path`, as `ledger export` does. Return its size and counts.

    `study` limits the export to one study. `max_size` omits larger checkpoints, logs and source files. `anonymous`
    omits each blob that contains a host name, a user name or an absolute path.

    Raise `BadInput` if there is no store or no such `study`, `max_size` is invalid, or `path` exists and is not an
    export; `Damaged` if the store is corrupted; and `Refused` if the export cannot be made anonymous.
    """
    from ledger.sharing.export import write_export

    max_bytes = None if max_size is None else parse_size(max_size)
    return write_export(
        _open_store(), normalize_path("path", path), study=study, max_size=max_bytes, anonymous=anonymous
    )


def push_store(remote: StrPath) -> MergeResult:
    """Copy the finished runs that `remote` does not have to it, as `ledger push` does. Return the counts.

    `remote` is a directory or `s3://BUCKET/PREFIX`. It becomes a store if it is new or empty.

    Raise `BadInput`, with nothing written, if `remote` is invalid or contains other files, or the store is missing or
    corrupted. Raise `LedgerError` if a request to the bucket fails.
    """
    from ledger.sharing.destinations import DirectoryDestination
    from ledger.sharing.merge import merge_remote
    from ledger.sharing.remotes import StoreRemote, locate_store

    location = _parse_remote(remote)
    if isinstance(location, Path) and location.is_file():
        raise BadInput(Diagnostic(f"{location} is a file", "push writes to a directory", f"ledger export {location}"))
    local_files = StoreRemote(_open_store())
    if isinstance(location, Path):
        destination_store = locate_store(location)
        result = merge_remote(local_files, DirectoryDestination(destination_store))
        request_refresh(destination_store)
        return result

    from ledger.sharing.bucket import open_bucket_destination

    with open_bucket_destination(location, local_files) as bucket:
        return merge_remote(local_files, bucket)


def pull_store(remote: StrPath, *, include_freed: bool = False) -> MergeResult:
    """Copy the runs that the store does not have from `remote`, as `ledger pull` does. Return the counts.

    `remote` is an export, a pushed directory, another project, or `s3://BUCKET/PREFIX`. The store is created if
    necessary. `include_freed` also restores the blobs that were freed in this store. Purged ones are never restored.

    Raise `BadInput`, with no run added, if `remote` is missing, invalid or corrupted, or there is too little disk
    space. Raise `LedgerError` if a request to the bucket fails.
    """
    from ledger.sharing.destinations import DirectoryDestination
    from ledger.sharing.merge import merge_remote

    location = _parse_remote(remote)
    store = Store.find()
    with _open_remote(location, store) as remote_files:
        result = merge_remote(remote_files, DirectoryDestination(store), include_freed=include_freed)
    request_refresh(store)
    return result


def list_blobs() -> list[BlobInfo]:
    """Return every blob in the store, largest first. Raise `BadInput` if there is no store."""
    from ledger.sharing.garbage_collection import list_stored_blobs

    return list_stored_blobs(_open_store())


@check_string_arguments
def drop_blobs(
    hashes: str | Iterable[str] = (),
    *,
    runs: str | Iterable[str] = (),
    larger_than: float | str | None = None,
    containing: str | None = None,
    reason: str = "",
    purge: bool = False,
    include_evidence: bool = False,
    dry_run: bool = False,
) -> DropResult:
    """Free or purge blobs, as `ledger gc` does, and record the `reason`. Return the selected blobs.

    A blob is selected if one of `hashes` is a prefix of its hash, or if it matches all of the given criteria: it is
    an output or the log of one of `runs`, is `larger_than` a size, and is `containing` a text. `hashes` and `runs` are
    each one string or several.

    With `purge`, no pull restores the blobs, and other stores drop them too. Blobs that a table depends on are kept
    unless `include_evidence` is set. With `dry_run`, nothing is dropped, and no `reason` is needed.

    Raise `BadInput` if there is no store, no hash or criterion is given, an argument is invalid, or `reason` is blank.
    Raise `Refused` if `hashes` or `containing` selects a study's grid or, without `include_evidence`, evidence.
    """
    from ledger.sharing.garbage_collection import BlobFilter, drop_stored_blobs, select_droppable_blobs

    if containing == "":
        raise BadInput(Diagnostic("`containing` is empty", "it would match every blob"))
    blob_filter = BlobFilter(
        hash_prefixes=normalize_names("hashes", hashes),
        runs=normalize_names("runs", runs),
        larger_than=None if larger_than is None else parse_size(larger_than),
        containing=None if containing is None else os.fsencode(containing),
    )
    if not blob_filter.hash_prefixes and not blob_filter.has_criteria:
        raise BadInput(Diagnostic("no blob is selected", hint="pass `hashes`, `runs`, `larger_than` or `containing`"))
    store = _open_store()
    if not dry_run and not reason.strip():
        hint = "give a reason (--reason TEXT), or make a dry run (--dry-run)"
        raise BadInput(Diagnostic("dropping blobs needs a reason", "it is recorded", hint))

    blobs = select_droppable_blobs(store, blob_filter, include_evidence=include_evidence)
    if dry_run or not blobs:
        return DropResult(blobs, None)
    if containing:
        # The text may be a leaked secret, and an event can never be purged.
        reason = reason.replace(containing, "…")
    drop_kind = DropKind.PURGED if purge else DropKind.FREED
    drop_stored_blobs(store, drop_kind, [blob.blake3 for blob in blobs], reason)
    request_refresh(store)
    return DropResult(blobs, drop_kind)


def delete_temporary_files() -> list[Path]:
    """Delete the store's temporary files that are over a day old, as `ledger gc` does. Return their paths.

    Only a command that was killed leaves such files. Raise `BadInput` if there is no store.
    """
    from ledger.sharing.garbage_collection import delete_stale_temporary_files

    return delete_stale_temporary_files(_open_store())


def _open_store() -> Store:
    """Return the existing store, after sealing its lost streams unless it is read-only."""
    from ledger.store.stream import seal_lost_streams

    store = Store.find()
    store.require_existing()
    if os.access(store.path, os.W_OK):
        store.create()
        seal_lost_streams(store)
    return store


def _parse_remote(remote: StrPath) -> Path | S3Client:
    text = normalize_path_text("remote", remote)
    if text.lower().startswith("s3:"):
        from ledger.sharing.s3 import S3Client

        return S3Client(text)
    if re.match(r"[^/]+:", text):
        # The message does not quote the remote, since a URL may contain a password.
        cause = "a remote must be s3://BUCKET/PREFIX or a path on this machine, which may be on a mounted drive"
        raise BadInput(Diagnostic("the remote is an unsupported URL or SSH address", cause))
    return Path(text)


def _open_remote(location: Path | S3Client, store: Store) -> AbstractContextManager[Remote]:
    from ledger.sharing.remotes import StoreRemote, locate_store

    if not isinstance(location, Path):
        from ledger.sharing.bucket import open_bucket_remote

        return open_bucket_remote(location, store)
    if location.is_file():
        from ledger.sharing.archive import open_export

        return open_export(location)
    remote_store = locate_store(location)
    if not remote_store.id:
        hint = "name what `export` or `push` wrote"
        raise BadInput(Diagnostic(f"there is no export or store at {location}", hint=hint))
    return nullcontext(StoreRemote(remote_store))
