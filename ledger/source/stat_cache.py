"""Caches a value per file, such as its hash, for as long as the file's `stat` is unchanged."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ledger.store.files import hash_bytes, read_file_system_time, to_json, write_file_atomically
from ledger.store.layout import Store

# Some file systems have timestamps of whole seconds, so a newer file could change again and keep its timestamp.
_MIN_FILE_AGE_NS = 2_000_000_000

type _Entries = dict[str, list[Any]]
"""`[signature, value]` by path."""


class StatCache:
    """The cached JSON values of one `purpose` for the files under `root`.

    A file's signature includes its ctime, which, unlike its mtime, no program can reset.
    """

    def __init__(self, store: Store, purpose: str, root: Path) -> None:
        self._store = store
        self._file_name = f"{purpose}-{hash_bytes(os.fsencode(root))[:16]}.json"
        now_ns = time.time_ns()
        # If this host's clock is ahead of the file server's, it would overestimate the age of a file.
        with suppress(OSError):
            now_ns = min(now_ns, read_file_system_time(store.create_runs_subdirectory(".cache") / "clock"))
        self._cacheable_before_ns = now_ns - _MIN_FILE_AGE_NS
        self._used_entries: _Entries = {}
        self._loaded_entries: _Entries = {}
        with suppress(OSError, ValueError):
            self._loaded_entries = json.loads((store.runs_directory / ".cache" / self._file_name).read_bytes())

    def get(self, path: str, file_stat: os.stat_result) -> Any:
        """Return the value that was saved for `path` with the same `file_stat`, or None."""
        entry = self._loaded_entries.get(path)
        if entry and entry[0] == format_stat_signature(file_stat):
            self._used_entries[path] = entry
            return entry[1]
        return None

    def set(self, path: str, file_stat: os.stat_result, value: Any) -> None:
        """Cache `value` for `path`, unless the file is too new. `file_stat` must predate the reading of the file."""
        if max(file_stat.st_ctime_ns, file_stat.st_mtime_ns) < self._cacheable_before_ns:
            self._used_entries[path] = [format_stat_signature(file_stat), value]

    def save(self) -> None:
        """Replace the cache file by the entries that were read or set."""
        if self._used_entries and self._used_entries != self._loaded_entries:
            cache_path = self._store.create_runs_subdirectory(".cache") / self._file_name
            write_file_atomically(cache_path, to_json(self._used_entries))


def format_stat_signature(file_stat: os.stat_result) -> str:
    """Return a string that changes whenever the file is modified or replaced."""
    return f"{file_stat.st_size} {file_stat.st_mtime_ns} {file_stat.st_ctime_ns} {file_stat.st_ino}"
