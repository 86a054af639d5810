"""Opens a stream, appends to it and seals it. This is the only code that creates events in a store."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from ledger.store import live
from ledger.store.chain import RawEvent, build_chain, read_line_hashes
from ledger.store.events import LOST_REASON, CommandLog, JournalCorruption, Opening, Payload, RunEnd, encode_event
from ledger.store.file_names import POINTS_DIRECTORY, format_partition_name
from ledger.store.files import (
    generate_id,
    hash_bytes,
    hash_file,
    ignore_missing_files,
    list_directory,
    publish_file,
    sync_paths,
)
from ledger.store.heads import write_heads
from ledger.store.kinds import EventKind, RunStatus, StreamState
from ledger.store.layout import FORMAT, Store
from ledger.store.points import create_points_payload, summarize_live_points
from ledger.store.record import StreamRecord
from ledger.store.refresh import request_refresh
from ledger.store.summary import PointSummary

# The runner passes a command the id of the run to join, and the root of that run's copy of the source.
RUN_VARIABLE = "LEDGER_RUN"
ROOT_VARIABLE = "LEDGER_RUN_ROOT"


class StreamWriter:
    """Appends one process's events to a live stream. As a context manager, it releases the stream's lock on exit."""

    def __init__(self, store: Store, partition: str, stream_id: str, lock_descriptor: int, journal_name: str) -> None:
        self.store = store
        self.partition = partition
        self.id = stream_id
        self.directory = store.get_live_directory(partition, stream_id)
        self.lock_descriptor = lock_descriptor
        self._journal_path = self.directory / journal_name

    def append(self, payload: Payload) -> None:
        """Append an event. It, and every blob that was put before it, is durable on return."""
        self._append_raw(encode_event(payload))

    def read_record(self) -> StreamRecord:
        """Return the events that all of the stream's writers have appended so far."""
        events, _ = live.read_raw_events(self.directory)
        lines, _ = build_chain(self.id, events)
        return StreamRecord(self.partition, self.id, lines, StreamState.RUNNING)

    def release(self) -> None:
        """Release this writer's lock. Later calls do nothing."""
        descriptor = self.lock_descriptor
        self.lock_descriptor = -1
        if descriptor >= 0:
            os.close(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _append_raw(self, event: RawEvent) -> None:
        self.store.blobs.commit()
        is_new_journal = not self._journal_path.exists()
        live.append_event(self._journal_path, event)
        if is_new_journal:
            sync_paths([self.directory, self.directory.parent])


def join_stream(store: Store, stream_id: str) -> StreamWriter | None:
    """Return an additional writer of the live stream `stream_id`, or None if `store` has no such stream."""
    for partition, live_id in store.list_live_streams():
        if live_id == stream_id:
            lock_descriptor = live.acquire_shared_lock(store.get_live_directory(partition, stream_id))
            return StreamWriter(store, partition, stream_id, lock_descriptor, f"1-{generate_id()}.events")
    return None


class StreamOwner(StreamWriter):
    """The writer that writes a stream's first event, and seals what all of its writers wrote."""

    def __init__(self, store: Store, partition: str, stream_id: str, lock_descriptor: int) -> None:
        super().__init__(store, partition, stream_id, lock_descriptor, live.OWNER_JOURNAL_NAME)
        self._point_summary: PointSummary | None = None
        self._points_event: RawEvent | None = None

    @classmethod
    def open(cls, store: Store, partition: str) -> StreamOwner:
        """Create an empty live stream in `partition`, and the store itself if necessary. Return its owner."""
        store.create()
        stream_id = generate_id()
        # The directory is locked before it appears in `live/`, so that no reader takes it for a lost stream.
        temporary_directory = store.generate_temporary_path()
        temporary_directory.mkdir()
        lock_path = temporary_directory / live.LOCK_NAME
        lock_path.write_text("\n".join(live.get_host_identifiers()))
        sync_paths([lock_path])
        lock_descriptor = live.acquire_shared_lock(temporary_directory)
        temporary_directory.rename(store.get_live_directory(partition, stream_id))
        return cls(store, partition, stream_id, lock_descriptor)

    def begin(self, opening: Opening) -> None:
        """Append the stream's first event, and save its head."""
        event = self._encode_opening(opening)
        self._append_raw(event)
        _, hashes = build_chain(self.id, [event])
        write_heads(self.store, {(self.partition, self.id): hashes})

    def claim(self, name: str) -> str:
        """Claim `name` in this partition permanently, unless another stream has. Return the id of the holder."""
        claim_path = self.store.path / "claims" / f"{self.partition}.{name}"
        temporary_path = self.store.generate_temporary_path()
        temporary_path.write_text(self.id)
        # The file's content decides, since on NFS `link` can report an error although it succeeded.
        with suppress(FileExistsError):
            os.link(temporary_path, claim_path)
        temporary_path.unlink()
        return claim_path.read_text("latin-1")

    def finalize_points(self, write_parquet: Callable[[Path], PointSummary] | None = None) -> PointSummary:
        """Convert the point journals to Parquet, once, and return their summary. All writers must have stopped.

        For points that are in no journal, pass `write_parquet`, which writes them to the given path.
        """
        if self._point_summary is not None:
            return self._point_summary
        temporary_path = self.store.generate_temporary_path()
        try:
            if write_parquet:
                summary = write_parquet(temporary_path)
            else:
                summary = summarize_live_points(self.directory, temporary_path)
            if summary.metrics:
                parquet_hash = hash_file(temporary_path)
                publish_file(temporary_path, self.store.get_points_path(self.id, parquet_hash))
                self._points_event = encode_event(create_points_payload(self.store, summary, parquet_hash))
        finally:
            temporary_path.unlink(missing_ok=True)
        self._point_summary = summary
        return summary

    def seal(self, final_payloads: Iterable[Payload] = (), *, refresh: bool = True) -> None:
        """Write the stream's immutable file, which ends with `final_payloads`. That write is the commit point.

        With `refresh`, also request a refresh of `ledger.duckdb`.
        """
        self._write_sealed_file([], [encode_event(payload) for payload in final_payloads])
        if refresh:
            request_refresh(self.store)

    def seal_atomically(
        self, opening: Opening, payloads: Iterable[Payload], end: RunEnd, time_range: tuple[int, int] | None
    ) -> None:
        """Seal a run that never called `begin`, so that it appears complete or not at all. Request no refresh.

        `time_range` has the times of `opening` and `end`, in microseconds, for a run that happened earlier.
        """
        start_time, end_time = time_range or (None, None)
        first_event = self._encode_opening(opening, start_time)
        self._write_sealed_file([first_event], [*map(encode_event, payloads), encode_event(end, end_time)])

    def discard(self) -> None:
        """Delete the live directory and release the lock."""
        # It is renamed first, so that a reader sees either all of the directory or none of it.
        trash_directory = self.directory.rename(self.store.generate_temporary_path())
        self.release()
        shutil.rmtree(trash_directory, ignore_errors=True)

    def _encode_opening(self, opening: Opening, time_us: int | None = None) -> RawEvent:
        return encode_event(replace(opening, format=FORMAT, store_id=self.store.id), time_us)

    def _write_sealed_file(self, first_events: list[RawEvent], final_events: list[RawEvent]) -> None:
        journal_events, journal_errors = live.read_raw_events(self.directory)
        journal_errors += self.finalize_points().errors
        events = [*first_events, *journal_events]
        if self._points_event:
            events.append(self._points_event)
        for error in journal_errors:
            journal_blob, _ = self.store.blobs.put_file(error.path)
            events.append(encode_event(JournalCorruption(message=error.message, blobs={"journal": journal_blob})))
        log_path = self.directory / live.LOG_NAME
        if log_path.exists() and log_path.stat().st_size:
            log_blob, _ = self.store.blobs.put_file(log_path)
            events.append(encode_event(CommandLog(blobs={"log": log_blob})))
        events += final_events

        self.store.blobs.commit()
        lines, hashes = build_chain(self.id, events)
        temporary_path = self.store.generate_temporary_path()
        temporary_path.write_bytes(lines)
        publish_file(temporary_path, self.store.get_events_path(self.partition, self.id, hash_bytes(lines)))
        write_heads(self.store, {(self.partition, self.id): hashes})
        self.discard()


def record_event(store: Store, partition: str, payload: Opening, *, refresh: bool = True) -> None:
    """Add a sealed stream that consists of the one event `payload`. `refresh` is as for `StreamOwner.seal`."""
    with StreamOwner.open(store, partition) as stream:
        stream.begin(payload)
        stream.seal(refresh=refresh)


def seal_lost_streams(store: Store) -> None:
    """Seal each stream of this host whose processes have all exited. Request no refresh."""
    for partition, stream_id in store.list_live_streams():
        directory = store.get_live_directory(partition, stream_id)
        with ignore_missing_files():
            lock_descriptor = live.try_exclusive_lock(directory) if live.is_local(directory) else None
            if lock_descriptor is not None:
                with StreamOwner(store, partition, stream_id, lock_descriptor) as stream:
                    seal_abandoned_stream(stream, LOST_REASON, refresh=False)


def seal_abandoned_stream(stream: StreamOwner, reason: str, *, refresh: bool = True) -> None:
    """Seal a stream whose owner died, or complete its interrupted seal. A run gets the status `lost`, for `reason`."""
    store = stream.store
    events, journal_errors = live.read_raw_events(stream.directory)
    partition_directory = store.path / format_partition_name(stream.partition)
    sealed_names = [name for name in list_directory(partition_directory) if name.startswith(f"{stream.id}.")]
    if sealed_names:
        hashes = read_line_hashes((partition_directory / sealed_names[0]).read_bytes())
        write_heads(store, {(stream.partition, stream.id): hashes})
        stream.discard()
        return
    for uncommitted_path in (store.path / POINTS_DIRECTORY).glob(f"{stream.id}.*"):
        uncommitted_path.unlink()
    if not events and not journal_errors:
        stream.discard()
        return
    may_be_run = not events or events[0].kind == EventKind.START
    stream.seal([RunEnd(RunStatus.LOST, reason=reason)] if may_be_run else [], refresh=refresh)
