"""Commands that query runs and restore what they recorded."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from ledger.api import runs as api
from ledger.cli.common import ROW_FORMATS, ExitCode, format_option, write_stdout
from ledger.cli.completion import RUNS, STUDIES
from ledger.errors import join_truncated, logger
from ledger.query.rendering import OutputFormat, format_strict_json
from ledger.query.run_list import LISTED_STATUSES, build_runs_query
from ledger.store.layout import Store


# A query may start with an SQL comment, which looks like an option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("query")
@format_option(*ROW_FORMATS)
def sql(query: str, output_format: str) -> None:
    """Run a DuckDB QUERY over the views, which include unfinished runs. `-` reads it from stdin."""
    from ledger.query.output import write_query_result

    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    write_query_result(Store.find(), query, output_format, write_stdout)


@click.command()
@click.option("--study", metavar="NAME", shell_complete=STUDIES, help="Only this study's runs.")
@click.option("--status", type=click.Choice(LISTED_STATUSES, case_sensitive=False), help="Only runs with this status.")
@format_option(*ROW_FORMATS)
def runs(study: str | None, status: str | None, output_format: str) -> None:
    """List the runs, oldest first."""
    from ledger.query.output import write_query_result

    store = Store.find()
    query = build_runs_query(store, study, status, brief=output_format == OutputFormat.TEXT)
    write_query_result(store, query, output_format, write_stdout)


@click.command()
@click.argument("run", shell_complete=RUNS)
@click.option("--log", is_flag=True, help="Print the command's output instead.")
@format_option("table", "json")
def show(run: str, log: bool, output_format: str) -> None:
    """Show one RUN, given by its name or a prefix of its id."""
    if log:
        write_stdout(api.read_log(run))
    elif output_format == OutputFormat.JSON:
        write_stdout(format_strict_json(api.get_run(run).to_json()))
    else:
        from ledger.query.run_rendering import format_run_details

        write_stdout(format_run_details(api.get_run(run)))


@click.command()
@click.argument("before", metavar="RUN", shell_complete=RUNS)
@click.argument("after", metavar="RUN", shell_complete=RUNS)
@format_option("table", "json")
def diff(before: str, after: str, output_format: str) -> None:
    """Compare two runs' source, command, config, inputs and environment."""
    from ledger.query.run_rendering import format_run_diff

    run_diff = api.diff_runs(before, after)
    if output_format == OutputFormat.JSON:
        write_stdout(format_strict_json(run_diff._asdict()))
    else:
        write_stdout(format_run_diff(run_diff))


@click.command()
@click.argument("run", shell_complete=RUNS)
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--editable", metavar="NAME", help="Restore this editable install of the run instead.")
def restore(run: str, directory: Path, editable: str | None) -> None:
    """Restore the exact source of a RUN into a new directory. Exits 1 if any file is not exact."""
    result = api.restore_source(run, directory, editable=editable)
    if result.is_attached:
        logger.info("note: this source was supplied afterwards, not recorded with the run")
    logger.info(f"restored {result.exact_file_count} files exactly in {directory}")
    for description in result.inexact_files:
        logger.info(f"not exact: {description}")
    if result.editables and not editable:
        names = join_truncated(result.editables)
        logger.info(f"it also ran these editable installs, which --editable NAME restores: {names}")
    if result.input_paths:
        logger.info(f"its inputs were hashed, not stored: {join_truncated(result.input_paths)}")
    sys.exit(ExitCode.SUCCESS if result.ok else ExitCode.FAILURE)


@click.command()
@click.argument("blake3", metavar="HASH")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def get(blake3: str, file: Path) -> None:
    """Copy a stored file, such as a checkpoint, to FILE. HASH may be a unique prefix."""
    api.restore_file(blake3, file)


@click.command()
def refresh() -> None:
    """Bring ledger.duckdb up to date now. It is otherwise refreshed in the background after each run."""
    api.refresh_database()
