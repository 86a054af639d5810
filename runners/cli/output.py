"""Prints the results of the `runner` commands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import click

from ledger.cli.common import write_stdout
from ledger.errors import escape_control_characters, join_lines_truncated
from ledger.runners.results import CellOutcome, FreezeResult, LaunchResult, OutcomeStatus, StudyStatus

LAUNCH_REFUSAL_LABEL = "a launch would be refused"

_STATUS_COLUMNS = ("step", "kind", "condition", "task", "seed", "status", "attempts", "run_id", "why")


def print_dry_run(result: LaunchResult) -> None:
    """Print each cell that a launch would run or wait for."""
    lines = []
    for cell in result.outstanding_cells:
        action = "wait for" if cell.status == OutcomeStatus.RUNNING else "run"
        lines.append(f"would {action} {cell.label}")
    _print_lines(lines)


def print_submissions(result: LaunchResult) -> None:
    """Print each job array that a launch submitted."""
    _print_lines(
        f"submitted {submission.step}: {_format_cell_count(len(submission.cell_keys))}, job {submission.job_id}"
        for submission in result.submissions
    )


def print_deviations(result: LaunchResult) -> None:
    """Print the deviations that no table of the launched study shows."""
    write_stdout(_format_deviations(result.deviations))


def print_tables(result: LaunchResult) -> None:
    """Print the launched study's tables, if it has any."""
    if not result.has_tables:
        return
    from ledger.tables.fetch import fetch_study_tables
    from ledger.tables.printing import format_tables

    write_stdout(format_tables("table", fetch_study_tables(result.store, result.partition)))


def print_new_version(result: FreezeResult, *, dry_run: bool) -> None:
    """Print what a new version changes, keeps, carries over and leaves to run."""
    action = "would open" if dry_run else "opened"
    lines = [f"{action} version {result.version} of {result.study}"]
    lines += (f"changed: {line}" for line in join_lines_truncated(result.changes).splitlines())
    for kept in result.kept_stages:
        lines.append(f"kept on version {kept.version}'s source: {kept.stage} {kept.condition or ''}")
    for step_name, count in Counter(cell.step for cell in result.carried_over_cells).items():
        lines.append(f"carries over: {step_name} ({_format_cell_count(count)})")
    lines += (f"to run: {cell.label}" for cell in result.outstanding_cells)
    _print_lines(line.rstrip() for line in lines)


def print_status(status: StudyStatus, output_format: str) -> None:
    """Print a row for each cell. In any format but `table`, everything else goes to stderr."""
    from ledger.query.rendering import format_rows

    is_table = output_format == "table"
    rows = []
    for cell in status.cells:
        run_id = cell.run_id[:8] if is_table and cell.run_id else cell.run_id
        coordinates = (cell.condition, cell.task, cell.seed)
        rows.append(
            (cell.step, str(cell.kind), *coordinates, str(cell.status), cell.attempt_count, run_id, cell.reason)
        )
    if is_table:
        write_stdout(f"{format_status_heading(status)}\n")
    write_stdout(format_rows(output_format, _STATUS_COLUMNS, rows))
    click.echo(_format_deviations(status.deviations), nl=False, err=not is_table)
    for diagnostic in status.diagnostics:
        click.echo(diagnostic.render(LAUNCH_REFUSAL_LABEL), err=not is_table)


def format_status_heading(status: StudyStatus) -> str:
    """Return one line with the study's name, version, lock and status counts."""
    name = escape_control_characters(status.study)
    lock = "locked" if status.is_locked else "not locked yet"
    return f"{name}, version {status.version} ({lock}): {format_status_counts(status.cells)}"


def format_status_counts(cells: Iterable[CellOutcome]) -> str:
    """Return how many of `cells` have each status, such as `4 completed, 1 failed`."""
    return ", ".join(f"{count} {status}" for status, count in Counter(cell.status for cell in cells).items())


def _format_cell_count(count: int) -> str:
    return "1 cell" if count == 1 else f"{count} cells"


def _format_deviations(deviations: list[str]) -> str:
    return "".join(f"deviation: {escape_control_characters(deviation)}\n" for deviation in deviations)


def _print_lines(lines: Iterable[str]) -> None:
    write_stdout("".join(f"{escape_control_characters(line)}\n" for line in lines))
