"""One stream as it was read. Its events are decoded only on access.

The typed accessors import msgspec when they are called, since that import alone takes as long as a small query.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from ledger.store.chain import read_line_hashes
from ledger.store.kinds import EventKind, RunOrigin, RunStatus, StreamState

if TYPE_CHECKING:
    from ledger.store.events import BlobFields, CellStart, Opening, Payload, RunEnd, RunStart

# A line's `stream`, `seq`, `time` and `kind` are within this many bytes of its start.
_LINE_HEADER_BYTES = 128

# Converting digits to floats is most of the cost of parsing a summary, and only one of its four columns is needed.
_decode_json_with_text_floats = json.JSONDecoder(parse_float=str).decode

type LastValue = tuple[str, int, float, str | None]
"""A metric's name, its last step, its last value, and the hash of that value's text if it has one."""


class StreamRecord:
    """The JSON lines of a sealed or live stream. The typed accessors raise `Damaged` for a malformed event."""

    def __init__(self, partition: str, stream_id: str, lines: bytes, state: StreamState) -> None:
        self.partition = partition
        self.id = stream_id
        self.lines = lines
        self.state = state

    @property
    def is_sealed(self) -> bool:
        """Whether the stream has its final, immutable file."""
        return self.state == StreamState.SEALED

    @cached_property
    def kind(self) -> str:
        """The first event's kind, which equals an `EventKind` in any valid stream."""
        return _read_header_field(self.lines, b'"kind":"', b'"').decode("latin-1")

    @property
    def is_run(self) -> bool:
        """Whether the stream is a run, as opposed to a freeze, a retry or another single event."""
        return self.kind == EventKind.START

    @property
    def start_time(self) -> int:
        """The first event's time, in microseconds since 1970."""
        return int(_read_header_field(self.lines, b'"time":', b","))

    @property
    def end_time(self) -> int | None:
        """The last event's time, in microseconds since 1970, or None if the stream is not sealed."""
        return int(_read_header_field(self._get_last_line(), b'"time":', b",")) if self.is_sealed else None

    @property
    def head(self) -> str:
        """The last event's hash."""
        return self.lines[-67:-3].decode()

    @cached_property
    def hashes(self) -> list[str]:
        """Each event's hash."""
        return read_line_hashes(self.lines)

    @cached_property
    def start(self) -> RunStart:
        """A run's first event: a `CellStart`, an `ImportedStart` or a plain `RunStart`."""
        from ledger.store.events import RunStart

        return self._decode(self._get_first_line(), RunStart)

    @cached_property
    def cell_start(self) -> CellStart | None:
        """The first event if the stream is a run of a study's cell, or else None."""
        from ledger.store.events import CellStart

        return self.start if self.is_run and isinstance(self.start, CellStart) else None

    @cached_property
    def end(self) -> RunEnd:
        """A run's last event. For a run that is not sealed, its status is `running` or `lost`."""
        from ledger.store.events import LOST_REASON, RunEnd

        if self.state == StreamState.RUNNING:
            return RunEnd(RunStatus.RUNNING)
        if self.state == StreamState.LOST:
            return RunEnd(RunStatus.LOST, reason=LOST_REASON)
        return self._decode(self._get_last_line(), RunEnd)

    @property
    def config_blob(self) -> str | None:
        """The hash of a run's config: the one that it started with, or else the first that its command reported."""
        from ledger.store.events import ReportedConfig

        if "config" in self.start.blobs:
            return self.start.blobs["config"]
        reports = self.get_payloads(ReportedConfig)
        return next((report.blobs["config"] for report in reports if "config" in report.blobs), None)

    @property
    def seed(self) -> int | None:
        """A run's seed: the one that it started with or, outside a study, the first that its command reported."""
        from ledger.store.events import ReportedConfig

        if self.start.seed is not None or self.start.origin == RunOrigin.STUDY:
            return self.start.seed
        return next((report.seed for report in self.get_payloads(ReportedConfig) if report.seed is not None), None)

    @property
    def superseded_run_id(self) -> str | None:
        """The id of the earlier import that this run replaces, or None."""
        if b'"supersedes":"' not in self.lines or not self.is_run:
            return None
        from ledger.store.events import ImportedStart

        return self.start.supersedes if isinstance(self.start, ImportedStart) else None

    def get_opening[P: Opening](self, payload_type: type[P]) -> P | None:
        """Return the first event if it is a `payload_type`, or else None."""
        if self.kind != payload_type.KIND:
            return None
        if self.is_run:
            return self.start if isinstance(self.start, payload_type) else None
        return self._decode(self._get_first_line(), payload_type)

    def get_payloads[P: Payload](self, payload_type: type[P]) -> list[P]:
        """Return the events of `payload_type`, in order. Lines of other kinds are not parsed."""
        return [self._decode(line, payload_type) for line in self._select_lines(payload_type.KIND)]

    def get_blob_fields(self) -> list[BlobFields]:
        """Return, for each event, the fields that name blobs."""
        from ledger.store.events import BlobFields

        return [self._decode(line, BlobFields) for line in self.lines.split(b"\n")[:-1]]

    def iter_last_values(self) -> Iterator[LastValue]:
        """Yield the last point of each metric of a sealed run. This fast path does not import msgspec."""
        for line in self._select_lines(EventKind.POINTS):
            summary = _decode_json_with_text_floats(line.decode())["payload"]["summary"]
            yield from zip(summary["name"], summary["step"], map(float, summary["last"]), summary["text"], strict=True)

    def _decode[P](self, line: bytes, payload_type: type[P]) -> P:
        from ledger.store.decoding import decode_payload

        return decode_payload(self.id, line, payload_type)

    def _get_first_line(self) -> bytes:
        return self.lines[: self.lines.index(b"\n")]

    def _get_last_line(self) -> bytes:
        return self.lines[self.lines.rfind(b"\n", 0, -1) + 1 :]

    def _select_lines(self, kind: EventKind) -> list[bytes]:
        marker = f',"kind":"{kind}","payload":'.encode()
        if marker not in self.lines:
            return []
        return [line for line in self.lines.split(b"\n") if marker in line[:_LINE_HEADER_BYTES]]


def iter_openings[P: Opening](
    streams: Iterable[StreamRecord], payload_type: type[P]
) -> Iterator[tuple[StreamRecord, P]]:
    """Yield each of `streams` whose first event is a `payload_type`, with that event."""
    for stream in streams:
        opening = stream.get_opening(payload_type)
        if opening is not None:
            yield stream, opening


def _read_header_field(line: bytes, prefix: bytes, terminator: bytes) -> bytes:
    return line[:_LINE_HEADER_BYTES].partition(prefix)[2].partition(terminator)[0]
