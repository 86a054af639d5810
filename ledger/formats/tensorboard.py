"""Reads the scalars in TensorBoard event files incrementally, without TensorBoard."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c

from ledger.formats.protobuf import get_message_class
from ledger.formats.scalars import ScalarBlock, to_microseconds

# `Event` declares the fields of TensorBoard's message that a scalar uses. `Events` has the same field numbers with
# repeated fields, for `_try_parse_concatenated`.
_SCHEMA = """
name: "scalars.proto"
message_type { name: "Plugin" field { name: "name" number: 1 type: TYPE_BYTES } }
message_type { name: "Metadata" field { name: "plugin" number: 1 type_name: "Plugin" } }
message_type { name: "Tensor"
  field { name: "dtype" number: 1 type: TYPE_INT32 }
  field { name: "content" number: 4 type: TYPE_BYTES }
  field { name: "floats" number: 5 type: TYPE_FLOAT label: LABEL_REPEATED }
  field { name: "doubles" number: 6 type: TYPE_DOUBLE label: LABEL_REPEATED } }
message_type { name: "Value"
  field { name: "tag" number: 1 type: TYPE_BYTES }
  field { name: "simple" number: 2 type: TYPE_FLOAT }
  field { name: "tensor" number: 8 type_name: "Tensor" }
  field { name: "metadata" number: 9 type_name: "Metadata" } }
message_type { name: "Summary" field { name: "values" number: 1 type_name: "Value" label: LABEL_REPEATED } }
message_type { name: "Event"
  field { name: "wall_time" number: 1 type: TYPE_DOUBLE }
  field { name: "step" number: 2 type: TYPE_INT64 }
  field { name: "summary" number: 5 type_name: "Summary" } }
message_type { name: "Values"
  field { name: "tags" number: 1 type: TYPE_BYTES label: LABEL_REPEATED }
  field { name: "simples" number: 2 type: TYPE_FLOAT label: LABEL_REPEATED } }
message_type { name: "Summaries" field { name: "values" number: 1 type_name: "Values" } }
message_type { name: "Events"
  field { name: "wall_times" number: 1 type: TYPE_DOUBLE label: LABEL_REPEATED }
  field { name: "steps" number: 2 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: "summaries" number: 5 type_name: "Summaries" } }
"""
# A serialized event whose summary has one value, with an empty tag.
_SEPARATOR_EVENT = b"\x2a\x04\x0a\x02\x0a\x00"
_EVENTS_PER_PARSE = 512

# A record is a header (the event's length and that length's checksum), the event, and the event's checksum.
_HEADER = struct.Struct("<QI")
_HEADER_BYTES = _HEADER.size
_CHECKSUM_BYTES = 4
_FRAMING_BYTES = _HEADER_BYTES + _CHECKSUM_BYTES
_MAX_EVENT_BYTES = 1 << 30
_BLOCK_BYTES = 4 << 20

_FLOAT_STRUCTS_BY_DTYPE = {1: struct.Struct("<f"), 2: struct.Struct("<d")}


class ScalarBatch(NamedTuple):
    """Scalars with distinct tags that were written consecutively at one step."""

    values: dict[str, float]
    step: int
    timestamp_ns: int


class _ScalarColumns(NamedTuple):
    tags: list[bytes]
    steps: list[int]
    seconds: list[float]
    values: list[float]


class EventFileReader:
    """Reads an event file that may still be growing. Each read resumes after the last complete record."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        """The end of the last valid record that was read."""
        self.error: str | None = None
        """Describes the corruption at which reading stopped, if any."""
        self._scalar_tags: set[bytes] = set()

    def read_start_time(self) -> int:
        """Return the first event's time in microseconds since 1970, or 0 if there is no valid first event."""
        events = next(EventFileReader(self.path)._read_event_blocks(_HEADER_BYTES), None)
        if events is None:
            return 0
        try:
            first_event = get_message_class(_SCHEMA, "Event").FromString(events[0])
        except DecodeError:
            return 0
        return int(to_microseconds(first_event.wall_time))

    def read_batches(self) -> Iterator[ScalarBatch]:
        """Yield the unread scalars, grouped by step."""
        batch = ScalarBatch({}, 0, 0)
        for block in self.read_blocks():
            columns = (block.name_indexes, block.steps, block.times, block.values)
            for name_index, step, time_us, value in zip(*(column.tolist() for column in columns), strict=True):
                name = block.names[name_index]
                if not batch.values or step != batch.step or name in batch.values:
                    if batch.values:
                        yield batch
                    batch = ScalarBatch({}, step, time_us * 1000)
                batch.values[name] = value
        if batch.values:
            yield batch

    def read_blocks(self) -> Iterator[ScalarBlock]:
        """Yield the unread scalars, in columns."""
        for events in self._read_event_blocks(_BLOCK_BYTES):
            columns = _ScalarColumns([], [], [], [])
            try:
                for start in range(0, len(events), _EVENTS_PER_PARSE):
                    chunk = events[start : start + _EVENTS_PER_PARSE]
                    if not _try_parse_concatenated(chunk, columns):
                        self._parse_individually(chunk, columns)
            except DecodeError:
                self.error = f"a record that is not an event, before byte {self.offset}"
            if columns.tags:
                yield ScalarBlock.from_columns(*columns)

    def _read_event_blocks(self, block_bytes: int) -> Iterator[list[bytes]]:
        """Yield the serialized events of the complete, valid records, reading at least `block_bytes` at a time."""
        with self.path.open("rb") as file:
            required_bytes = _HEADER_BYTES
            while not self.error:
                file.seek(self.offset)
                block = file.read(max(required_bytes, block_bytes))
                if len(block) < required_bytes:
                    return
                events, required_bytes = _split_records(block)
                valid_count, valid_bytes = _count_valid_records(block, events)
                self.offset += valid_bytes
                if required_bytes == 0 or valid_count < len(events):
                    self.error = f"a bad checksum at byte {self.offset}"
                if valid_count:
                    yield events[:valid_count]

    def _parse_individually(self, events: list[bytes], columns: _ScalarColumns) -> None:
        for event in map(get_message_class(_SCHEMA, "Event").FromString, events):
            # Sliced, since iteration over a repeated protobuf field ends with an exception, which is slow.
            for value in event.summary.values[:]:
                scalar = value.simple if value.HasField("simple") else self._parse_tensor_scalar(value)
                if scalar is not None:
                    columns.tags.append(value.tag)
                    columns.steps.append(event.step)
                    columns.seconds.append(event.wall_time)
                    columns.values.append(scalar)

    def _parse_tensor_scalar(self, value: Any) -> float | None:
        # Only a tag's first value is guaranteed to name its plugin.
        if value.metadata.plugin.name == b"scalars":
            self._scalar_tags.add(value.tag)
        if value.tag not in self._scalar_tags:
            return None
        tensor = value.tensor
        float_struct = _FLOAT_STRUCTS_BY_DTYPE.get(tensor.dtype)
        if float_struct and len(tensor.content) == float_struct.size:
            return float(float_struct.unpack(tensor.content)[0])
        numbers: list[float] = [*tensor.floats, *tensor.doubles]
        return numbers[0] if numbers else None


def _mask_checksum(checksum: Any) -> Any:
    """Return TFRecord's masked form of one CRC-32C, or of an array of them."""
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(maxsize=4096)
def _parse_record_size(header: bytes) -> int:
    """Return the size of the record that starts with `header`, framing included, or 0 if `header` is corrupted."""
    event_bytes, checksum = _HEADER.unpack(header)
    if checksum != _mask_checksum(crc32c(header[:-_CHECKSUM_BYTES])) or event_bytes > _MAX_EVENT_BYTES:
        return 0
    return int(event_bytes) + _FRAMING_BYTES


def _split_records(block: bytes) -> tuple[list[bytes], int]:
    """Return the events of the complete records in `block`, and the number of bytes that the next record requires.

    That number is 0 if the next record's header is corrupted.
    """
    events: list[bytes] = []
    record_start = 0
    block_size = len(block)
    while (event_start := record_start + _HEADER_BYTES) <= block_size:
        record_size = _parse_record_size(block[record_start:event_start])
        record_end = record_start + record_size
        if record_size == 0 or record_end > block_size:
            return events, record_size
        events.append(block[event_start : record_end - _CHECKSUM_BYTES])
        record_start = record_end
    return events, _HEADER_BYTES


def _count_valid_records(block: bytes, events: list[bytes]) -> tuple[int, int]:
    """Return the number of leading `events` that match their checksums in `block`, and the size of their records."""
    event_count = len(events)
    record_ends = np.cumsum(np.fromiter(map(len, events), np.int64, event_count) + _FRAMING_BYTES)
    checksum_offsets = record_ends[:, None] + np.arange(-_CHECKSUM_BYTES, 0)
    stored_checksums = np.frombuffer(block, np.uint8)[checksum_offsets].view("<u4").ravel()
    is_valid = stored_checksums == _mask_checksum(np.fromiter(map(crc32c, events), np.int64, event_count))
    valid_count = event_count if is_valid.all() else int(is_valid.argmin())
    valid_bytes = int(record_ends[valid_count - 1]) if valid_count else 0
    return valid_count, valid_bytes


def _try_parse_concatenated(events: list[bytes], columns: _ScalarColumns) -> bool:
    """Append `events` to `columns` if each has exactly one simple value, and return whether they do.

    This is the fast path: protobuf parses concatenated messages as one, so each field of `Events` is a column.
    """
    try:
        merged = get_message_class(_SCHEMA, "Events").FromString(_SEPARATOR_EVENT.join(events))
    except DecodeError:
        return False
    tags = merged.summaries.values.tags[:]
    parsed = _ScalarColumns(tags[::2], merged.steps[:], merged.wall_times[:], merged.summaries.values.simples[:])
    # The separators' empty tags are at the odd indexes only if each event has exactly one tag.
    separator_tags = tags[1::2]
    if any(separator_tags) or not all(parsed.tags) or any(len(column) != len(events) for column in parsed):
        return False
    columns.tags.extend(parsed.tags)
    columns.steps.extend(parsed.steps)
    columns.seconds.extend(parsed.seconds)
    columns.values.extend(parsed.values)
    return True
