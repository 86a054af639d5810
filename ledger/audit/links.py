"""The five links of a checkpoint's lineage, and whether the store has each one for a run."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from ledger.audit.contents import ContentChecker
from ledger.errors import Damaged, join_truncated
from ledger.source.manifest import read_manifest
from ledger.store.events import Artifact, Attachment, ImportedStart, Points
from ledger.store.kinds import ArtifactRole
from ledger.store.layout import Store
from ledger.store.record import StreamRecord
from ledger.store.references import BlobReference


class LinkName(StrEnum):
    """The links, in display order."""

    CONFIG = "config"
    SOURCE = "source"
    BASE = "base"
    SEED = "seed"
    ROLLOUT = "rollout"


class LineageLink(NamedTuple):
    """Whether one link is in the store. `detail` says what it is, or why it is missing."""

    is_found: bool
    detail: str
    is_corrupted: bool = False
    """Whether a blob of the link has changed, or is missing although it was not dropped."""


class LinkChecker:
    """Checks the links of runs. It checks each snapshot once."""

    def __init__(self, store: Store) -> None:
        self._blobs = store.blobs
        self._content_checker = ContentChecker(store)
        self._snapshot_links: dict[str, LineageLink] = {}

    def check_recorded_links(self, run: StreamRecord) -> dict[str, LineageLink]:
        """Return the links that `run` itself recorded, by `LinkName`."""
        links: dict[str, LineageLink] = {
            LinkName.CONFIG: self._check_config(run),
            LinkName.SOURCE: self._check_source(run),
            LinkName.BASE: _check_base(run),
            LinkName.SEED: _check_seed(run),
            LinkName.ROLLOUT: _check_metrics(run),
        }
        start = run.start
        if isinstance(start, ImportedStart):
            # An import can find a value without being certain that it belongs to this run.
            uncertainties = {
                LinkName.CONFIG: start.config_unknown,
                LinkName.BASE: start.base_unknown,
                LinkName.SEED: start.seed_unknown,
            }
            links |= {name: LineageLink(False, reason) for name, reason in uncertainties.items() if reason}
        return links

    def check_attached_link(self, attachments: Sequence[Attachment]) -> LineageLink:
        """Return the link that the last of `attachments` supplies. Its detail also lists those that it replaced."""
        *replaced, attachment = attachments
        for role, blob in attachment.blobs.items():
            if role == "snapshot":
                snapshot_link = self._check_snapshot(blob)
                if not snapshot_link.is_found:
                    return snapshot_link
            if missing_link := self._check_blob(BlobReference(blob, role)):
                return missing_link
        detail = f"supplied afterwards: {attachment.detail} ({attachment.reason})"
        if replaced:
            detail += f", in place of {join_truncated(earlier.detail for earlier in replaced)}"
        return LineageLink(True, detail)

    def _check_blob(self, reference: BlobReference) -> LineageLink | None:
        """Return a missing link if the blob is corrupted or was dropped, or None if it is readable."""
        if message := self._content_checker.check_blob(reference):
            return LineageLink(False, message, is_corrupted=True)
        if drop_kind := self._content_checker.missing_dropped_blobs.get(reference.blob):
            subject = reference.path or f"its {reference.role}"
            return LineageLink(False, f"{subject} is {drop_kind} from this store")
        return None

    def _check_config(self, run: StreamRecord) -> LineageLink:
        blob = run.config_blob
        if not blob:
            return LineageLink(False, "the run recorded none")
        return self._check_blob(BlobReference(blob, "config")) or LineageLink(True, blob[:12])

    def _check_source(self, run: StreamRecord) -> LineageLink:
        snapshot = run.start.blobs.get("snapshot")
        if not snapshot:
            return LineageLink(False, "there is no snapshot; a commit or a diff does not include untracked files")
        return self._check_snapshot(snapshot)

    def _check_snapshot(self, snapshot: str) -> LineageLink:
        if snapshot not in self._snapshot_links:
            self._snapshot_links[snapshot] = self._check_snapshot_files(snapshot)
        return self._snapshot_links[snapshot]

    def _check_snapshot_files(self, snapshot: str) -> LineageLink:
        try:
            entries = read_manifest(self._blobs, snapshot)
        except Damaged:
            # If the snapshot's own blob is readable, then one of its chunks is not.
            missing_chunk_link = LineageLink(False, "part of its snapshot is missing", is_corrupted=True)
            return self._check_blob(BlobReference(snapshot, "snapshot")) or missing_chunk_link
        references = [BlobReference(entry.stored_blob, "source", entry.path) for entry in entries if entry.stored_blob]
        missing_links = [link for link in map(self._check_blob, references) if link]
        if missing_links:
            # A corrupted file takes priority over a dropped one.
            return max(missing_links, key=lambda link: link.is_corrupted)
        detail = f"snapshot {snapshot[:12]}, {len(entries)} files"
        inexact_paths = [entry.path for entry in entries if entry.stored_blob != entry.blake3]
        if inexact_paths:
            detail += f"; hashed, with no exact copy: {join_truncated(inexact_paths, 3)}"
        return LineageLink(True, detail)


def _check_base(run: StreamRecord) -> LineageLink:
    inputs = [artifact for artifact in run.get_payloads(Artifact) if artifact.role == ArtifactRole.INPUT]
    if not inputs:
        return LineageLink(True, "none: the run recorded no input")
    descriptions = (f"{artifact.name or artifact.path} {artifact.blake3[:12]}" for artifact in inputs)
    return LineageLink(True, join_truncated(descriptions))


def _check_seed(run: StreamRecord) -> LineageLink:
    if run.seed is not None:
        return LineageLink(True, str(run.seed))
    if run.cell_start:
        return LineageLink(True, "its step has no seed")
    return LineageLink(False, "the run recorded none")


def _check_metrics(run: StreamRecord) -> LineageLink:
    if run.get_payloads(Points):
        return LineageLink(True, "the metrics of the run that wrote it")
    return LineageLink(False, "no run has metrics for it")
