"""Records missing links of a run's lineage, as events that mark them as supplied afterwards."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from ledger.audit.lineage import get_recorded_links
from ledger.errors import BadInput, Diagnostic, logger, require_reason
from ledger.formats.configs import require_config_mapping
from ledger.formats.documents import read_document
from ledger.source.inputs import hash_input, is_lfs_pointer
from ledger.source.snapshot import take_snapshot
from ledger.store.events import Attachment
from ledger.store.layout import MAINTENANCE_PARTITION, Store
from ledger.store.reader import StreamReader
from ledger.store.refresh import request_refresh
from ledger.store.stream import record_event
from ledger.tracking.artifacts import create_output_artifact

type LinkValue = Path | int | None
"""An integer for `seed`, None for the `base` of a run that started from scratch, and otherwise a path."""


class AttachResult(NamedTuple):
    """The links that were attached to a run."""

    run_id: str
    links: dict[str, str]
    """The description that `ledger verify` shows for each link, by link name."""


class _LinkContent(NamedTuple):
    """The fields of an `Attachment` that depend on the link's value."""

    detail: str
    blobs: Mapping[str, str] = {}
    path: str | None = None
    blake3: str | None = None
    size: int | None = None
    seed: int | None = None


def record_attachments(store: Store, run_name: str, values: Mapping[str, LinkValue], reason: str) -> AttachResult:
    """Attach `values`, keyed by link name, to the run `run_name`, and return their descriptions.

    Raise `BadInput`, and record nothing, if `reason` is blank, the run is unknown or already has one of the links,
    or a value is invalid.
    """
    require_reason(reason)
    run = StreamReader(store).find_run(run_name)
    for link, recorded_link in get_recorded_links(store, run).items():
        if link in values and recorded_link.is_found:
            cause = f"a recorded link cannot be replaced: {recorded_link.detail}"
            raise BadInput(Diagnostic(f"run {run.id[:8]} already has its {link}", cause, "attach only what is missing"))

    # All values are read before any is recorded, so that bad input records nothing.
    contents = {link: _read_link(store, link, value) for link, value in values.items()}
    details = {}
    for link, content in contents.items():
        attachment = Attachment(
            run_id=run.id,
            link=link,
            reason=store.redactor.redact_text(reason),
            blobs=dict(content.blobs),
            detail=store.redactor.redact_text(content.detail),
            path=content.path,
            blake3=content.blake3,
            size=content.size,
            seed=content.seed,
        )
        record_event(store, MAINTENANCE_PARTITION, attachment, refresh=False)
        logger.info(f"run {run.id[:8]}: {link} supplied afterwards: {attachment.detail}")
        details[link] = attachment.detail
    request_refresh(store)
    return AttachResult(run.id, details)


def _read_link(store: Store, link: str, value: LinkValue) -> _LinkContent:
    if value is None:
        return _LinkContent("none")
    if isinstance(value, int):
        return _LinkContent(str(value), seed=value)
    try:
        if is_lfs_pointer(value):
            raise ValueError("it is a Git LFS pointer")
        return _PATH_READERS[link](store, value.resolve())
    except BadInput:
        raise
    except ValueError as error:
        diagnostic = Diagnostic(f"cannot attach {value} as the {link}", str(error), "fix it, or name another path")
        raise BadInput(diagnostic) from None


def _store_config(store: Store, path: Path) -> _LinkContent:
    config = require_config_mapping(read_document(path))
    config_blob = store.blobs.put_json(store.redactor.redact_data(config))
    return _LinkContent(f"{path.name} {config_blob[:12]}", {"config": config_blob})


def _store_source(store: Store, directory: Path) -> _LinkContent:
    snapshot = take_snapshot(store, directory)
    if not snapshot.entries:
        raise ValueError("it contains no source file")
    return _LinkContent(f"snapshot {snapshot.id[:12]}, {len(snapshot.entries)} files", {"snapshot": snapshot.id})


def _hash_base(store: Store, path: Path) -> _LinkContent:
    digest = hash_input(store, path)
    return _LinkContent(f"{path.name} {digest.blake3[:12]}", blake3=digest.blake3, size=digest.size)


def _store_rollout(store: Store, path: Path) -> _LinkContent:
    artifact = create_output_artifact(store, path, path.parent)
    if not artifact.size:
        raise ValueError("it is empty")
    return _LinkContent(f"{path.name} {artifact.blake3[:12]}", artifact.blobs, path=artifact.path)


_PATH_READERS: dict[str, Callable[[Store, Path], _LinkContent]] = {
    "config": _store_config,
    "source": _store_source,
    "base": _hash_base,
    "rollout": _store_rollout,
}
