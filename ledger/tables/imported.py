"""Fetches the tables of an imported file of scores: one per metric, aggregated over the file's tasks."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from ledger.errors import BadInput, Diagnostic, suggest_choice
from ledger.query.database import Database, quote_literal
from ledger.store.events import ImportedScores
from ledger.store.layout import MAINTENANCE_PARTITION, Store
from ledger.store.record import StreamRecord
from ledger.study.table_plan import TableKind
from ledger.tables.aggregates import fetch_aggregates
from ledger.tables.fetch import Column, PaperTable, TableOptions
from ledger.tables.kinds import Layout
from ledger.tables.state import LedgerState

# `ledger table --check` looks for these texts in saved tables, so their wording is data.
_IMPORT_DISCLOSURE = "imported from {} ({}): this ledger ran none of it, and cannot tell whether runs were left out"
_REPLACEMENT_DISCLOSURE = "it replaces {} earlier import of other scores"


class _ImportedMetric(NamedTuple):
    source_id: str
    version: int
    file_name: str
    blake3: str
    name: str
    better: str | None


def fetch_imported_tables(store: Store, name: str, metric_name: str | None, options: TableOptions) -> list[PaperTable]:
    """Return the table of `metric_name`, or else of every metric, of the scores imported as `name`.

    Raise `BadInput` if there is no such metric, or if `options` has a query or a layout other than `aggregates`.
    """
    if options.layout not in (None, Layout.AGGREGATES) or options.query is not None:
        hint = f'--show aggregates, or: ledger sql "from imported_scores where name = {quote_literal(name)}"'
        raise BadInput(Diagnostic(f"{name} was imported", "it has scores, and no plan, runs or verdicts", hint))
    state = LedgerState(partial(_is_import_named, name), options.at)
    with Database(store, partition=MAINTENANCE_PARTITION, stream_filter=state.filter_streams) as database:
        database.load_views(["imported_scores"])
        database.query_internal(f"delete from imported_scores where name != {quote_literal(name)}")
        result = database.query_internal(
            """select source_id, version, file, blake3, metric, better from imported_scores
            group by all order by min(place)"""
        )
        metrics = [_ImportedMetric(*row) for row in result.rows]
        selected_metrics = [metric for metric in metrics if metric_name in (None, metric.name)]
        if not selected_metrics:
            message = f"{name} has no metric '{metric_name}'" if metric_name else f"{name} has no scores here"
            raise BadInput(Diagnostic(message, suggest_choice(metric_name or "", (metric.name for metric in metrics))))
        return [_fetch_table(database, name, metric, options, state.name) for metric in selected_metrics]


def _is_import_named(name: str, stream: StreamRecord) -> bool:
    scores = stream.get_opening(ImportedScores)
    return scores is not None and scores.name == name


def _fetch_table(
    database: Database, name: str, metric: _ImportedMetric, options: TableOptions, ledger_state: str
) -> PaperTable:
    disclosures = [_IMPORT_DISCLOSURE.format(metric.file_name, metric.blake3[:12])]
    if metric.version > 1:
        disclosures.append(_REPLACEMENT_DISCLOSURE.format(metric.version - 1))
    return PaperTable(
        name=metric.name,
        study=name,
        version=metric.version,
        kind=TableKind.IMPORTED,
        layout=Layout.AGGREGATES,
        options=options,
        ledger_state=ledger_state,
        disclosures=disclosures,
        deviations=[],
        columns=[Column(metric.name, metric.name, metric.better)],
        success_checks=[],
        rows=[],
        details=fetch_aggregates(database, metric.source_id, metric.name, options.resamples, options.seed),
        query_columns=[],
    )
