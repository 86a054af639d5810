"""Lays out a fetched table as text grids. Every layout shows its denominators."""

from __future__ import annotations

from decimal import Decimal
from itertools import chain

from ledger.query.rendering import format_plain_value
from ledger.study.table_plan import ROW_LAYOUTS, TableKind
from ledger.tables.aggregate_layout import build_aggregates_grid, build_improvement_grid
from ledger.tables.cells import (
    EMPTY_CELL,
    TallyColumn,
    format_heading,
    format_mean_and_sd,
    format_median_and_range,
    format_number,
    format_row_label,
    format_seed_count,
    format_tallies,
    format_verdict,
    strip_heading_marks,
)
from ledger.tables.fetch import JsonRow, PaperTable
from ledger.tables.kinds import Layout, Verdict
from ledger.tables.text_grid import TextGrid, create_text_grid

_AXES = ("condition", "task")


def build_text_grids(table: PaperTable) -> list[TextGrid]:
    """Return the grid of `table` without its hidden columns, followed by its probabilities of improvement, if any."""
    grid = _hide_columns(table, build_full_grid(table))
    improvement_grid = build_improvement_grid(table) if table.layout == Layout.AGGREGATES else None
    return [grid] if improvement_grid is None else [grid, improvement_grid]


def build_full_grid(table: PaperTable) -> TextGrid:
    """Return the first grid of `table`, including its hidden columns."""
    match table.layout:
        case Layout.AGGREGATES:
            return build_aggregates_grid(table)
        case Layout.SEEDS:
            return _build_seeds_grid(table)
        case Layout.TRACE:
            return _build_trace_grid(table)
        case Layout.QUERY:
            return _build_query_grid(table)
        case _:
            return _build_summary_grid(table)


def format_full_sample_suffix(table: PaperTable) -> str:
    """Return the ending of a cell of `table` that is missing no seed, such as ` (n=3)`."""
    return f" (n={table.rows[0]['planned']})" if table.rows else ""


def _hide_columns(table: PaperTable, grid: TextGrid) -> TextGrid:
    """Apply `--hide`. A missing seed stays visible, and so does an incomplete or post hoc verdict."""
    hidden_columns = table.options.hidden_columns
    if not hidden_columns:
        return grid
    notes = []
    if "n" in hidden_columns and table.rows and table.layout in ROW_LAYOUTS:
        suffix = format_full_sample_suffix(table)
        grid = grid._replace(rows=[_remove_cell_suffix(row, suffix) for row in grid.rows])
        notes.append(f"n is {table.rows[0]['planned']} unless shown.")
    # The seeds layout has its verdicts in the column `succeeded`.
    if "verdict" in hidden_columns or (table.layout == Layout.SEEDS and "succeeded" in hidden_columns):
        for row in table.rows:
            if row["post_hoc"] or row["verdict"] == Verdict.INCOMPLETE:
                notes.append(" ".join([*_format_row_labels(row, _list_axes(table)), f"is {format_verdict(row)}."]))
    visible_indices = [
        index
        for index, heading in enumerate(grid.header)
        if index < grid.label_column_count or strip_heading_marks(heading) not in hidden_columns
    ]
    return grid.select_columns(visible_indices)._replace(notes=[*notes, *grid.notes])


def _remove_cell_suffix(cells: list[str], suffix: str) -> list[str]:
    # `removesuffix` returns a plain string, but a `BestCell` must keep its type.
    return [type(cell)(cell.removesuffix(suffix)) for cell in cells]


def _build_summary_grid(table: PaperTable) -> TextGrid:
    axes = _list_axes(table)
    tally_columns = _get_tally_columns(table)
    is_median = table.layout == Layout.MEDIAN
    format_statistics = format_median_and_range if is_median else format_mean_and_sd
    rows = []
    for row in table.rows:
        cells = _format_row_labels(row, axes)
        cells += [format_seed_count(row, "completed"), format_seed_count(row, "succeeded"), format_verdict(row)]
        cells += [format_statistics(row, column) for column in table.columns]
        cells += [format_tallies(row, column) for column in tally_columns.values()]
        rows.append(cells)
    header = [*axes, "completed", "succeeded", "verdict", *map(format_heading, table.columns), *tally_columns]
    notes = _describe_rules(table, f"Values are {'median [min, max]' if is_median else 'mean ± sd'} over n seeds.")
    return create_text_grid(table, header, rows, label_column_count=len(axes), notes=notes)


def _build_seeds_grid(table: PaperTable) -> TextGrid:
    axes = _list_axes(table)
    rows = []
    for row in table.rows:
        labels = _format_row_labels(row, axes)
        for index, seed in enumerate(row["seeds"]):
            cells = [*labels, format_plain_value(seed["seed"]), seed["status"], "yes" if seed["succeeded"] else "no"]
            cells += [format_number(row[column.key]["per_seed"][index], column.digits) for column in table.columns]
            rows.append([*cells, seed["first_failure"] or ""])
        outcome = f"{format_seed_count(row, 'succeeded')}: {format_verdict(row)}"
        medians = [format_median_and_range(row, column) for column in table.columns]
        rows.append([*labels, "all", format_seed_count(row, "completed"), outcome, *medians, ""])
    header = [*axes, "seed", "status", "succeeded", *map(format_heading, table.columns), "first failure"]
    notes = _describe_rules(table, "Values for all are the median [min, max] over n seeds.")
    return create_text_grid(table, header, rows, label_column_count=len(axes) + 1, notes=notes)


def _build_trace_grid(table: PaperTable) -> TextGrid:
    axes = [axis for axis in _AXES if _has_any_value(table.details, axis)]
    rows = []
    for trace in table.details:
        cells = [trace[axis] or EMPTY_CELL for axis in axes]
        cells += [trace["label"], trace["kind"], trace["status"], (trace["run_id"] or "")[:8]]
        cells += [_format_artifacts(trace["used"]), _format_artifacts(trace["made"])]
        cells.append("; ".join(f"{check['expression']}: {format_number(check['value'])}" for check in trace["checks"]))
        rows.append(cells)
    header = [*axes, "cell", "kind", "status", "run", "used", "made", "checks"]
    notes = ["`ledger show RUN` has more, `ledger restore RUN DIR` its source, and `ledger get HASH FILE` a file."]
    return create_text_grid(table, header, rows, label_column_count=len(header), notes=notes)


def _build_query_grid(table: PaperTable) -> TextGrid:
    rows = [list(map(_format_query_value, row.values())) for row in table.details]
    return create_text_grid(table, table.query_columns, rows, label_column_count=1)


def _has_any_value(rows: list[JsonRow], key: str) -> bool:
    return any(row[key] for row in rows)


def _format_artifacts(artifacts: list[JsonRow]) -> str:
    return ", ".join(f"{artifact['name']} {artifact['blake3'][:12]}" for artifact in artifacts)


def _format_query_value(value: object) -> str:
    if isinstance(value, float | Decimal):
        return f"{value:.6g}"
    return format_plain_value(value).strip() or EMPTY_CELL


def _list_axes(table: PaperTable) -> list[str]:
    return [axis for axis in _AXES if table.rows[0][axis] is not None]


def _format_row_labels(row: JsonRow, axes: list[str]) -> list[str]:
    return [format_row_label(row, axis) for axis in axes]


def _get_tally_columns(table: PaperTable) -> dict[str, TallyColumn]:
    """Return the columns of counts that `table` needs, by heading."""
    tallies = chain.from_iterable(row["tallies"] for row in table.rows)
    distinct_tallies = dict.fromkeys(TallyColumn(tally["kind"], tally["name"]) for tally in tallies)
    columns = {}
    if any(check.name for check in table.success_checks):
        columns["seeds first failed at"] = TallyColumn("seeds_failed_at", None)
    if TallyColumn("episodes", "succeeded") in distinct_tallies:
        columns["episodes"] = TallyColumn("episodes", "succeeded")
        columns["unreported"] = TallyColumn("episodes", "missing")
    if any(tally.kind == "episodes_failed_at" for tally in distinct_tallies):
        columns["episodes first failed at"] = TallyColumn("episodes_failed_at", None)
    return columns | {f"{tally.name} frames": tally for tally in distinct_tallies if tally.kind == "frames"}


def _describe_rules(table: PaperTable, values_note: str) -> list[str]:
    """Return the notes that state when a seed succeeds and a row passes, ending with `values_note`."""
    checks = [
        f"{check.expression} ({check.name})" if check.name else check.expression for check in table.success_checks
    ]
    seed_note = f"A seed succeeds if {' and '.join(checks) or 'it completes with every metric finite'}."
    if table.kind == TableKind.EXPLORATORY:
        return [seed_note, values_note]
    threshold = format_seed_count(table.rows[0], "needed")
    return [seed_note, f"A row passes if all complete and {threshold} succeed. {values_note}"]
