"""Launches a study: selects its cells, and passes them to the local scheduler or to Slurm."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from ledger.errors import Diagnostic, Refused, logger
from ledger.runners.planning.study import LoadedStudy
from ledger.runners.process.slurm import seal_lost_jobs
from ledger.runners.results import Interrupted, LaunchResult, SlurmSubmission
from ledger.runners.scheduling.explain import CellExplainer, list_deviations
from ledger.runners.scheduling.selection import CellSelection, LaunchRequest, select_cells, validate_request
from ledger.store.events import Refusal
from ledger.store.refresh import request_refresh
from ledger.store.stream import record_event, seal_lost_streams
from ledger.study.history import History


def launch_cells(study: LoadedStudy, request: LaunchRequest) -> LaunchResult:
    """Run, submit or only list the outstanding cells that `request` selects, and return the result.

    Raise `BadInput` for an invalid request or worktree, `Refused` with every reason, and `Interrupted` for a signal.
    """
    validate_request(study, request)
    if request.dry_run:
        selection = select_cells(study, request)
        if not selection.outstanding_states:
            logger.info("nothing is outstanding")
        return _build_result(study, selection)

    with open_launch(study.history, study.file.plan.name, request.step_name):
        selection = select_cells(study, request)
        if request.on_slurm:
            from ledger.runners.scheduling.slurm.submit import submit_cells

            repeats_gate = request.step_name is not None
            submissions = submit_cells(study, selection.freeze, selection.outstanding_states, repeats_gate=repeats_gate)
            return _build_result(study, selection, submissions=submissions)

        from ledger.runners.scheduling.scheduler import Scheduler

        scheduled = Scheduler(
            study,
            selection.freeze,
            selection.selected_keys,
            is_step_named=request.step_name is not None,
            job_count=request.job_count,
            excluded_paths=selection.excluded_paths,
        ).run_cells()
    selection = replace(
        selection, freeze=scheduled.freeze, cell_states=scheduled.cell_states, selected_keys=scheduled.selected_keys
    )
    result = _build_result(study, selection, ok=scheduled.ok, diagnostics=scheduled.diagnostics)
    if scheduled.received_signal:
        raise Interrupted(scheduled.received_signal, result)
    return result


@contextmanager
def open_launch(history: History, study_name: str, step_name: str | None) -> Iterator[None]:
    """Create the store, seal its lost runs and refresh `history`. If the block raises `Refused`, record that."""
    store = history.store
    store.create()
    seal_lost_jobs(store)
    seal_lost_streams(store)
    history.refresh()
    try:
        yield
    except Refused as error:
        reasons = store.redactor.redact_data([diagnostic.to_json() for diagnostic in error.diagnostics])
        refusal = Refusal(
            study=study_name,
            version=history.current_freeze.version if history.current_freeze else None,
            step=step_name,
            blobs={"reasons": store.blobs.put_json(reasons)},
        )
        record_event(store, history.partition, refusal, refresh=False)
        raise
    finally:
        request_refresh(store)


def _build_result(
    study: LoadedStudy,
    selection: CellSelection,
    *,
    ok: bool = True,
    diagnostics: Sequence[Diagnostic] = (),
    submissions: Sequence[SlurmSubmission] = (),
) -> LaunchResult:
    history = study.history
    grid = history.load_grid(selection.freeze)
    job_ids: dict[str, str] = {}
    for submission in submissions:
        job_ids |= dict.fromkeys(submission.cell_keys, submission.job_id)
    explainer = CellExplainer(history, grid, selection.cell_states, study.file.shell_argument)
    return LaunchResult(
        ok=ok,
        study=selection.freeze.study,
        version=selection.freeze.version,
        cells=[
            explainer.describe_cell(selection.cell_states[key], job_ids.get(key)) for key in selection.selected_keys
        ],
        outstanding_keys=[state.cell.key for state in selection.outstanding_states],
        diagnostics=list(diagnostics),
        submissions=list(submissions),
        deviations=list_deviations(grid, study.file.plan),
        has_tables=bool(grid.tables),
        store=history.store,
        partition=history.partition,
    )
