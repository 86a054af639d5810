"""Submits cells to Slurm as one job array for each step, which depends on the arrays of its upstream steps."""

from __future__ import annotations

import math
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched, chain, groupby
from pathlib import Path

from ledger.errors import BadInput, Diagnostic, LedgerError, create_missing_extra_error, logger
from ledger.runners.planning.study import LoadedStudy, load_cell_plan
from ledger.runners.process.slurm import SlurmCommandError, run_slurm_command
from ledger.runners.results import SlurmSubmission
from ledger.runners.scheduling.slurm.arrays import (
    ArraySpec,
    get_active_job_ids,
    get_jobs_directory,
    register_submitted_array,
    write_array_spec,
)
from ledger.runners.studyfile.resources import Resources
from ledger.store.events import Freeze
from ledger.store.files import generate_id
from ledger.store.kinds import RunStatus
from ledger.store.layout import Store
from ledger.study.decision import CellState
from ledger.study.grid import Cell

# Slurm's default MaxArraySize is 1001.
_MAX_ARRAY_SIZE = 1000
_MAX_JOB_NAME_LENGTH = 100
# A job's time limit exceeds its step's timeout by this, to prepare the directory and seal the run.
_OVERHEAD_MINUTES = 5
_RUNNER_PROGRAM = "from ledger.runners.cli.main import main; main()"

type _SbatchOptions = dict[str, str | int | bool | Path]


def submit_cells(
    study: LoadedStudy, freeze: Freeze, outstanding_states: list[CellState], *, repeats_gate: bool
) -> list[SlurmSubmission]:
    """Submit those of `outstanding_states` that are neither queued nor running, and return without waiting.

    Raise `BadInput` if Slurm or submitit is unavailable, and `LedgerError` if Slurm rejects an array.
    """
    store = study.worktree.store
    try:
        run_slurm_command("scontrol", "ping")
        job_ids = get_active_job_ids(store, freeze.partition)
    except SlurmCommandError as error:
        raise BadInput(Diagnostic("Slurm does not answer", str(error), "run this on a cluster's login node")) from None
    new_states = [
        state for state in outstanding_states if state.status != RunStatus.RUNNING and state.cell.key not in job_ids
    ]
    if len(new_states) < len(outstanding_states):
        logger.info(f"{len(outstanding_states) - len(new_states)} cells are queued or running already")

    plan = study.file.plan
    jobs_directory = get_jobs_directory(store, freeze.partition)
    submissions: list[SlurmSubmission] = []
    for states in _split_into_arrays(new_states):
        cell_keys = [state.cell.key for state in states]
        spec = ArraySpec(
            str(study.worktree.root / plan.path), freeze.freeze_id, repeats_gate, plan.execution, cell_keys
        )
        options = _build_step_options(study, freeze, states[0].cell) | _build_dependency_options(states, job_ids)
        try:
            new_job_ids = _submit_array(store, jobs_directory, spec, options)
        except LedgerError:
            for submission in submissions:
                logger.info(f"note: {submission.step} was already submitted, as job {submission.job_id}")
            raise
        job_ids.update(zip(cell_keys, new_job_ids, strict=True))
        submissions.append(
            SlurmSubmission(states[0].cell.step, _get_array_id(new_job_ids[0]), cell_keys, jobs_directory)
        )

    if outstanding_states:
        logger.info(
            f"follow it: runner status {study.file.shell_argument}; logs are in {os.path.relpath(jobs_directory)}"
        )
    else:
        logger.info("nothing is outstanding")
    return submissions


def _split_into_arrays(states: list[CellState]) -> Iterator[Sequence[CellState]]:
    for _, step_states in groupby(states, lambda state: state.cell.step):
        yield from batched(step_states, _MAX_ARRAY_SIZE)


def _submit_array(store: Store, jobs_directory: Path, spec: ArraySpec, options: _SbatchOptions) -> list[str]:
    """Submit one job for each cell of `spec`, and return their ids."""
    try:
        from submitit import SlurmExecutor
        from submitit.core.utils import FailedJobError, FailedSubmissionError
    except ImportError:
        raise create_missing_extra_error("--on slurm", "slurm") from None
    store.create_runs_subdirectory()
    spec_path = jobs_directory / f"{generate_id()}.json"
    write_array_spec(spec_path, spec)
    # The runner replaces the batch shell, so that Slurm signals the runner itself and waits for it.
    executor = SlurmExecutor(jobs_directory, python=f"exec {shlex.quote(sys.executable)} -P")
    executor.update_parameters(
        time=None,
        wckey=None,
        use_srun=False,
        stderr_to_stdout=True,
        array_parallelism=_MAX_ARRAY_SIZE,
        additional_parameters=options,
    )
    job_command = [sys.executable, "-P", "-c", _RUNNER_PROGRAM, "job", str(spec_path)]
    commands = [[*job_command, str(index)] for index in range(len(spec.cell_keys))]
    try:
        jobs = executor.map_array(os.execv, [command[0] for command in commands], commands)
    except (FailedJobError, FailedSubmissionError) as error:
        hint = "fix the step's `slurm` options, and launch again: queued jobs stay queued"
        raise LedgerError(Diagnostic("Slurm rejected the job", str(error).strip(), hint)) from None
    register_submitted_array(spec_path, _get_array_id(jobs[0].job_id))
    return [job.job_id for job in jobs]


def _build_step_options(study: LoadedStudy, freeze: Freeze, cell: Cell) -> _SbatchOptions:
    """Return the `sbatch` options for the step of `cell`. Those in the study file override the defaults."""
    resources = study.file.resources.get(cell.step, Resources(None, {}))
    options: _SbatchOptions = {
        "job_name": re.sub(r"[^\w.-]+", "-", f"{freeze.study}.{cell.step}")[:_MAX_JOB_NAME_LENGTH],
        "chdir": Path.cwd(),
    }
    if "no_requeue" not in resources.slurm:
        options["requeue"] = True
    timeout = load_cell_plan(study.history, freeze, cell).plan.steps[cell.step].timeout
    if timeout:
        options["time"] = math.ceil(timeout / 60) + _OVERHEAD_MINUTES
    if resources.gpus and not any(name.startswith(("gpus", "gres")) for name in resources.slurm):
        options["gres"] = f"gpu:{resources.gpus}"
    options.update(resources.slurm)
    return options


def _build_dependency_options(states: Sequence[CellState], job_ids: Mapping[str, str]) -> _SbatchOptions:
    """Return the options that delay the array of `states` until its upstream jobs, in `job_ids`, have ended.

    Each job decides for itself whether it may run, so a dependency only has to keep it from starting too early.
    """
    needed_ids_by_index = []
    for state in states:
        upstream_keys = (*state.cell.needs, *state.pending_upstream_keys)
        needed_ids_by_index.append({job_ids[key] for key in upstream_keys if key in job_ids})
    upstream_array_ids = {_get_array_id(job_id) for job_id in chain.from_iterable(needed_ids_by_index)}
    dependencies = [_format_dependency(array_id, needed_ids_by_index) for array_id in sorted(upstream_array_ids)]
    return {"dependency": ",".join(dependencies), "kill_on_invalid_dep": "yes"} if dependencies else {}


def _format_dependency(upstream_array_id: str, needed_ids_by_index: list[set[str]]) -> str:
    """Return the narrowest dependency on one upstream array: on one job, index by index, or on all of its jobs."""
    ids_by_index = []
    for needed_ids in needed_ids_by_index:
        ids_by_index.append([job_id for job_id in needed_ids if _get_array_id(job_id) == upstream_array_id])
    if len(ids_by_index) == 1:
        if len(ids_by_index[0]) == 1:
            return f"afterany:{ids_by_index[0][0]}"
    elif all(ids == [f"{upstream_array_id}_{index}"] for index, ids in enumerate(ids_by_index)):
        return f"aftercorr:{upstream_array_id}"
    return f"afterany:{upstream_array_id}"


def _get_array_id(job_id: str) -> str:
    return job_id.partition("_")[0]
