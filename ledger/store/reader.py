"""Reads a store's streams, sealed or live, without blocking any writer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ledger.errors import BadInput, Diagnostic, join_truncated, logger
from ledger.store import live
from ledger.store.chain import build_chain, encode_json
from ledger.store.file_names import format_events_name, format_partition_name
from ledger.store.files import hash_bytes, ignore_missing_files, list_directory, read_file
from ledger.store.kinds import StreamState
from ledger.store.layout import Store
from ledger.store.record import StreamRecord

_MIN_ID_PREFIX_LENGTH = 4


class Corruption(NamedTuple):
    """Something in the store that is missing, changed or invalid."""

    stream_id: str
    location: str
    message: str


class StreamReader:
    """Caches sealed streams, which never change, so that reading again costs only as much as what is new."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.corruptions: dict[str, list[Corruption]] = {}
        """What the last read of each partition had to omit."""
        self._sealed_by_file_name: dict[str, StreamRecord] = {}

    def read(self, partitions: Iterable[str] | None = None, *, sealed_only: bool = False) -> list[StreamRecord]:
        """Return the streams of `partitions`, or of the whole store. Corrupted ones go to `corruptions` instead."""
        if not self.store.id:
            return []
        selected = self.store.list_partitions() if partitions is None else list(partitions)
        self.corruptions |= {partition: [] for partition in selected}
        streams = {}
        # Live streams come first: one that is sealed meanwhile is then read twice, and is never missed.
        if not sealed_only:
            streams = {stream.id: stream for stream in self._iter_live(set(selected))}
        for partition in selected:
            streams |= {stream.id: stream for stream in self._iter_sealed(partition)}
        return list(streams.values())

    def warn_about_corruption(self) -> None:
        """Log a warning that names the streams in `corruptions`, if there are any."""
        stream_ids: set[str] = set()
        for corruptions in self.corruptions.values():
            stream_ids.update(corruption.stream_id for corruption in corruptions)
        if stream_ids:
            logger.warning(
                f"corrupted, and omitted in whole or in part: {join_truncated(sorted(stream_ids))}; see `ledger verify`"
            )

    def find_run(self, name_or_id: str) -> StreamRecord:
        """Return the run whose name is `name_or_id`, or whose id starts with it.

        Raise `BadInput` unless exactly one run matches.
        """
        # The run name `a` must not match the id `a1…`.
        can_be_id = len(name_or_id) >= _MIN_ID_PREFIX_LENGTH
        encoded_name = encode_json(name_or_id)
        matches = []
        for stream in self.read():
            has_id = can_be_id and stream.id.startswith(name_or_id)
            # The substring test avoids decoding the start of every run.
            is_candidate = (has_id or encoded_name in stream.lines) and stream.is_run
            if is_candidate and (has_id or stream.start.name == name_or_id):
                matches.append(stream)
        if len(matches) == 1:
            return matches[0]
        if matches:
            cause = f"it matches {join_truncated(run.id for run in matches)}"
            raise BadInput(Diagnostic(f"'{name_or_id}' matches more than one run", cause, "use one of those ids"))
        cause = (
            f"no readable run in {self.store.path} has that name, "
            f"or an id with that prefix (at least {_MIN_ID_PREFIX_LENGTH} digits)"
        )
        raise BadInput(Diagnostic(f"there is no run '{name_or_id}'", cause, "ledger runs"))

    def _iter_live(self, partitions: set[str]) -> Iterator[StreamRecord]:
        for partition, stream_id in self.store.list_live_streams():
            if partition not in partitions:
                continue
            directory = self.store.get_live_directory(partition, stream_id)
            with ignore_missing_files():
                state = StreamState.RUNNING if live.is_alive(directory) else StreamState.LOST
                events, errors = live.read_raw_events(directory)
                location = f"live/{directory.name}"
                self.corruptions[partition] += (Corruption(stream_id, location, error.message) for error in errors)
                if events:
                    lines, _ = build_chain(stream_id, events)
                    yield StreamRecord(partition, stream_id, lines, state)

    def _iter_sealed(self, partition: str) -> Iterator[StreamRecord]:
        partition_name = format_partition_name(partition)
        store_path = str(self.store.path)
        for file_name in list_directory(f"{store_path}/{partition_name}"):
            if not file_name.endswith(".jsonl") or file_name.startswith("."):
                continue
            if file_name not in self._sealed_by_file_name:
                name = f"{partition_name}/{file_name}"
                stream_id = file_name.partition(".")[0]
                lines = read_file(f"{store_path}/{name}")
                if name != format_events_name(partition, stream_id, hash_bytes(lines)) or not lines.endswith(b'"}\n'):
                    corruption = Corruption(stream_id, name, "its content differs from what was sealed")
                    self.corruptions[partition].append(corruption)
                    continue
                self._sealed_by_file_name[file_name] = StreamRecord(partition, stream_id, lines, StreamState.SEALED)
            yield self._sealed_by_file_name[file_name]
