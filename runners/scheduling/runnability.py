"""Checks that a frozen cell can still run on this machine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ledger.errors import Diagnostic, join_lines_truncated, join_truncated
from ledger.runners.execution.workspace import find_output_in_run_directory
from ledger.runners.planning.hashing import list_in_place_changes
from ledger.runners.planning.preflight import find_forbidden_import_errors
from ledger.runners.planning.study import LoadedStudy
from ledger.study.decision import CellState
from ledger.study.grid import Cell
from ledger.study.history import History
from ledger.study.resolved_plan import ResolvedPlan


def find_frozen_plan_errors(
    study: LoadedStudy, resolved_plan: ResolvedPlan, step_name: str, task: str | None
) -> list[Diagnostic]:
    """Return why `step_name` cannot run on `resolved_plan`: a forbidden import, a changed file or a missing secret."""
    errors = list(find_forbidden_import_errors(study.worktree, resolved_plan.plan, step_name))
    hint = f"restore it, or: runner freeze {study.file.shell_argument} --reason TEXT"
    for stage_name in _list_stages_kept_on(study.history, resolved_plan):
        hint += f" --unkeep {stage_name}"
    if changes := list_in_place_changes(study.worktree, resolved_plan, step_name, task):
        message = "something that is read in place has changed since the freeze"
        errors.append(Diagnostic(message, join_lines_truncated(changes), hint))
    if not study.file.secrets.can_restore_secrets(resolved_plan.plan):
        cause = "tokens are never stored, so the study file must still contain it"
        errors.append(Diagnostic("the frozen plan needs a token that has changed", cause, hint))
    return errors


def find_missing_output_errors(
    history: History, cells: Iterable[Cell], cell_states: Mapping[str, CellState]
) -> list[Diagnostic]:
    """Return one error if any upstream output that `cells` are passed is unavailable, or else none."""
    store = history.store
    missing_outputs = set()
    for cell in cells:
        for placeholder, output in history.get_upstream_outputs(cell, cell_states).items():
            is_stored = store.blobs.has(output.blake3) or store.blobs.has_private(output.blake3)
            if not is_stored and not find_output_in_run_directory(store, output):
                missing_outputs.add(f"{placeholder} for {cell.label}")
    if not missing_outputs:
        return []
    cause = (
        f"{join_truncated(sorted(missing_outputs))}\n"
        "It was freed, omitted from an export, or has a token that was redacted."
    )
    hint = (
        "ledger pull REMOTE --freed  (from a store that has it)\n"
        "or, if you have the file, in Python: ledger.start().save(FILE)"
    )
    return [Diagnostic("an output that a cell needs is not in this store", cause, hint)]


def _list_stages_kept_on(history: History, resolved_plan: ResolvedPlan) -> list[str]:
    if history.current_freeze is None:
        return []
    kept_stages = history.load_grid(history.current_freeze).kept_stages
    return sorted({kept.stage for kept in kept_stages if history.load_resolved_plan(kept.plan_blob) == resolved_plan})
