"""Hashes the files and directories that a run reads. Their content is never stored."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ledger.errors import BadInput, Diagnostic
from ledger.source.stat_cache import StatCache
from ledger.store.files import hash_file, hash_json
from ledger.store.layout import Store

_LFS_POINTER_HEADER = b"version https://git-lfs.github.com/spec/"
_MAX_LFS_POINTER_BYTES = 1024


class ContentDigest(NamedTuple):
    """The hash and the size in bytes of a file or directory."""

    blake3: str
    size: int


def hash_input(store: Store, path: Path) -> ContentDigest:
    """Return the digest of `path`. A directory's hash is that of the sorted list of its files' paths and hashes.

    Raise `BadInput` if a directory contains a cycle of symbolic links.
    """
    cache = StatCache(store, "blake3", path)
    if not path.is_dir():
        digest = _hash_file_cached(cache, "", path)
        cache.save()
        return digest
    digests = {name: _hash_file_cached(cache, name, file_path) for name, file_path in _walk_files(path)}
    cache.save()
    listing = [[name, digest.blake3] for name, digest in sorted(digests.items())]
    return ContentDigest(hash_json(listing), sum(digest.size for digest in digests.values()))


def compute_sha256(store: Store, path: Path) -> str:
    """Return the SHA-256 of the file at `path`, from the cache if the file is unchanged."""
    import hashlib

    cache = StatCache(store, "sha256", path)
    file_stat = path.stat()
    sha256: str | None = cache.get("", file_stat)
    if not sha256:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    cache.set("", file_stat, sha256)
    cache.save()
    return sha256


def is_lfs_pointer(path: Path) -> bool:
    """Return whether `path` is a Git LFS pointer instead of the file that it points to."""
    is_small_file = path.is_file() and path.stat().st_size < _MAX_LFS_POINTER_BYTES
    return is_small_file and path.read_bytes().startswith(_LFS_POINTER_HEADER)


def _hash_file_cached(cache: StatCache, key: str, path: Path) -> ContentDigest:
    file_stat = path.stat()
    blake3 = cache.get(key, file_stat) or hash_file(path)
    cache.set(key, file_stat, blake3)
    return ContentDigest(blake3, file_stat.st_size)


def _walk_files(directory: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()) -> Iterator[tuple[str, Path]]:
    """Yield each file's relative name and path. Symbolic links are followed, since a command reads their targets."""
    real_directory = directory.resolve()
    if real_directory in ancestors:
        cause = "it is a symbolic link to one of its parent directories"
        raise BadInput(Diagnostic(f"cannot hash {directory}", cause, "remove the link"))
    for entry in os.scandir(directory):
        if entry.is_dir():
            if entry.name not in ("__pycache__", ".git"):
                yield from _walk_files(Path(entry), f"{prefix}{entry.name}/", (*ancestors, real_directory))
        elif entry.is_file():
            yield prefix + entry.name, Path(entry)
