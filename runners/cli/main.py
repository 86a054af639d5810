"""The `runner` command. Each subcommand calls `ledger.runners.api`, prints the result and selects an exit code."""

# Each subcommand imports its own work, so that neither `--help` nor Tab completion pays for it.
from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from ledger.cli.common import (
    ROW_FORMATS,
    ExitCode,
    create_command_group,
    format_option,
    reason_option,
    repeatable_option,
)
from ledger.cli.completion import FILES, create_run_completer
from ledger.runners.cli.completion import CONDITIONS, SEEDS, STUDY_FILES, TASKS, create_step_completer

if TYPE_CHECKING:
    from ledger.runners.results import ExecResult

# A shell reports a process that a signal ended as this plus the signal's number.
_SIGNAL_EXIT_CODE_BASE = 128

_STUDY_ARGUMENT = click.argument("study", type=click.Path(), shell_complete=STUDY_FILES)
_COMMAND_ARGUMENT = click.argument("command", nargs=-1, required=True, shell_complete=FILES)
_REASON_OPTION = reason_option("The reason, which tables quote.")
_STAGES = create_step_completer("stage")


@create_command_group
def main() -> None:
    """Run a study's gates and stages, each only when the evidence that it needs is in the ledger.

    STUDY is a study file or its directory. `ledger` shows runs and tables.

    Exit codes: 0 success, 1 a run failed, 2 bad input, 3 refused.
    """


@main.command("init", context_settings={"allow_interspersed_args": False})
@click.option("--name", help="The study's name.  [default: the file's or the directory's name]")
@click.option("--output", default="study.toml", show_default=True, type=click.Path(), help="The file to write.")
@_COMMAND_ARGUMENT
def init_study(command: tuple[str, ...], name: str | None, output: str) -> None:
    """Write a study for a COMMAND that already trains. Nothing is run.

    If `runner exec` has recorded the same command, its checkpoint and metrics are filled in too.
    """
    from ledger.runners import api

    api.init_study(command, output=output, name=name)


@main.command("launch")
@_STUDY_ARGUMENT
@click.argument("step", required=False, shell_complete=create_step_completer("gate", "stage"))
@click.option(
    "--seed", "seeds", type=int, metavar="N", multiple=True, shell_complete=SEEDS, help="Only this seed. Repeatable."
)
@repeatable_option("--condition", "conditions", complete=CONDITIONS, help="Only this condition.")
@repeatable_option("--task", "tasks", complete=TASKS, help="Only this task.")
@click.option("--jobs", type=click.IntRange(min=1), default=1, show_default=True, help="The number of concurrent runs.")
@click.option("--frozen", is_flag=True, help="Use the frozen source, and ignore later edits.")
@click.option("--dry-run", is_flag=True, help="List what would run, but start and record nothing.")
@click.option("--on", type=click.Choice(["slurm"]), help="Submit the cells as jobs, and return at once.")
def launch_study(
    study: str,
    step: str | None,
    seeds: tuple[int, ...],
    conditions: tuple[str, ...],
    tasks: tuple[str, ...],
    jobs: int,
    frozen: bool,
    dry_run: bool,
    on: Literal["slurm"] | None,
) -> None:
    """Run all that is outstanding and print the tables; or run one STEP, or refuse."""
    from ledger.runners import api
    from ledger.runners.cli import output

    try:
        result = api.launch_study(
            study,
            step,
            seeds=seeds or None,
            conditions=conditions or None,
            tasks=tasks or None,
            jobs=jobs,
            frozen=frozen,
            dry_run=dry_run,
            on=on,
        )
    except api.Interrupted as interruption:
        assert isinstance(interruption.result, api.LaunchResult)
        output.print_deviations(interruption.result)
        sys.exit(_SIGNAL_EXIT_CODE_BASE + interruption.signal_number)
    if dry_run:
        output.print_dry_run(result)
    elif on:
        output.print_submissions(result)
    else:
        output.print_deviations(result)
        if step is None:
            output.print_tables(result)
    sys.exit(ExitCode.SUCCESS if result.ok else ExitCode.FAILURE)


@main.command("job", hidden=True)
@click.argument("spec", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("index", type=click.IntRange(min=0))
def run_slurm_job(spec: Path, index: int) -> None:
    """Run the cell at INDEX of the array SPEC that `launch --on slurm` wrote."""
    from ledger.runners.scheduling.slurm.job import run_job

    result = run_job(spec, index)
    if result.received_signal:
        sys.exit(_SIGNAL_EXIT_CODE_BASE + result.received_signal)
    sys.exit(ExitCode.SUCCESS if result.ok else ExitCode.FAILURE)


@main.command("status")
@_STUDY_ARGUMENT
@format_option(*ROW_FORMATS)
@click.option("--watch", is_flag=True, help="Follow the study live, with each running cell's latest metrics.")
def show_status(study: str, output_format: str, watch: bool) -> None:
    """Show each cell's status, such as completed, failed, stale or blocked, and why."""
    from ledger.runners import api
    from ledger.runners.cli import output

    if watch:
        from ledger.runners.cli.watch import watch_study

        watch_study(study, output_format)
    else:
        output.print_status(api.get_status(study), output_format)


@main.command("freeze")
@_STUDY_ARGUMENT
@click.option("--reason", help="Why the study changes. Tables quote it.")
@repeatable_option("--keep", metavar="STAGE", complete=_STAGES, help="Keep this stage's runs, on their own source.")
@repeatable_option("--unkeep", metavar="STAGE", complete=_STAGES, help="Run a kept stage again, on the current source.")
@click.option("--dry-run", is_flag=True, help="Show what would run again, and record nothing.")
def freeze_study(study: str, reason: str | None, keep: tuple[str, ...], unkeep: tuple[str, ...], dry_run: bool) -> None:
    """Open a new version of a locked study. Evidence with an unchanged key carries over."""
    from ledger.runners import api
    from ledger.runners.cli import output

    result = api.freeze_study(study, reason, keep=keep, unkeep=unkeep, dry_run=dry_run)
    if result.is_new_version:
        output.print_new_version(result, dry_run=dry_run)


@main.command("retry")
@click.argument("run", shell_complete=create_run_completer("failed"))
@_REASON_OPTION
def retry_run(run: str, reason: str) -> None:
    """Reopen the cell of a failed RUN. The next launch runs it."""
    from ledger.runners import api

    api.retry_run(run, reason)


@main.command("abandon")
@click.argument("run", shell_complete=create_run_completer("running", "lost"))
@_REASON_OPTION
def abandon_run(run: str, reason: str) -> None:
    """Declare lost a RUN whose launcher was killed, or whose host is gone."""
    from ledger.runners import api

    api.abandon_run(run, reason)


@main.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--name", help="The run's name.  [default: the script's name]")
@repeatable_option(
    "--report", "reports", metavar="PATTERN", complete=FILES, help="JSON files of metrics, if not metrics.json."
)
@_COMMAND_ARGUMENT
def execute_command(command: tuple[str, ...], name: str | None, reports: tuple[str, ...]) -> None:
    """Record any COMMAND in place, as an exploratory run, and exit with its code."""
    from ledger.runners import api
    from ledger.store.kinds import RunStatus

    try:
        result = api.execute_command(command, name=name, reports=reports)
    except api.Interrupted as interruption:
        assert isinstance(interruption.result, api.ExecResult)
        result = interruption.result
        # A signal that arrived after the command had ended does not replace the command's exit code.
        if result.status == RunStatus.INTERRUPTED:
            sys.exit(_SIGNAL_EXIT_CODE_BASE + interruption.signal_number)
    sys.exit(_get_shell_exit_code(result))


def _get_shell_exit_code(result: ExecResult) -> int:
    """Return the command's exit code as a shell would report it, or 1 if it exited with 0 and the run still failed."""
    if result.exit_code < 0:
        return _SIGNAL_EXIT_CODE_BASE - result.exit_code
    return result.exit_code or (ExitCode.SUCCESS if result.ok else ExitCode.FAILURE)
