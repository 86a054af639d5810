"""Opens a database over one study, and reads the declarations of its tables."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from ledger.errors import BadInput, Diagnostic, suggest_choice
from ledger.query.database import Database, quote_literal
from ledger.store.events import Freeze
from ledger.store.kinds import EventKind
from ledger.store.layout import PLANS_PARTITION, Store
from ledger.store.record import StreamRecord
from ledger.tables.kinds import Layout
from ledger.tables.state import LedgerState


class TablePlan(NamedTuple):
    """The declaration of one table of a study's current version. Its fields are columns of the view `table_plans`."""

    freeze_id: str
    partition_id: str
    study: str
    version: int
    table_name: str
    table_kind: str
    stage: str | None
    layout: str | None
    query: str | None
    proxies: list[str]

    @property
    def sql_filter(self) -> str:
        """The SQL condition that selects this table's rows from a `table_` view."""
        return f"freeze_id = {quote_literal(self.freeze_id)} and table_name = {quote_literal(self.table_name)}"

    def resolve_layout(self, requested_layout: str | None) -> str:
        """Return `requested_layout`, or else the declared one. The only other layout of a query is its trace."""
        if self.query is not None and requested_layout != Layout.TRACE:
            return Layout.QUERY
        return requested_layout or self.layout or Layout.MEAN


class StudyDatabase(NamedTuple):
    """A database over one study, its ledger state, and the plans of the selected tables."""

    database: Database
    ledger_state: str
    plans: list[TablePlan]


@contextmanager
def open_study_database(
    store: Store, partition: str, table_name: str | None, *, at: str | None, query: str | None
) -> Iterator[StudyDatabase]:
    """Open the study in `partition` as of the ledger state `at`, and select `table_name`, or else all tables.

    With `query`, `table_name` is a table that is not frozen with the study. Raise `BadInput` if `table_name` or `at`
    is unknown.
    """
    state = create_study_state(partition, at)
    with Database(store, partition=partition, stream_filter=state.filter_streams) as database:
        database.load_views(["table_plans", "summaries", "planned_cells"])
        database.query_internal(f"delete from table_plans where partition_id != {quote_literal(partition)}")
        current_filter = f"is_current and partition_id = {quote_literal(partition)}"
        if query is not None:
            _insert_query_plan(database, current_filter, str(table_name), query)
        result = database.query_internal(
            f"select {', '.join(TablePlan._fields)} from table_plans where {current_filter} order by position"
        )
        plans = [TablePlan(*row) for row in result.rows]
        selected_plans = [plan for plan in plans if table_name in (None, plan.table_name)]
        if table_name is not None and not selected_plans:
            suggestion = suggest_choice(table_name, (plan.table_name for plan in plans))
            raise BadInput(Diagnostic(f"the study has no table '{table_name}'", suggestion))
        yield StudyDatabase(database, state.name, selected_plans)


def create_study_state(partition: str, at: str | None) -> LedgerState:
    """Return the ledger state `at`, or else the current one, of the study in `partition`."""
    return LedgerState(partial(_is_in_study_state, partition), at)


def _is_in_study_state(partition: str, stream: StreamRecord) -> bool:
    if stream.partition == PLANS_PARTITION:
        freeze = stream.get_opening(Freeze)
        return freeze is not None and freeze.partition == partition
    return stream.kind != EventKind.REFUSAL


def _insert_query_plan(database: Database, current_filter: str, table_name: str, query: str) -> None:
    """Add a plan for `query`, with a NULL `position`, which replaces any frozen table named `table_name`.

    Study-wide declarations are the same in all of the study's tables, so they are copied from any one.
    """
    database.query_internal(
        f"""insert into table_plans by name
        select
            v.freeze_id, v.partition_id, v.study, v.version, v.is_current, {quote_literal(table_name)} as table_name,
            {quote_literal(query)} as query,
            if((content ->> 'exploratory') = 'true', 'exploratory', 'main') as table_kind,
            coalesce(deviations, (content -> 'deviations')::varchar[], []) as deviations,
            coalesce(proxies, []) as proxies,
            coalesce(diagnostic_conditions, []) as diagnostic_conditions
        from (from versions where {current_filter}) as v
        join grid_blobs on grid_blobs.hash = v.grid
        left join table_plans as t using (freeze_id)
        limit 1"""
    )
    database.query_internal(
        f"delete from table_plans where table_name = {quote_literal(table_name)} and position is not null"
    )
