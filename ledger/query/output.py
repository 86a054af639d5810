"""Writes a query's result in an output format, without importing pyarrow.

For the common column types, DuckDB writes the CSV itself, which is much faster and uses bounded memory. Its output
equals that of `rendering.format_csv`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb

from ledger.query.database import Database, fetch_rows, quote_literal
from ledger.query.rendering import FORMULA_PREFIXES, OutputFormat, format_csv_lines, format_rows
from ledger.store.layout import Store

_CHUNK_BYTES = 1 << 20
_FORMULA_PATTERN = quote_literal(f"^[{re.escape(''.join(FORMULA_PREFIXES))}]")
# The SQL expression that formats a CSV field of each type. `$` stands for the column.
_FIELD_EXPRESSIONS = {
    "VARCHAR": f"if(regexp_matches($, {_FORMULA_PATTERN}), '''' || $, nullif($, ''))",
    "DOUBLE": "if(isnan($), 'NaN', if(isinf($), if($ > 0, 'Infinity', '-Infinity'), $::varchar))",
    "TIMESTAMP": "replace(strftime($, '%Y-%m-%d %H:%M:%S.%f'), '.000000', '')",
    "BOOLEAN": "$",
    "INTEGER": "$",
    "BIGINT": "$",
    "HUGEINT": "$",
}


def write_query_result(store: Store, query: str, output_format: str, write: Callable[[str | bytes], object]) -> None:
    """Run `query`, and pass its result in `output_format` to `write`, in chunks. Raise `BadInput` if it fails."""
    with Database(store, use_cached_points=True) as database:
        if output_format != OutputFormat.CSV:
            result = database.query_rows(query)
            write(format_rows(output_format, result.columns, result.rows))
            return
        path = database.temp_directory / "result.csv"
        columns = database.query_with(query, partial(_write_csv_rows, path))
        write(format_csv_lines([columns]))
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                write(chunk)


def _write_csv_rows(path: Path, relation: duckdb.DuckDBPyRelation | None) -> list[str]:
    """Write the rows of `relation` to `path` without a header, and return the column names."""
    types = [] if relation is None else [str(column_type) for column_type in relation.types]
    # With one column, DuckDB would write NULL as an empty line, which CSV readers skip.
    if relation is None or len(types) == 1 or not set(types) <= _FIELD_EXPRESSIONS.keys():
        columns, rows = fetch_rows(relation)
        path.write_text(format_csv_lines(rows), "utf-8", newline="")
        return columns
    # Column names may repeat, and DuckDB 1 accepts no positional reference as a macro's argument, so use aliases.
    aliased = relation.project(", ".join(f"#{index + 1} as c{index}" for index in range(len(types))))
    fields = (_FIELD_EXPRESSIONS[column_type].replace("$", f"c{index}") for index, column_type in enumerate(types))
    aliased.project(", ".join(fields)).write_csv(str(path), header=False)
    return list(relation.columns)
