"""Starts each selected cell once its evidence exists, and waits for the cells that other launchers are running."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Sequence
from itertools import chain
from queue import Empty, SimpleQueue
from typing import NamedTuple

from ledger.errors import Diagnostic, Refused, join_truncated, logger
from ledger.runners.execution.attempt import StartedAttempt, execute_attempt
from ledger.runners.execution.attempt_start import build_run_context, record_attempt_start
from ledger.runners.execution.requirements import find_requirement_errors
from ledger.runners.planning.study import LoadedStudy, load_cell_plan
from ledger.runners.process.process_tree import is_orphan, terminate_process_tree
from ledger.runners.process.signals import SignalMonitor
from ledger.runners.process.slurm import seal_lost_jobs
from ledger.runners.scheduling.explain import CellExplainer
from ledger.runners.scheduling.gpus import GpuAllocator
from ledger.runners.scheduling.runnability import find_frozen_plan_errors
from ledger.store.claims import claim_next_number
from ledger.store.events import Freeze
from ledger.store.kinds import RunStatus
from ledger.store.stream import StreamOwner, seal_lost_streams
from ledger.study.decision import CellState, DerivedStatus

_POLL_SECONDS = 0.2
_SLURM_POLL_SECONDS = 30
# A decision is reused for this many times as long as it took. Otherwise, with thousands of short runs, deciding would
# take longer than running.
_DECISION_LIFETIME_FACTOR = 10
_FINISHED_STATUSES = (RunStatus.COMPLETED, RunStatus.FAILED, RunStatus.ABORTED)


class SchedulerResult(NamedTuple):
    """The state of a launch after its last run."""

    freeze: Freeze
    """A later freeze than the launch started with, if the study was frozen again meanwhile."""
    cell_states: dict[str, CellState]
    selected_keys: list[str]
    diagnostics: list[Diagnostic]
    """Why selected cells did not complete."""
    received_signal: int
    """The signal that stopped the launch, or 0."""

    @property
    def ok(self) -> bool:
        """Whether every selected cell has completed, and no signal stopped the launch."""
        statuses = (self.cell_states[key].status for key in self.selected_keys)
        return not self.received_signal and all(status == RunStatus.COMPLETED for status in statuses)


class Scheduler:
    """Makes at most one attempt at each of `selected_keys`, with up to `job_count` running at a time.

    With `is_step_named`, a completed gate runs again, and an unmet need refuses the launch.
    `excluded_paths` is as for `execute_attempt`.
    """

    def __init__(
        self,
        study: LoadedStudy,
        freeze: Freeze,
        selected_keys: list[str],
        *,
        is_step_named: bool,
        job_count: int,
        excluded_paths: Sequence[str] = (),
    ) -> None:
        history = study.history
        self._study = study
        self._history = history
        self._study_argument = study.file.shell_argument
        self._is_step_named = is_step_named
        self._job_count = job_count
        self._excluded_paths = excluded_paths
        self._gpu_allocator = GpuAllocator(study.file.resources, job_count)
        self._earlier_run_ids = {attempt.run_id for attempt in history.attempts if attempt.status != RunStatus.RUNNING}

        # The latest launch decision.
        self._freeze = freeze
        self._selected_keys = selected_keys
        self._cell_states = history.get_cell_states(history.load_grid(freeze))
        self._ready_states: deque[CellState] = deque()
        self._awaited_states: list[CellState] = []
        self._total_run_count = 0
        self._decision_expiry_time = 0.0

        # This launch's runs, and those of other launchers.
        self._started_keys: set[str] = set()
        self._running_keys: set[str] = set()
        self._finished_runs: SimpleQueue[tuple[str, BaseException | None]] = SimpleQueue()
        self._announced_run_ids: set[str] = set()
        self._last_slurm_poll_time = time.monotonic()

        # Why the launch will end with an exception. Only the first two stop other cells from starting.
        self._exception: BaseException | None = None
        self._refusal_errors: list[Diagnostic] = []
        self._requirement_errors: dict[str, list[Diagnostic]] = {}
        self._superseded_labels: list[str] = []

    def run_cells(self) -> SchedulerResult:
        """Run the cells until none can start or a signal arrives, and return the result.

        Raise `Refused` if a cell may not run. Any exception is raised only after the running cells have ended.
        """
        with SignalMonitor() as signals:
            while True:
                try:
                    is_waiting = self._start_ready_cells(signals)
                except Exception as error:
                    self._exception = error
                    is_waiting = False
                if not self._running_keys and not is_waiting:
                    break
                self._wait_for_run(is_waiting)
        if self._exception:
            raise self._exception
        self._refresh_states()
        if signals.received_signal:
            logger.info(f"interrupted; to resume: runner launch {self._study_argument}")
            diagnostics = []
        else:
            diagnostics = self._finish_launch()
        return SchedulerResult(
            self._freeze, self._cell_states, self._selected_keys, diagnostics, signals.received_signal
        )

    def _start_ready_cells(self, signals: SignalMonitor) -> bool:
        """Fill the free job slots. Return whether this launch is waiting for a run of another launcher."""
        if self._exception or self._refusal_errors or signals.received_signal:
            return False
        if not self._ready_states or time.monotonic() > self._decision_expiry_time:
            self._update_decision()
        while self._ready_states and len(self._running_keys) < self._job_count and not self._refusal_errors:
            state = self._ready_states.popleft()
            if self._check_cell(state) and not self._try_start_cell(state, signals):
                self._decision_expiry_time = 0
                return True
        for state in self._awaited_states:
            self._monitor_other_run(state)
        return bool(self._awaited_states)

    def _update_decision(self) -> None:
        start_time = time.monotonic()
        self._refresh_states()
        states = self._cell_states
        pending_states = [states[key] for key in self._selected_keys if self._is_pending(states[key])]
        self._total_run_count = len(self._started_keys) + len(pending_states)
        self._ready_states = deque(state for state in pending_states if state.can_start)
        needed_keys = {state.cell.key for state in pending_states}
        for state in pending_states:
            needed_keys.update(state.pending_upstream_keys)
        other_keys = needed_keys - self._running_keys
        self._awaited_states = [states[key] for key in other_keys if states[key].status == RunStatus.RUNNING]
        end_time = time.monotonic()
        self._decision_expiry_time = end_time + (end_time - start_time) * _DECISION_LIFETIME_FACTOR

    def _refresh_states(self) -> None:
        history = self._history
        history.refresh()
        current = history.current_freeze
        if current and current.freeze_id != self._freeze.freeze_id:
            self._switch_freeze(current)
        self._cell_states = history.get_cell_states(history.load_grid(self._freeze))

    def _switch_freeze(self, freeze: Freeze) -> None:
        """Continue under `freeze`, which was recorded during the launch, with the selected cells that it still has."""
        planned_keys = {cell.key for cell in self._history.load_grid(freeze).cells}
        dropped_states = (self._cell_states[key] for key in self._selected_keys if key not in planned_keys)
        self._superseded_labels += (state.cell.label for state in dropped_states if self._is_pending(state))
        self._selected_keys = [key for key in self._selected_keys if key in planned_keys]
        self._freeze = freeze

    def _is_pending(self, state: CellState) -> bool:
        """Return whether the cell still needs its one attempt of this launch, which another launcher may also make."""
        key = state.cell.key
        if state.is_terminal or key in self._started_keys or key in self._requirement_errors:
            return False
        new_attempts = (attempt for attempt in state.attempts if attempt.run_id not in self._earlier_run_ids)
        if any(attempt.status in _FINISHED_STATUSES for attempt in new_attempts):
            return state.status == DerivedStatus.STALE
        return state.status != RunStatus.COMPLETED or self._is_step_named

    def _check_cell(self, state: CellState) -> bool:
        """Return whether the cell may run now. If not, save the errors for the end of the launch."""
        cell = state.cell
        resolved_plan = load_cell_plan(self._history, self._freeze, cell)
        if errors := find_frozen_plan_errors(self._study, resolved_plan, cell.step, cell.task):
            self._refusal_errors += errors
            return False
        errors = find_requirement_errors(
            self._history, resolved_plan.plan, cell, self._cell_states, self._study_argument
        )
        if errors:
            self._requirement_errors[cell.key] = errors
        return not errors

    def _try_start_cell(self, state: CellState, signals: SignalMonitor) -> bool:
        """Claim the cell's next attempt and start it in a thread. Return False if another launcher has the claim."""
        cell = state.cell
        stream = StreamOwner.open(self._history.store, self._history.partition)
        attempt_number = claim_next_number(stream, cell.key, state.next_attempt_number)
        if attempt_number is None:
            stream.discard()
            return False
        gpu_environment = self._gpu_allocator.allocate_gpus(cell.step, cell.key)
        try:
            context = build_run_context(self._study, self._freeze, cell, self._cell_states, stream.id, gpu_environment)
            record_attempt_start(stream, self._history, self._freeze, context, self._cell_states, attempt_number)
        except BaseException:
            # The process may outlive this launch, and its lock would make the run look alive until then.
            stream.release()
            raise
        self._started_keys.add(cell.key)
        self._running_keys.add(cell.key)
        logger.info(f"[{len(self._started_keys)}/{self._total_run_count}] {cell.label}: run {stream.id[:8]}")
        attempt = StartedAttempt(stream, context, can_abort=state.is_below_abort_limit)
        threading.Thread(target=self._execute_in_thread, args=(attempt, signals)).start()
        return True

    def _execute_in_thread(self, attempt: StartedAttempt, signals: SignalMonitor) -> None:
        exception = None
        try:
            execute_attempt(
                attempt,
                self._history,
                self._study.file.secrets,
                signals,
                prefix_output=self._job_count > 1,
                excluded_paths=self._excluded_paths,
            )
        except BaseException as error:
            exception = error
        self._finished_runs.put((attempt.context.cell.key, exception))

    def _wait_for_run(self, is_waiting_for_others: bool) -> None:
        """Wait until one of this launch's runs ends or, if `is_waiting_for_others`, for one poll interval at most."""
        while True:
            try:
                # A signal's handler runs only in this thread, which the signal may not wake, so there is a timeout.
                key, exception = self._finished_runs.get(timeout=_POLL_SECONDS)
                break
            except Empty:
                if is_waiting_for_others:
                    self._seal_lost_runs()
                    return
        self._running_keys.remove(key)
        self._gpu_allocator.release_gpus(key)
        self._exception = self._exception or exception

    def _seal_lost_runs(self) -> None:
        if time.monotonic() > self._last_slurm_poll_time + _SLURM_POLL_SECONDS:
            self._last_slurm_poll_time = time.monotonic()
            seal_lost_jobs(self._history.store)
        seal_lost_streams(self._history.store)

    def _monitor_other_run(self, state: CellState) -> None:
        """Announce another launcher's run once, and enforce its timeout if that launcher has been killed."""
        run_id = next(attempt.run_id for attempt in state.attempts if attempt.status == RunStatus.RUNNING)
        if run_id not in self._announced_run_ids:
            self._announced_run_ids.add(run_id)
            logger.info(f"waiting for {state.cell.label}: run {run_id[:8]} of another launch is still running")
        timeout = self._history.get_start(run_id).timeout
        elapsed_seconds = time.time() - self._history.streams[run_id].start_time / 1e6
        if timeout and elapsed_seconds > timeout and is_orphan(run_id):
            terminate_process_tree(run_id)

    def _finish_launch(self) -> list[Diagnostic]:
        """Log and return why selected cells did not complete. Raise `Refused` if any was not allowed to run."""
        errors = list(self._refusal_errors)
        if self._superseded_labels:
            message = "the study was frozen again while this launch ran"
            cause = f"these cells are no longer planned as they were: {join_truncated(self._superseded_labels)}"
            errors.append(Diagnostic(message, cause, f"runner launch {self._study_argument}"))

        selected_states = (self._cell_states[key] for key in self._selected_keys)
        incomplete_states = [state for state in selected_states if state.status != RunStatus.COMPLETED]
        unmet_needs, diagnostics = self._explain_incomplete_cells(incomplete_states)
        if self._is_step_named:
            errors += unmet_needs
        else:
            diagnostics = unmet_needs + diagnostics
        for diagnostic in diagnostics:
            for line in diagnostic.render("incomplete").split("\n"):
                logger.info(line)

        for requirement_errors in self._requirement_errors.values():
            errors += requirement_errors
        if errors:
            raise Refused(*errors)
        if not self._started_keys and not incomplete_states:
            logger.info("nothing is outstanding")
        return diagnostics

    def _explain_incomplete_cells(self, states: list[CellState]) -> tuple[list[Diagnostic], list[Diagnostic]]:
        """Return the unmet needs that block some of `states`, and the failures that are final for others."""
        grid = self._history.load_grid(self._freeze)
        explainer = CellExplainer(self._history, grid, self._cell_states, self._study_argument)
        blocked_states = [state for state in states if state.pending_upstream_keys and not state.is_terminal]
        upstream_keys = chain.from_iterable(state.pending_upstream_keys for state in blocked_states)
        root_cause_keys = [key for key in upstream_keys if not self._cell_states[key].pending_upstream_keys]
        blocked_steps = join_truncated(dict.fromkeys(state.cell.step for state in blocked_states))
        unmet_needs = explainer.explain_unmet_needs(blocked_steps, root_cause_keys)
        return unmet_needs, explainer.explain_terminal_failures(state for state in states if state.is_terminal)
