"""The `runner` commands as functions, for scripts and notebooks.

They return typed results and raise `BadInput` or `Refused`. They never write to stdout or exit: progress goes to the
logger `ledger`, and a command's output goes to `sys.stderr`.

    from ledger.runners import api

    result = api.launch_study("study.toml", jobs=2)
    failed_cells = [cell for cell in result.cells if cell.status == "failed"]
"""

# Each function imports its own work, so that no command pays for the imports of another.
from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from ledger.api.normalization import (
    StrPath,
    check_string_arguments,
    normalize_list,
    normalize_names,
    normalize_path,
    normalize_path_text,
    require_integer,
)
from ledger.errors import BadInput, Diagnostic, require_reason
from ledger.runners.results import (
    AbandonResult,
    CellOutcome,
    ExecResult,
    FreezeResult,
    Interrupted,
    LaunchResult,
    OutcomeStatus,
    RetryResult,
    SlurmSubmission,
    StudyStatus,
)
from ledger.store.layout import Store

if TYPE_CHECKING:
    from ledger.runners.studyfile.scaffold import ScaffoldResult

__all__ = [
    "AbandonResult",
    "CellOutcome",
    "ExecResult",
    "FreezeResult",
    "Interrupted",
    "LaunchResult",
    "OutcomeStatus",
    "RetryResult",
    "SlurmSubmission",
    "StudyStatus",
    "abandon_run",
    "execute_command",
    "freeze_study",
    "get_status",
    "init_study",
    "launch_study",
    "retry_run",
]


@check_string_arguments
def launch_study(
    path: StrPath,
    step: str | None = None,
    *,
    seeds: int | Iterable[int] | None = None,
    conditions: str | Iterable[str] | None = None,
    tasks: str | Iterable[str] | None = None,
    jobs: int = 1,
    frozen: bool = False,
    dry_run: bool = False,
    on: Literal["slurm"] | None = None,
) -> LaunchResult:
    """Run the outstanding cells of the study at `path`, or those of one `step`, and return their outcomes.

    `path` is a study file or its directory. `seeds`, `conditions` and `tasks` restrict the cells, and `jobs` is the
    number of concurrent runs. `frozen` ignores edits since the last freeze. `dry_run` starts and records nothing.
    With `on="slurm"`, the cells are submitted and the function returns at once.

    A failed run raises nothing: the result's `ok` is then false. Raise `BadInput` for an invalid argument or study,
    and `Refused` if the ledger's evidence does not allow the launch. On Ctrl-C, record the running cells as
    interrupted, and then raise `Interrupted`, which is a `KeyboardInterrupt`.
    """
    from ledger.runners.planning.study import load_study
    from ledger.runners.scheduling.launch import launch_cells
    from ledger.runners.scheduling.selection import LaunchRequest

    if not isinstance(jobs, int) or jobs < 1:
        raise BadInput(Diagnostic(f"jobs must be an integer of at least 1, not {jobs!r}"))
    if on not in (None, "slurm"):
        raise BadInput(Diagnostic(f"on must be 'slurm' or None, not {on!r}"))
    if on and jobs > 1:
        raise BadInput(Diagnostic("--jobs is for this machine", "Slurm decides how many run at a time", "omit it"))
    axis_filters: dict[str, list[str | int]] = {}
    for axis, values in (("seed", seeds), ("condition", conditions), ("task", tasks)):
        if values is None:
            continue
        selected_values = normalize_list(values)
        if not selected_values:
            raise BadInput(Diagnostic(f"{axis}s is empty", hint=f"pass {axis}s=None to select all"))
        if axis == "seed":
            selected_values = [require_integer("seed", seed, -(2**63), 2**63 - 1) for seed in selected_values]
        axis_filters[axis] = selected_values
    request = LaunchRequest(step, axis_filters, job_count=jobs, frozen=frozen, dry_run=dry_run, on_slurm=on == "slurm")
    return launch_cells(load_study(normalize_path_text("path", path), allow_invalid=frozen), request)


def get_status(path: StrPath) -> StudyStatus:
    """Return the status of each cell of the study at `path`, and the reasons why a launch would be refused.

    Raise `BadInput` if the study file is missing or invalid.
    """
    from ledger.runners.planning.study import load_study
    from ledger.runners.scheduling.status import compute_status, preview_freeze

    study = load_study(normalize_path_text("path", path))
    return compute_status(study.file, study.history, preview_freeze(study))


@check_string_arguments
def freeze_study(
    path: StrPath,
    reason: str | None = None,
    *,
    keep: str | Iterable[str] = (),
    unkeep: str | Iterable[str] = (),
    dry_run: bool = False,
) -> FreezeResult:
    """Freeze the study at `path` as it is now, in a new version if it is locked. Return what changes.

    The stages in `keep` keep their runs, on their earlier source. Kept stages in `unkeep` run again.
    `dry_run` records nothing. Raise `BadInput` for an invalid argument or study, or if a new version has no `reason`,
    and `Refused` if a preflight check fails or a stage may not be kept.
    """
    from ledger.runners.planning.study import load_study
    from ledger.runners.planning.versions import open_version

    keep = normalize_names("keep", keep)
    unkeep = normalize_names("unkeep", unkeep)
    return open_version(
        load_study(normalize_path_text("path", path)), reason, keep=keep, unkeep=unkeep, dry_run=dry_run
    )


@check_string_arguments
def retry_run(run_id: str, reason: str) -> RetryResult:
    """Reopen the cell of the failed run whose id starts with `run_id`, so that the next launch runs it.

    Tables quote `reason`. Return the run's full id and its study's version. Raise `BadInput` if `reason` is blank or
    no study has that run, and `Refused` unless it is a failed run of a stage that has not been retried.
    """
    from ledger.runners.scheduling.reopen import record_retry

    require_reason(reason)
    return record_retry(Store.find(), run_id, reason)


@check_string_arguments
def abandon_run(run_id: str, reason: str) -> AbandonResult:
    """Declare lost the run whose id starts with `run_id`, because its launcher was killed or its host is gone.

    Return the run's full id and the recorded reason. Raise `BadInput` if `reason` is blank or there is no such run,
    and `Refused` if it has ended or its launcher is alive.
    """
    from ledger.runners.scheduling.reopen import seal_as_lost

    require_reason(reason)
    return seal_as_lost(Store.find(), run_id, reason)


@check_string_arguments
def init_study(
    command: Iterable[StrPath], *, output: StrPath = "study.toml", name: str | None = None
) -> ScaffoldResult:
    """Write the study file `output`, in the working directory, for a `command` that already trains. Nothing is run.

    Return the file's path and notes on what to review. Raise `BadInput` if `output` exists or is not a study file's
    name, or if `command` is empty or contains a secret.
    """
    from ledger.runners.studyfile.scaffold import scaffold_study

    return scaffold_study(Store.find(), _convert_to_arguments(command), normalize_path("output", output), name)


@check_string_arguments
def execute_command(
    command: Iterable[StrPath], *, name: str | None = None, reports: StrPath | Iterable[StrPath] = ()
) -> ExecResult:
    """Run `command`, a list of arguments, in the working directory. Record it as an exploratory run, and return that.

    `reports` are patterns for JSON files of metrics, if they are not `metrics.json`. A failed command raises nothing:
    the result's `ok` is then false. Raise `BadInput` if `command` is empty. On Ctrl-C, record the run as interrupted,
    and then raise `Interrupted`, which is a `KeyboardInterrupt`.
    """
    from ledger.runners.scheduling.in_place import execute_in_place

    report_patterns = [os.fspath(pattern) for pattern in normalize_list(reports)]
    return execute_in_place(Store.find(), _convert_to_arguments(command), name, report_patterns)


def _convert_to_arguments(command: Iterable[StrPath]) -> list[str]:
    if isinstance(command, str) or not isinstance(command, Iterable):
        raise BadInput(Diagnostic(f"command must be a list, not {command!r}", hint='as in ["python", "train.py"]'))
    arguments = []
    for argument in command:
        if not isinstance(argument, str | os.PathLike):
            raise BadInput(Diagnostic(f"each item of command must be a string or a path, not {argument!r}"))
        arguments.append(os.fspath(argument))
    if not arguments:
        raise BadInput(Diagnostic("command is empty", hint='pass a program and its arguments: ["python", "train.py"]'))
    return arguments
