"""Content-addressed storage: each blob is named by its BLAKE3 hash."""

from __future__ import annotations

import json
import os
import shutil
import threading
from pathlib import Path
from typing import Any

from ledger.errors import BadInput, Damaged, Diagnostic
from ledger.store.file_names import BLOBS_DIRECTORY, format_blob_name
from ledger.store.files import (
    generate_id,
    hash_bytes,
    hash_file,
    list_directory,
    read_file,
    sync_paths,
    to_json,
    write_new_file,
)

_MAX_BATCH_BYTES = 64 << 20
_MIN_PREFIX_LENGTH = 6


class BlobStore:
    """A store's blobs. New ones are buffered in memory until `commit` makes them durable."""

    def __init__(self, store_path: Path, private_directory: Path) -> None:
        self._store_path = str(store_path)
        self.directory = f"{store_path}/{BLOBS_DIRECTORY}"
        self._private_directory = private_directory
        self._batch: dict[str, bytes] = {}
        self._batch_bytes = 0
        self._lock = threading.RLock()

    def get_path(self, blake3: str) -> str:
        """Return the path that the blob has, or would have."""
        return f"{self._store_path}/{format_blob_name(blake3)}"

    def has(self, blake3: str) -> bool:
        """Return whether the blob is in the store or in the uncommitted batch."""
        return blake3 in self._batch or os.access(self.get_path(blake3), os.F_OK)

    def list_hashes(self) -> list[str]:
        """Return the hashes of all committed blobs, sorted."""
        names = []
        for prefix in list_directory(self.directory):
            names += list_directory(f"{self.directory}/{prefix}")
        return [name for name in names if len(name) == 64 and name.isalnum()]

    def find_by_prefix(self, prefix: str) -> str:
        """Return the hash that starts with `prefix`. Raise `BadInput` unless exactly one blob matches."""
        lowercase_prefix = prefix.lower()
        candidates = list_directory(f"{self.directory}/{lowercase_prefix[:2]}")
        matches = [name for name in candidates if name.startswith(lowercase_prefix)]
        if len(prefix) >= _MIN_PREFIX_LENGTH and prefix.isalnum() and len(matches) == 1:
            return matches[0]
        raise BadInput(
            Diagnostic(
                f"hash prefix '{prefix}' does not match exactly one stored blob",
                f"a prefix needs at least {_MIN_PREFIX_LENGTH} digits and must be unique; inputs are never stored",
                'ledger sql "from artifacts"',
            )
        )

    def put(self, content: bytes) -> str:
        """Add `content` to the batch and return its hash. Nothing is written yet, so a dry run may call this."""
        blake3 = hash_bytes(content)
        with self._lock:
            if not self.has(blake3):
                self._batch[blake3] = content
                self._batch_bytes += len(content)
        return blake3

    def put_json(self, value: Any) -> str:
        """Add `value`, as JSON, to the batch and return its hash."""
        return self.put(to_json(value))

    def put_file(self, path: str | Path) -> tuple[str, int]:
        """Store a file of any size immediately, and return the hash and size of the stored copy."""
        temporary_path = self._generate_temporary_path()
        try:
            shutil.copyfile(path, temporary_path)
            blake3 = hash_file(temporary_path)
            file_status = os.stat(temporary_path)
            if not os.path.exists(self.get_path(blake3)):
                os.chmod(temporary_path, file_status.st_mode & 0o444)
                self._publish({blake3: temporary_path})
        finally:
            Path(temporary_path).unlink(missing_ok=True)
        return blake3, file_status.st_size

    def put_private(self, content: bytes) -> None:
        """Save `content`, which contains a secret, outside the store, where only this user's runs can read it."""
        self._private_directory.mkdir(mode=0o700, exist_ok=True)
        temporary_path = self._private_directory / generate_id()
        temporary_path.write_bytes(content)
        sync_paths([temporary_path])
        temporary_path.rename(self._private_directory / hash_bytes(content))

    def has_private(self, blake3: str) -> bool:
        """Return whether `put_private` has saved content with this hash."""
        return (self._private_directory / blake3).exists()

    def commit(self, *, only_if_full: bool = False) -> None:
        """Write the batch durably. With `only_if_full`, do so only if it has reached its size limit."""
        with self._lock:
            if not self._batch or (only_if_full and self._batch_bytes < _MAX_BATCH_BYTES):
                return
            temporary_paths = {blake3: self._generate_temporary_path() for blake3 in self._batch}
            try:
                for blake3, content in self._batch.items():
                    write_new_file(temporary_paths[blake3], content, 0o444)
                self._publish(temporary_paths)
            except OSError:
                for temporary_path in temporary_paths.values():
                    Path(temporary_path).unlink(missing_ok=True)
                raise
            self._batch = {}
            self._batch_bytes = 0

    def get(self, blake3: str) -> bytes:
        """Return the blob's content. Raise `Damaged` if it is missing or does not match its hash."""
        content = self._batch.get(blake3)
        if content is not None:
            return content
        try:
            content = read_file(self.get_path(blake3))
        except FileNotFoundError:
            content = read_file(self._get_private_path(blake3))
        if hash_bytes(content) != blake3:
            raise _create_blob_error(blake3, "has changed")
        return content

    def get_json(self, blake3: str) -> Any:
        """Return the blob parsed as JSON. Raise `Damaged` as `get` does."""
        return json.loads(self.get(blake3))

    def get_size(self, blake3: str) -> int:
        """Return a committed blob's size in bytes."""
        return os.path.getsize(self.get_path(blake3))

    def copy_to(self, blake3: str, destination: str | Path) -> None:
        """Copy a blob of any size to `destination`. Raise `Damaged` as `get` does."""
        source = self.get_path(blake3)
        if not os.path.exists(source):
            source = self._get_private_path(blake3)
        shutil.copyfile(source, destination)
        if hash_file(destination) != blake3:
            raise _create_blob_error(blake3, "has changed")

    def _generate_temporary_path(self) -> str:
        return f"{self._store_path}/tmp/{generate_id()}"

    def _get_private_path(self, blake3: str) -> str:
        if not self.has_private(blake3):
            raise _create_blob_error(blake3, "is not in the store")
        return str(self._private_directory / blake3)

    def _publish(self, temporary_paths: dict[str, str]) -> None:
        sync_paths(temporary_paths.values())
        directories = {f"{self.directory}/{blake3[:2]}" for blake3 in temporary_paths}
        for directory in directories:
            os.makedirs(directory, exist_ok=True)
        for blake3, temporary_path in temporary_paths.items():
            os.rename(temporary_path, self.get_path(blake3))
        sync_paths([*directories, self.directory])


def _create_blob_error(blake3: str, description: str) -> Damaged:
    return Damaged(Diagnostic(f"blob {blake3[:12]} {description}", hint="ledger verify"))
