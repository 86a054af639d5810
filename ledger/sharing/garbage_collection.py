"""Selects and drops blobs. An event records each drop, and the blobs' hashes remain, so every chain stays valid."""

from __future__ import annotations

import mmap
import os
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ledger.errors import Diagnostic, Refused, join_truncated, logger
from ledger.query.cache_files import get_published_cache, get_standby_cache
from ledger.sharing.remotes import get_staging_directory
from ledger.store.dropped import read_dropped_blobs
from ledger.store.events import DroppedBlobs, Freeze
from ledger.store.files import list_directory
from ledger.store.kinds import DropKind, EventKind, RunStatus, StreamState
from ledger.store.layout import MAINTENANCE_PARTITION, Store
from ledger.store.reader import StreamReader
from ledger.store.record import StreamRecord, iter_openings
from ledger.store.references import BlobReference, ReferenceWalker
from ledger.store.stream import record_event
from ledger.study.freezes import read_freezes
from ledger.study.history import History

# A temporary file that is older than this belongs to a command that was killed.
_MAX_TEMPORARY_AGE_SECONDS = 24 * 3600

_GRID_ROLE = "grid"
_UNUSED_ROLE = "unused"
_RUN_OUTPUT_ROLES = ("content", "log", "journal")


class BlobFilter(NamedTuple):
    """Selects the blobs in `hash_prefixes`, and those that match all of the other criteria that are set."""

    hash_prefixes: Collection[str] = ()
    runs: Collection[str] = ()
    """Names or ids. Matches the outputs and logs of these runs."""
    larger_than: int | None = None
    containing: bytes | None = None

    @property
    def has_criteria(self) -> bool:
        """Whether any field other than `hash_prefixes` is set."""
        return bool(self.runs) or self.larger_than is not None or self.containing is not None


class BlobInfo(NamedTuple):
    """A stored blob, and the first use of it."""

    blake3: str
    size: int
    role: str
    """As in `BlobReference`, or `unused`."""
    path: str | None
    stream_id: str | None
    is_evidence: bool
    """Whether a table or a running run depends on the blob."""


def list_stored_blobs(store: Store) -> list[BlobInfo]:
    """Return every blob in `store`, largest first."""
    streams = StreamReader(store).read()
    evidence_blobs = _find_evidence_blobs(store, streams)
    walker = ReferenceWalker(store.blobs.get)
    first_uses: dict[str, tuple[BlobReference, str | None]] = {}
    for stream in streams:
        for reference in walker.iter_references(stream):
            first_uses.setdefault(reference.blob, (reference, stream.id))
    blobs = []
    for blake3 in store.blobs.list_hashes():
        reference, stream_id = first_uses.get(blake3) or (BlobReference(blake3, _UNUSED_ROLE), None)
        size = store.blobs.get_size(blake3)
        blobs.append(BlobInfo(blake3, size, reference.role, reference.path, stream_id, blake3 in evidence_blobs))
    return sorted(blobs, key=lambda blob: (-blob.size, blob.blake3))


def select_droppable_blobs(store: Store, blob_filter: BlobFilter, *, include_evidence: bool) -> list[BlobInfo]:
    """Return the blobs that `blob_filter` selects, largest first, except grids and, by default, evidence.

    Raise `Refused` if such an exception was selected by hash or by content, since skipping it could leave a leaked
    secret in the store. Raise `BadInput` if a hash prefix or a run does not have exactly one match.
    """
    named_blobs = {store.blobs.find_by_prefix(prefix) for prefix in blob_filter.hash_prefixes}
    run_blobs = _find_run_output_blobs(store, blob_filter.runs)

    def matches_criteria(blob: BlobInfo) -> bool:
        if blob_filter.runs and blob.blake3 not in run_blobs:
            return False
        if blob_filter.larger_than is not None and blob.size <= blob_filter.larger_than:
            return False
        if blob_filter.containing is not None:
            return _file_contains(store.blobs.get_path(blob.blake3), blob_filter.containing)
        return blob_filter.has_criteria

    def is_explicitly_selected(blob: BlobInfo) -> bool:
        return blob.blake3 in named_blobs or blob_filter.containing is not None

    selected = [blob for blob in list_stored_blobs(store) if blob.blake3 in named_blobs or matches_criteria(blob)]
    grid_prefixes = [blob.blake3[:12] for blob in selected if blob.role == _GRID_ROLE and is_explicitly_selected(blob)]
    if grid_prefixes:
        cause = "it is a study's grid, which defines the denominator of its tables"
        raise Refused(Diagnostic(f"cannot drop {join_truncated(grid_prefixes)}", cause))
    selected = [blob for blob in selected if blob.role != _GRID_ROLE]

    evidence = [blob for blob in selected if blob.is_evidence]
    if include_evidence or not evidence:
        return selected
    descriptions = join_truncated(f"{blob.blake3[:12]} ({blob.path or blob.role})" for blob in evidence)
    if any(map(is_explicitly_selected, evidence)):
        hint = "add --evidence to drop them too"
        raise Refused(Diagnostic("a table depends on some of these blobs", descriptions, hint))
    logger.info(f"kept, since a table depends on them (--evidence drops them too): {descriptions}")
    return [blob for blob in selected if not blob.is_evidence]


def drop_stored_blobs(store: Store, drop_kind: DropKind, blobs: list[str], reason: str) -> None:
    """Record the drop of `blobs`, with the secrets in `reason` redacted, and delete them."""
    # The event comes first, so that a crash never leaves a blob missing without an explanation.
    record_drop(store, drop_kind, blobs, store.redactor.redact_text(reason))
    _delete_blobs(store, blobs)


def record_drop(store: Store, drop_kind: DropKind, blobs: list[str], reason: str) -> None:
    """Record that `store` deliberately does not have `blobs`. Request no refresh."""
    drop = DroppedBlobs(drop_kind=drop_kind, hashes=blobs, reason=reason)
    record_event(store, MAINTENANCE_PARTITION, drop, refresh=False)


def apply_purges(store: Store) -> None:
    """Delete the blobs that another store has purged, except grids and those that a table in `store` depends on."""
    dropped_blobs = read_dropped_blobs(store)
    purged_blobs = [blob for blob, kind in dropped_blobs.items() if kind == DropKind.PURGED and store.blobs.has(blob)]
    if not purged_blobs:
        return
    streams = StreamReader(store).read()
    protected_blobs = get_grid_blobs(streams)
    if not _is_bare(store):
        protected_blobs |= _find_evidence_blobs(store, streams)
    _delete_blobs(store, [blob for blob in purged_blobs if blob not in protected_blobs])
    if prefixes := [blob[:12] for blob in purged_blobs if blob in protected_blobs]:
        logger.info(f"purged elsewhere, but a table here depends on {join_truncated(prefixes)}. They are never shared.")
        logger.info(f"next: ledger gc {' '.join(prefixes)} --purge --evidence --reason TEXT")


def get_grid_blobs(streams: list[StreamRecord]) -> set[str]:
    """Return the grids of the freezes in `streams`. No purge deletes these: they define the denominators of tables."""
    return {freeze.blobs[_GRID_ROLE] for _, freeze in iter_openings(streams, Freeze)}


def delete_stale_temporary_files(store: Store) -> list[Path]:
    """Delete the temporary files and directories of commands that were killed. Return their paths."""
    deleted_paths = []
    for name in list_directory(store.path / "tmp"):
        path = store.path / "tmp" / name
        if not path.exists() or time.time() - path.stat().st_mtime <= _MAX_TEMPORARY_AGE_SECONDS:
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
        deleted_paths.append(path)
    return deleted_paths


def _is_bare(store: Store) -> bool:
    """Return whether `store` is a push target outside any project, which has no tables and no DuckDB cache."""
    return store.path == store.project_root


def _delete_blobs(store: Store, blobs: list[str]) -> None:
    for blob in blobs:
        Path(store.blobs.get_path(blob)).unlink(missing_ok=True)
        (get_staging_directory(store) / blob).unlink(missing_ok=True)
    if blobs and not _is_bare(store):
        # The DuckDB files contain copies of configs and texts, even in pages that they no longer use.
        get_published_cache(store).remove()
        get_standby_cache(store).remove()


def _find_run_output_blobs(store: Store, runs: Collection[str]) -> set[str]:
    reader = StreamReader(store)
    walker = ReferenceWalker(store.blobs.get)
    blobs: set[str] = set()
    for name_or_id in runs:
        references = walker.iter_references(reader.find_run(name_or_id))
        blobs.update(reference.blob for reference in references if reference.role in _RUN_OUTPUT_ROLES)
    return blobs


def _find_evidence_blobs(store: Store, streams: list[StreamRecord]) -> set[str]:
    """Return the blobs of each study's current freeze and completed cells, of imported scores, and of running runs."""
    stream_ids = {
        stream.id for stream in streams if stream.state == StreamState.RUNNING or stream.kind == EventKind.SCORES
    }
    current_freeze_ids = set()
    for study in {freeze.study for freeze in read_freezes(StreamReader(store))}:
        history = History(store, study, None)
        assert history.current_freeze
        current_freeze_ids.add(history.current_freeze.freeze_id)
        for state in history.get_cell_states(history.load_grid(history.current_freeze)).values():
            stream_ids.update(attempt.run_id for attempt in state.attempts if attempt.status == RunStatus.COMPLETED)
    for stream, freeze in iter_openings(streams, Freeze):
        if freeze.freeze_id in current_freeze_ids:
            stream_ids.add(stream.id)

    walker = ReferenceWalker(store.blobs.get)
    blobs: set[str] = set()
    for stream in streams:
        if stream.id in stream_ids:
            blobs.update(reference.blob for reference in walker.iter_references(stream))
    return blobs


def _file_contains(path: str, text: bytes) -> bool:
    # `mmap` rejects an empty file.
    if not os.path.getsize(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0
