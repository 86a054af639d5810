"""Lets exactly one of several launchers claim a cell's next attempt, or a study's next freeze."""

from __future__ import annotations

from ledger.store import live
from ledger.store.files import ignore_missing_files
from ledger.store.reader import StreamReader
from ledger.store.stream import StreamOwner


def claim_next_number(stream: StreamOwner, name: str, number: int = 1) -> int | None:
    """Claim `name` with the first usable number from `number` on, and return that number.

    Return None if another launcher holds the claim. The caller must then read the ledger and decide again.
    """
    while True:
        holder_id = stream.claim(f"{name}.{number}")
        if holder_id == stream.id:
            return number
        with ignore_missing_files():
            if live.is_alive(stream.store.get_live_directory(stream.partition, holder_id)):
                return None
        if any(record.id == holder_id for record in StreamReader(stream.store).read([stream.partition])):
            return None
        # The holder died between its claim and its first event, so its number is skipped.
        number += 1
