"""Computes the status of each cell of a study."""

from __future__ import annotations

from contextlib import suppress

from ledger.errors import BadInput
from ledger.runners.planning.freeze_resolution import FreezeResolution, resolve_freeze
from ledger.runners.planning.hashing import hash_worktree
from ledger.runners.planning.study import LoadedStudy, StudyFile
from ledger.runners.process.slurm import SlurmCommandError, seal_lost_jobs
from ledger.runners.results import StudyStatus
from ledger.runners.scheduling.explain import CellExplainer, list_deviations
from ledger.runners.scheduling.slurm.arrays import get_active_job_ids
from ledger.study.history import History


def preview_freeze(study: LoadedStudy) -> FreezeResolution:
    """Refresh the study's history, and return the freeze that a launch would use, without recording it.

    Raise `BadInput` if the worktree is invalid and the study has never been frozen.
    """
    seal_lost_jobs(study.worktree.store)
    study.history.refresh()
    try:
        hashed = hash_worktree(study.file, study.worktree, store_contents=False)
        return resolve_freeze(study, hashed, dry_run=True)
    except BadInput as error:
        # A clone that is missing an input can still show the grid that it pulled.
        if study.history.current_freeze is None:
            raise
        return FreezeResolution(study.history.current_freeze, list(error.diagnostics))


def compute_status(study_file: StudyFile, history: History, resolution: FreezeResolution) -> StudyStatus:
    """Return the status of each cell of `resolution.freeze`."""
    freeze = resolution.freeze
    grid = history.load_grid(freeze)
    cell_states = history.get_cell_states(grid)
    job_ids: dict[str, str] = {}
    with suppress(SlurmCommandError, OSError):
        job_ids = get_active_job_ids(history.store, freeze.partition)
    explainer = CellExplainer(history, grid, cell_states, study_file.shell_argument)
    return StudyStatus(
        study=freeze.study,
        version=freeze.version,
        is_locked=history.is_locked,
        cells=[explainer.describe_cell(state, job_ids.get(key)) for key, state in cell_states.items()],
        diagnostics=resolution.errors,
        deviations=list_deviations(grid, study_file.plan),
        has_slurm_jobs=bool(job_ids),
    )
