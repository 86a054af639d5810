"""Executes an attempt whose start has been recorded: runs its command, and seals it with a status."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from ledger.errors import LedgerError, escape_control_characters, join_truncated, logger
from ledger.runners.execution.access_monitor import AccessMonitor
from ledger.runners.execution.evaluator import RunEvaluator
from ledger.runners.execution.metric_collector import MetricCollector
from ledger.runners.execution.preparation import prepare_run
from ledger.runners.execution.reported_config import EarlyConfigCheck
from ledger.runners.execution.run_context import RunContext
from ledger.runners.process.signals import SignalMonitor
from ledger.runners.process.slurm import get_stop_cause
from ledger.runners.process.supervise import ProcessResult, supervise_command
from ledger.runners.studyfile.plan_secrets import PlanSecrets
from ledger.store.events import RunEnd
from ledger.store.kinds import RunStatus
from ledger.store.stream import StreamOwner
from ledger.study.history import History


class StartedAttempt(NamedTuple):
    """An attempt whose start event is in `stream`."""

    stream: StreamOwner
    context: RunContext
    can_abort: bool
    """Whether a crash at startup leaves the cell open, which is so until the cell reaches its abort limit."""


def execute_attempt(
    attempt: StartedAttempt,
    history: History,
    secrets: PlanSecrets,
    signals: SignalMonitor,
    *,
    prefix_output: bool,
    excluded_paths: Sequence[str],
) -> None:
    """Run the attempt's command to its end, seal its stream and log the status.

    With `prefix_output`, each line of output starts with the cell's label. `excluded_paths`, which the snapshot omits,
    are named if the run fails. Raise `LedgerError` or `OSError`, after sealing, if its directory cannot be prepared.
    """
    context = attempt.context
    workspace = context.workspace
    with attempt.stream as stream:
        try:
            command = prepare_run(stream, context, secrets)
            collector = MetricCollector(stream)
            access_monitor = AccessMonitor(stream, context)
        except (LedgerError, OSError):
            # The store failed and the cell did not, so the run gets a status that leaves the cell open.
            stream.seal([RunEnd(RunStatus.INTERRUPTED, reason="its directory could not be prepared")])
            workspace.remove_all_except([])
            raise
        config_check = EarlyConfigCheck(stream, context)

        def poll_run() -> str | None:
            collector.poll_event_files(workspace.list_written_event_files())
            return access_monitor.poll_violation() or config_check.poll_violation()

        command = command._replace(
            environment={**command.environment, **access_monitor.environment},
            output_prefix=f"{escape_control_characters(context.cell.label)} | " if prefix_output else "",
        )
        process = supervise_command(stream, command, signals, poll_run)
        process = process._replace(violation=access_monitor.poll_violation() or config_check.violation)

        written_paths = workspace.list_written_paths()
        evaluation = RunEvaluator(stream, history, context, written_paths).evaluate_run(collector, process)
        end = _build_end(attempt, process, evaluation.failure_reasons)
        early_checks = [mismatch.to_event() for mismatch in config_check.mismatches]
        stream.seal([*early_checks, *evaluation.events, end])
    workspace.remove_all_except(written_paths)

    reason_suffix = f": {end.reason}" if end.reason else ""
    logger.info(f"{context.cell.label}: {end.status} in {process.duration_seconds:.1f} s{reason_suffix}")
    if end.status in (RunStatus.FAILED, RunStatus.ABORTED):
        if written_paths:
            logger.info(f"  its files are in {os.path.relpath(workspace.path)}")
        if excluded_paths:
            paths = join_truncated(excluded_paths)
            logger.info(f"  left out of its copy, so declare any that it needs in [inputs]: {paths}")


def _build_end(attempt: StartedAttempt, process: ProcessResult, failure_reasons: list[str]) -> RunEnd:
    reasons = list(failure_reasons)
    if process.interrupted:
        status = RunStatus.INTERRUPTED
        stop_cause = None if process.violation else get_stop_cause()
        if stop_cause:
            reasons = [f"Slurm stopped its job: {stop_cause}"]
    elif not _has_crashed_at_startup(attempt, process):
        status = RunStatus.FAILED if reasons else RunStatus.COMPLETED
    elif attempt.can_abort:
        status = RunStatus.ABORTED
    else:
        status = RunStatus.FAILED
        reasons.append("its third abort")
    reason = attempt.stream.store.redactor.redact_text("; ".join(reasons))
    return RunEnd(status, process.exit_code, reason or None)


def _has_crashed_at_startup(attempt: StartedAttempt, process: ProcessResult) -> bool:
    """Return whether the command crashed within the step's `startup` period, before it logged any metric."""
    if process.exit_code == 0 or process.timed_out or process.duration_seconds >= attempt.context.step.startup:
        return False
    return not attempt.stream.finalize_points().metrics
