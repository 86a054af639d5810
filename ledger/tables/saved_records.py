"""Parses a table that was saved as JSON or CSV, even after a spreadsheet has saved it again."""

from __future__ import annotations

import csv
import io
import json
import re
from typing import Any

from ledger.query.rendering import OutputFormat
from ledger.tables.fetch import JsonRow

# Matches a header line. One of its groups is the delimiter before or after the heading `ledger_state`.
_CSV_HEADER = re.compile(r""".*?([,;\t])[ "]*ledger_state\b|[ "]*ledger_state[ "]*([,;\t])""")
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
# A spreadsheet keeps only this many significant digits.
_SIGNIFICANT_DIGITS = 15
_MAX_INTEGER_DIGITS = 19
_MAX_LINES_BEFORE_HEADER = 20


def parse_records(output_format: str, text: str) -> list[JsonRow]:
    """Return the records in the JSON or CSV `text` that name a table and a ledger state, or none if it is malformed."""
    try:
        records = json.loads(text) if output_format == OutputFormat.JSON else _parse_csv(text)
    except (ValueError, csv.Error, RecursionError):
        return []
    return [record for record in records if isinstance(record, dict) and _is_table_record(record)]


def normalize_value(value: Any) -> Any:
    """Return `value` with each number and boolean in a canonical form, however a spreadsheet has spelled it."""
    if isinstance(value, dict):
        return {key: normalize_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [normalize_value(item) for item in value]
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        is_integer = value.isdigit() and len(value) <= _MAX_INTEGER_DIGITS
        value = int(value) if is_integer else float(value.replace(",", "."))
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
    return value


def _is_table_record(record: JsonRow) -> bool:
    return bool(record.get("table") and record.get("ledger_state"))


def _parse_csv(text: str) -> list[JsonRow]:
    lines = text.split("\n", _MAX_LINES_BEFORE_HEADER + 1)
    for index, line in enumerate(lines[: _MAX_LINES_BEFORE_HEADER + 1]):
        match = _CSV_HEADER.match(line)
        if match is None:
            continue
        csv.field_size_limit(max(len(text), csv.field_size_limit()))
        table_file = io.StringIO("\n".join(lines[index:]))
        header, *rows = csv.reader(table_file, delimiter=match[1] or match[2], skipinitialspace=True)
        return [dict(zip(map(str.strip, header), map(str.strip, row), strict=False)) for row in rows]
    return []
