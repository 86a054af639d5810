"""Determines which stages keep an earlier version's source and runs in a new version."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from itertools import product
from typing import NamedTuple

from ledger.changes import Change
from ledger.config import flatten_config
from ledger.errors import BadInput, Diagnostic, Refused, join_truncated, suggest_choice
from ledger.store.events import Freeze
from ledger.store.files import hash_json, to_json
from ledger.store.kinds import RunStatus, StepKind
from ledger.study.changes import list_common_tasks, list_input_changes, list_step_changes
from ledger.study.grid import Cell, Grid, KeptStage
from ledger.study.history import History
from ledger.study.keys import build_key_inputs, get_received_config
from ledger.study.placeholders import list_command_placeholders, list_referenced_steps, list_referenced_study_inputs
from ledger.study.plan import Plan, get_input_placeholder
from ledger.study.resolved_plan import ResolvedPlan

_MAX_DISCLOSED_CHANGES = 12

type _StageAndCondition = tuple[str, str | None]


class _Candidate(NamedTuple):
    """A cell whose step is to be kept, with the grid and the version that it comes from."""

    cell: Cell
    grid: Grid
    version: int


def resolve_kept_stages(
    history: History, new: ResolvedPlan, keep: Collection[str], unkeep: Collection[str]
) -> list[KeptStage]:
    """Return the kept stages of the version that would follow the current one with the plan `new`.

    They are the stages in `keep`, those whose outputs they use, and those that are already kept, have not been
    edited since, and are not in `unkeep`. Raise `BadInput` or `Refused` if a stage cannot be kept or unkept.
    """
    assert history.current_freeze
    candidates: deque[_Candidate] = deque()
    still_kept = _list_still_kept(history, history.current_freeze, new, unkeep)
    for stage_name in keep:
        candidates += _find_latest_runs(history, history.current_freeze, new.plan, stage_name)
    candidates += still_kept

    kept_stages: dict[_StageAndCondition, KeptStage] = {}
    while candidates:
        cell, grid, version = candidates.popleft()
        plan_blob = grid.plan_blobs[cell.plan_index]
        old = history.load_resolved_plan(plan_blob)
        _require_keepable(old, new, cell)
        upstream_keys = cell.upstream_outputs.values()
        candidates += (_Candidate(other, grid, version) for other in grid.cells if other.key in upstream_keys)
        if cell.kind != StepKind.STAGE:
            continue
        changes = list_step_changes(history.store.blobs, old, new, cell.step, cell.condition)
        if changes:
            original_version = _get_original_version(grid, cell, version)
            kept = KeptStage(cell.step, cell.condition, plan_blob, original_version, _format_shareable_changes(changes))
            kept_stages.setdefault((cell.step, cell.condition), kept)

    for kept in kept_stages.values():
        _require_same_downstream_config(history.load_resolved_plan(kept.plan_blob).plan, new.plan, kept, kept_stages)
    return list(kept_stages.values())


def _list_still_kept(history: History, freeze: Freeze, new: ResolvedPlan, unkeep: Collection[str]) -> list[_Candidate]:
    """Return a cell of each stage that `freeze` keeps, unless it is in `unkeep` or `new` changes it again."""
    grid = history.load_grid(freeze)
    kept_names = {kept.stage for kept in grid.kept_stages}
    for stage_name in unkeep:
        if stage_name not in kept_names:
            raise BadInput(Diagnostic(f"'{stage_name}' is not kept", hint=suggest_choice(stage_name, kept_names)))
    still_kept: set[_StageAndCondition] = set()
    for kept in grid.kept_stages:
        if kept.stage in unkeep:
            continue
        if _is_step_unchanged(history.load_resolved_plan(grid.plan_blobs[0]), new, kept.stage, kept.condition):
            still_kept.add((kept.stage, kept.condition))
    cells = {(cell.step, cell.condition): cell for cell in grid.cells}
    return [_Candidate(cells[pair], grid, freeze.version) for pair in sorted(still_kept, key=str)]


def _find_latest_runs(history: History, current: Freeze, plan: Plan, stage_name: str) -> list[_Candidate]:
    """Return a cell of `stage_name` for each condition, from the newest version in which that condition ran.

    Earlier versions are searched too, so that a freeze that omitted `--keep` loses nothing.
    """
    attempted_keys = {attempt.key for attempt in history.attempts if attempt.status != RunStatus.ABORTED}
    attempted_stage_names = set()
    candidates_by_condition: dict[str | None, _Candidate] = {}
    for freeze in _list_ancestry(history, current):
        grid = history.load_grid(freeze)
        for cell in grid.cells:
            if cell.kind != StepKind.STAGE or cell.key not in attempted_keys:
                continue
            attempted_stage_names.add(cell.step)
            if cell.step == stage_name and (cell.condition is None or cell.condition in plan.conditions):
                candidates_by_condition.setdefault(cell.condition, _Candidate(cell, grid, freeze.version))
    if not candidates_by_condition or stage_name not in plan.steps:
        cause = "only a stage that is in the study file and has run can be kept"
        hint = suggest_choice(stage_name, attempted_stage_names & plan.steps.keys())
        raise BadInput(Diagnostic(f"cannot keep '{stage_name}'", cause, hint))
    return list(candidates_by_condition.values())


def _list_ancestry(history: History, current: Freeze) -> list[Freeze]:
    """Return `current` and all freezes that it descends from, newest first."""
    unvisited = {freeze.freeze_id: freeze for freeze in history.freezes}
    ancestry = []
    pending = deque([current])
    while pending:
        freeze = pending.popleft()
        ancestry.append(freeze)
        pending += (unvisited.pop(parent_id) for parent_id in freeze.parents if parent_id in unvisited)
    # After a fork, a freeze's parents may have different versions, so the traversal order is not enough.
    return sorted(ancestry, key=lambda freeze: (-freeze.version, -freeze.depth))


def _get_original_version(grid: Grid, cell: Cell, grid_version: int) -> int:
    """Return the version whose source `cell` runs on: an earlier one if `grid` already keeps its stage."""
    for kept in grid.kept_stages:
        if kept.stage == cell.step and kept.condition == cell.condition:
            return kept.version
    return grid_version


def _is_step_unchanged(old: ResolvedPlan, new: ResolvedPlan, step_name: str, condition: str | None) -> bool:
    """Return whether the step, and each step whose outputs it uses, has the same key inputs in both plans."""
    old_step = old.plan.steps.get(step_name)
    new_step = new.plan.steps.get(step_name)
    if old_step is None or new_step is None or old_step.per != new_step.per:
        return False
    if "condition" not in new_step.per:
        return _is_condition_unchanged(old, new, step_name, None)
    conditions = [condition] if condition else list(new.plan.conditions)
    return all(_is_condition_unchanged(old, new, step_name, name) for name in conditions)


def _is_condition_unchanged(old: ResolvedPlan, new: ResolvedPlan, step_name: str, condition: str | None) -> bool:
    if condition is not None and (condition not in old.plan.conditions or condition not in new.plan.conditions):
        return False
    for task in list_common_tasks(old.plan, new.plan, step_name):
        old_hash = hash_json(build_key_inputs(old, step_name, condition, task))
        if old_hash != hash_json(build_key_inputs(new, step_name, condition, task)):
            return False
    if list_input_changes(old, new, list_referenced_study_inputs(new.plan, step_name)):
        return False
    return all(_is_step_unchanged(old, new, name, condition) for name in list_referenced_steps(new.plan, step_name))


def _format_shareable_changes(changes: list[Change]) -> list[str]:
    """Describe `changes` without their values, since the grid that stores them is always shared."""
    descriptions = [change.format_without_values() for change in changes[:_MAX_DISCLOSED_CHANGES]]
    if len(changes) > _MAX_DISCLOSED_CHANGES:
        descriptions.append(f"and {len(changes) - _MAX_DISCLOSED_CHANGES} more")
    return descriptions


def _require_keepable(old: ResolvedPlan, new: ResolvedPlan, cell: Cell) -> None:
    message = f"cannot keep '{cell.step}'"
    if old.plan.exploratory:
        cause = "its runs were exploratory, so they are not results"
        raise Refused(Diagnostic(message, cause, "freeze without --keep"))

    old_step = old.plan.steps[cell.step]
    new_step = new.plan.steps.get(cell.step)
    hint = "undo that change, or freeze without --keep"
    if new_step is None or old_step.kind != new_step.kind or old_step.per != new_step.per:
        cause = "its runs belong to other cells than those that the study file now has"
        raise BadInput(Diagnostic(message, cause, hint))
    if not set(list_referenced_steps(old.plan, cell.step)) <= set(new.plan.list_ancestors(cell.step)):
        raise BadInput(Diagnostic(message, "it used outputs of a step that it no longer needs", hint))

    # Seeds that ran on one version of an input cannot share a table with seeds that run on another.
    if cell.kind == StepKind.STAGE and (changes := _list_passed_input_changes(old, new, cell.step)):
        cause = f"it was passed {join_truncated(changes)}, and every seed that used a changed input runs again"
        raise Refused(Diagnostic(message, cause, "restore the input, or freeze without --keep"))


def _list_passed_input_changes(old: ResolvedPlan, new: ResolvedPlan, step_name: str) -> list[Change]:
    step = old.plan.steps[step_name]
    placeholders = {*list_command_placeholders(step), *(step.base or [])}
    common_keys = {*old.input_hashes, *(old.study_inputs or {})} & {*new.input_hashes, *(new.study_inputs or {})}
    return list_input_changes(old, new, {key for key in common_keys if get_input_placeholder(key) in placeholders})


def _require_same_downstream_config(
    old_plan: Plan, new_plan: Plan, kept: KeptStage, all_kept: Collection[_StageAndCondition]
) -> None:
    """Refuse to change a config value between a kept stage and a step that uses its outputs.

    For example, a policy that was trained at one action scale must not be evaluated at another.
    """
    for step_name, step in new_plan.steps.items():
        if kept.stage not in list_referenced_steps(new_plan, step_name):
            continue
        conditions: list[str | None] = [None]
        if "condition" in step.per:
            conditions = [kept.condition] if kept.condition else list(new_plan.conditions)
        for condition, task in product(conditions, list_common_tasks(old_plan, new_plan, step_name)):
            if (step_name, condition) in all_kept:
                continue
            old_config = flatten_config(get_received_config(old_plan, kept.stage, kept.condition, task))
            new_config = flatten_config(get_received_config(new_plan, step_name, condition, task))
            changed_keys = [
                key for key, value in new_config.items() if to_json(old_config.get(key, value)) != to_json(value)
            ]
            if changed_keys:
                keys = join_truncated(changed_keys)
                cause = f"{step_name} would be passed other values than {kept.stage} ran with: {keys}"
                hint = f"undo that change, give {step_name} its own config key, or freeze without keeping {kept.stage}"
                raise Refused(Diagnostic(f"cannot keep '{kept.stage}'", cause, hint))
