"""The hash chain that links a stream's events. This module does no I/O."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from ledger.store.files import hash_bytes

_HASH_PREFIX = b',"hash":"'
_HASH_SUFFIX = b'"}'


class RawEvent(NamedTuple):
    """An event as plain JSON values, which is how journals store it. `events.encode_event` creates one."""

    kind: str
    payload: dict[str, Any]
    time: int
    """Microseconds since 1970, UTC. It is for display only: no decision reads it."""


def encode_json(value: Any) -> bytes:
    """Return `value` as compact UTF-8 JSON. Raise `ValueError` if it contains NaN or an infinity."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return text.encode(errors="replace")


def build_chain(stream_id: str, events: Iterable[RawEvent]) -> tuple[bytes, list[str]]:
    """Return the stream's JSON lines and each line's hash, which covers the previous hash and the line's body."""
    lines = []
    hashes = []
    line_hash = ""
    for seq, event in enumerate(events):
        fields = {"stream": stream_id, "seq": seq, "time": event.time, "kind": event.kind, "payload": event.payload}
        body = encode_json(fields).removesuffix(b"}")
        line_hash = hash_bytes(line_hash.encode() + body)
        hashes.append(line_hash)
        lines.append(body + _HASH_PREFIX + line_hash.encode() + _HASH_SUFFIX + b"\n")
    return b"".join(lines), hashes


def read_line_hashes(lines: bytes) -> list[str]:
    """Return the hash that each of `lines` ends with, without verifying it."""
    return [line[-66:-2].decode("latin-1") for line in lines.split(b"\n")[:-1]]


def find_broken_link(stream_id: str, lines: bytes) -> int | None:
    """Return the index of the first line that does not follow from the previous ones, or None if the chain is valid."""
    line_hash = b""
    *complete_lines, partial_line = lines.split(b"\n")
    for seq, line in enumerate(complete_lines):
        body, _, tail = line.rpartition(_HASH_PREFIX)
        line_hash = hash_bytes(line_hash + body).encode()
        has_expected_position = body.startswith(f'{{"stream":"{stream_id}","seq":{seq},'.encode())
        if not has_expected_position or tail != line_hash + _HASH_SUFFIX:
            return seq
    if partial_line or not complete_lines:
        return len(complete_lines)
    return None
