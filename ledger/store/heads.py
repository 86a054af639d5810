"""Each stream's newest hash, saved in the git directory, since a chain alone cannot show that it was truncated."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ledger.store.files import generate_id, list_directory, sync_paths
from ledger.store.layout import Store


class Head(NamedTuple):
    """The index and hash of a stream's last event."""

    seq: int
    hash: str


def write_heads(store: Store, line_hashes: Mapping[tuple[str, str], list[str]]) -> None:
    """Save the head of each stream in `line_hashes`, whose keys are partitions and stream ids.

    Call it only after the events are durable, so that a head is never ahead of its stream.
    """
    heads_directory = _get_heads_directory(store)
    if heads_directory is None:
        return
    temporary_paths = {}
    for (partition, stream_id), hashes in line_hashes.items():
        path = heads_directory / store.id / partition / stream_id
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_paths[path] = path.with_name(f".{generate_id()}")
        temporary_paths[path].write_text(f"{len(hashes) - 1} {hashes[-1]}\n")
    sync_paths(temporary_paths.values())
    for path, temporary_path in temporary_paths.items():
        temporary_path.rename(path)


def list_streams_with_heads(store: Store, partition: str) -> list[str]:
    """Return the ids of the streams in `partition` that have a saved head."""
    heads_directory = _get_heads_directory(store)
    if heads_directory is None:
        return []
    return [name for name in list_directory(heads_directory / store.id / partition) if name.isalnum()]


def read_heads(store: Store) -> dict[tuple[str, str], Head]:
    """Return the saved heads, by partition and stream id. A malformed head matches no event."""
    heads_directory = _get_heads_directory(store)
    if heads_directory is None or not store.id:
        return {}
    heads = {}
    for partition in list_directory(heads_directory / store.id):
        for stream_id in list_streams_with_heads(store, partition):
            text = (heads_directory / store.id / partition / stream_id).read_text("latin-1")
            seq, _, blake3 = text.partition(" ")
            heads[partition, stream_id] = Head(int(seq) if seq.isdecimal() else 0, blake3.strip())
    return heads


def list_other_store_ids(store: Store, partition: str = "") -> list[str]:
    """Return the ids of other stores that this repository has used; with `partition`, only those that had it."""
    heads_directory = _get_heads_directory(store)
    if heads_directory is None:
        return []
    other_ids = (store_id for store_id in list_directory(heads_directory) if store_id != store.id)
    return [store_id for store_id in other_ids if list_directory(heads_directory / store_id / partition)]


def _get_heads_directory(store: Store) -> Path | None:
    return store.git_directory / "gatebook" / "heads" if store.git_directory else None
