"""Decodes the lines of a stream into typed payloads."""

from __future__ import annotations

from functools import cache
from typing import Any

import msgspec

from ledger.errors import Damaged, Diagnostic
from ledger.store import events
from ledger.store.kinds import RunOrigin

PAYLOAD_TYPES: dict[str, type[events.Payload]] = {
    payload_type.KIND: payload_type
    for payload_type in (
        events.RunStart,
        events.Freeze,
        events.Retry,
        events.Refusal,
        events.Demotion,
        events.ImportedScores,
        events.DroppedBlobs,
        events.Attachment,
        events.ReportedConfig,
        events.Artifact,
        events.Points,
        events.RecordedCheck,
        events.CommandLog,
        events.JournalCorruption,
        events.RunEnd,
    )
}

DECODE_ERRORS = (msgspec.MsgspecError, UnicodeError, RecursionError)

_START_TYPES = {RunOrigin.STUDY: events.CellStart, RunOrigin.IMPORT: events.ImportedStart}


class _StartOrigin(msgspec.Struct):
    origin: RunOrigin


def decode_event[P](line: bytes, payload_type: type[P]) -> events.Event[P]:
    """Return the event in `line`. A `RunStart` is decoded as the subclass that its origin selects.

    Raise one of `DECODE_ERRORS` if the line does not match `payload_type`.
    """
    concrete_type: type = payload_type
    if payload_type is events.RunStart:
        origin = _get_decoder(_StartOrigin).decode(line).payload.origin
        concrete_type = _START_TYPES.get(origin, events.RunStart)
    return _get_decoder(concrete_type).decode(line)


def decode_payload[P](stream_id: str, line: bytes, payload_type: type[P]) -> P:
    """Return the payload in `line`. Raise `Damaged`, naming `stream_id`, if it does not match `payload_type`."""
    try:
        return decode_event(line, payload_type).payload
    except DECODE_ERRORS as error:
        raise Damaged(
            Diagnostic(f"stream {stream_id[:8]} has a malformed event", str(error), "ledger verify")
        ) from None


@cache
def _get_decoder(payload_type: type) -> msgspec.json.Decoder[events.Event[Any]]:
    return msgspec.json.Decoder(events.Event[payload_type])  # type: ignore[valid-type]
