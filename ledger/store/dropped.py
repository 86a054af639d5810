"""Finds the blobs that a store deliberately does not have."""

from __future__ import annotations

from ledger.store.events import DroppedBlobs
from ledger.store.kinds import DropKind
from ledger.store.layout import MAINTENANCE_PARTITION, Store
from ledger.store.reader import StreamReader
from ledger.store.record import StreamRecord, iter_openings


def read_dropped_blobs(store: Store, streams: list[StreamRecord] | None = None) -> dict[str, DropKind]:
    """Return the strongest reason why each blob was dropped, by hash, according to `streams` or else the store's own.

    A purge applies to every store. The other kinds apply only to the store that recorded them.
    """
    if streams is None:
        streams = StreamReader(store).read([MAINTENANCE_PARTITION])
    drops = [drop for _, drop in iter_openings(streams, DroppedBlobs)]
    drop_kinds: dict[str, DropKind] = {}
    for drop_kind in DropKind:
        for drop in drops:
            if drop.drop_kind == drop_kind and (drop_kind == DropKind.PURGED or drop.store_id == store.id):
                drop_kinds |= dict.fromkeys(drop.hashes, drop_kind)
    return drop_kinds
