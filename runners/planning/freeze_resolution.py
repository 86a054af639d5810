"""Resolves which freeze applies to the worktree's current content, for `launch`, `status` and `freeze` alike."""

from __future__ import annotations

import time
from typing import NamedTuple

from ledger.changes import Change, ChangeKind
from ledger.errors import Diagnostic, join_lines_truncated, join_truncated, logger
from ledger.runners.planning.freezing import (
    build_adopted_freeze,
    build_same_version_freeze,
    list_changes_since_freeze,
    record_freeze,
)
from ledger.runners.planning.hashing import HashedWorktree
from ledger.runners.planning.preflight import find_preflight_errors
from ledger.runners.planning.study import LoadedStudy, StudyFile
from ledger.runners.planning.worktree import Worktree
from ledger.source.manifest import list_changed_files
from ledger.source.scope import is_study_file
from ledger.store.events import Freeze
from ledger.study.history import History

_RETRY_DELAY_SECONDS = 0.02


class FreezeResolution(NamedTuple):
    """The freeze that applies, and the reasons why it may not be launched."""

    freeze: Freeze
    errors: list[Diagnostic]


def resolve_freeze(study: LoadedStudy, hashed: HashedWorktree, *, dry_run: bool) -> FreezeResolution:
    """Return the freeze for `hashed`. If that is a new one, record it, unless `dry_run` is set or there are errors.

    Raise `BadInput` as `find_preflight_errors` does.
    """
    study_file, worktree, history = study
    resolved_plan = hashed.resolved_plan
    errors = find_preflight_errors(study, hashed)
    while True:
        current = history.current_freeze
        changes = list_changes_since_freeze(history, current, resolved_plan) if current else []
        fork_errors = find_fork_errors(study_file, history)
        if current and (fork_errors or (changes and history.requires_new_version(resolved_plan.plan))):
            errors += fork_errors
            if changes:
                errors.append(_create_locked_error(study_file, worktree, current, changes))
            return FreezeResolution(current, errors)

        if current is None or changes:
            freeze = build_same_version_freeze(worktree, history, resolved_plan)
        elif current.store_id != worktree.store.id:
            freeze = build_adopted_freeze(worktree, history, resolved_plan, current)
        elif current.blobs["snapshot"] == resolved_plan.snapshot:
            return FreezeResolution(current, errors)
        elif history.is_locked:
            _log_edits_outside_source(worktree, current.blobs["snapshot"], resolved_plan.snapshot)
            return FreezeResolution(current, errors)
        else:
            freeze = build_same_version_freeze(worktree, history, resolved_plan)

        if dry_run or errors or record_freeze(history, freeze):
            return FreezeResolution(freeze, errors)
        # Another process is freezing the study, so resolve again against its freeze.
        time.sleep(_RETRY_DELAY_SECONDS)


def find_fork_errors(study_file: StudyFile, history: History) -> list[Diagnostic]:
    """Return one error if `history` has several latest freezes, or else none."""
    if len(history.tip_freezes) < 2:
        return []
    cause = "another site froze it differently, and that freeze has been pulled"
    hint = f"runner freeze {study_file.shell_argument} --reason TEXT"
    return [Diagnostic(f"{study_file.plan.name} has a fork", cause, hint)]


def _create_locked_error(
    study_file: StudyFile, worktree: Worktree, freeze: Freeze, changes: list[Change]
) -> Diagnostic:
    argument = study_file.shell_argument
    hints = [
        f"runner launch {argument} --frozen  (continue with the frozen source)",
        f"runner freeze {argument} --reason TEXT  (open a new version; --keep STAGE keeps that stage's runs)",
    ]
    if freeze.path != study_file.plan.path and (worktree.root / freeze.path).exists():
        hints.append(f"or, if this is a new study and not {freeze.path}, give it a name of its own")
    elif any(change.kind == ChangeKind.ADDED for change in changes):
        hints.append("or undo the change; a new file that is not source belongs in .gitignore")
    else:
        hints.append("or undo the change; the study file's `source` can exclude a file that no step reads")
    message = f"{freeze.study} is locked at version {freeze.version}, since a stage has run, and it has changed"
    return Diagnostic(message, join_lines_truncated(changes), "\n".join(hints))


def _log_edits_outside_source(worktree: Worktree, frozen_snapshot_id: str, current_snapshot_id: str) -> None:
    frozen_entries = [entry for entry in worktree.manifests.load(frozen_snapshot_id) if not is_study_file(entry.path)]
    current_entries = [entry for entry in worktree.manifests.load(current_snapshot_id) if not is_study_file(entry.path)]
    changes = list_changed_files(frozen_entries, current_entries)
    if changes:
        paths = join_truncated(changes, 5)
        logger.info(f"note: runs keep the frozen copy of these files, which are in no source hash: {paths}")
