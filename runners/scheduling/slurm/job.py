"""The work of one Slurm job: it makes the launch decision again, and runs its one cell on the frozen source."""

from __future__ import annotations

import os
from pathlib import Path

from msgspec.structs import replace

from ledger.errors import Diagnostic, Refused, logger
from ledger.runners.planning.freeze_resolution import find_fork_errors
from ledger.runners.planning.study import load_frozen_study
from ledger.runners.process.slurm import (
    SlurmCommandError,
    StopCause,
    get_current_job,
    get_stop_cause,
    run_slurm_command,
)
from ledger.runners.scheduling.launch import open_launch
from ledger.runners.scheduling.runnability import find_missing_output_errors
from ledger.runners.scheduling.scheduler import Scheduler, SchedulerResult
from ledger.runners.scheduling.slurm.arrays import read_array_spec
from ledger.store.events import Artifact
from ledger.store.kinds import RunStatus, StepKind
from ledger.study.decision import CellState
from ledger.study.history import History


def run_job(spec_path: Path, array_index: int) -> SchedulerResult:
    """Run the cell at `array_index` of the array specification at `spec_path`, and return the result.

    Raise `Refused` if the cell may not run, or the job cannot be requeued after its time limit.
    """
    # Slurm would kill a refresh together with the job, and a thousand jobs would each copy the database.
    os.environ["LEDGER_DUCKDB"] = "off"
    spec = read_array_spec(spec_path)
    study = load_frozen_study(spec.study_path, spec.freeze_id)
    study_file = replace(study.file, plan=replace(study.file.plan, execution=spec.execution))
    study = study._replace(file=study_file)
    history = study.history
    freeze = next(freeze for freeze in history.freezes if freeze.freeze_id == spec.freeze_id)
    grid = history.load_grid(freeze)
    cell = next(cell for cell in grid.cells if cell.key == spec.cell_keys[array_index])
    with open_launch(history, study_file.plan.name, cell.step):
        if errors := find_fork_errors(study_file, history):
            raise Refused(*errors)
        if errors := find_missing_output_errors(history, [cell], history.get_cell_states(grid)):
            raise Refused(*errors)
        is_step_named = cell.kind == StepKind.STAGE or spec.repeats_gate
        result = Scheduler(study, freeze, [cell.key], is_step_named=is_step_named, job_count=1).run_cells()
    _requeue_after_time_limit(history, history.get_cell_states(grid)[cell.key], study_file.shell_argument)
    return result


def _requeue_after_time_limit(history: History, state: CellState, study_argument: str) -> None:
    """Requeue this job if its time limit interrupted the run after a new checkpoint. Without one it would never end."""
    job = get_current_job()
    if job is None or state.status != RunStatus.INTERRUPTED or state.effective_attempt is None:
        return
    artifacts = history.streams[state.effective_attempt.run_id].get_payloads(Artifact)
    if not any(artifact.is_resumable for artifact in artifacts) or get_stop_cause() != StopCause.TIME_LIMIT:
        return
    try:
        run_slurm_command("scontrol", "requeue", job.id)
    except SlurmCommandError as error:
        hint = f"runner launch {study_argument} --on slurm"
        raise Refused(Diagnostic(f"cannot requeue job {job.id}", str(error), hint)) from None
    logger.info(f"job {job.id} is requeued, to resume from its checkpoint")
