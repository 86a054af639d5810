"""The two ways to reopen a cell manually: retrying a failed run, and abandoning one that will never end."""

from __future__ import annotations

from ledger.errors import BadInput, Diagnostic, Refused, logger
from ledger.runners.process.process_tree import is_orphan, terminate_process_tree
from ledger.runners.results import AbandonResult, RetryResult
from ledger.store import live
from ledger.store.events import Retry
from ledger.store.kinds import RunStatus, StepKind
from ledger.store.layout import Store
from ledger.store.reader import StreamReader
from ledger.store.stream import StreamOwner, record_event, seal_abandoned_stream, seal_lost_streams
from ledger.study.history import History


def record_retry(store: Store, run_id_prefix: str, reason: str) -> RetryResult:
    """Reopen the cell of the run `run_id_prefix`, and return the run and its study's current version.

    Raise `BadInput` if it is not a study's run, and `Refused` unless it is a stage's, failed and not yet retried.
    """
    run = StreamReader(store).find_run(run_id_prefix)
    run_label = f"run {run.id[:8]}"
    start = run.cell_start
    if start is None:
        raise BadInput(Diagnostic(f"{run_label} is in no study", "only a study's cells are counted", "run it again"))
    history = History(store, start.study, None)
    freeze = history.current_freeze
    assert freeze
    launch_command = f"runner launch {freeze.path}"
    if start.step_kind == StepKind.GATE:
        raise Refused(Diagnostic(f"{run_label} is a gate's", "a gate needs no retry", f"{launch_command} {start.step}"))
    if run.id in history.retries:
        raise Refused(Diagnostic(f"{run_label} has already been retried", hint=launch_command))
    if run.end.status == RunStatus.COMPLETED:
        cause = "a completed result cannot be replaced, whatever its value"
        hint = "to change the study: runner freeze STUDY --reason TEXT"
        raise Refused(Diagnostic(f"{run_label} completed", cause, hint))
    if run.end.status != RunStatus.FAILED:
        message = f"{run_label} is {run.end.status}, not failed"
        raise Refused(Diagnostic(message, "its cell is still open", launch_command))

    retry = Retry(run_id=run.id, reason=store.redactor.redact_text(reason), study=freeze.study, version=freeze.version)
    record_event(store, run.partition, retry)
    logger.info(f"reopened {start.name}; its tables will disclose the failed attempt. Next: {launch_command}")
    return RetryResult(run.id, freeze.study, freeze.version)


def seal_as_lost(store: Store, run_id_prefix: str, reason: str) -> AbandonResult:
    """Seal the run `run_id_prefix` as lost, after ending its orphaned processes. Return the recorded reason.

    Raise `BadInput` if there is no such run, and `Refused` if it has ended or its launcher is alive.
    """
    run = StreamReader(store).find_run(run_id_prefix)
    run_label = f"run {run.id[:8]}"
    if run.is_sealed:
        raise Refused(Diagnostic(f"{run_label} has already ended", f"it is {run.end.status}"))
    if is_orphan(run.id):
        terminate_process_tree(run.id)
    lock_descriptor = live.try_exclusive_lock(store.get_live_directory(run.partition, run.id))
    if lock_descriptor is None:
        raise Refused(Diagnostic(f"{run_label} is alive", "a process still holds its lock", "stop its launcher"))
    recorded_reason = f"abandoned manually: {store.redactor.redact_text(reason)}"
    with StreamOwner(store, run.partition, run.id, lock_descriptor) as stream:
        seal_abandoned_stream(stream, recorded_reason)
    seal_lost_streams(store)
    logger.info(f"{run_label} is now lost")
    return AbandonResult(run.id, recorded_reason)
