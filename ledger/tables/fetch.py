"""Fetches a study's tables. Every number comes from `queries/table_*.sql`."""

from __future__ import annotations

from collections import defaultdict
from itertools import product
from typing import Any, NamedTuple

from ledger.errors import BadInput, Diagnostic
from ledger.query.database import Database, QueryResult
from ledger.store.layout import Store
from ledger.study.checks import AGGREGATES
from ledger.study.table_plan import DEFAULT_RESAMPLES, TableKind
from ledger.tables.aggregates import fetch_aggregates
from ledger.tables.kinds import Layout
from ledger.tables.metric_warnings import warn_about_unreported_metrics
from ledger.tables.plans import TablePlan, create_study_state, open_study_database
from ledger.tables.user_queries import build_restricted_views, run_user_query

_METRIC_FIELDS = "expression, best_mean, best_median, n, mean, sd, median, min, max, per_seed"
_SEED_FIELDS = "label, seed, status, run_id, succeeded, missed, reason, first_failure"
_ROW_FIELDS = (
    *("study", "version", "condition", "task", "planned", "completed", "succeeded", "needed", "verdict"),
    *("post_hoc", "first_verdict", "table_kind", "condition_label", "task_label", "is_diagnostic", "demoted_because"),
)
_RESERVED_KEYS = (*_ROW_FIELDS, "table", "seeds", "disclosures", "tallies", "best_mean", "best_median", "ledger_state")

type JsonRow = dict[str, Any]
"""A row as `--format json` prints it. Its keys depend on the table's metrics or query; see docs/tables.md."""

type _RowKey = tuple[str | None, str | None]
"""A row's condition and task."""


class TableOptions(NamedTuple):
    """The options of `ledger table`. Everything else about a table is frozen with its study."""

    layout: str | None = None
    at: str | None = None
    query: str | None = None
    """The SQL of a table that is not frozen with the study."""
    resamples: int = DEFAULT_RESAMPLES
    seed: int = 0
    hidden_columns: tuple[str, ...] = ()


class Column(NamedTuple):
    """A metric column of a table. `key` is its key in each row."""

    key: str
    label: str
    better: str | None = None
    digits: int | None = None
    is_proxy: bool = False


class SuccessCheck(NamedTuple):
    """A check that a seed must pass, and the name of the part of the task that it belongs to."""

    expression: str
    name: str | None


class PaperTable(NamedTuple):
    """All of a table's data, for any output format."""

    name: str
    study: str
    version: int
    kind: TableKind
    layout: str
    """A value of `Layout`."""
    options: TableOptions
    ledger_state: str
    disclosures: list[str]
    deviations: list[str]
    """Those of `disclosures` that state a deviation, which a saved copy of the table must contain."""
    columns: list[Column]
    success_checks: list[SuccessCheck]
    rows: list[JsonRow]
    """One per condition and task. Empty for a query and for imported scores."""
    details: list[JsonRow]
    """The rows of the aggregates, the trace or the query, if that is the layout."""
    query_columns: list[str]


class _Disclosure(NamedTuple):
    """A row of `table_disclosures`. A `condition` or `task` of None matches all of them."""

    condition: str | None
    task: str | None
    text: str
    is_deviation: bool


def fetch_study_tables(
    store: Store, partition: str, table_name: str | None = None, options: TableOptions | None = None
) -> list[PaperTable]:
    """Return the table `table_name`, or else all tables, of the study in `partition`.

    Raise `BadInput` if the table or the ledger state is unknown, a metric is ambiguous, or a user's query fails.
    """
    options = options or TableOptions()
    with open_study_database(store, partition, table_name, at=options.at, query=options.query) as study:
        study.database.load_views(["table_rows", "table_metrics", "table_tallies", "table_disclosures"])
        tables = [_TableFetcher(study.database, plan, study.ledger_state).fetch_table(options) for plan in study.plans]
        if study.plans:
            warn_about_unreported_metrics(study.database, study.plans)
        return tables


class _DisclosureIndex:
    """Finds the disclosures that apply to a row, without scanning all of them for each row."""

    def __init__(self, disclosures: list[_Disclosure]) -> None:
        self._disclosures = disclosures
        self._indices_by_key: dict[_RowKey, list[int]] = defaultdict(list)
        for index, disclosure in enumerate(disclosures):
            self._indices_by_key[disclosure.condition, disclosure.task].append(index)
        self._conditions = {disclosure.condition for disclosure in disclosures}
        self._tasks = {disclosure.task for disclosure in disclosures}

    def find_texts(self, condition: str | None, task: str | None) -> list[str]:
        """Return the row's disclosures, in order. A row without a `condition` or `task` has those of all of them."""
        conditions = self._conditions if condition is None else {None, condition}
        tasks = self._tasks if task is None else {None, task}
        indices: list[int] = []
        for key in product(conditions, tasks):
            indices += self._indices_by_key.get(key, ())
        return [self._disclosures[index].text for index in sorted(indices)]


class _TableFetcher:
    """Runs the queries for one table."""

    def __init__(self, database: Database, plan: TablePlan, ledger_state: str) -> None:
        self._database = database
        self._plan = plan
        self._ledger_state = ledger_state

    def fetch_table(self, options: TableOptions) -> PaperTable:
        self._require_unambiguous_metrics()
        disclosure_rows = self._select(
            "condition, task, disclosure, is_deviation", "table_disclosures", "position"
        ).rows
        disclosures = [_Disclosure(*row) for row in disclosure_rows]
        terms = self._select("*", "table_terms", "term_index", where="not is_first_version").to_dicts()
        layout = self._plan.resolve_layout(options.layout)
        if layout == Layout.QUERY:
            query_result = self._run_user_query()
            details = query_result.to_dicts()
            query_columns = query_result.columns
        else:
            details = self._fetch_details(layout, options)
            query_columns = []
        return PaperTable(
            name=self._plan.table_name,
            study=self._plan.study,
            version=self._plan.version,
            kind=TableKind(self._plan.table_kind),
            layout=layout,
            options=options,
            ledger_state=self._ledger_state,
            disclosures=list(dict.fromkeys(disclosure.text for disclosure in disclosures)),
            deviations=[disclosure.text for disclosure in disclosures if disclosure.is_deviation],
            columns=[_create_column(term) for term in terms if term["role"] == "column"],
            success_checks=[
                SuccessCheck(term["expression"], term["label"]) for term in terms if term["role"] == "left"
            ],
            rows=self._fetch_rows(_DisclosureIndex(disclosures)),
            details=details,
            query_columns=query_columns,
        )

    def _select(self, fields: str, view: str, order_by: str, *, where: str = "true") -> QueryResult:
        return self._database.query_internal(
            f"select {fields} from {view} where {self._plan.sql_filter} and {where} order by {order_by}"
        )

    def _select_by_row(self, fields: str, view: str, order_by: str) -> dict[_RowKey, list[JsonRow]]:
        items_by_row = defaultdict(list)
        for item in self._select(f"condition, task, {fields}", view, order_by).to_dicts():
            row_key = (item.pop("condition"), item.pop("task"))
            items_by_row[row_key].append(item)
        return items_by_row

    def _fetch_rows(self, disclosure_index: _DisclosureIndex) -> list[JsonRow]:
        seeds = self._select_by_row(_SEED_FIELDS, "table_seeds", "position")
        tallies = self._select_by_row("kind, name, count, planned", "table_tallies", "kind, tally_index, name")
        metrics = self._select_by_row(_METRIC_FIELDS, "table_metrics", "term_index")
        rows = []
        for row in self._select(", ".join(_ROW_FIELDS), "table_rows", "position").to_dicts():
            row_key = (row["condition"], row["task"])
            rows.append(
                {
                    "table": self._plan.table_name,
                    **row,
                    **_build_metric_fields(metrics[row_key]),
                    "seeds": seeds[row_key],
                    "tallies": tallies[row_key],
                    "disclosures": disclosure_index.find_texts(*row_key),
                    "ledger_state": self._ledger_state,
                }
            )
        return rows

    def _fetch_details(self, layout: str, options: TableOptions) -> list[JsonRow]:
        if layout == Layout.AGGREGATES:
            plan = self._plan
            return fetch_aggregates(self._database, plan.freeze_id, plan.table_name, options.resamples, options.seed)
        if layout == Layout.TRACE:
            fields = "* exclude (freeze_id, table_name, position)"
            return self._select(fields, "table_traces", "condition, task, position").to_dicts()
        return []

    def _run_user_query(self) -> QueryResult:
        """Run the table's query in a database of its own, at the same ledger state."""
        plan = self._plan
        assert plan.query is not None
        views = build_restricted_views(self._database, plan)
        state = create_study_state(plan.partition_id, self._ledger_state)
        with Database(self._database.store, partition=plan.partition_id, stream_filter=state.filter_streams) as sandbox:
            return run_user_query(sandbox, plan.table_name, plan.query, views)

    def _require_unambiguous_metrics(self) -> None:
        """Raise `BadInput` if the table names a metric without an aggregate, and a run reported it more than once."""
        ambiguous_values = self._select(
            "metric, run_id, ambiguous_count",
            "table_values",
            "term_index, run_id",
            where="ambiguous_count > 1 and not is_first_version",
        )
        diagnostics = {}
        for metric, run_id, value_count in ambiguous_values.rows:
            alternatives = ", ".join(f"{aggregate}({metric})" for aggregate in AGGREGATES)
            diagnostics[metric] = Diagnostic(
                f"table {self._plan.table_name} cannot tell which value of '{metric}' is meant",
                f"run {run_id[:8]} reported it {value_count} times",
                f"in the study file, write one of: {alternatives}\n"
                "then `runner freeze STUDY --reason TEXT`; no run is repeated",
            )
        if diagnostics:
            raise BadInput(*diagnostics.values())


def _create_column(term: dict[str, Any]) -> Column:
    key = _get_metric_key(term["expression"])
    return Column(key, term["label"] or key.replace("`", ""), term["better"], term["digits"], term["is_proxy"])


def _build_metric_fields(metrics: list[JsonRow]) -> JsonRow:
    """Return a row's statistics by metric, and under `best_mean` and `best_median` the metrics in which it is best."""
    statistics_by_key = {}
    for metric in metrics:
        key = _get_metric_key(metric.pop("expression"))
        statistics_by_key[key] = metric
    best_keys: dict[str, list[str]] = {"best_mean": [], "best_median": []}
    for key, statistics in statistics_by_key.items():
        for field, keys in best_keys.items():
            if statistics.pop(field):
                keys.append(key)
    return {**statistics_by_key, **best_keys}


def _get_metric_key(expression: str) -> str:
    """Return the key of a metric column in a row. A name that a row already uses becomes `last(NAME)`."""
    return f"last({expression})" if expression in _RESERVED_KEYS else expression
