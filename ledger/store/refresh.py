"""Requests a background refresh of `ledger.duckdb`. Sealing a stream does so, unless its caller opts out."""

from __future__ import annotations

import fcntl
import os
import sys
from contextlib import suppress
from pathlib import Path

from ledger.background import start_detached_process
from ledger.store.layout import Store


def get_refresh_flag_path(store: Store) -> Path:
    """Return the path of the file whose existence means that a refresh is pending."""
    return store.path / "cache" / "refresh-wanted"


def acquire_refresh_lock(store: Store, *, wait: bool = False) -> int | None:
    """Return a file descriptor with the refresh lock. Without `wait`, return None if another process has it."""
    descriptor = os.open(store.path / "cache" / "rebuilder.lock", os.O_RDWR | os.O_CREAT, 0o666)
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        return descriptor
    os.close(descriptor)
    return None


def request_refresh(store: Store) -> None:
    """Set the flag, and start a refresh process unless one is running: it checks the flag again before it exits."""
    is_bare = store.path == store.project_root  # A push target belongs to no project, and has no database.
    if is_bare or os.environ.get("LEDGER_DUCKDB") == "off":
        return
    # The database is only a cache, so no error here may fail a run.
    with suppress(OSError):
        get_refresh_flag_path(store).touch()
        lock_descriptor = acquire_refresh_lock(store)
        if lock_descriptor is None:
            return
        arguments = [str(store.path), str(store.project_root), str(lock_descriptor)]
        command = [sys.executable, "-P", "-m", "ledger.query.cache", *arguments]
        with open(lock_descriptor, "rb"), (store.path / "cache" / "rebuilder.log").open("wb") as log_file:
            start_detached_process(command, log_file, [lock_descriptor])
