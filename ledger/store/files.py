"""Hashing, and file writes that are atomic under a crash."""

from __future__ import annotations

import errno
import json
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from blake3 import blake3

# Above this many files, one sync of the whole file system is faster than an fsync for each.
_MAX_SEPARATE_SYNCS = 16


def hash_bytes(content: bytes) -> str:
    """Return the BLAKE3 hash of `content`, in hexadecimal."""
    return blake3(content).hexdigest()


def hash_file(path: str | Path) -> str:
    """Return the BLAKE3 hash of the file at `path`, in hexadecimal."""
    return blake3(max_threads=blake3.AUTO).update_mmap(path).hexdigest()


def to_json(value: Any) -> bytes:
    """Return `value` as compact JSON. Key order is preserved, since it is part of a config's meaning."""
    return json.dumps(value, separators=(",", ":")).encode()


def hash_json(value: Any) -> str:
    """Return the hash of `to_json(value)`. Stored keys depend on exactly how `json.dumps` writes floats and NaN."""
    return hash_bytes(to_json(value))


def generate_id() -> str:
    """Return 16 random hexadecimal digits."""
    return os.urandom(8).hex()


def join_contained(directory: Path, recorded_path: str) -> Path:
    """Return `directory / recorded_path`, confined to `directory`, since the path may come from another store."""
    return directory / os.path.normpath(f"/{recorded_path}").lstrip("/")


@contextmanager
def ignore_missing_files() -> Iterator[None]:
    """Suppress the errors for a file that another process has removed, including NFS's stale handle."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE):
            raise


def list_directory(directory: str | Path) -> list[str]:
    """Return the sorted names in `directory`, or an empty list if it does not exist."""
    with ignore_missing_files():
        return sorted(os.listdir(directory))
    return []


def read_file_system_time(path: Path) -> int:
    """Touch `path` and return its modification time in nanoseconds. A network drive has a clock of its own."""
    path.touch()
    return path.stat().st_mtime_ns


def read_file(path: str) -> bytes:
    """Return the content of the file at `path`. For small files this is faster than `Path.read_bytes`."""
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def write_new_file(path: str, content: bytes, mode: int, modified_ns: int | None = None) -> None:
    """Create `path` with `content`, or raise `FileExistsError`.

    It uses no file object, which would double the cost of writing thousands of small files.
    """
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        while content:
            written_count = os.write(descriptor, content)
            content = content[written_count:]
        if modified_ns is not None:
            os.utime(descriptor, ns=(modified_ns, modified_ns))
    finally:
        os.close(descriptor)


def sync_paths(paths: Collection[str | Path]) -> None:
    """Make `paths` durable. They are files or directories on one file system."""
    if len(paths) > _MAX_SEPARATE_SYNCS and sys.platform == "linux":
        _sync_file_system(next(iter(paths)))
        return
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def publish_file(temporary_path: Path, destination: Path) -> None:
    """Rename a complete temporary file to `destination`, durably, and make it read-only."""
    temporary_path.chmod(temporary_path.stat().st_mode & 0o444)
    sync_paths([temporary_path])
    changed_directories = [destination.parent]
    if not destination.parent.is_dir():
        destination.parent.mkdir(exist_ok=True)
        changed_directories.append(destination.parent.parent)
    temporary_path.rename(destination)
    sync_paths(changed_directories)


def write_file_atomically(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Write a file outside the store, so that a reader sees either the old or the new content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{generate_id()}.tmp")
    try:
        temporary_path.write_bytes(content)
        if durable:
            sync_paths([temporary_path])
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _sync_file_system(path: str | Path) -> None:
    import ctypes

    descriptor = os.open(path, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    finally:
        os.close(descriptor)
