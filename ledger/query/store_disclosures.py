"""Disclosures that no event records: evidence that is corrupted, missing, or in another store.

`ledger table --check` looks for these texts in saved tables, so their wording is data.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ledger.errors import join_truncated
from ledger.store.events import Freeze
from ledger.store.heads import list_other_store_ids, list_streams_with_heads
from ledger.store.layout import PLANS_PARTITION
from ledger.store.reader import StreamReader
from ledger.store.record import StreamRecord, iter_openings

_UNREADABLE_STREAMS = "records are damaged or gone, and not counted: {}"
_OTHER_STORE = "this repository also ran the study in another store ({}), which is not counted"


class StoreDisclosure(NamedTuple):
    """A row of the source table `store_disclosures`."""

    partition_id: str
    disclosure: str


def iter_store_disclosures(
    reader: StreamReader, streams: list[StreamRecord], partitions: list[str] | None
) -> Iterator[StoreDisclosure]:
    """Yield the disclosures of each study that has a freeze in `streams` and is in `partitions`, if that is given."""
    stream_ids = {stream.id for stream in streams}
    study_partitions = {freeze.partition for _, freeze in iter_openings(streams, Freeze)}
    if partitions:
        study_partitions.intersection_update(partitions)
    for partition in sorted(study_partitions):
        unreadable_ids = _find_unreadable_stream_ids(reader, partition, stream_ids)
        if unreadable_ids:
            prefixes = sorted(stream_id[:8] for stream_id in unreadable_ids)
            yield StoreDisclosure(partition, _UNREADABLE_STREAMS.format(join_truncated(prefixes)))
        for store_id in list_other_store_ids(reader.store, partition):
            yield StoreDisclosure(partition, _OTHER_STORE.format(store_id[:8]))


def _find_unreadable_stream_ids(reader: StreamReader, study_partition: str, read_ids: set[str]) -> set[str]:
    """Return the study's streams that are corrupted, or that have a head but are missing from `read_ids`."""
    partitions = [PLANS_PARTITION, study_partition]
    unreadable_ids: set[str] = set()
    for partition in partitions:
        unreadable_ids.update(list_streams_with_heads(reader.store, partition))
    unreadable_ids -= read_ids
    if unreadable_ids:
        # The heads are read after the streams, so a stream that began in between has a head. Read them again.
        unreadable_ids -= {stream.id for stream in reader.read(partitions)}
    for partition in partitions:
        unreadable_ids.update(corruption.stream_id for corruption in reader.corruptions.get(partition, []))
    return unreadable_ids
