"""Verifies and anchors the store of the project that contains the working directory, or the one in `$LEDGER_DIR`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ledger.api.normalization import StrPath, normalize_list, normalize_path, normalize_path_text, normalize_paths
from ledger.audit.verify import AnchorResult, AuditResult, anchor_store, audit_store
from ledger.errors import BadInput, Diagnostic
from ledger.store.layout import ANCHOR_NAME, Store

if TYPE_CHECKING:
    from ledger.audit.lineage import CheckpointTrace


_CHECKPOINT_HINT = "name the files themselves, as in logs/*.pt; `ledger verify` alone audits the store"


def verify_store(anchors: StrPath | Iterable[StrPath] = ()) -> AuditResult:
    """Check every chain, file and launch decision in the store, as `ledger verify` does. Return the result.

    Corruption raises nothing: the result's `ok` is then false, and its `errors` say what is wrong. The store is
    checked against the project's `ledger.anchor`, and against `anchors`, which is one path or several.

    Raise `BadInput` if an anchor is missing or invalid, or the project has never had a store, and `Damaged` if its
    store has disappeared.
    """
    return audit_store(Store.find(), _get_anchor_paths(anchors))


def verify_checkpoints(
    paths: StrPath | Iterable[StrPath], anchors: StrPath | Iterable[StrPath] = ()
) -> list[CheckpointTrace]:
    """Return the verdict and lineage of each file in `paths`, in order, as `ledger verify CHECKPOINT` prints them.

    `paths` and `anchors` are each one path or several. A trace's `ok` is false if its file is untraceable.

    Raise `BadInput` if `paths` is empty, a path is not a readable file, or an anchor is invalid.
    """
    from ledger.audit.lineage import trace_checkpoints

    # A trace repeats its path exactly as it was given.
    checkpoint_paths = [normalize_path_text("paths", path) for path in normalize_list(paths)]
    if not checkpoint_paths:
        # Otherwise a pattern that matches no file would look like a successful verification.
        raise BadInput(Diagnostic("there is no checkpoint to verify", "`paths` is empty", _CHECKPOINT_HINT))
    for path in checkpoint_paths:
        _require_readable_file(path, _CHECKPOINT_HINT)
    return trace_checkpoints(Store.find(), checkpoint_paths, _get_anchor_paths(anchors))


def write_anchor(path: StrPath | None = None) -> AnchorResult:
    """Write the head of every sealed stream to `path`, as `ledger anchor` does. Return the path and the stream count.

    The default is `ledger.anchor` at the project's root.

    Raise `Damaged` if a chain is invalid or contradicts the anchor that would be replaced, and `BadInput` if there is
    no store, or `path` exists and is not an anchor.
    """
    store = Store.find()
    anchor_path = store.project_root / ANCHOR_NAME if path is None else normalize_path("path", path)
    if anchor_path.exists():
        _require_readable_file(anchor_path, "name a new file or an earlier anchor")
    return anchor_store(store, anchor_path)


def _get_anchor_paths(anchors: StrPath | Iterable[StrPath]) -> list[Path]:
    anchor_paths = normalize_paths("anchors", anchors)
    for path in anchor_paths:
        # An anchor may be a pipe, as with `--anchor <(git show v1:ledger.anchor)`.
        if not path.is_fifo():
            _require_readable_file(path, "name an anchor that `ledger anchor` wrote")
    return anchor_paths


def _require_readable_file(path: StrPath, hint: str) -> None:
    if not os.path.isfile(path):
        raise BadInput(Diagnostic(f"{path} is not a file", hint=hint))
    if not os.access(path, os.R_OK):
        raise BadInput(Diagnostic(f"cannot read {path}", "permission is denied"))
