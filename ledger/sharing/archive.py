"""The export format: a zip file of a store's own files, and a header."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, override

from ledger.sharing.remotes import FILE_NAME, MalformedRemoteError, Remote, create_rejection_error
from ledger.store.file_names import POINTS_DIRECTORY, is_events_name
from ledger.store.files import generate_id, sync_paths, to_json
from ledger.store.layout import FORMAT

_HEADER_NAME = "export.json"
_MAX_COMPRESSED_FILE_BYTES = 4 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, UnicodeError)


def is_export(path: Path) -> bool:
    """Return whether `path` is a zip file with an export's header."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return _HEADER_NAME in archive.namelist()


def write_archive(path: Path, remote: Remote, names: Collection[str], absent_blobs: Collection[str]) -> None:
    """Replace `path` atomically with an export of the files `names`. Raise `HashMismatchError` for a corrupted one.

    The output is deterministic, so a committed export changes only when its evidence does.
    """
    header = {"format": FORMAT, "streams": sum(map(is_events_name, names)), "absent": sorted(absent_blobs)}
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{generate_id()}.tmp")
    try:
        with zipfile.ZipFile(temporary_path, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_HEADER_NAME), to_json(header), zipfile.ZIP_DEFLATED)
            for name in sorted(names):
                with archive.open(_create_member(name, remote.get_size(name)), "w") as output:
                    remote.copy_file(name, output)
        sync_paths([temporary_path])
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def open_export(path: Path) -> Iterator[Remote]:
    """Open the export `path` as a remote. Raise `BadInput` if it is invalid, including while the block reads it."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield _ExportRemote(path, archive)
    except _ZIP_ERRORS as error:
        raise create_rejection_error(str(path), f"it is not a complete export: {error}") from None
    except MalformedRemoteError as error:
        raise create_rejection_error(str(path), str(error)) from None


class _ExportRemote(Remote):
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        _validate_members(archive, path.stat().st_size)
        self._archive = archive
        self.label = str(path)
        self.names = {name for name in archive.namelist() if not name.endswith("/")} - {_HEADER_NAME}
        if invalid_names := [name for name in self.names if not FILE_NAME.fullmatch(name)]:
            raise MalformedRemoteError(f"it contains {min(invalid_names)}, which is not a file of a store")
        self.absent_blobs = self._parse_header()

    @override
    def open_file(self, name: str) -> IO[bytes]:
        return self._archive.open(name)

    @override
    def get_size(self, name: str) -> int:
        return self._archive.getinfo(name).file_size

    def _parse_header(self) -> set[str]:
        """Validate the header, and return the blobs that it lists as absent."""
        try:
            header = json.loads(self.read_document(_HEADER_NAME))
            format_version = header["format"]
            is_newer_format = format_version > FORMAT
            absent_blobs = set(header["absent"])
            expected_count = header["streams"]
        except (KeyError, TypeError, ValueError, RecursionError):
            raise MalformedRemoteError(f"its {_HEADER_NAME} is missing or unreadable") from None
        if is_newer_format:
            raise MalformedRemoteError(
                f"it has format {format_version}, and this Gatebook reads format {FORMAT}: upgrade Gatebook"
            )
        stream_count = sum(map(is_events_name, self.names))
        if stream_count != expected_count:
            raise MalformedRemoteError(f"it was written with {expected_count} streams, but contains {stream_count}")
        return absent_blobs


def _create_member(name: str, size: int) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.file_size = size
    # Checkpoints and Parquet files do not shrink, and deflating them is slow.
    is_compressible = size < _MAX_COMPRESSED_FILE_BYTES and not name.startswith(f"{POINTS_DIRECTORY}/")
    member.compress_type = zipfile.ZIP_DEFLATED if is_compressible else zipfile.ZIP_STORED
    return member


def _validate_members(archive: zipfile.ZipFile, archive_size: int) -> None:
    """Reject the members whose reading would raise `OSError`, which could not be distinguished from a disk failure."""
    for member in archive.infolist():
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise MalformedRemoteError(f"{member.filename} has a compression method that `ledger export` does not use")
        if not 0 <= member.header_offset < archive_size:
            raise MalformedRemoteError(f"it is not a complete export: the offset of {member.filename} is out of range")
