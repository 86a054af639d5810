"""File locks between processes. The kernel releases a process's locks when it dies."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold the exclusive lock on `path`, which is created if necessary, for the duration of the block."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing the file would not release the lock if a child process was forked in the block.
            fcntl.flock(file, fcntl.LOCK_UN)


def try_lock(descriptor: int, operation: int) -> bool:
    """Apply the `flock` `operation` without blocking, and return whether it succeeded."""
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
        return True
    return False


def is_locked(path: Path) -> bool:
    """Return whether `path` exists and a process holds its exclusive lock."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        return not try_lock(file.fileno(), fcntl.LOCK_SH)
    return False
