"""Describes a report's tables: laid out as for any other format, with the seeds that each row aggregates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypedDict

from ledger.query.database import Database, quote_literal
from ledger.store.events import Freeze
from ledger.store.layout import Store
from ledger.tables.cells import BestCell
from ledger.tables.fetch import PaperTable, TableOptions, fetch_study_tables
from ledger.tables.imported import fetch_imported_tables
from ledger.tables.layout import build_text_grids
from ledger.tables.text_grid import TextGrid, format_disclosure_notes

_SEED_FIELDS = ("label", "status", "run_id", "succeeded", "missed")


class ReportTableRow(TypedDict):
    """A row of a table. `cells` and `is_best` have one item per column."""

    cells: list[str]
    is_best: list[bool]
    seed_indexes: list[int] | None
    """The seeds that the row aggregates, as indexes into the table's `seeds`. None means all of them."""


class ReportNote(TypedDict):
    """One line under a table."""

    text: str
    is_disclosure: bool


class ReportTable(TypedDict):
    """One text grid of a table."""

    name: str
    header: list[str]
    label_column_count: int
    rows: list[ReportTableRow]
    notes: list[ReportNote]
    columns: list[str]
    seeds: list[dict[str, Any]]
    """The `_SEED_FIELDS` of each planned seed and, unless `is_query`, its `values` for `columns`."""
    is_query: bool


def describe_study_tables(database: Database, freeze: Freeze) -> list[ReportTable]:
    """Return the tables of the study whose current freeze is `freeze`. Raise `BadInput` if one cannot be computed."""
    descriptions = []
    for table in fetch_study_tables(database.store, freeze.partition):
        seeds = _list_row_seeds(table) or _query_table_seeds(database, freeze, table.name)
        for grid_index, grid in enumerate(build_text_grids(table)):
            # Only the rows of the first grid correspond to rows of the table.
            seed_indexes = _map_grid_rows_to_seeds(table) if grid_index == 0 else None
            descriptions.append(_describe_grid(table, grid, seeds, seed_indexes))
    return descriptions


def describe_imported_tables(store: Store, name: str) -> list[ReportTable]:
    """Return the tables of the imported scores called `name`, which have no seeds."""
    descriptions: list[ReportTable] = []
    for table in fetch_imported_tables(store, name, None, TableOptions()):
        descriptions += (_describe_grid(table, grid, seeds=[], seed_indexes=None) for grid in build_text_grids(table))
    return descriptions


def _list_row_seeds(table: PaperTable) -> list[dict[str, Any]]:
    seeds = []
    for row in table.rows:
        for index, seed in enumerate(row["seeds"]):
            fields = {field: seed[field] for field in _SEED_FIELDS}
            fields["values"] = [row[column.key]["per_seed"][index] for column in table.columns]
            seeds.append(fields)
    return seeds


def _query_table_seeds(database: Database, freeze: Freeze, table_name: str) -> list[dict[str, Any]]:
    query = f"""
        select {", ".join(_SEED_FIELDS)} from table_seeds
        where freeze_id = {quote_literal(freeze.freeze_id)} and table_name = {quote_literal(table_name)}
        order by position"""
    return database.query_rows(query).to_dicts()


def _describe_grid(
    table: PaperTable, grid: TextGrid, seeds: list[dict[str, Any]], seed_indexes: Sequence[list[int] | None] | None
) -> ReportTable:
    """`seed_indexes` has an item for each row of `grid`, or is None if every row depends on all of `seeds`."""
    if seed_indexes is None:
        seed_indexes = [None] * len(grid.rows)
    rows = []
    for cells, row_seed_indexes in zip(grid.rows, seed_indexes, strict=True):
        is_best = [isinstance(cell, BestCell) for cell in cells]
        rows.append(ReportTableRow(cells=cells, is_best=is_best, seed_indexes=row_seed_indexes))
    disclosure_notes = set(format_disclosure_notes(table))
    return ReportTable(
        name=grid.title.removeprefix(f"{table.study}, version {table.version}: "),
        header=grid.header,
        label_column_count=grid.label_column_count,
        rows=rows,
        notes=[
            ReportNote(text=note, is_disclosure=note in disclosure_notes) for note in (*grid.notes, grid.state_line)
        ],
        columns=[column.label for column in table.columns],
        seeds=seeds,
        is_query=table.layout == "query",
    )


def _map_grid_rows_to_seeds(table: PaperTable) -> Sequence[list[int] | None] | None:
    """Return the seed indexes of each row of the table's first grid, or None if its layout has no such mapping."""
    indexes_by_row = []
    seed_count = 0
    for row in table.rows:
        indexes_by_row.append(list(range(seed_count, seed_count + len(row["seeds"]))))
        seed_count += len(row["seeds"])

    if table.layout in ("mean", "median"):
        return indexes_by_row
    if table.layout == "seeds":
        # Each row of the table becomes one grid row per seed, followed by a summary row.
        indexes_by_grid_row: list[list[int]] = []
        for row_indexes in indexes_by_row:
            indexes_by_grid_row += ([index] for index in row_indexes)
            indexes_by_grid_row.append(row_indexes)
        return indexes_by_grid_row
    if table.layout == "aggregates":
        # The grid has one row per condition, as does each statistic in `details`.
        indexes_by_condition: dict[str | None, list[int]] = {}
        for row, row_indexes in zip(table.rows, indexes_by_row, strict=True):
            indexes_by_condition.setdefault(row["condition"], []).extend(row_indexes)
        conditions = [detail["condition"] for detail in table.details if detail["statistic"] == "median"]
        return [indexes_by_condition.get(condition) or None for condition in conditions]
    return None
