"""Formats tables for output. Every format includes the denominators, the disclosures and the ledger state."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from ledger.errors import BadInput, Diagnostic, escape_control_characters, suggest_choice
from ledger.query.rendering import (
    OutputFormat,
    escape_markdown,
    format_csv,
    format_markdown_grid,
    format_strict_json,
    format_text_grid,
)
from ledger.study.table_plan import ROW_LAYOUTS
from ledger.tables.cells import BestCell, strip_heading_marks
from ledger.tables.fetch import JsonRow, PaperTable
from ledger.tables.kinds import Layout
from ledger.tables.latex import escape_latex, format_tabular
from ledger.tables.layout import build_full_grid, build_text_grids
from ledger.tables.text_grid import TextGrid

DATA_FORMATS = (OutputFormat.JSON, OutputFormat.CSV)
"""The formats that programs read."""

_CSV_LEADING_FIELDS = ("table", "condition", "task", "planned", "completed", "succeeded", "verdict")
_CSV_TRAILING_FIELDS = ("post_hoc", "first_verdict", "table_kind", "condition_label", "task_label", "ledger_state")
_CSV_STATISTICS = ("n", "mean", "sd", "median", "min", "max")
_CSV_TALLY_PREFIX = "tally "


def format_tables(output_format: str, tables: list[PaperTable]) -> str:
    """Return `tables` in `output_format`. Raise `BadInput` if their options hide a column that cannot be hidden."""
    _validate_hidden_columns(output_format, tables)
    if output_format == OutputFormat.JSON:
        return format_strict_json(list(chain.from_iterable(map(build_json_rows, tables))))
    if output_format == OutputFormat.CSV:
        return _format_csv_tables(tables)
    grids = chain.from_iterable(map(build_text_grids, tables))
    return "\n".join(_format_grid_with_notes(output_format, grid) for grid in grids)


def format_grid(output_format: str, grid: TextGrid) -> str:
    """Return only the header and the rows of `grid`, as text, Markdown or LaTeX."""
    if output_format == OutputFormat.TEXT:
        return format_text_grid(grid.header, grid.rows)
    header = _escape_cells(output_format, grid.header)
    rows = [_escape_cells(output_format, row) for row in grid.rows]
    if output_format == OutputFormat.LATEX:
        return format_tabular(header, rows, grid.label_column_count)
    return format_markdown_grid(header, rows)


def format_note(output_format: str, note: str) -> str:
    """Return the line for `note` below a grid, as text, Markdown or LaTeX."""
    if output_format == OutputFormat.LATEX:
        return f"\\par{{\\footnotesize {escape_latex(note)}}}\n"
    if output_format == OutputFormat.MARKDOWN:
        return f"- {escape_markdown(note)}\n"
    return f"  {escape_control_characters(note)}\n"


def build_json_rows(table: PaperTable) -> list[JsonRow]:
    """Return the rows of `table` as `--format json` prints them."""
    if table.layout in ROW_LAYOUTS:
        return table.rows
    return [add_table_fields(table, row) for row in table.details]


def add_table_fields(table: PaperTable, detail_row: JsonRow) -> JsonRow:
    """Return `detail_row` with the fields that describe `table`. A query's column with such a name is prefixed."""
    leading_fields: JsonRow = {
        "table": table.name,
        "study": table.study,
        "version": table.version,
        "table_kind": table.kind.value,
    }
    trailing_fields: JsonRow = {"disclosures": table.disclosures, "ledger_state": table.ledger_state}
    if table.layout == Layout.AGGREGATES:
        trailing_fields |= {"resamples": table.options.resamples, "bootstrap_seed": table.options.seed}
    reserved_names = {*leading_fields, *trailing_fields}
    fields = {f"query {name}" if name in reserved_names else name: value for name, value in detail_row.items()}
    return leading_fields | fields | trailing_fields


def _validate_hidden_columns(output_format: str, tables: list[PaperTable]) -> None:
    hidden_columns = set(chain.from_iterable(table.options.hidden_columns for table in tables))
    if not hidden_columns:
        return
    if output_format in DATA_FORMATS:
        raise BadInput(Diagnostic("--hide is for text, Markdown and LaTeX", "JSON and CSV contain every column"))
    hideable_columns = ["n"]
    for grid in map(build_full_grid, tables):
        hideable_columns += map(strip_heading_marks, grid.header[grid.label_column_count :])
    unknown_columns = hidden_columns.difference(hideable_columns)
    if unknown_columns:
        name = min(unknown_columns)
        raise BadInput(Diagnostic(f"there is no column '{name}' to hide", suggest_choice(name, hideable_columns)))


def _escape_cells(output_format: str, cells: list[str]) -> list[str]:
    if output_format == OutputFormat.LATEX:
        return [
            rf"\textbf{{{escape_latex(cell)}}}" if isinstance(cell, BestCell) else escape_latex(cell) for cell in cells
        ]
    return [f"**{escape_markdown(cell)}**" if isinstance(cell, BestCell) else escape_markdown(cell) for cell in cells]


def _format_grid_with_notes(output_format: str, grid: TextGrid) -> str:
    body = format_grid(output_format, grid)
    notes = "".join(format_note(output_format, note) for note in grid.notes)
    if output_format == OutputFormat.LATEX:
        return f"% {escape_control_characters(grid.title)}; needs booktabs\n{body}{notes}% {grid.state_line}\n"
    if output_format == OutputFormat.MARKDOWN:
        return f"**{escape_markdown(grid.title)}**\n\n{body}\n{notes}- `{grid.state_line}`\n"
    return f"{escape_control_characters(grid.title)}\n{body}{notes}  {grid.state_line}\n"


def _format_csv_tables(tables: list[PaperTable]) -> str:
    records = list(chain.from_iterable(map(_iter_csv_records, tables)))
    # Scripts may address the columns up to `disclosures` by position, so every other column follows it.
    leading_fields = []
    trailing_fields = []
    for field in dict.fromkeys(chain.from_iterable(records)):
        if field in _CSV_TRAILING_FIELDS or field.startswith(_CSV_TALLY_PREFIX):
            trailing_fields.append(field)
        elif field != "disclosures":
            leading_fields.append(field)
    rows = [
        [*map(record.get, leading_fields), " | ".join(record["disclosures"]), *map(record.get, trailing_fields)]
        for record in records
    ]
    return format_csv([*leading_fields, "disclosures", *trailing_fields], rows)


def _iter_csv_records(table: PaperTable) -> Iterator[JsonRow]:
    """Yield the rows of `table` with their nested fields flattened."""
    if table.layout not in ROW_LAYOUTS:
        yield from build_json_rows(table)
        return
    for row in table.rows:
        common_fields = {field: row[field] for field in (*_CSV_LEADING_FIELDS, "disclosures", *_CSV_TRAILING_FIELDS)}
        if table.layout == Layout.SEEDS:
            for seed_index in range(len(row["seeds"])):
                yield common_fields | _flatten_seed(table, row, seed_index)
        else:
            yield common_fields | _flatten_statistics(table, row)


def _flatten_seed(table: PaperTable, row: JsonRow, seed_index: int) -> JsonRow:
    seed = row["seeds"][seed_index]
    fields = {field: seed[field] for field in ("seed", "status", "run_id", "first_failure")}
    fields["seed_succeeded"] = seed["succeeded"]
    return fields | {f"{column.key} value": row[column.key]["per_seed"][seed_index] for column in table.columns}


def _flatten_statistics(table: PaperTable, row: JsonRow) -> JsonRow:
    fields: JsonRow = {}
    for column in table.columns:
        fields |= {f"{column.key} {statistic}": row[column.key][statistic] for statistic in _CSV_STATISTICS}
    for tally in row["tallies"]:
        fields[f"{_CSV_TALLY_PREFIX}{tally['kind']} {tally['name']}"] = f"{tally['count']} of {tally['planned']}"
    return fields
