"""Selects what goes into an export of a store, or of one of its studies."""

from __future__ import annotations

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from ledger.errors import BadInput, Damaged, Diagnostic, Refused, join_truncated, logger
from ledger.sharing.anonymity import IDENTIFYING_ROLES, IdentityScanner
from ledger.sharing.archive import is_export, write_archive
from ledger.sharing.remotes import MalformedRemoteError, StoreRemote
from ledger.source.written import register_generated_file
from ledger.store.dropped import read_dropped_blobs
from ledger.store.events import DroppedBlobs, Freeze, Points
from ledger.store.file_names import format_blob_name, format_events_name, format_points_name
from ledger.store.files import hash_bytes
from ledger.store.kinds import DropKind
from ledger.store.layout import MAINTENANCE_PARTITION, PLANS_PARTITION, Store
from ledger.store.reader import StreamReader
from ledger.store.record import StreamRecord
from ledger.store.references import BlobReference, ReferenceWalker
from ledger.study.freezes import get_study_partition

# No size limit applies to these: without them, the pulled runs could not be listed, put in a table or launched.
_ESSENTIAL_ROLES = ("grid", "scores", "basis", "snapshot", "chunk", "config", "command", "environment")


class OmissionReason(StrEnum):
    """Why an export does not contain a blob. The value is the text that users see."""

    ABSENT = "absent here"
    FREED = "freed here"
    PURGED = "purged here"
    IDENTIFYING = "not anonymous"
    TOO_LARGE = "too large"


_DROP_REASONS = {
    DropKind.ABSENT: OmissionReason.ABSENT,
    DropKind.FREED: OmissionReason.FREED,
    DropKind.PURGED: OmissionReason.PURGED,
}


class ExportResult(NamedTuple):
    """An export that was written."""

    path: Path
    byte_count: int
    """The size of the file."""
    run_count: int
    omitted_blob_counts: dict[OmissionReason, int]


def write_export(store: Store, path: Path, *, study: str | None, max_size: int | None, anonymous: bool) -> ExportResult:
    """Write the sealed streams of `store`, or only those of `study`, to `path`, with the files that they name.

    Raise `BadInput` if `path` exists and is not an export, or there is no such `study`; `Damaged` if the store is
    corrupted; and `Refused` if `anonymous` is set, but an event or a grid identifies a user or a host.
    """
    if path.exists() and not is_export(path):
        cause = "it is not an earlier export, so it is not overwritten"
        raise BadInput(Diagnostic(f"{path} exists", cause, "name a new file"))
    streams = _select_streams(store, study)
    walker = ReferenceWalker(store.blobs.get)
    references: list[BlobReference] = []
    names = []
    for stream in streams:
        references += walker.iter_references(stream)
        names.append(format_events_name(stream.partition, stream.id, hash_bytes(stream.lines)))
        names += (format_points_name(stream.id, points.parquet_hash) for points in stream.get_payloads(Points))

    omitted_blobs = _select_omitted_blobs(store, references, max_size=max_size, anonymous=anonymous)
    roles_by_blob = {reference.blob: reference.role for reference in references if reference.blob not in omitted_blobs}
    if anonymous:
        scanner = _create_scanner(store, references)
        _require_anonymous_streams(scanner, streams)
        for blob in _find_identifying_blobs(store, scanner, roles_by_blob):
            omitted_blobs[blob] = OmissionReason.IDENTIFYING
    names += (format_blob_name(blob) for blob in roles_by_blob if blob not in omitted_blobs)

    try:
        write_archive(path, StoreRemote(store), names, omitted_blobs)
    except MalformedRemoteError as error:
        raise _create_corruption_error(str(error)) from None
    register_generated_file(store, path)
    run_count = sum(stream.is_run for stream in streams)
    return ExportResult(path, path.stat().st_size, run_count, dict(Counter(omitted_blobs.values())))


def _select_streams(store: Store, study: str | None) -> list[StreamRecord]:
    reader = StreamReader(store)
    partition = get_study_partition(reader, study) if study else None
    streams = reader.read([PLANS_PARTITION, MAINTENANCE_PARTITION, partition] if partition else None)
    for corruptions in reader.corruptions.values():
        if corruptions:
            raise _create_corruption_error(f"{corruptions[0].location}: {corruptions[0].message}")
    if live_ids := [stream.id[:8] for stream in streams if not stream.is_sealed]:
        logger.info(f"note: still running, so not exported: {join_truncated(live_ids)}")
    sealed_streams = [stream for stream in streams if stream.is_sealed]
    if partition is None:
        return sealed_streams
    return [stream for stream in sealed_streams if _is_in_study_export(stream, partition)]


def _is_in_study_export(stream: StreamRecord, partition: str) -> bool:
    if freeze := stream.get_opening(Freeze):
        return freeze.partition == partition
    # Every export includes all purges, so that they reach every store.
    if drop := stream.get_opening(DroppedBlobs):
        return drop.drop_kind == DropKind.PURGED
    return stream.partition == partition


def _select_omitted_blobs(
    store: Store, references: list[BlobReference], *, max_size: int | None, anonymous: bool
) -> dict[str, OmissionReason]:
    """Return the blobs that can be omitted without reading them. Raise `Damaged` if another one is missing."""
    dropped_blobs = read_dropped_blobs(store)
    omitted_blobs = {}
    for blob, role, _ in references:
        drop_kind = dropped_blobs.get(blob)
        is_stored = store.blobs.has(blob)
        if drop_kind and (drop_kind == DropKind.PURGED or not is_stored):
            omitted_blobs[blob] = _DROP_REASONS[drop_kind]
        elif not is_stored:
            raise _create_corruption_error(f"blob {blob[:12]} is missing")
        elif anonymous and role in IDENTIFYING_ROLES:
            omitted_blobs[blob] = OmissionReason.IDENTIFYING
        elif max_size is not None and role not in _ESSENTIAL_ROLES and store.blobs.get_size(blob) > max_size:
            omitted_blobs[blob] = OmissionReason.TOO_LARGE
    return omitted_blobs


def _create_scanner(store: Store, references: list[BlobReference]) -> IdentityScanner:
    environment_blobs = {reference.blob for reference in references if reference.role == "environment"}
    return IdentityScanner(store, (store.blobs.get_json(blob) for blob in environment_blobs if store.blobs.has(blob)))


def _require_anonymous_streams(scanner: IdentityScanner, streams: list[StreamRecord]) -> None:
    findings = []
    for stream in streams:
        if text := scanner.find_in_bytes(stream.lines):
            findings.append(f"stream {stream.id[:8]} contains '{text}'")
    if findings:
        raise _create_anonymity_error(findings)


def _find_identifying_blobs(store: Store, scanner: IdentityScanner, roles_by_blob: dict[str, str]) -> list[str]:
    """Return the blobs whose content is identifying. Raise `Refused` if one is a grid, which cannot be omitted."""
    identifying_blobs = []
    for blob, role in roles_by_blob.items():
        with open(store.blobs.get_path(blob), "rb") as file:
            text = scanner.find_in_file(file)
        if not text:
            continue
        if role == "grid":
            raise _create_anonymity_error([f"a study's grid contains '{text}'"])
        identifying_blobs.append(blob)
    return identifying_blobs


def _create_anonymity_error(findings: list[str]) -> Refused:
    cause = f"{join_truncated(findings, 5)}\nA name, a reason or a check is part of the chain, and cannot be omitted."
    hint = "export another --study, or export without --anonymous"
    return Refused(Diagnostic("this export cannot be anonymous", cause, hint))


def _create_corruption_error(cause: str) -> Damaged:
    return Damaged(Diagnostic("cannot export a corrupted store", cause, "ledger verify"))
