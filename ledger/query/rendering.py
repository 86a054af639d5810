"""Formats rows as text, CSV, JSON or Markdown. Each format escapes users' text, so that it is never interpreted."""

from __future__ import annotations

import csv
import json
import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from enum import StrEnum
from types import SimpleNamespace
from typing import Any

from ledger.errors import escape_control_characters

type Row = Sequence[Any]

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet evaluates text that starts with one of these, so CSV output prefixes it with an apostrophe."""

# The one-column symbols that Gatebook itself prints. Nearly every table has one, and importing wcwidth is slow.
_NARROW_SYMBOLS = frozenset("±↑↓→≥–")


class OutputFormat(StrEnum):
    """A value of `--format`. Only a study's tables have LaTeX."""

    TEXT = "table"
    CSV = "csv"
    JSON = "json"
    MARKDOWN = "markdown"
    LATEX = "latex"


def format_rows(output_format: str, columns: Row, rows: Iterable[Row]) -> str:
    """Return `rows` under the header `columns`, in any `output_format` except LaTeX."""
    formatters = {
        OutputFormat.TEXT: format_text_grid,
        OutputFormat.CSV: format_csv,
        OutputFormat.JSON: _format_json_rows,
        OutputFormat.MARKDOWN: format_markdown,
    }
    return formatters[OutputFormat(output_format)](columns, rows)


def format_text_grid(columns: Row, rows: Iterable[Row]) -> str:
    """Return `rows` under the header `columns`, left-aligned for a terminal."""
    grid = [_format_text_cells(row) for row in (columns, *rows)]
    widths = [max(map(_get_display_width, column)) for column in zip(*grid, strict=True)]
    lines = []
    for cells in grid:
        padded = [cell + " " * (width - _get_display_width(cell)) for cell, width in zip(cells, widths, strict=True)]
        lines.append("  ".join(padded).rstrip() + "\n")
    return "".join(lines)


def format_csv(columns: Row, rows: Iterable[Row]) -> str:
    """Return `rows` under the header `columns` as CSV."""
    return format_csv_lines((columns, *rows))


def format_csv_lines(rows: Iterable[Row]) -> str:
    """Return `rows` as CSV lines that end in a line feed."""
    lines: list[str] = []
    # Some Python versions quote a carriage return only with the default CRLF terminator, so replace it afterwards.
    writer = csv.writer(SimpleNamespace(write=lines.append))
    writer.writerows(map(_format_csv_field, row) for row in rows)
    return "".join(f"{line[:-2]}\n" for line in lines)


def format_strict_json(value: Any) -> str:
    """Return `value` as standard JSON, with one line per item of a list.

    NaN and the infinities become the strings "NaN", "Infinity" and "-Infinity".
    """
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(json.dumps(_convert_to_json_value(item)) for item in value) + "\n]\n"
    return json.dumps(_convert_to_json_value(value)) + "\n"


def format_markdown(columns: Row, rows: Iterable[Row]) -> str:
    """Return `rows` under the header `columns` as a Markdown table."""
    return format_markdown_grid(_format_markdown_cells(columns), map(_format_markdown_cells, rows))


def format_markdown_grid(header: list[str], rows: Iterable[list[str]]) -> str:
    """Return a Markdown table of `header` and `rows`, whose cells are already escaped."""
    separator = ["---"] * len(header)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, separator, *rows))


def escape_markdown(text: str) -> str:
    """Return `text` with Markdown syntax and control characters escaped."""
    # An underscore inside a word starts no emphasis, and is common in metric names, so it stays unescaped.
    return re.sub(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", escape_control_characters(text))


def format_plain_value(value: Any) -> str:
    """Return `value` as unescaped text. None is empty, and booleans and containers are JSON."""
    if value is None:
        return ""
    if isinstance(value, float):
        return str(value) if math.isfinite(value) else json.dumps(value)
    if isinstance(value, (bool, list, dict)):
        return json.dumps(_convert_to_json_value(value), ensure_ascii=False)
    return str(value)


def deduplicate_column_names(columns: Row) -> list[str]:
    """Return `columns`, with each repeated name suffixed by its 1-based position."""
    names: list[str] = []
    for position, name in enumerate(columns, 1):
        names.append(f"{name}_{position}" if name in names else name)
    return names


def _format_text_cells(row: Row) -> list[str]:
    return [escape_control_characters(format_plain_value(value)) for value in row]


def _format_markdown_cells(row: Row) -> list[str]:
    return [escape_markdown(format_plain_value(value)) for value in row]


def _format_csv_field(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(FORMULA_PREFIXES) else value
    return format_plain_value(value)


def _format_json_rows(columns: Row, rows: Iterable[Row]) -> str:
    names = deduplicate_column_names(columns)
    return format_strict_json([dict(zip(names, row, strict=True)) for row in rows])


def _convert_to_json_value(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float | Decimal):
        number = float(value)
        return number if math.isfinite(number) else json.dumps(number)
    if isinstance(value, dict):
        return {str(key): _convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_value(item) for item in value]
    return str(value)


def _get_display_width(text: str) -> int:
    """Return the number of terminal columns that `text`, which has no control character, occupies."""
    if text.isascii() or all(map(str.isascii, set(text) - _NARROW_SYMBOLS)):
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)
