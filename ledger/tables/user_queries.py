"""Runs a user's `.sql` table in a sandbox. It may come from a pulled ledger, so it can access no file."""

from __future__ import annotations

import re
import threading

import duckdb

from ledger.errors import BadInput, Diagnostic
from ledger.query.database import Database, QueryResult, fetch_rows, format_query_error, quote_literal
from ledger.query.rendering import deduplicate_column_names
from ledger.study.table_plan import TableKind
from ledger.tables.plans import TablePlan

MAX_ROWS = 100_000
TIMEOUT_SECONDS = 60

_CELL_VIEWS = ("cells", "cell_results")
_RUN_VIEWS = ("runs", "metrics", "results", "texts", "checks", "artifacts", "curriculum_phases", "curriculum_changes")
_METRIC_VIEWS = ("cell_results", "metrics", "results", "texts")


def build_restricted_views(database: Database, plan: TablePlan) -> dict[str, str]:
    """Return SQL for each view that the query of `plan` names, restricted to the table's cells and completed runs.

    A main table's views also omit the study's proxy metrics.
    """
    assert plan.query is not None
    [(conditions, tasks)] = database.query_internal(
        f"""select list(distinct condition order by condition), list(distinct task order by task) from table_seeds
        where {plan.sql_filter}"""
    ).rows
    cell_filter = (
        f"study = {quote_literal(plan.study)} and kind = 'stage' "
        f"and {_format_axis_filter('condition', conditions)} and {_format_axis_filter('task', tasks)}"
    )
    run_filter = f"run_id in (select run_id from main.cells where {cell_filter} and status = 'completed')"
    hidden_metrics = plan.proxies if plan.table_kind == TableKind.MAIN else []
    identifiers = set(re.findall(r"\w+", plan.query.lower()))
    views = {}
    for name in (*_CELL_VIEWS, *_RUN_VIEWS):
        if name not in identifiers:
            continue
        views[name] = f"from main.{name} where {cell_filter if name in _CELL_VIEWS else run_filter}"
        if hidden_metrics and name in _METRIC_VIEWS:
            views[name] += f" and name not in ({', '.join(map(quote_literal, hidden_metrics))})"
    return views


def wrap_as_subquery(table_name: str, query: str) -> str:
    """Return `query` in parentheses and without trailing semicolons, so that it can only parse as one select.

    Raise `BadInput` if it has more than one statement.
    """
    encoded_query = query.encode()
    token_offsets = [offset for offset, token_type in duckdb.tokenize(query) if token_type.name != "comment"]
    while token_offsets and encoded_query.startswith(b";", token_offsets[-1]):
        encoded_query = encoded_query[: token_offsets.pop()]
    if any(encoded_query.startswith(b";", offset) for offset in token_offsets):
        raise BadInput(Diagnostic(f"table {table_name} has more than one statement", hint="write it as one select"))
    return f"from (\n{encoded_query.decode()}\n)"


def run_user_query(database: Database, table_name: str, query: str, views: dict[str, str]) -> QueryResult:
    """Return the result of `query` over `views` alone. `database` cannot be used afterwards.

    Raise `BadInput` if the query fails, or exceeds `TIMEOUT_SECONDS` or `MAX_ROWS`.
    """
    statement = wrap_as_subquery(table_name, query)
    _enter_sandbox(database, views)
    timer = threading.Timer(TIMEOUT_SECONDS, database.connection.interrupt)
    timer.start()
    try:
        result = fetch_rows(database.connection.sql(statement).limit(MAX_ROWS + 1))
    except duckdb.Error as error:
        cause = format_query_error(error) if timer.is_alive() else f"it ran for over {TIMEOUT_SECONDS} s"
        hint = f"write one select over: {', '.join(_CELL_VIEWS + _RUN_VIEWS)}\ntry it: ledger table STUDY --query FILE"
        raise BadInput(Diagnostic(f"the query of table {table_name} failed", cause, hint)) from None
    finally:
        timer.cancel()
    if len(result.rows) > MAX_ROWS:
        hint = "aggregate them, or use `ledger sql`"
        raise BadInput(Diagnostic(f"table {table_name} has over {MAX_ROWS:,} rows", hint=hint))
    return QueryResult(deduplicate_column_names(result.columns), result.rows)


def _format_axis_filter(axis: str, values: list[str | None] | None) -> str:
    literals = [quote_literal(value) for value in values or [] if value is not None]
    return f"({axis} is null or {axis} in ({', '.join(literals)}))" if literals else f"{axis} is null"


def _enter_sandbox(database: Database, views: dict[str, str]) -> None:
    """Replace the content of `database` by `views`, and permanently disable its access to files."""
    database.load_views(["cells", *views])
    database.connection.execute("attach ':memory:' as sandbox")
    for name, view_sql in views.items():
        database.query_internal(f"create table sandbox.{name} as {view_sql}")
    database.connection.execute("use sandbox; detach memory")
    database.connection.execute("set enable_external_access = false; set lock_configuration = true")
