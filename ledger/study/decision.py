"""The launch decision: a pure function of a grid and the recorded attempts. It does no I/O and reads no clock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from ledger.store.kinds import RunStatus, StepKind
from ledger.study.grid import Cell

TERMINAL_STATUSES = (RunStatus.COMPLETED, RunStatus.FAILED)
MAX_ABORTED_ATTEMPTS = 2

# If two sites ran the same cell, the attempt with the lowest rank decides it: a failure takes priority over a success.
_STATUS_RANKS = {RunStatus.FAILED: 0, RunStatus.RUNNING: 1, RunStatus.COMPLETED: 2}


class DerivedStatus(StrEnum):
    """The statuses that a cell can have, but a run cannot."""

    MISSING = "missing"
    """The cell has no effective attempt."""
    STALE = "stale"
    """The cell is a completed gate, and an upstream gate has since replaced an output that was passed to it."""


type CellStatus = RunStatus | DerivedStatus


class Attempt(NamedTuple):
    """One run of the cell whose key is `key`."""

    run_id: str
    key: str
    number: int
    status: RunStatus
    is_retried: bool
    output_hashes: Mapping[str, str]
    """The hash of each declared output, by name. Empty unless the run completed."""
    upstream_hashes: Mapping[str, str]
    """The hash of each upstream output that was passed to the run, by placeholder."""


class CellState(NamedTuple):
    """A cell, with its attempts and the status that follows from them and from its upstream cells."""

    cell: Cell
    status: CellStatus
    """As in the `cells` view, which has no `stale`."""
    attempts: list[Attempt]
    effective_attempt: Attempt | None
    """The attempt that determines `status`."""
    pending_upstream_keys: tuple[str, ...]
    """The keys of the direct and transitive upstream cells that have not completed."""
    failed_upstream_key: str | None
    """The key of an upstream stage's cell that has failed."""

    @property
    def is_terminal(self) -> bool:
        """Whether the cell cannot run again without a retry."""
        if self.failed_upstream_key is not None:
            return True
        return self.cell.kind == StepKind.STAGE and self.status in TERMINAL_STATUSES

    @property
    def can_start(self) -> bool:
        """Whether a new attempt may be launched now."""
        return not self.pending_upstream_keys and not self.is_terminal and self.status != RunStatus.RUNNING

    @property
    def next_attempt_number(self) -> int:
        """The number that a new attempt would have."""
        return self.attempts[-1].number + 1 if self.attempts else 1

    @property
    def is_below_abort_limit(self) -> bool:
        """Whether fewer than `MAX_ABORTED_ATTEMPTS` attempts have aborted since the last retry."""
        last_retried_number = max((attempt.number for attempt in self.attempts if attempt.is_retried), default=0)
        later_statuses = [attempt.status for attempt in self.attempts if attempt.number > last_retried_number]
        return later_statuses.count(RunStatus.ABORTED) < MAX_ABORTED_ATTEMPTS


def compute_cell_states(cells: Iterable[Cell], attempts: Iterable[Attempt]) -> dict[str, CellState]:
    """Return the state of each of `cells`, which must be in topological order, by key.

    `queries/planned_cells.sql` computes the same statuses.
    """
    attempts_by_key: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in sorted(attempts, key=lambda attempt: (attempt.number, attempt.run_id)):
        attempts_by_key[attempt.key].append(attempt)
    states: dict[str, CellState] = {}
    for cell in cells:
        states[cell.key] = _compute_cell_state(cell, attempts_by_key.get(cell.key, []), states)
    return states


def list_upstream_states(cell: Cell, states: Mapping[str, CellState]) -> list[CellState]:
    """Return the states of the cells that `cell` needs, directly or transitively."""
    upstream_states: dict[str, CellState] = {}
    unvisited_keys = list(cell.needs)
    while unvisited_keys:
        key = unvisited_keys.pop()
        if key not in upstream_states:
            upstream_states[key] = states[key]
            unvisited_keys += states[key].cell.needs
    return list(upstream_states.values())


def _compute_cell_state(cell: Cell, attempts: list[Attempt], states: Mapping[str, CellState]) -> CellState:
    needed_states = [states[key] for key in cell.needs]
    pending_keys: list[str] = []
    for state in needed_states:
        pending_keys += state.pending_upstream_keys
    pending_keys += [state.cell.key for state in needed_states if state.status != RunStatus.COMPLETED]
    failed_key = _find_failed_upstream_key(needed_states)
    effective_attempt = _select_effective_attempt(cell, attempts)

    status: CellStatus
    if failed_key is not None:
        status = RunStatus.FAILED
    elif effective_attempt is None:
        status = DerivedStatus.MISSING
    elif cell.kind == StepKind.GATE and _is_gate_attempt_stale(cell, effective_attempt, states):
        status = DerivedStatus.STALE
    else:
        status = effective_attempt.status
    return CellState(cell, status, attempts, effective_attempt, tuple(dict.fromkeys(pending_keys)), failed_key)


def _find_failed_upstream_key(needed_states: list[CellState]) -> str | None:
    for state in needed_states:
        if state.status == RunStatus.FAILED and state.is_terminal:
            return state.failed_upstream_key or state.cell.key
    return None


def _select_effective_attempt(cell: Cell, attempts: list[Attempt]) -> Attempt | None:
    """Return the attempt that decides `cell`: the latest one or, for a stage, any that has a terminal status."""
    if not attempts:
        return None
    latest_number = attempts[-1].number
    is_stage = cell.kind == StepKind.STAGE
    candidates = [
        attempt
        for attempt in attempts
        if not attempt.is_retried
        and (attempt.number == latest_number or (is_stage and attempt.status in TERMINAL_STATUSES))
    ]
    return min(candidates, key=_rank_attempt, default=None)


def _rank_attempt(attempt: Attempt) -> tuple[int, str]:
    return _STATUS_RANKS.get(attempt.status, len(_STATUS_RANKS)), attempt.run_id


def _is_gate_attempt_stale(cell: Cell, attempt: Attempt, states: Mapping[str, CellState]) -> bool:
    """Return whether `attempt` completed on an output that its upstream gate has since replaced."""
    if attempt.status != RunStatus.COMPLETED:
        return False
    for placeholder, blake3 in attempt.upstream_hashes.items():
        step, _, output = placeholder.partition(".")
        upstream = states[cell.upstream_outputs[step]]
        if upstream.cell.kind != StepKind.GATE or upstream.effective_attempt is None:
            continue
        if upstream.effective_attempt.output_hashes.get(output) != blake3:
            return True
    return False
