"""Opens a new version of a study, for `runner freeze`."""

from __future__ import annotations

from collections.abc import Collection

from ledger.changes import Change
from ledger.errors import BadInput, Diagnostic, Refused, logger
from ledger.runners.planning.freeze_resolution import resolve_freeze
from ledger.runners.planning.freezing import build_new_version_freeze, list_changes_since_freeze, record_freeze
from ledger.runners.planning.hashing import hash_worktree
from ledger.runners.planning.kept_stages import resolve_kept_stages
from ledger.runners.planning.preflight import find_preflight_errors
from ledger.runners.planning.study import LoadedStudy
from ledger.runners.results import FreezeResult
from ledger.store.events import Freeze
from ledger.store.kinds import RunStatus
from ledger.store.refresh import request_refresh
from ledger.study.history import History
from ledger.study.resolved_plan import ResolvedPlan


def open_version(
    study: LoadedStudy, reason: str | None, *, keep: Collection[str], unkeep: Collection[str], dry_run: bool
) -> FreezeResult:
    """Freeze the worktree's current content, in a new version if that is necessary, and return the result.

    Raise `BadInput` if a new version has no `reason`, and `Refused` if a preflight check fails or another process
    freezes first. `resolve_kept_stages` raises either for `keep` and `unkeep`.
    """
    study_file, worktree, history = study
    if not dry_run:
        worktree.store.create()
    hashed = hash_worktree(study_file, worktree, store_contents=not dry_run)
    resolved_plan = hashed.resolved_plan
    if errors := find_preflight_errors(study, hashed):
        raise Refused(*dict.fromkeys(errors))

    current = history.current_freeze
    has_keep_request = bool(keep or unkeep)
    if has_keep_request and current is None:
        raise BadInput(Diagnostic("there is nothing to keep", "no stage has run", "omit --keep"))
    has_fork = len(history.tip_freezes) > 1
    if current is None or not (has_keep_request or has_fork or history.requires_new_version(resolved_plan.plan)):
        freeze = resolve_freeze(study, hashed, dry_run=dry_run).freeze
        cause = "the study is exploratory" if resolved_plan.plan.exploratory else "no stage has run"
        logger.info(f"{cause}, so editing is free and this stays version {freeze.version}")
        return FreezeResult(freeze.study, freeze.version, is_new_version=False)

    changes = list_changes_since_freeze(history, current, resolved_plan)
    if not changes and not has_fork and _is_same_as_current(history, current, resolved_plan, keep, unkeep):
        logger.info(f"nothing has changed, so this stays version {current.version}")
        for stage_name in dict.fromkeys(kept.stage for kept in history.load_grid(current).kept_stages):
            logger.info(f"{stage_name} is kept on earlier source; to run it again, add --unkeep {stage_name}")
        return FreezeResult(current.study, current.version, is_new_version=False)

    reason = reason or ""
    if not dry_run and not reason.strip():
        hint = f"runner freeze {study_file.shell_argument} --reason TEXT"
        raise BadInput(Diagnostic("a new version needs a reason", "every table of the study will quote it", hint))
    kept_stages = resolve_kept_stages(history, resolved_plan, keep, unkeep)
    freeze = build_new_version_freeze(worktree, history, resolved_plan, reason, kept_stages)
    if not dry_run and not record_freeze(history, freeze):
        hint = f"runner status {study_file.shell_argument}"
        raise Refused(Diagnostic("another process froze the study first", hint=hint))
    result = _describe_new_version(history, freeze, changes)
    if not dry_run:
        request_refresh(worktree.store)
    return result


def _is_same_as_current(
    history: History, current: Freeze, resolved_plan: ResolvedPlan, keep: Collection[str], unkeep: Collection[str]
) -> bool:
    """Return whether a new version would have the same snapshot and the same kept stages as `current`."""
    if current.blobs["snapshot"] != resolved_plan.snapshot:
        return False
    kept_stages = resolve_kept_stages(history, resolved_plan, keep, unkeep)
    return sorted(kept_stages, key=repr) == sorted(history.load_grid(current).kept_stages, key=repr)


def _describe_new_version(history: History, freeze: Freeze, changes: list[Change]) -> FreezeResult:
    grid = history.load_grid(freeze)
    carried_over_cells = []
    outstanding_cells = []
    for state in history.get_cell_states(grid).values():
        if state.is_terminal or state.status == RunStatus.COMPLETED:
            carried_over_cells.append(state.cell)
        else:
            outstanding_cells.append(state.cell)
    return FreezeResult(
        study=freeze.study,
        version=freeze.version,
        is_new_version=True,
        changes=tuple(changes),
        kept_stages=tuple(grid.kept_stages),
        carried_over_cells=tuple(carried_over_cells),
        outstanding_cells=tuple(outstanding_cells),
    )
