"""Checks each stream against its hash chain, and against the heads that are saved outside the store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ledger.audit.anchor import Heads, read_anchor
from ledger.errors import Damaged
from ledger.store import journal
from ledger.store.chain import find_broken_link
from ledger.store.events import JournalCorruption
from ledger.store.file_names import EVENTS_DIRECTORY, format_partition_name, is_events_name
from ledger.store.files import ignore_missing_files, list_directory
from ledger.store.heads import list_other_store_ids, read_heads
from ledger.store.layout import ANCHOR_NAME, Store
from ledger.store.reader import Corruption, StreamReader
from ledger.store.record import StreamRecord
from ledger.store.validation import find_stream_error


class ChainAudit(NamedTuple):
    """The result of `audit_chains`."""

    streams: dict[str, StreamRecord]
    """The streams whose own chains are valid, by id."""
    errors: list[Corruption]
    notices: list[str]


def audit_chains(store: Store, anchor_paths: Sequence[Path]) -> ChainAudit:
    """Check all streams against the heads in the git directory, in the project's anchor and in `anchor_paths`.

    Raise `BadInput` if an anchor is invalid.
    """
    # Heads are written after their events. Reading them first means that a run that ends meanwhile is not an error.
    heads_by_origin = {"the git directory": read_heads(store)}
    for path in anchor_paths:
        heads_by_origin[f"the anchor {path}"] = read_anchor(path).heads
    notices = []
    project_anchor_path = store.project_root / ANCHOR_NAME
    if project_anchor_path.is_file():
        project_anchor = read_anchor(project_anchor_path)
        if project_anchor.store_id == store.id:
            heads_by_origin[f"the anchor {ANCHOR_NAME}"] = project_anchor.heads
        elif not anchor_paths:
            notices.append(
                f"{ANCHOR_NAME} belongs to another store; to check this one against it, add --anchor {ANCHOR_NAME}"
            )

    streams, errors = _read_valid_streams(store)
    corrupted_ids = {error.stream_id for error in errors}
    ids_without_head = set(streams)
    for origin, heads in heads_by_origin.items():
        errors += (error for error in _check_heads(streams, heads, origin) if error.stream_id not in corrupted_ids)
        ids_without_head -= {stream_id for _, stream_id in heads}

    if ids_without_head:
        notices.append(
            f"{len(ids_without_head)} of {len(streams)} streams have no head in the git directory or an anchor "
            "(a clone has none), so removing or rewriting one of those would not be detected"
        )
    notices += (f"this repository has also used another store, {store_id}" for store_id in list_other_store_ids(store))
    return ChainAudit(streams, errors, notices)


def _read_valid_streams(store: Store) -> tuple[dict[str, StreamRecord], list[Corruption]]:
    """Return the valid streams by id, and the errors that can be found without any head."""
    reader = StreamReader(store)
    streams = reader.read()
    errors: list[Corruption] = []
    for corruptions in reader.corruptions.values():
        errors += (_add_broken_link_index(store, corruption) for corruption in corruptions)
    valid_streams = {}
    for stream in streams:
        if not stream.is_sealed:
            errors += _check_point_journals(store, stream)
        elif message := find_stream_error(stream.partition, stream.id, stream.lines):
            errors.append(Corruption(stream.id, format_partition_name(stream.partition), message))
            continue
        valid_streams[stream.id] = stream
        for journal_corruption in stream.get_payloads(JournalCorruption):
            errors.append(Corruption(stream.id, "its journal", journal_corruption.message))
    errors += _check_duplicate_seals(store)
    return valid_streams, errors


def _add_broken_link_index(store: Store, corruption: Corruption) -> Corruption:
    if not is_events_name(corruption.location):
        return corruption
    broken_index = find_broken_link(corruption.stream_id, (store.path / corruption.location).read_bytes())
    if broken_index is None:
        return corruption
    return corruption._replace(message=f"{corruption.message}: its chain breaks at event {broken_index}")


def _check_point_journals(store: Store, stream: StreamRecord) -> Iterator[Corruption]:
    directory = store.get_live_directory(stream.partition, stream.id)
    for name in list_directory(directory):
        if not name.endswith(".points"):
            continue
        try:
            with ignore_missing_files():
                # Reading a block verifies its checksums.
                for _ in journal.read_blocks(directory / name):
                    pass
        except Damaged as error:
            yield Corruption(stream.id, f"live/{directory.name}", error.diagnostics[0].message)


def _check_duplicate_seals(store: Store) -> Iterator[Corruption]:
    file_counts: Counter[str] = Counter()
    for partition in store.list_partitions():
        file_names = list_directory(store.path / format_partition_name(partition))
        file_counts.update(name.partition(".")[0] for name in file_names if name.endswith(".jsonl"))
    for stream_id, file_count in file_counts.items():
        # A hidden file has an empty id.
        if stream_id and file_count > 1:
            yield Corruption(stream_id, EVENTS_DIRECTORY, "it has been sealed twice")


def _check_heads(streams: Mapping[str, StreamRecord], heads: Heads, origin: str) -> Iterator[Corruption]:
    """Yield an error for each of `heads` that its stream does not contain. `origin` says where they were saved."""
    for (partition, stream_id), head in heads.items():
        stream = streams.get(stream_id)
        if stream is None or stream.partition != partition:
            message = f"it is missing or unreadable, although {origin} has its head"
        elif len(stream.hashes) <= head.seq:
            message = f"it ends at event {len(stream.hashes) - 1}, but {origin} has event {head.seq}"
        elif stream.hashes[head.seq] != head.hash:
            message = f"it was rewritten: event {head.seq} differs from the one in {origin}"
        else:
            continue
        yield Corruption(stream_id, format_partition_name(partition), message)
