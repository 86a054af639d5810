"""Formats the cells of a table. A statistic is always shown with its sample size `n`."""

from __future__ import annotations

import math
from typing import NamedTuple

from ledger.query.rendering import format_plain_value
from ledger.tables.fetch import Column, JsonRow

EMPTY_CELL = "–"

_DIRECTION_SUFFIXES: dict[str | None, str] = {"higher": " ↑", "lower": " ↓"}
_PROXY_SUFFIX = " (proxy)"


class BestCell(str):
    """The text of a cell that has its column's best value."""


class TallyColumn(NamedTuple):
    """A column of counts. It shows the tally `name` of `kind` or, if `name` is None, every nonzero one."""

    kind: str
    name: str | None


def format_heading(column: Column) -> str:
    """Return the label of `column`, with a mark if it is a proxy and an arrow if it has a direction."""
    label = column.label + _PROXY_SUFFIX if column.is_proxy else column.label
    return label + _DIRECTION_SUFFIXES.get(column.better, "")


def strip_heading_marks(heading: str) -> str:
    """Return `heading` without what `format_heading` adds, which is how `--hide` names a column."""
    return heading.rstrip(" ↑↓").removesuffix(_PROXY_SUFFIX)


def format_row_label(row: JsonRow, axis: str) -> str:
    """Return the label of `row` on `axis`, which is `condition` or `task`."""
    label = str(row[f"{axis}_label"] or EMPTY_CELL).strip()
    if axis == "condition":
        if row["is_diagnostic"]:
            label += " (diagnostic)"
        if row["demoted_because"] is not None:
            label += " (demoted)"
    return label


def format_seed_count(row: JsonRow, field: str) -> str:
    """Return the count `field` of `row` over its planned seeds, as `k/n`."""
    return f"{row[field]}/{row['planned']}"


def format_verdict(row: JsonRow) -> str:
    """Return the verdict of `row`. A post hoc verdict is marked, and names the verdict under the first rule."""
    verdict: str = row["verdict"]
    if not row["post_hoc"]:
        return verdict
    return f"{verdict} (post hoc; first: {row['first_verdict']})" if row["first_verdict"] else f"{verdict} (post hoc)"


def format_tallies(row: JsonRow, column: TallyColumn) -> str:
    """Return the counts of `row` in `column`, each over its planned total."""
    tallies = [tally for tally in row["tallies"] if tally["kind"] == column.kind]
    if column.name:
        texts = [f"{tally['count']}/{tally['planned']}" for tally in tallies if tally["name"] == column.name]
    else:
        texts = [f"{tally['name']} {tally['count']}/{tally['planned']}" for tally in tallies if tally["count"]]
    return ", ".join(texts) or EMPTY_CELL


def format_number(value: float | None, decimals: int | None = None, significant_digits: int = 4) -> str:
    """Return `value` with `decimals` decimal places or, if that is None, with `significant_digits`."""
    if value is None or not math.isfinite(value):
        return format_plain_value(value) or EMPTY_CELL
    return f"{value:.{significant_digits}g}" if decimals is None else f"{value:.{decimals}f}"


def format_mean_and_sd(row: JsonRow, column: Column) -> str:
    """Return `mean ± sd (n=…)` for `column` of `row`, as a `BestCell` if that mean is the best."""
    statistics = row[column.key]
    text = format_number(statistics["mean"], column.digits)
    if statistics["sd"] is not None:
        text += f" ± {format_number(statistics['sd'], column.digits, significant_digits=2)}"
    text += f" (n={statistics['n']})"
    return BestCell(text) if column.key in row["best_mean"] else text


def format_median_and_range(row: JsonRow, column: Column) -> str:
    """Return `median [min, max] (n=…)` for `column` of `row`, as a `BestCell` if that median is the best."""
    statistics = row[column.key]
    if not statistics["n"]:
        return f"{EMPTY_CELL} (n=0)"
    median, low, high = (format_number(statistics[name], column.digits) for name in ("median", "min", "max"))
    text = f"{median} [{low}, {high}] (n={statistics['n']})"
    return BestCell(text) if column.key in row["best_median"] else text


def format_estimate(estimate: JsonRow | None, decimals: int | None) -> str:
    """Return the value of the aggregate `estimate` with its interval, as a `BestCell` if it is the best."""
    if estimate is None:
        return EMPTY_CELL
    text = format_number(estimate["value"], decimals)
    if estimate["ci_low"] is not None:
        text += f" [{format_number(estimate['ci_low'], decimals)}, {format_number(estimate['ci_high'], decimals)}]"
    return BestCell(text) if estimate.get("is_best") else text
