"""The two files of the DuckDB cache: the published `ledger.duckdb`, and the standby copy that it replaced."""

from __future__ import annotations

import fcntl
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ledger.query.views import list_view_names, read_view_sql
from ledger.store.file_names import POINTS_DIRECTORY
from ledger.store.files import hash_json, ignore_missing_files, write_file_atomically
from ledger.store.layout import Store


class CacheFile(NamedTuple):
    """A DuckDB file, and the manifest that records its signature and the points files that it contains."""

    store: Store
    path: Path
    manifest_path: Path

    @property
    def wal_path(self) -> Path:
        """The path of the write-ahead log, which exists only if a client has written to the file."""
        return self.path.with_suffix(".duckdb.wal")

    def read_points_file_names(self) -> frozenset[str] | None:
        """Return the names of the cached points files, or None if the file is missing, modified or outdated."""
        with ignore_missing_files():
            signature, *names = self.manifest_path.read_text("latin-1").split("\n")
            if signature == self._compute_signature() and not self.wal_path.exists():
                return frozenset(names)
        return None

    def write_manifest(self, points_file_names: frozenset[str]) -> None:
        """Record that the file, in its current state, contains the points of `points_file_names`."""
        write_file_atomically(self.manifest_path, "\n".join([self._compute_signature(), *points_file_names]).encode())

    def is_unopened(self) -> bool:
        """Return whether it is certain that no process has the file open. Outside Linux, return False.

        Linux grants a write lease only on such a file. The absence of a client's lock proves nothing, because any
        `close` in the client's process releases it.
        """
        if sys.platform != "linux":
            return False
        try:
            with self.path.open("rb") as file:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError:
            return False
        return True

    def remove(self) -> None:
        """Delete the file, its manifest and its write-ahead log."""
        for path in (self.manifest_path, self.wal_path, self.path):
            path.unlink(missing_ok=True)

    def _compute_signature(self) -> str:
        status = os.stat(self.path)
        # The views' hash keeps a refresh from appending to tables that another release's views produced.
        views_hash = hash_json({name: read_view_sql(name) for name in list_view_names()})
        return f"{self.store.id} {status.st_size} {status.st_mtime_ns} {status.st_ino} {views_hash}"


def get_published_cache(store: Store) -> CacheFile:
    """Return `ledger.duckdb`, which clients open."""
    return CacheFile(store, store.database_path, store.path / "cache" / "published")


def get_standby_cache(store: Store) -> CacheFile:
    """Return the previous `ledger.duckdb`, which the next refresh updates and publishes."""
    return CacheFile(store, store.path / "cache" / "draft.duckdb", store.path / "cache" / "draft")


def can_reuse_cache(store: Store, cached_names: frozenset[str], points_paths: Iterable[Path]) -> bool:
    """Return whether each of the points files `cached_names` is among `points_paths` and still exists in `store`.

    A hash chain references a points file even after its deletion. Without the second condition, a query would return
    that file's points if a refresh had cached them first, and omit them otherwise.
    """
    if not cached_names <= {path.name for path in points_paths}:
        return False
    with ignore_missing_files():
        return cached_names <= set(os.listdir(store.path / POINTS_DIRECTORY))
    return not cached_names
