"""Lays out scores aggregated over tasks, and the probability that one condition improves on another."""

from __future__ import annotations

from collections import defaultdict

from ledger.study.table_plan import TableKind
from ledger.tables.aggregates import IMPROVEMENT_STATISTIC, MAX_IMPROVEMENT_RESAMPLES
from ledger.tables.cells import format_estimate, format_heading, format_row_label
from ledger.tables.fetch import Column, JsonRow, PaperTable
from ledger.tables.text_grid import IMPROVEMENT_GRID_NAME, TextGrid, create_text_grid

_HEADINGS_BY_STATISTIC = {
    "median": "median",
    "mean": "mean",
    "iqm": "IQM",
    "optimality_gap": "optimality gap",
    "tasks_at_least_1": "tasks ≥ 1",
}
_PROBABILITY_DECIMALS = 3


def build_aggregates_grid(table: PaperTable) -> TextGrid:
    """Return a grid with a row per metric and condition of `table`, and a column per statistic."""
    estimates_by_row: dict[tuple[int, str], dict[str, JsonRow]] = defaultdict(dict)
    for estimate in table.details:
        if estimate["statistic"] != IMPROVEMENT_STATISTIC:
            estimates_by_row[estimate["place"], estimate["condition"]][estimate["statistic"]] = estimate
    rows = [_format_aggregates_row(table, estimates) for estimates in estimates_by_row.values()]
    notes = [
        "The median and the mean are over the tasks' means. The IQM and the optimality gap (to 1) pool the runs.",
        _describe_bootstrap(table.options.resamples, table.options.seed),
    ]
    if any(estimates["mean"]["ci_low"] is None for estimates in estimates_by_row.values()):
        notes.append("An interval needs 2 runs of each task, and either 2 tasks or 10 runs.")
    header = ["metric", "condition", "tasks", "runs", *_HEADINGS_BY_STATISTIC.values()]
    return create_text_grid(table, header, rows, label_column_count=2, notes=notes)


def build_improvement_grid(table: PaperTable) -> TextGrid | None:
    """Return the matrix of probabilities of improvement for each metric of `table`, or None if it has none."""
    improvements = {
        (estimate["place"], estimate["condition"], estimate["versus"]): estimate
        for estimate in table.details
        if estimate["statistic"] == IMPROVEMENT_STATISTIC
    }
    if not improvements:
        return None
    compared_conditions = {condition for _, condition, _ in improvements}
    labels = {
        estimate["condition"]: format_row_label(estimate, "condition")
        for estimate in table.details
        if estimate["statistic"] != IMPROVEMENT_STATISTIC and estimate["condition"] in compared_conditions
    }
    rows = []
    for metric_index in dict.fromkeys(metric_index for metric_index, _, _ in improvements):
        heading = format_heading(_get_column(table, metric_index))
        for condition, label in labels.items():
            estimates = [improvements.get((metric_index, condition, versus)) for versus in labels]
            rows.append([heading, label, *(format_estimate(estimate, _PROBABILITY_DECIMALS) for estimate in estimates)])
    notes = [
        "The probability that a run of the row's condition beats one of the column's, over the tasks that both have.",
        _describe_bootstrap(min(table.options.resamples, MAX_IMPROVEMENT_RESAMPLES), table.options.seed),
    ]
    header = ["metric", "condition", *labels.values()]
    return create_text_grid(table, header, rows, label_column_count=2, notes=notes, grid_name=IMPROVEMENT_GRID_NAME)


def _format_aggregates_row(table: PaperTable, estimates: dict[str, JsonRow]) -> list[str]:
    # The labels and counts are the same in all of a row's estimates.
    median = estimates["median"]
    column = _get_column(table, median["place"])
    cells = [
        format_heading(column),
        format_row_label(median, "condition"),
        f"{median['tasks']}/{median['planned_tasks']}",
        f"{median['n']}/{median['planned']}",
    ]
    for statistic in _HEADINGS_BY_STATISTIC:
        decimals = 0 if statistic == "tasks_at_least_1" else column.digits
        cells.append(format_estimate(estimates[statistic], decimals))
    return cells


def _get_column(table: PaperTable, metric_index: int) -> Column:
    # An imported table has one metric, whose 1-based index refers to the whole file.
    return table.columns[0 if table.kind == TableKind.IMPORTED else metric_index - 1]


def _describe_bootstrap(resamples: int, seed: int) -> str:
    return f"In brackets: 95% stratified bootstrap intervals, from {resamples:,} resamples, seed {seed}."
