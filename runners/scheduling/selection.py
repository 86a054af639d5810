"""Selects the cells of a launch, and refuses the launch if they may not run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct

from ledger.errors import BadInput, Diagnostic, Refused, join_lines_truncated, logger, suggest_choice
from ledger.runners.execution.requirements import find_requirement_errors
from ledger.runners.planning.freeze_resolution import find_fork_errors, resolve_freeze
from ledger.runners.planning.freezing import list_changes_since_freeze
from ledger.runners.planning.hashing import hash_worktree
from ledger.runners.planning.study import LoadedStudy, load_cell_plan, load_frozen_plan
from ledger.runners.scheduling.explain import CellExplainer
from ledger.runners.scheduling.gpus import GpuAllocator
from ledger.runners.scheduling.runnability import find_frozen_plan_errors, find_missing_output_errors
from ledger.store.events import Freeze
from ledger.store.kinds import RunStatus, StepKind
from ledger.study.decision import CellState
from ledger.study.grid import Cell


class LaunchRequest(Struct, frozen=True):
    """The validated arguments of `launch_study`."""

    step_name: str | None
    axis_filters: Mapping[str, Sequence[str | int]]
    """The requested values, for each axis that is restricted."""
    job_count: int
    frozen: bool
    dry_run: bool
    on_slurm: bool


class CellSelection(Struct, frozen=True):
    """The cells of a launch, under the freeze that applies."""

    freeze: Freeze
    cell_states: dict[str, CellState]
    """Every cell of the grid, by key."""
    selected_keys: list[str]
    outstanding_states: list[CellState]
    """The selected cells that must run, or are running."""
    excluded_paths: list[str]
    """The files that the worktree's snapshot omits."""


def validate_request(study: LoadedStudy, request: LaunchRequest) -> None:
    """Raise `BadInput` if `request` names a step, seed, condition or task that the study does not have."""
    plan = study.file.plan
    if request.frozen and study.history.current_freeze:
        plan = load_frozen_plan(study.history, study.history.current_freeze).plan
    if request.step_name is not None and request.step_name not in plan.steps:
        hint = suggest_choice(request.step_name, plan.steps)
        raise BadInput(Diagnostic(f"the study has no step '{request.step_name}'", hint=hint))
    for axis, requested_values in request.axis_filters.items():
        planned_values = plan.get_axis_values(axis)
        for value in requested_values:
            if value not in planned_values:
                hint = suggest_choice(str(value), map(str, planned_values))
                raise BadInput(Diagnostic(f"the study has no {axis} {value!r}", "only planned cells can run", hint))


def select_cells(study: LoadedStudy, request: LaunchRequest) -> CellSelection:
    """Resolve the freeze, recording it unless this is a dry run, and return the cells that `request` selects.

    Raise `Refused`, with every reason, if they may not run, and `BadInput` if the worktree is invalid.
    """
    study_file, worktree, history = study
    if request.frozen and history.current_freeze:
        freeze = history.current_freeze
        errors = find_fork_errors(study_file, history)
        excluded_paths = _log_ignored_edits(study, freeze)
    else:
        hashed = hash_worktree(study_file, worktree, store_contents=not request.dry_run)
        freeze, errors = resolve_freeze(study, hashed, dry_run=request.dry_run)
        excluded_paths = hashed.excluded_paths

    cell_states = history.get_cell_states(history.load_grid(freeze))
    selected_keys = _select_keys(cell_states, request)
    outstanding_states = [cell_states[key] for key in selected_keys if _is_outstanding(cell_states[key], request)]
    selection = CellSelection(freeze, cell_states, selected_keys, outstanding_states, excluded_paths)

    outstanding_cells = [state.cell for state in outstanding_states]
    errors += _check_frozen_plans(study, freeze, outstanding_cells, frozen=request.frozen)
    if not errors:
        errors += _check_requirements(study, selection, dry_run=request.dry_run)
    errors += find_missing_output_errors(history, outstanding_cells, cell_states)
    if not request.on_slurm:
        allocator = GpuAllocator(study_file.resources, request.job_count)
        errors += allocator.find_shortage_errors(cell.step for cell in outstanding_cells)
    if request.step_name:
        errors += _check_named_step(study, selection, request.step_name)
    if errors:
        raise Refused(*dict.fromkeys(errors))
    return selection


def _select_keys(cell_states: Mapping[str, CellState], request: LaunchRequest) -> list[str]:
    selected_keys: dict[str, None] = {}  # An ordered set.
    for key, state in cell_states.items():
        if not _matches_filters(state.cell, request.axis_filters):
            continue
        if request.step_name is None:
            # A step over all seeds is omitted from a launch of one seed, unless the other seeds have completed.
            is_selected = all(upstream_key in selected_keys for upstream_key in state.pending_upstream_keys)
        else:
            is_selected = state.cell.step == request.step_name
        if is_selected:
            selected_keys[key] = None
    return list(selected_keys)


def _matches_filters(cell: Cell, axis_filters: Mapping[str, Sequence[str | int]]) -> bool:
    for axis, requested_values in axis_filters.items():
        value = getattr(cell, axis)
        if value is not None and value not in requested_values:
            return False
    return True


def _is_outstanding(state: CellState, request: LaunchRequest) -> bool:
    is_repeated_gate = request.step_name is not None and state.cell.kind == StepKind.GATE
    return not state.is_terminal and (is_repeated_gate or state.status != RunStatus.COMPLETED)


def _check_frozen_plans(study: LoadedStudy, freeze: Freeze, cells: list[Cell], *, frozen: bool) -> list[Diagnostic]:
    """Check the plans that have not just been compared with the worktree: the kept ones or, with `frozen`, all."""
    plan_blobs = study.history.load_grid(freeze).plan_blobs
    unchecked = {(cell.plan_index, cell.step, cell.task) for cell in cells if frozen or cell.plan_index}
    errors = []
    for plan_index, step_name, task in sorted(unchecked, key=repr):
        resolved_plan = study.history.load_resolved_plan(plan_blobs[plan_index])
        errors += find_frozen_plan_errors(study, resolved_plan, step_name, task)
    return errors


def _check_requirements(study: LoadedStudy, selection: CellSelection, *, dry_run: bool) -> list[Diagnostic]:
    """Return the failed requirements, unless other cells can run: the scheduler then refuses after running those."""
    errors = []
    blocked_count = 0
    for state in selection.outstanding_states:
        if not state.cell.upstream_outputs:
            continue
        plan = load_cell_plan(study.history, selection.freeze, state.cell).plan
        argument = study.file.shell_argument
        cell_errors = find_requirement_errors(study.history, plan, state.cell, selection.cell_states, argument)
        if cell_errors:
            errors += cell_errors
            blocked_count += 1
    return errors if dry_run or blocked_count == len(selection.outstanding_states) else []


def _check_named_step(study: LoadedStudy, selection: CellSelection, step_name: str) -> list[Diagnostic]:
    """Return why the step cannot run alone: its upstream cells have not completed, or only failed cells remain."""
    cell_states = selection.cell_states
    unmet_keys = []
    for state in selection.outstanding_states:
        unmet_keys += [key for key in state.pending_upstream_keys if cell_states[key].status != RunStatus.RUNNING]
    explainer = CellExplainer(
        study.history, study.history.load_grid(selection.freeze), cell_states, study.file.shell_argument
    )
    if selection.outstanding_states:
        return explainer.explain_unmet_needs(step_name, unmet_keys)
    selected_states = (cell_states[key] for key in selection.selected_keys)
    return explainer.explain_terminal_failures(state for state in selected_states if state.status == RunStatus.FAILED)


def _log_ignored_edits(study: LoadedStudy, freeze: Freeze) -> list[str]:
    """Log what has changed since `freeze`, and return the paths that a snapshot of the worktree omits."""
    if study.file.document is None:
        return []
    excluded_paths = []
    try:
        hashed = hash_worktree(study.file, study.worktree, store_contents=False)
        excluded_paths = hashed.excluded_paths
        description = join_lines_truncated(list_changes_since_freeze(study.history, freeze, hashed.resolved_plan))
    except BadInput as error:
        description = join_lines_truncated(diagnostic.message for diagnostic in error.diagnostics)
    for line in description.splitlines():
        logger.info(f"--frozen ignores: {line}")
    return excluded_paths
