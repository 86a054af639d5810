"""Identifies the streams that a table was computed from, and finds them again in a store that has grown since.

A ledger state has one part for the study's freezes, and one for each store that wrote to the study. A part is the
number of sealed streams and a fingerprint of their hashes. Nothing is written to the store.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import combinations
from typing import NamedTuple

from blake3 import blake3

from ledger.errors import BadInput, Diagnostic
from ledger.store.events import Freeze
from ledger.store.record import StreamRecord

STATE_PATTERN = r"[1-9]\d{0,8}\.[0-9a-f]{10}(?:-[1-9]\d{0,8}\.[0-9a-f]{10})*"

# Streams are ordered by their end times, and up to this many may have been sealed out of that order.
_MAX_REORDERED_STREAMS = 8
_STORE_ID_PREFIX = b'"store":"'
_STORE_ID_LENGTH = 16


class _StreamKey(NamedTuple):
    """Where a sealed stream goes in a ledger state. Identical freezes have one key, whichever store wrote them."""

    writer: bytes
    """The id of the store that wrote the stream, or empty for a freeze."""
    order: int
    content_hash: str


class LedgerState:
    """A filter for the streams of a `Database`. `name` is the state as text, once `filter_streams` has run.

    `is_member` selects the streams that the state covers. `at` is the name of an earlier state to go back to.
    Raise `BadInput` if `at` is malformed.
    """

    def __init__(self, is_member: Callable[[StreamRecord], bool], at: str | None = None) -> None:
        if at is not None and not re.fullmatch(STATE_PATTERN, at):
            cause = "a ledger state looks like 1.3f9a1c2b7d-14.c646074a04"
            hint = "copy it from the last line of a table, or from `ledger_state` in JSON and CSV"
            raise BadInput(Diagnostic(f"'{at}' is not a ledger state", cause, hint))
        self._is_member = is_member
        self._at = at
        self.name = at or ""

    def filter_streams(self, streams: list[StreamRecord]) -> list[StreamRecord]:
        """Return `streams` as of this state. Non-members, such as other studies' freezes, are always included.

        Raise `BadInput` if `streams` does not contain the state `at`.
        """
        non_members = []
        sealed_members = []
        for stream in streams:
            if not self._is_member(stream):
                non_members.append(stream)
            elif stream.is_sealed:
                sealed_members.append((_get_stream_key(stream), stream))
        hashes_by_writer = defaultdict(list)
        for key in sorted({key for key, _ in sealed_members}):
            hashes_by_writer[key.writer].append(key.content_hash)
        if self._at is None:
            self.name = "-".join(_format_part(hashes) for hashes in hashes_by_writer.values())
            return streams
        selected_hashes = set()
        for part in self._at.split("-"):
            selected_hashes.update(_find_part_hashes(part, hashes_by_writer.values()))
        return non_members + [stream for key, stream in sealed_members if key.content_hash in selected_hashes]


def _get_stream_key(stream: StreamRecord) -> _StreamKey:
    freeze = stream.get_opening(Freeze)
    if freeze is not None:
        return _StreamKey(b"", freeze.depth, freeze.freeze_id)
    # Searching the bytes avoids decoding the first event of every run.
    offset = stream.lines.find(_STORE_ID_PREFIX) + len(_STORE_ID_PREFIX)
    end_time = stream.end_time
    assert end_time is not None
    return _StreamKey(stream.lines[offset : offset + _STORE_ID_LENGTH], end_time, stream.head)


def _format_part(hashes: list[str]) -> str:
    return f"{len(hashes)}.{_compute_fingerprint(hashes, blake3())}"


def _compute_fingerprint(hashes: Iterable[str], hasher: blake3) -> str:
    return hasher.update("".join(hashes).encode()).hexdigest()[:10]


def _find_part_hashes(part: str, hashes_by_writer: Iterable[list[str]]) -> list[str]:
    """Return the stream hashes that `part` covers: a prefix of one writer's, apart from reordering at its end."""
    count_text, _, expected_fingerprint = part.partition(".")
    count = int(count_text)
    prefix_length = max(count - _MAX_REORDERED_STREAMS, 0)
    for hashes in hashes_by_writer:
        prefix = hashes[:prefix_length]
        prefix_hasher = blake3("".join(prefix).encode())
        candidates = hashes[prefix_length : count + _MAX_REORDERED_STREAMS]
        for suffix in combinations(candidates, count - prefix_length):
            if _compute_fingerprint(suffix, prefix_hasher.copy()) == expected_fingerprint:
                return [*prefix, *suffix]
    cause = f"no {count} of its records have that hash: it is another study's state, or some are in another store"
    hint = "`ledger pull` them; `ledger verify`"
    raise BadInput(Diagnostic(f"this ledger does not contain the state {part}", cause, hint))
