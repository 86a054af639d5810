"""Audits a whole store, and anchors one whose chains are valid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ledger.audit.anchor import encode_anchor
from ledger.audit.chains import audit_chains
from ledger.audit.contents import ContentChecker
from ledger.audit.replay import DecisionReplayer
from ledger.errors import Damaged, Diagnostic, join_truncated
from ledger.source.written import register_generated_file
from ledger.store.events import ImportedScores
from ledger.store.file_names import POINTS_DIRECTORY
from ledger.store.files import list_directory, write_file_atomically
from ledger.store.heads import list_other_store_ids
from ledger.store.kinds import DropKind
from ledger.store.layout import Store
from ledger.store.reader import Corruption
from ledger.store.record import StreamRecord


class AuditResult(NamedTuple):
    """The errors in a store, and the counts of what was checked."""

    errors: list[Corruption]
    notices: list[str]
    """Facts that limit what the audit shows, such as dropped blobs. They are not errors."""
    stream_names: dict[str, str]
    """The name of each readable stream, or its kind if it has no name, by id."""
    run_count: int
    event_count: int
    decision_count: int
    point_count: int
    file_count: int
    byte_count: int

    @property
    def ok(self) -> bool:
        """Whether the audit found no error."""
        return not self.errors

    def to_json(self) -> dict[str, Any]:
        """Return the object that `ledger verify --format json` prints."""
        errors = [{"run_id": error.stream_id, "place": error.location, "what": error.message} for error in self.errors]
        return {
            "ok": self.ok,
            "faults": errors,
            "notices": self.notices,
            "runs": self.run_count,
            "events": self.event_count,
            "decisions": self.decision_count,
            "points": self.point_count,
            "files": self.file_count,
            "bytes": self.byte_count,
        }


class AnchorResult(NamedTuple):
    """An anchor file that was written."""

    path: Path
    stream_count: int


def audit_store(store: Store, anchor_paths: Sequence[Path] = ()) -> AuditResult:
    """Check every chain, file and launch decision in `store`, and return the result.

    Raise `Damaged` if the repository's store has disappeared, and `BadInput` if it never had one or an anchor is
    invalid.
    """
    _require_store(store)
    # These are listed before the streams are read, so that nothing that is written meanwhile looks orphaned.
    blobs = store.blobs.list_hashes()
    points_file_names = list_directory(store.path / POINTS_DIRECTORY)
    streams, errors, notices = audit_chains(store, anchor_paths)

    checker = ContentChecker(store)
    replayer = DecisionReplayer(store.blobs, streams)
    for stream in streams.values():
        errors += checker.check_stored_files(stream)
        errors += checker.check_run_directory(stream)
        errors += replayer.check_stream(stream)
    errors += checker.check_unreferenced_blobs(blobs)

    notices += _describe_dropped_blobs(checker, blobs)
    orphan_ids = [name[:8] for name in points_file_names if name.endswith(".parquet") and name[:16] not in streams]
    if orphan_ids:
        notices.append(f"points without a run, left by a removal or an unfinished pull: {join_truncated(orphan_ids)}")
    return AuditResult(
        errors=list(dict.fromkeys(errors)),
        notices=notices,
        stream_names={stream.id: _get_stream_name(stream) for stream in streams.values()},
        run_count=sum(stream.is_run for stream in streams.values()),
        event_count=sum(len(stream.hashes) for stream in streams.values()),
        decision_count=sum(stream.cell_start is not None for stream in streams.values()),
        point_count=checker.point_count,
        file_count=checker.file_count,
        byte_count=checker.byte_count,
    )


def anchor_store(store: Store, path: Path) -> AnchorResult:
    """Write the heads of the sealed streams of `store` to `path`.

    Raise `Damaged` if a chain is invalid or contradicts the anchor at `path`: a new anchor must not hide tampering.
    Raise `BadInput` if the store does not exist, or `path` is a file other than an anchor.
    """
    store.require_existing()
    audit = audit_chains(store, [path] if path.exists() else [])
    if audit.errors:
        cause = f"{audit.errors[0].stream_id}: {audit.errors[0].message}"
        raise Damaged(Diagnostic("cannot anchor a store that fails its audit", cause, "ledger verify"))
    sealed_streams = [stream for stream in audit.streams.values() if stream.is_sealed]
    write_file_atomically(path, encode_anchor(store.id, sealed_streams), durable=True)
    register_generated_file(store, path)
    return AnchorResult(path, len(sealed_streams))


def _require_store(store: Store) -> None:
    if not store.id and (store_ids := list_other_store_ids(store)):
        cause = f"this repository has had one ({join_truncated(store_ids)}), which was deleted or moved"
        hint = "set LEDGER_DIR, or `ledger pull` a copy"
        raise Damaged(Diagnostic(f"there is no ledger at {store.path}", cause, hint))
    store.require_existing()


def _describe_dropped_blobs(checker: ContentChecker, stored_blobs: list[str]) -> Iterator[str]:
    for drop_kind, count in Counter(checker.missing_dropped_blobs.values()).items():
        yield f"{count} blobs are {drop_kind}, as the ledger records; their hashes remain valid"
    purged_prefixes = [blob[:12] for blob in stored_blobs if checker.dropped_blobs.get(blob) == DropKind.PURGED]
    if purged_prefixes:
        yield (
            "purged, but still in this store; they are never shared, and `ledger gc --purge` drops them: "
            f"{join_truncated(purged_prefixes)}"
        )


def _get_stream_name(stream: StreamRecord) -> str:
    opening = stream.start if stream.is_run else stream.get_opening(ImportedScores)
    return opening.name if opening and opening.name else stream.kind
