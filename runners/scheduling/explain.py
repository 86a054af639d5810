"""Explains a launch decision: why each cell has its status, and what to run next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from ledger.errors import Damaged, Diagnostic, join_lines_truncated, join_truncated
from ledger.runners.results import CellOutcome, OutcomeStatus
from ledger.store.kinds import StepKind
from ledger.study.changes import list_step_changes
from ledger.study.decision import CellState
from ledger.study.grid import Cell, Grid, format_cell_label
from ledger.study.history import History
from ledger.study.plan import Plan

_STATUS_PHRASES = {
    OutcomeStatus.MISSING: "has not run on this source",
    OutcomeStatus.BLOCKED: "has not run on this source",
    OutcomeStatus.STALE: "is stale: it ran before these changes",
    OutcomeStatus.LOST: "was lost",
    OutcomeStatus.INTERRUPTED: "was interrupted",
}

# A dictionary lookup is several times faster than calling an enum, and a grid can have many thousands of cells.
_OUTCOME_STATUSES = {status.value: status for status in OutcomeStatus}


def list_deviations(grid: Grid, current_plan: Plan) -> list[str]:
    """Return the frozen and the currently declared deviations of a study that has no table to show them."""
    return list(dict.fromkeys([*grid.deviations, *(current_plan.deviations or [])]))


class CellExplainer:
    """Explains the `cell_states` of `grid`. `study_argument` names the study in the commands that hints suggest."""

    def __init__(self, history: History, grid: Grid, cell_states: Mapping[str, CellState], study_argument: str) -> None:
        self._history = history
        self._grid = grid
        self._cell_states = cell_states
        self._study_argument = study_argument
        self._changes_cache: dict[tuple[str, int, str, str | None], list[str]] = {}

    def describe_cell(self, state: CellState, slurm_job_id: str | None = None) -> CellOutcome:
        """Return the outcome of `state`. An open cell that has a `slurm_job_id` is queued."""
        status, reasons = self._explain_status(state)
        if slurm_job_id and not state.is_terminal and status not in (OutcomeStatus.RUNNING, OutcomeStatus.COMPLETED):
            status = OutcomeStatus.QUEUED
            reasons = [f"Slurm job {slurm_job_id}", *reasons]
        cell = state.cell
        return CellOutcome(
            key=cell.key,
            step=cell.step,
            kind=cell.kind,
            condition=cell.condition,
            task=cell.task,
            seed=cell.seed,
            status=status,
            reason="; ".join(join_lines_truncated(reasons).splitlines()) if reasons else "",
            run_id=state.effective_attempt.run_id if state.effective_attempt else None,
            attempt_count=len(state.attempts),
            can_start=state.can_start,
        )

    def explain_unmet_needs(self, dependent_steps: str, upstream_keys: Iterable[str]) -> list[Diagnostic]:
        """Return why `dependent_steps` cannot run: one error for each step, status and cause among `upstream_keys`."""
        unmet_keys = set(upstream_keys)
        groups: dict[tuple[str, OutcomeStatus, str], list[CellState]] = defaultdict(list)
        for key, state in self._cell_states.items():
            if key in unmet_keys:
                status, reasons = self._explain_status(state)
                cause = "" if status == OutcomeStatus.BLOCKED else join_lines_truncated(reasons)
                groups[state.cell.step, status, cause].append(state)
        errors = []
        for (step_name, status, cause), states in groups.items():
            upstream = f"{states[0].cell.kind} {step_name}{_format_coordinates(states)}"
            message = f"{dependent_steps} needs {upstream}, which {_STATUS_PHRASES.get(status, status)}"
            errors.append(Diagnostic(message, cause, self._format_hint(states[0])))
        return errors

    def explain_terminal_failures(self, states: Iterable[CellState]) -> list[Diagnostic]:
        """Return one error for each failed cell that is one of `states`, or has caused one of them to fail."""
        errors = []
        for key in dict.fromkeys(state.failed_upstream_key or state.cell.key for state in states):
            failed_state = self._cell_states[key]
            _, reasons = self._explain_status(failed_state)
            message = f"{failed_state.cell.label} failed, which is final for its cell"
            errors.append(Diagnostic(message, join_lines_truncated(reasons), self._format_hint(failed_state)))
        return errors

    def _explain_status(self, state: CellState) -> tuple[OutcomeStatus, list[str]]:
        """Return the status, which distinguishes `stale` and `blocked` from `missing`, and its reasons."""
        if state.failed_upstream_key:
            return OutcomeStatus.FAILED, [f"{self._cell_states[state.failed_upstream_key].cell.label} failed"]
        status = _OUTCOME_STATUSES[state.status]
        if status == OutcomeStatus.STALE:
            return status, ["a gate whose output it used has been repeated"]
        if state.effective_attempt:
            reason = self._history.streams[state.effective_attempt.run_id].end.reason
            return status, [reason] if reason else []
        if state.cell.kind == StepKind.GATE and (changes := self._list_changes_since_last_run(state.cell)):
            return OutcomeStatus.STALE, changes
        if state.pending_upstream_keys:
            labels = (self._cell_states[key].cell.label for key in state.pending_upstream_keys)
            return OutcomeStatus.BLOCKED, [f"needs {join_truncated(labels, 3)}"]
        return OutcomeStatus.MISSING, ["reopened by a retry"] if state.attempts else []

    def _format_hint(self, state: CellState) -> str:
        argument = self._study_argument
        attempt = state.effective_attempt
        commands = [f"ledger show {attempt.run_id[:8]} --log"] if attempt else []
        if attempt and state.is_terminal:
            commands.append(f"runner retry {attempt.run_id[:8]} --reason TEXT  (the table will say so)")
            if state.cell.plan_index:
                unkeep_command = f"runner freeze {argument} --reason TEXT --unkeep {state.cell.step}"
                commands.append(f"{unkeep_command}  (it is kept, so a retry runs the earlier source)")
        elif state.pending_upstream_keys:
            commands = [f"runner launch {argument}"]
        else:
            commands.append(f"runner launch {argument} {state.cell.step}")
        return "\n".join(commands)

    @cached_property
    def _last_plan_blobs(self) -> dict[tuple[str, str | None, str | None, int | None], str]:
        """The resolved plan of the latest run at each step, condition, task and seed."""
        history = self._history
        # The clock decides nothing here: it only selects the earlier run that a message compares with.
        runs = sorted((history.streams[attempt.run_id] for attempt in history.attempts), key=lambda run: run.start_time)
        starts = (history.get_start(run.id) for run in runs)
        return {(start.step, start.condition, start.task, start.seed): start.blobs["basis"] for start in starts}

    def _list_changes_since_last_run(self, cell: Cell) -> list[str]:
        last_plan_blob = self._last_plan_blobs.get((cell.step, cell.condition, cell.task, cell.seed))
        if last_plan_blob is None:
            return []
        cache_key = (last_plan_blob, cell.plan_index, cell.step, cell.condition)
        if cache_key not in self._changes_cache:
            self._changes_cache[cache_key] = self._compare_with_plan(last_plan_blob, cell)
        return self._changes_cache[cache_key]

    def _compare_with_plan(self, old_plan_blob: str, cell: Cell) -> list[str]:
        try:
            old = self._history.load_resolved_plan(old_plan_blob)
            new = self._history.load_resolved_plan(self._grid.plan_blobs[cell.plan_index])
            changes = list_step_changes(self._history.store.blobs, old, new, cell.step, cell.condition)
        except Damaged:
            return ["its earlier source is no longer in the store"]
        return list(map(str, changes)) or ["the upstream output that it uses"]


def _format_coordinates(states: list[CellState]) -> str:
    """Return the cells' coordinates in parentheses after a space, or "" if they have none."""
    labels = [format_cell_label("", state.cell.coordinates).strip() for state in states]
    return f" ({join_truncated(filter(None, labels))})" if any(labels) else ""
