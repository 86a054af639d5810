"""Converts tables to Arrow."""

from __future__ import annotations

from itertools import chain
from typing import Any

import pyarrow

from ledger.query.rendering import format_plain_value
from ledger.tables.fetch import PaperTable
from ledger.tables.printing import add_table_fields, build_json_rows


def convert_to_arrow(tables: list[PaperTable]) -> pyarrow.Table:
    """Return the JSON rows of `tables` as one Arrow table. A field that a row does not have is null."""
    rows = []
    column_names: dict[str, None] = {}
    for table in tables:
        table_rows = build_json_rows(table)
        rows += table_rows
        column_names |= dict.fromkeys(chain.from_iterable(table_rows))
        if not table_rows:
            # A query that returns no rows still has its columns.
            column_names |= dict.fromkeys(add_table_fields(table, dict.fromkeys(table.query_columns)))
    columns = {}
    for name in column_names:
        columns[name] = _convert_column([row.get(name) for row in rows])
    return pyarrow.table(columns)


def _convert_column(values: list[Any]) -> pyarrow.Array:
    try:
        return pyarrow.array(values)
    except (pyarrow.ArrowException, OverflowError):
        # No Arrow type fits, as when two tables use one column name for a number and a text.
        return pyarrow.array([None if value is None else format_plain_value(value) for value in values])
