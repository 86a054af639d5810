"""Commands that print and check a study's tables, and that demote a condition in them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ledger.api import tables as api
from ledger.cli.common import ROW_FORMATS, format_option, reason_option, write_stdout
from ledger.cli.completion import STUDIES, STUDIES_AND_SCORES, TABLES, create_axis_completer
from ledger.errors import BadInput, Diagnostic, LedgerError, logger
from ledger.study.table_plan import DEFAULT_RESAMPLES, LAYOUTS, MAX_RESAMPLES

if TYPE_CHECKING:
    from ledger.tables.check import TableCheckResult

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("name", shell_complete=STUDIES_AND_SCORES)
@click.argument("table", required=False, shell_complete=TABLES)
@format_option(*ROW_FORMATS, "latex")
@click.option(
    "--show",
    "layout",
    type=click.Choice(LAYOUTS, case_sensitive=False),
    help="The layout of the rows.  [default: the table's `show`, or mean]",
)
@click.option("--hide", metavar="COLUMN", multiple=True, help="Omit it; `n` where no seed is missing. Repeatable.")
@click.option("--query", type=_EXISTING_FILE, help="Compute the table from this .sql file, which is not in the study.")
@click.option("--at", metavar="STATE", help="As it was at the ledger state that a printed table names.")
@click.option("--check", type=_EXISTING_FILE, help="Exit 1 if a table in this file no longer matches.")
@click.option("--sql", is_flag=True, help="Print a query that gives the same numbers from ledger.duckdb.")
@click.option(
    "--resamples",
    type=click.IntRange(1, MAX_RESAMPLES),
    default=DEFAULT_RESAMPLES,
    show_default=True,
    help="The number of bootstrap resamples for the aggregates' intervals.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, api.MAX_BOOTSTRAP_SEED),
    default=0,
    show_default=True,
    help="The bootstrap's random seed.",
)
def table(
    name: str,
    table: str | None,
    output_format: str,
    layout: str | None,
    hide: tuple[str, ...],
    query: Path | None,
    at: str | None,
    check: Path | None,
    sql: bool,
    resamples: int,
    seed: int,
) -> None:
    """Print the tables of the study called NAME, or one TABLE, over the cells that were planned.

    NAME may also be a file of scores that was imported, whose tables are its metrics.
    """
    if sql and (check or at is not None):
        cause = "ledger.duckdb contains only the current state of the ledger"
        raise BadInput(Diagnostic("--sql cannot be combined with --at or --check", cause, "give one of them"))
    if check:
        _report_check(api.check_table(name, check, table, at=at, query_file=query, resamples=resamples, seed=seed))
    elif sql:
        write_stdout(api.get_table_sql(name, table, layout=layout, query_file=query))
    else:
        text = api.format_table(
            name,
            table,
            output_format=output_format,
            layout=layout,
            hide=hide,
            at=at,
            query_file=query,
            resamples=resamples,
            seed=seed,
        )
        write_stdout(text)


@click.command()
@click.argument("name", shell_complete=STUDIES)
@click.argument("condition", shell_complete=create_axis_completer("condition"))
@reason_option("What has superseded it. Tables quote it.")
def demote(name: str, condition: str, reason: str) -> None:
    """Mark a CONDITION of the study called NAME as superseded. Its rows go last and are never bold, but they stay."""
    api.demote_condition(name, condition, reason=reason)
    logger.info(f"demoted {condition}; its rows stay in the tables, which give the reason")


def _report_check(result: TableCheckResult) -> None:
    """Log each table that matches, and raise `LedgerError` for the others."""
    for comparison in result.tables:
        if comparison.ok:
            logger.info(f"table {comparison.table} in {result.path} matches the ledger")
            for disclosure in comparison.missing_disclosures:
                logger.info(f"  note: it does not disclose: {disclosure}")
    if not result.ok:
        raise LedgerError(*result.diagnostics)
