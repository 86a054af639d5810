"""The directory of a stream that is not sealed: its lock, and the events in its journals."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ledger.errors import BadInput, Damaged, Diagnostic
from ledger.store import journal
from ledger.store.chain import RawEvent, encode_json

OWNER_JOURNAL_NAME = "0.events"
LOG_NAME = "log"
LOCK_NAME = "lock"


class JournalError(NamedTuple):
    """A journal that could not be read to its end."""

    path: Path
    message: str


@cache
def get_host_identifiers() -> list[str]:
    """Return the host name and the boot id. Containers on one kernel differ in name but share its locks."""
    identifiers = [os.uname().nodename]
    boot_id_path = Path("/proc/sys/kernel/random/boot_id")
    if boot_id_path.exists():
        identifiers.append(boot_id_path.read_text().strip())
    return identifiers


def acquire_shared_lock(directory: Path) -> int:
    """Return a file descriptor that marks the stream as alive while any process has it open.

    Raise `BadInput` if the file system does not support locks.
    """
    descriptor = os.open(directory / LOCK_NAME, os.O_RDWR)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    except OSError as error:
        os.close(descriptor)
        cause = f"its file system has no locks ({error.strerror}), so a lost run would look alive"
        raise BadInput(Diagnostic("cannot record in this store", cause, "set LEDGER_DIR to another disk")) from None
    return descriptor


def is_local(directory: Path) -> bool:
    """Return whether the stream was opened on this host."""
    owner_identifiers = (directory / LOCK_NAME).read_text("latin-1").split("\n")
    return not set(get_host_identifiers()).isdisjoint(owner_identifiers)


def try_exclusive_lock(directory: Path) -> int | None:
    """Return a file descriptor with the stream's exclusive lock, or None if a process on this host still has it."""
    lock_path = directory / LOCK_NAME
    descriptor = os.open(lock_path, os.O_RDWR if os.access(lock_path, os.W_OK) else os.O_RDONLY)
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return descriptor
    os.close(descriptor)
    return None


def is_alive(directory: Path) -> bool:
    """Return whether the stream may have a live process. Only its own host can determine that it has none."""
    if not is_local(directory):
        return True
    descriptor = try_exclusive_lock(directory)
    if descriptor is None:
        return True
    os.close(descriptor)
    return False


def append_event(journal_path: Path, event: RawEvent) -> None:
    """Append `event` to the journal, durably."""
    descriptor = journal.open_journal(journal_path)
    try:
        journal.append_record(descriptor, journal.pack_document_record(journal.EVENT_TAG, encode_json(event)))
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_raw_events(directory: Path) -> tuple[list[RawEvent], list[JournalError]]:
    """Return the owner's events followed by each joined writer's, and the errors in their journals."""
    events: list[RawEvent] = []
    errors = []
    for path in sorted(path for path in directory.iterdir() if path.suffix == ".events"):
        try:
            for block in journal.read_blocks(path):
                events += (RawEvent(*fields) for fields in block.decode_documents(range(len(block.tags))))
        except Damaged as error:
            errors.append(JournalError(path, error.diagnostics[0].message))
    return events, errors
