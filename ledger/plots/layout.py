"""Lays out a plot as a grid of panels, one per metric and task, with a legend above and notes below."""

from __future__ import annotations

import math
import textwrap
from itertools import product
from typing import Any, NamedTuple

from ledger.errors import BadInput, Diagnostic, escape_control_characters
from ledger.plots.chart import CHART_CONFIG, COLORS, Spec, build_panel_spec
from ledger.plots.curve_groups import Curve
from ledger.plots.downsampling import Series
from ledger.plots.marks import Mark
from ledger.plots.options import PlotOptions

_PANEL_SIZE = {"width": 270, "height": 170}
_CHARACTERS_PER_PANEL = 74
# The width of a legend entry's symbol and padding.
_LEGEND_PADDING_CHARACTERS = 12
_NOTES_STYLE = {"orient": "bottom", "anchor": "start", "fontSize": 9, "color": "#444", "offset": 8}


class PlotData(NamedTuple):
    """The content of a plot's panels."""

    metrics: list[str]
    curves: list[Curve]
    series: list[dict[str, Series]]
    """For each of `curves`, its series by metric."""
    marks: list[Mark]


def build_figure_spec(data: PlotData, notes: list[str], options: PlotOptions) -> Spec:
    """Return the figure's Vega-Lite specification. Raise `BadInput` if a log scale would have a value of 0 or less."""
    labels = dict.fromkeys(curve.label for curve in data.curves)
    legend_labels = {label: _format_legend_label(data, label) for label in labels}
    colors = _assign_colors(data.curves, legend_labels)
    tasks = dict.fromkeys(curve.task for curve in data.curves)
    datasets = {}
    panels = []
    for panel_index, (metric, task) in enumerate(product(data.metrics, tasks)):
        point_rows = _build_point_rows(data, metric, task, legend_labels)
        if options.log_scale and any(row["value"] is not None and row["value"] <= 0 for row in point_rows):
            message = f"cannot plot '{metric}' on a log scale"
            raise BadInput(Diagnostic(message, "it has values of 0 or less", "omit --log"))
        points_dataset = f"points{panel_index}"
        marks_dataset = f"marks{panel_index}"
        datasets[points_dataset] = point_rows
        datasets[marks_dataset] = _build_mark_rows(data, task)
        panel = build_panel_spec(
            points_dataset,
            marks_dataset,
            colors,
            title=escape_control_characters(metric),
            band=options.band,
            log_scale=options.log_scale,
        )
        panel |= _PANEL_SIZE
        if task:
            panel["title"] = escape_control_characters(task)
        panels.append(panel)

    column_count = 2 if len(panels) == 4 else min(len(panels), 3)
    line_length = _CHARACTERS_PER_PANEL * column_count
    note_lines = []
    for note in notes:
        note_lines += textwrap.wrap(escape_control_characters(note), line_length)
    legend_entry_length = max(map(len, legend_labels.values())) + _LEGEND_PADDING_CHARACTERS
    legend_config = CHART_CONFIG["legend"] | {"columns": max(1, line_length // legend_entry_length)}
    return {
        "datasets": datasets,
        "concat": panels,
        "columns": column_count,
        "title": {"text": note_lines, **_NOTES_STYLE},
        "config": CHART_CONFIG | {"legend": legend_config},
    }


def _format_legend_label(data: PlotData, label: str) -> str:
    """Return `label` with the number of seeds that have a curve, or their range if it differs between panels."""
    seed_counts: list[int] = []
    planned_count = 0
    for curve, series in zip(data.curves, data.series, strict=True):
        if curve.label == label:
            seed_counts += (series[metric].seed_count if metric in series else 0 for metric in data.metrics)
            planned_count = max(planned_count, len(curve.members))
    count_text = str(min(seed_counts))
    if max(seed_counts) > min(seed_counts):
        count_text += f"–{max(seed_counts)}"
    if min(seed_counts) < planned_count:
        count_text += f" of {planned_count}"
    return f"{escape_control_characters(label)} (n = {count_text})"


def _assign_colors(curves: list[Curve], legend_labels: dict[str, str]) -> dict[str, str]:
    """Return each legend label's color: by its condition's position if all of those fit the palette, else in order."""
    color_indexes = {legend_labels[curve.label]: curve.color_index for curve in curves}
    if max(color_indexes.values()) < len(COLORS):
        return {label: COLORS[index] for label, index in color_indexes.items()}
    return dict(zip(color_indexes, COLORS, strict=False))


def _build_point_rows(
    data: PlotData, metric: str, task: str | None, legend_labels: dict[str, str]
) -> list[dict[str, Any]]:
    rows = []
    for curve, series_by_metric in zip(data.curves, data.series, strict=True):
        if curve.task != task or metric not in series_by_metric:
            continue
        series = series_by_metric[metric]
        curve_fields = {"curve": legend_labels[curve.label], "planned": len(series.values)}
        for seed_values in series.values.tolist():
            for step, value in zip(series.steps, seed_values, strict=True):
                rows.append({**curve_fields, "step": step, "value": value if math.isfinite(value) else None})
    return rows


def _build_mark_rows(data: PlotData, task: str | None) -> list[dict[str, Any]]:
    return [
        {"number": number, "first": mark.first_step, "last": mark.last_step}
        for number, mark in enumerate(data.marks, 1)
        if any(data.curves[index].task == task for index in mark.curve_indexes)
    ]
