"""`ledger table --sql`: one query that computes a table's numbers from `ledger.duckdb`, in any DuckDB client."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping

from ledger.errors import BadInput, Diagnostic, join_truncated
from ledger.query.database import quote_literal
from ledger.query.views import read_view_sql
from ledger.store.layout import Store
from ledger.study.table_plan import ROW_LAYOUTS
from ledger.tables.aggregates import IMPROVEMENT_STATISTIC
from ledger.tables.fetch import TableOptions
from ledger.tables.kinds import Layout
from ledger.tables.plans import TablePlan, open_study_database
from ledger.tables.user_queries import build_restricted_views, wrap_as_subquery

# These views are inlined as CTEs, so that the query shows how each number derives from the cells and their runs.
_SUMMARY_VIEWS = ("table_values", "table_checks", "table_seeds", "table_rows", "table_metrics")
_SCORE_VIEWS = ("score_conditions", "score_aggregates", "score_improvements")

_SUMMARY_TEMPLATE = """select
    r.table_name, r.condition, r.task, r.planned, r.completed, r.succeeded, r.verdict, r.post_hoc, r.first_verdict,
    m.expression as metric, m.n, m.mean, m.sd, m.median, m.min, m.max, m.per_seed,
    (
        select list({{'kind': kind, 'name': name, 'count': count, 'planned': planned}} order by kind, tally_index, name)
        from table_tallies as t
        where t.freeze_id = r.freeze_id and t.table_name = r.table_name
            and t.condition is not distinct from r.condition and t.task is not distinct from r.task
    ) as tallies
from table_rows as r
left join table_metrics as m
    on m.freeze_id = r.freeze_id and m.table_name = r.table_name
    and m.condition is not distinct from r.condition and m.task is not distinct from r.task
where r.is_current and r.study = {study} and r.table_name in ({table_names})
order by r.table_name, r.position, m.term_index"""

_AGGREGATES_TEMPLATE = """select * exclude (metric_index, position, statistic_index) from (
    select
        table_name, metric, condition, statistic, value, n, planned, tasks, metric_index, position, statistic_index
    from score_aggregates
    where {table_filter}
    union all by name
    select table_name, metric, condition, '{improvement}' as statistic, versus, value, n, tasks, metric_index
    from score_improvements
    where {table_filter}
)
order by table_name, metric_index, position, statistic_index, condition, versus"""

_TRACE_TEMPLATE = """select * exclude (freeze_id, position) from table_traces
where freeze_id in ({current_freeze}) and table_name in ({table_names})
order by table_name, condition, task, position"""


def build_study_sql(store: Store, partition: str, table_name: str | None, options: TableOptions) -> str | None:
    """Return the script for `table_name`, or else all tables, of the study in `partition`, or None if it has none.

    Raise `BadInput` if the table is unknown, or if several tables cannot share one query.
    """
    with open_study_database(store, partition, table_name, at=options.at, query=options.query) as (database, _, plans):
        if not plans:
            return None
        layouts = {_get_query_layout(plan, options) for plan in plans}
        if len(plans) > 1 and (len(layouts) > 1 or Layout.QUERY in layouts):
            hint = f"name one: {join_truncated(plan.table_name for plan in plans)}"
            raise BadInput(
                Diagnostic("one query cannot compute these tables", "their rows have different columns", hint)
            )
        [layout] = layouts
        if layout != Layout.QUERY:
            return _format_script(_build_layout_query(layout, plans))
        [plan] = plans
        assert plan.query is not None
        views = build_restricted_views(database, plan)
        return _format_script(_prepend_ctes(views, wrap_as_subquery(plan.table_name, plan.query)))


def build_imported_sql(name: str, metric_name: str | None) -> str:
    """Return the script for `metric_name`, or else every metric, of the scores imported as `name`."""
    table_filter = f"source_id in (select source_id from imported_scores where name = {quote_literal(name)})"
    if metric_name:
        table_filter += f" and table_name = {quote_literal(metric_name)}"
    return _format_script(_build_aggregates_query(table_filter))


def _get_query_layout(plan: TablePlan, options: TableOptions) -> str:
    """Return the table's layout, where `mean` stands for all of `ROW_LAYOUTS`, which share one query."""
    layout = plan.resolve_layout(options.layout)
    return Layout.MEAN if layout in ROW_LAYOUTS else layout


def _build_layout_query(layout: str, plans: list[TablePlan]) -> str:
    study = quote_literal(plans[0].study)
    table_names = ", ".join(quote_literal(plan.table_name) for plan in plans)
    current_freeze = f"select freeze_id from versions where is_current and study = {study}"
    if layout == Layout.AGGREGATES:
        return _build_aggregates_query(f"source_id in ({current_freeze}) and table_name in ({table_names})")
    if layout == Layout.TRACE:
        return _TRACE_TEMPLATE.format(current_freeze=current_freeze, table_names=table_names)
    return _inline_views(_SUMMARY_VIEWS, _SUMMARY_TEMPLATE.format(study=study, table_names=table_names))


def _build_aggregates_query(table_filter: str) -> str:
    query = _AGGREGATES_TEMPLATE.format(table_filter=table_filter, improvement=IMPROVEMENT_STATISTIC)
    return "-- The intervals are resampled in NumPy, and are not here.\n" + _inline_views(_SCORE_VIEWS, query)


def _inline_views(view_names: Iterable[str], query: str) -> str:
    return _prepend_ctes({name: read_view_sql(name) for name in view_names}, query)


def _prepend_ctes(sql_by_name: Mapping[str, str], query: str) -> str:
    if not sql_by_name:
        return query
    ctes = ",\n".join(f"{name} as (\n{textwrap.indent(sql.strip(), '    ')}\n)" for name, sql in sql_by_name.items())
    return f"with\n{ctes}\n{query}"


def _format_script(query: str) -> str:
    return f"-- For ledger.duckdb, once `ledger refresh` has brought it up to date.\n{query};\n"
