"""Copies to a store the files that a remote has and it does not. All are validated before the first is written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import msgspec

from ledger.errors import Damaged, Diagnostic, logger
from ledger.sharing.destinations import Destination, MergePlan
from ledger.sharing.remotes import (
    EVENTS_NAME,
    HashMismatchError,
    MalformedRemoteError,
    Remote,
    create_rejection_error,
    parse_stream,
)
from ledger.store.dropped import read_dropped_blobs
from ledger.store.events import Attachment, Freeze, Points, Retry
from ledger.store.file_names import format_blob_name, format_points_name, is_events_name
from ledger.store.files import hash_bytes
from ledger.store.kinds import DropKind, EventKind
from ledger.store.record import StreamRecord, iter_openings
from ledger.store.references import ReferenceWalker
from ledger.study.grid import Grid

_MIN_ANNOUNCED_BYTES = 256 << 20

_POINTS_ROLE = "points"
# A remote must have these files, even if it lists them as absent.
_REQUIRED_ROLES = ("grid", _POINTS_ROLE)


class MergeResult(NamedTuple):
    """What a push or a pull added to its destination."""

    run_count: int
    file_count: int
    """The number of blobs and points files."""
    byte_count: int
    """The total size of those files."""
    absent_blob_count: int
    """The number of blobs that were recorded as absent, since the other side omits them."""


class _FileReference(NamedTuple):
    """A blob or points file that a stream names."""

    name: str
    blake3: str
    role: str


def merge_remote(remote: Remote, destination: Destination, *, include_freed: bool = False) -> MergeResult:
    """Add to `destination` what it is missing from `remote`, and return the counts.

    With `include_freed`, the blobs that `ledger gc` freed at the destination are restored. Purged ones never are.
    Raise `BadInput`, with nothing written, if `remote` is invalid or the destination has too little space. Raise
    `Damaged` if `remote` changes while it is being copied.
    """
    try:
        new_streams = _read_new_streams(remote, destination.names)
        _require_new_stream_ids(new_streams, destination.names)
        selector = _DataFileSelector(remote, destination, list(new_streams.values()), include_freed=include_freed)
        data_names, absent_blobs = selector.select_files()
        plan = MergePlan(absent_blobs, data_names, _batch_streams(new_streams))
        byte_count = sum(map(remote.get_size, data_names))
        destination.require_free_space(byte_count - _count_staged_bytes(remote, data_names))
        remote.prefetch_files(data_names, "pulling")
        if not remote.is_on_network and byte_count > _MIN_ANNOUNCED_BYTES:
            logger.info(f"checking and copying {len(data_names):,} files, {byte_count / 1e6:,.0f} MB")
        for name in data_names:
            remote.verify_file(name)
    except MalformedRemoteError as error:
        raise create_rejection_error(remote.label, str(error)) from None
    try:
        destination.apply_plan(remote, plan)
    except MalformedRemoteError as error:
        raise Damaged(Diagnostic(f"{remote.label} changed while it was being read", str(error), "try again")) from None
    run_count = sum(stream.is_run for stream in new_streams.values())
    return MergeResult(run_count, len(data_names), byte_count, len(absent_blobs))


def _read_new_streams(remote: Remote, existing_names: set[str]) -> dict[str, StreamRecord]:
    """Return the streams to copy, by file name.

    A late stream is deferred to the next merge, unless a selected stream cites it, or it explains missing blobs.
    """
    new_names = sorted(filter(is_events_name, remote.names - existing_names))
    remote.prefetch_files(new_names, "reading events:")
    streams = {name: parse_stream(name, remote.read_document(name)) for name in new_names}
    citations = _build_citation_graph(streams)
    selected_names = set()
    unvisited_names = [name for name, stream in streams.items() if name not in remote.late_names or _is_drop(stream)]
    while unvisited_names:
        name = unvisited_names.pop()
        if name not in selected_names:
            selected_names.add(name)
            unvisited_names += citations[name]
    return {name: stream for name, stream in streams.items() if name in selected_names}


def _require_new_stream_ids(new_streams: Mapping[str, StreamRecord], existing_names: set[str]) -> None:
    stream_ids = {match[2] for match in map(EVENTS_NAME.fullmatch, existing_names) if match}
    for stream in new_streams.values():
        if stream.id in stream_ids:
            raise MalformedRemoteError(f"stream {stream.id} exists with other content, so one of the two was rewritten")
        stream_ids.add(stream.id)


class _DataFileSelector:
    """Finds the blobs and points files that a merge of `new_streams` must copy, and validates the documents."""

    def __init__(
        self, remote: Remote, destination: Destination, new_streams: list[StreamRecord], *, include_freed: bool
    ) -> None:
        self._remote = remote
        self._destination = destination
        self._new_streams = new_streams
        maintenance_streams = destination.read_maintenance_streams()
        self._dropped_blobs = read_dropped_blobs(destination.store, [*maintenance_streams, *new_streams])
        excluded_kinds = {DropKind.PURGED} if include_freed else {DropKind.PURGED, DropKind.FREED}
        self._excluded_names = {
            format_blob_name(blob) for blob, drop_kind in self._dropped_blobs.items() if drop_kind in excluded_kinds
        }
        new_names = remote.names - destination.names - self._excluded_names
        self._available_names = {name for name in new_names if not is_events_name(name)}
        self._walker = ReferenceWalker(self._read_document_blob)
        self._selected_names: set[str] = set()
        self._absent_blobs: set[str] = set()

    def select_files(self) -> tuple[list[str], list[str]]:
        """Return the names of the files to copy, and the blobs that neither side has and no event explains yet.

        Raise `MalformedRemoteError` if a required file is missing, or a grid or a manifest is invalid.
        """
        if self._remote.is_on_network:
            self._prefetch_documents()
        for stream in self._new_streams:
            self._select_for_new_stream(stream)
        if self._available_names - self._selected_names:
            # The remote may have what an earlier export omitted, or what the destination has lost.
            can_restore_dropped = not self._available_names.isdisjoint(map(format_blob_name, self._dropped_blobs))
            for stream in self._destination.read_sealed_streams(include_all=can_restore_dropped):
                self._select_for_existing_stream(stream)
        if self._walker.malformed:
            blob, error = next(iter(self._walker.malformed.items()))
            raise MalformedRemoteError(f"{format_blob_name(blob)}: {error}")
        return sorted(self._selected_names), sorted(self._absent_blobs - self._dropped_blobs.keys())

    def _select_for_new_stream(self, stream: StreamRecord) -> None:
        for name, blake3, role in self._iter_file_references(stream):
            if name in self._available_names:
                self._selected_names.add(name)
            elif name not in self._destination.names and name not in self._excluded_names:
                if blake3 not in self._remote.absent_blobs or role in _REQUIRED_ROLES:
                    raise MalformedRemoteError(f"stream {stream.id} needs {name}, which is missing")
                self._absent_blobs.add(blake3)
        if freeze := stream.get_opening(Freeze):
            _validate_grid(self._read_document_blob(freeze.blobs["grid"]))

    def _select_for_existing_stream(self, stream: StreamRecord) -> None:
        for name, blake3, role in self._iter_file_references(stream):
            if name in self._available_names:
                self._selected_names.add(name)
                continue
            # A restored manifest can name blobs that the destination did not know of, and that the remote omits.
            is_snapshot_part = role in ("chunk", "source")
            if is_snapshot_part and name not in self._destination.names and blake3 in self._remote.absent_blobs:
                self._absent_blobs.add(blake3)

    def _iter_file_references(self, stream: StreamRecord) -> Iterator[_FileReference]:
        for points in stream.get_payloads(Points):
            yield _FileReference(format_points_name(stream.id, points.parquet_hash), points.parquet_hash, _POINTS_ROLE)
        for reference in self._walker.iter_references(stream):
            yield _FileReference(format_blob_name(reference.blob), reference.blob, reference.role)

    def _read_document_blob(self, blob: str) -> bytes:
        name = format_blob_name(blob)
        if name in self._remote.names and name not in self._destination.names:
            content = self._remote.read_document(name)
        else:
            content = self._destination.read_blob(blob)
        if hash_bytes(content) != blob:
            raise HashMismatchError(name)
        return content

    def _prefetch_documents(self) -> None:
        """Download all snapshots and grids at once, and then all chunks. Otherwise each would cost a round trip."""
        prefetched_blobs: set[str] = set()

        def read_if_prefetched(blob: str) -> bytes:
            # An empty manifest stops the walk at this level.
            return self._read_document_blob(blob) if blob in prefetched_blobs else b"[]"

        for roles in (("snapshot", "grid"), ("chunk",)):
            walker = ReferenceWalker(read_if_prefetched)
            blobs: set[str] = set()
            for stream in self._new_streams:
                blobs.update(reference.blob for reference in walker.iter_references(stream) if reference.role in roles)
            self._remote.prefetch_files(self._available_names.intersection(map(format_blob_name, blobs)))
            prefetched_blobs |= blobs


def _validate_grid(content: bytes) -> None:
    try:
        grid = msgspec.json.decode(content, type=Grid)
    except msgspec.MsgspecError as error:
        raise MalformedRemoteError(f"a freeze's grid is malformed: {error}") from None
    earlier_keys: set[str] = set()
    for cell in grid.cells:
        has_upstream_cells = earlier_keys.issuperset([*cell.needs, *cell.upstream_outputs.values()])
        has_plan = 0 <= cell.plan_index < len(grid.plan_blobs)
        if not has_upstream_cells or not has_plan:
            raise MalformedRemoteError("a freeze's grid has a cell that refers to a missing cell or plan")
        earlier_keys.add(cell.key)


def _count_staged_bytes(remote: Remote, names: list[str]) -> int:
    """Return how much of the files `names` has already been downloaded."""
    return sum(path.stat().st_size for path in map(remote.get_staged_path, names) if path and path.exists())


def _build_citation_graph(streams: Mapping[str, StreamRecord]) -> dict[str, list[str]]:
    """Return, for the file name of each of `streams`, the names of those among them that it cites."""
    names_by_id = {stream.id: name for name, stream in streams.items()}
    for stream, freeze in iter_openings(streams.values(), Freeze):
        names_by_id[freeze.freeze_id] = names_by_id[stream.id]
    citations = {}
    for name, stream in streams.items():
        citations[name] = [names_by_id[cited_id] for cited_id in _list_cited_ids(stream) if cited_id in names_by_id]
    return citations


def _list_cited_ids(stream: StreamRecord) -> list[str]:
    """Return the stream ids and freeze ids that the first event of `stream` refers to."""
    if freeze := stream.get_opening(Freeze):
        return freeze.parents
    if start := stream.cell_start:
        return [start.freeze_id, *start.evidence]
    opening = stream.get_opening(Retry) or stream.get_opening(Attachment)
    return [opening.run_id] if opening else []


def _batch_streams(streams: Mapping[str, StreamRecord]) -> list[list[str]]:
    """Return the file names in topological batches, so that an interrupted merge leaves a store that verifies."""
    sorter = TopologicalSorter(_build_citation_graph(streams))
    try:
        sorter.prepare()
    except CycleError:
        raise MalformedRemoteError("its streams cite each other in a cycle") from None
    # Drops come first, since they explain the missing blobs that later streams name.
    batches = [[name for name, stream in streams.items() if _is_drop(stream)]]
    while ready_names := sorter.get_ready():
        batches.append([name for name in ready_names if not _is_drop(streams[name])])
        sorter.done(*ready_names)
    return batches


def _is_drop(stream: StreamRecord) -> bool:
    return stream.kind == EventKind.DROPPED
