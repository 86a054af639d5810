"""Validates sealed streams and snapshot manifests, for an audit and before a pull accepts them."""

from __future__ import annotations

import json
from typing import Literal

import msgspec

from ledger.store import events
from ledger.store.chain import find_broken_link
from ledger.store.decoding import DECODE_ERRORS, PAYLOAD_TYPES, decode_event
from ledger.store.events import Hash, Int64
from ledger.store.kinds import EventKind, RunStatus
from ledger.store.layout import EXPLORATORY_PARTITION, MAINTENANCE_PARTITION, PLANS_PARTITION

_ManifestRow = tuple[str, Literal["file", "executable", "link"], Hash, Int64, Hash | None]
_MANIFEST_ROW_LENGTH = 5

_OPENING_KINDS = {
    PLANS_PARTITION: {EventKind.FREEZE},
    EXPLORATORY_PARTITION: {EventKind.START},
    MAINTENANCE_PARTITION: {EventKind.DROPPED, EventKind.ATTACH, EventKind.SCORES},
}
_STUDY_OPENING_KINDS = {EventKind.START, EventKind.RETRY, EventKind.REFUSAL, EventKind.DEMOTE}
_LATER_KINDS = {kind for kind, payload_type in PAYLOAD_TYPES.items() if not issubclass(payload_type, events.Opening)}


def find_stream_error(partition: str, stream_id: str, lines: bytes) -> str | None:
    """Return the first error in the `lines` of a sealed stream in `partition`, or None if they are valid."""
    broken_index = find_broken_link(stream_id, lines)
    if broken_index is not None:
        return f"its chain breaks at event {broken_index}"
    kinds: list[str] = []
    for index, line in enumerate(lines.split(b"\n")[:-1]):
        try:
            kind = decode_event(line, events.BlobFields).kind
            if not _is_kind_allowed(kind, kinds, partition):
                return f"event {index} has kind {kind[:40]!r}, which is not allowed there"
            payload = decode_event(line, PAYLOAD_TYPES[kind]).payload
        except DECODE_ERRORS as decode_error:
            return f"event {index} is malformed: {decode_error}"
        if error := _find_payload_error(payload, partition):
            return f"event {index} {error}"
        kinds.append(kind)
    has_one_end = kinds[-1] == EventKind.END and kinds.count(EventKind.END) == 1
    if kinds[0] == EventKind.START and (not has_one_end or kinds.count(EventKind.POINTS) > 1):
        return f"it is truncated: it stops at event {len(kinds) - 1} without exactly one end"
    return None


def find_document_error(role: str, content: bytes) -> str | None:
    """Return the error in a blob whose `role` is `snapshot` or `chunk`, or None if it is valid."""
    try:
        document = json.loads(content)
        if role == "snapshot":
            msgspec.convert(document, list[Hash])
        elif role == "chunk":
            # The last item of a row is optional.
            padded_rows = [[*row, None][:_MANIFEST_ROW_LENGTH] for row in document]
            msgspec.convert(padded_rows, list[_ManifestRow])
            if any(len(row) > _MANIFEST_ROW_LENGTH for row in document):
                return "a row has too many fields"
    except (ValueError, TypeError, msgspec.MsgspecError, RecursionError) as error:
        return f"it is malformed: {error}"
    return None


def _is_kind_allowed(kind: str, earlier_kinds: list[str], partition: str) -> bool:
    if earlier_kinds:
        return kind in _LATER_KINDS
    # A stream whose first journal record was destroyed is sealed with the record of that corruption first.
    return kind == EventKind.JOURNAL_CORRUPTION or kind in _OPENING_KINDS.get(partition, _STUDY_OPENING_KINDS)


def _find_payload_error(payload: events.Payload, partition: str) -> str | None:
    match payload:
        case events.Opening() if not payload.format or not payload.store_id:
            return "does not name its format and store"
        case events.Freeze() if not payload.blobs.keys() >= {"basis", "snapshot", "grid"}:
            return "does not name all required blobs"
        case events.CellStart() if not payload.blobs.keys() >= {"basis", "snapshot"}:
            return "does not name all required blobs"
        case events.CellStart() if payload.partition != partition:
            return "belongs to another study's partition"
        case events.RunStart() if isinstance(payload, events.CellStart) == (partition == EXPLORATORY_PARTITION):
            return f"has origin '{payload.origin}', which does not match its partition"
        case events.RunEnd() if payload.status == RunStatus.RUNNING:
            return "ends the run with status 'running'"
    return None
