"""Reads a CSV file of scores, which has one row per run with its condition and task. Any ambiguity is an error."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ledger.errors import BadInput, Diagnostic, join_truncated, suggest_choice

MAX_FILE_BYTES = 32 << 20

_DEFAULT_COLUMN_NAMES = {
    "condition": ("condition", "algorithm", "algo", "method", "agent"),
    "task": ("task", "game", "environment", "env"),
    "seed": ("seed", "run", "trial"),
}
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE_NUMBER = 20
_MISSING_VALUE_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—")
_NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?)")
# Digits with any punctuation, such as "12%" or "1 234". One such cell makes its column a metric.
_NUMBER_LIKE = re.compile(r"\W*\d[\W\deE]*")
# A number whose comma is a decimal separator in some locales, and a thousands separator in others.
_AMBIGUOUS_COMMA_NUMBER = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_INVISIBLE_TEXT = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\u200b\ufeff]")

type _Column = dict[int, str]
"""A column's cells, by line number."""


class ScoreFile(NamedTuple):
    """The content of a score file. Each list in `axes` and `metrics` has one item per row."""

    axes: dict[str, list[str]]
    """The values of `condition`, `task` and `seed`. Seeds are empty strings if the file has no such column."""
    metrics: dict[str, list[float | None]]
    """A missing or non-finite score is None, so that its run stays in the denominator."""
    ignored_columns: list[str]
    """The names of the other columns, which contain no numbers."""


def read_score_file(path: Path, axis_columns: Mapping[str, str]) -> ScoreFile:
    """Return the scores in the file at `path`. `axis_columns` overrides the default column name of an axis.

    Raise `BadInput` if the file is invalid, ambiguous or too large.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MiB")
        return _parse_scores(path.read_text("utf-8-sig"), axis_columns)
    except UnicodeDecodeError:
        raise BadInput(Diagnostic(f"cannot import {path}", "it is not UTF-8 text", "save it as CSV UTF-8")) from None
    except (ValueError, csv.Error) as error:
        raise BadInput(Diagnostic(f"cannot import {path}", str(error), "fix that, and import it again")) from None


def _parse_scores(text: str, axis_columns: Mapping[str, str]) -> ScoreFile:
    candidates_by_axis = {
        axis: (_normalize_column_name(axis_columns[axis]),) if axis in axis_columns else default_names
        for axis, default_names in _DEFAULT_COLUMN_NAMES.items()
    }
    header, rows = _split_header_and_rows(text, candidates_by_axis["condition"])
    columns = _build_columns(header, rows)

    axes: dict[str, _Column] = {}
    for axis, candidates in candidates_by_axis.items():
        column_name = _find_axis_column(axis, candidates, columns, is_explicit=axis in axis_columns)
        if column_name is None:
            axes[axis] = {}
        else:
            axes[axis] = columns.pop(column_name)
            _validate_axis_column(axis, column_name, axes[axis])
    if axes["seed"]:
        _require_distinct_runs(axes)

    metrics = _parse_metric_columns(columns)
    if not metrics:
        raise ValueError("no column contains scores")
    axis_values = {}
    for axis, column in axes.items():
        axis_values[axis] = [column.get(line_number, "") for line_number in rows]
    return ScoreFile(axis_values, metrics, ignored_columns=[name for name in columns if name not in metrics])


def _normalize_column_name(name: str) -> str:
    return name.strip().casefold()


def _split_header_and_rows(text: str, condition_names: tuple[str, ...]) -> tuple[list[str], dict[int, list[str]]]:
    """Return the header, and the rows by line number, without blank rows and repeated headers.

    The header is the first line with a condition column. It determines the delimiter.
    """
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        stripped_rows = ([cell.strip() for cell in cells] for cells in reader)
        for header in stripped_rows:
            column_names = [_normalize_column_name(name) for name in header if name]
            if len(column_names) > 1 and not set(column_names).isdisjoint(condition_names):
                rows = {}
                for cells in stripped_rows:
                    if any(cells) and cells != header:
                        rows[reader.line_num] = cells
                return header, rows
            if reader.line_num >= _MAX_HEADER_LINE_NUMBER:
                break
    raise ValueError(f"no column is named {' or '.join(condition_names)}; name another with --condition")


def _build_columns(header: list[str], rows: dict[int, list[str]]) -> dict[str, _Column]:
    """Return the columns that have a name. Raise `ValueError` if `rows` is empty or does not match `header`."""
    if not rows:
        raise ValueError("it has a header, and no row")
    duplicate_names = [name for name, count in Counter(header).items() if name and count > 1]
    if duplicate_names:
        raise ValueError(f"two columns are named '{duplicate_names[0]}'")
    for line_number, cells in rows.items():
        if any(cells[len(header) :]) or any(header[len(cells) :]):
            raise ValueError(f"line {line_number} has {len(cells)} fields, and the header has {len(header)}")
    columns = {}
    for index, name in enumerate(header):
        if name:
            columns[name] = {line_number: cells[index] for line_number, cells in rows.items()}
    return columns


def _find_axis_column(
    axis: str, candidates: tuple[str, ...], columns: Mapping[str, _Column], *, is_explicit: bool
) -> str | None:
    """Return the name of the one column that is among `candidates`, or None if an optional axis has no column."""
    matches = [name for name in columns if _normalize_column_name(name) in candidates]
    if len(matches) > 1:
        raise ValueError(f"{join_truncated(matches)} could each be the {axis} column; choose with --{axis}")
    if matches:
        return matches[0]
    if is_explicit:
        raise ValueError(f"no column is named '{candidates[0]}' ({suggest_choice(candidates[0], columns)})")
    if axis == "task":
        # Pooling several tasks as one would silently change the aggregates.
        raise ValueError(f"no column is named {' or '.join(candidates)}; name another with --task")
    return None


def _validate_axis_column(axis: str, column_name: str, column: _Column) -> None:
    """Raise `ValueError` if a cell is empty, or if two cells spell one value differently."""
    distinct_cells = set()
    cells_by_normal_form: dict[str, str] = {}
    for line_number, cell in column.items():
        if cell in distinct_cells:
            continue
        if not cell:
            raise ValueError(f"line {line_number} has no {column_name}")
        first_cell = cells_by_normal_form.setdefault(_normalize_axis_value(cell), cell)
        if first_cell != cell:
            raise ValueError(
                f"line {line_number} has '{cell}', and an earlier one '{first_cell}': are they one {axis}?"
            )
        distinct_cells.add(cell)


def _normalize_axis_value(value: str) -> str:
    """Return `value` without differences of case, spacing, Unicode form, invisible text or a trailing `.0`."""
    visible_text = _INVISIBLE_TEXT.sub("", unicodedata.normalize("NFKC", value))
    return re.sub(r"\.0*$", "", " ".join(visible_text.casefold().split()))


def _require_distinct_runs(axes: dict[str, _Column]) -> None:
    first_line_numbers: dict[tuple[str, ...], int] = {}
    for line_number in axes["seed"]:
        coordinates = tuple(column[line_number] for column in axes.values())
        first_line_number = first_line_numbers.setdefault(coordinates, line_number)
        if first_line_number != line_number:
            raise ValueError(
                f"lines {first_line_number} and {line_number} are the same run ({', '.join(coordinates)}), "
                "which would count twice"
            )


def _parse_metric_columns(columns: dict[str, _Column]) -> dict[str, list[float | None]]:
    """Return the scores of each column that contains a number."""
    metric_columns = {
        name: column for name, column in columns.items() if any(map(_NUMBER_LIKE.fullmatch, column.values()))
    }
    decimal_separator = _detect_decimal_separator(metric_columns)
    metrics = {}
    for name, column in metric_columns.items():
        metrics[name] = [
            _parse_score(name, line_number, cell, decimal_separator) for line_number, cell in column.items()
        ]
    return metrics


def _detect_decimal_separator(metric_columns: dict[str, _Column]) -> str:
    """Return a comma if no cell has a period and some cell has an unambiguous decimal comma, or else a period."""
    has_decimal_comma = False
    for column in metric_columns.values():
        for cell in column.values():
            if "." in cell:
                return "."
            if "," in cell and not _AMBIGUOUS_COMMA_NUMBER.fullmatch(cell):
                has_decimal_comma = True
    return "," if has_decimal_comma else "."


def _parse_score(column_name: str, line_number: int, cell: str, decimal_separator: str) -> float | None:
    text = cell.casefold()
    if text in _MISSING_VALUE_MARKERS:
        return None
    text = text.replace("\N{MINUS SIGN}", "-").replace(decimal_separator, ".")
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"line {line_number} has {column_name} = '{cell}'; write every number like -1234.5")
    score = float(text)
    return score if math.isfinite(score) else None
