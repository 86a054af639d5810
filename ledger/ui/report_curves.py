"""Packs the curves of a report, with as many points as its size limit allows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from ledger.plots.curve_groups import Curve, CurveGroup, find_points_files, match_metrics, require_metric_matches
from ledger.plots.downsampling import Series, downsample_curve
from ledger.plots.marks import Mark, build_marks, read_curricula
from ledger.query.database import Database

# At three bytes each and in base64, these take 8 MB even if they do not compress.
_MAX_VALUES = 2_000_000
_MIN_POINTS_PER_SERIES = 40
_MAX_POINTS_PER_SERIES = 300


class PackedSeries(NamedTuple):
    """Locates a series in the packed data. It is serialized as an array, which `getSeries` in `curves.js` reads."""

    steps_index: int
    value_offset: int
    seed_count: int
    is_averaged: bool


class ReportCurve(TypedDict):
    """A curve. `run_ids` has one item per planned seed, and `series` one per metric of the figure."""

    label: str
    task: str | None
    run_ids: list[str | None]
    series: list[PackedSeries | None]
    seed_notes: list[str]


class ReportMark(TypedDict):
    """A curriculum mark."""

    first_step: int
    last_step: int
    step_range: str
    text: str
    curve_indexes: list[int]


class ReportFigure(TypedDict):
    """The curves of one `CurveGroup`."""

    stage: str | None
    metrics: list[str]
    omitted_metrics: list[str]
    max_points: int
    curves: list[ReportCurve]
    marks: list[ReportMark]
    unmarked_metrics: list[str]


class PackedCurves(NamedTuple):
    """The figures of a report, and the steps and values that their series refer to."""

    figures: list[ReportFigure]
    step_deltas: list[list[int]]
    """Each distinct list of steps, delta-encoded."""
    value_bytes: bytes


def pack_curves(database: Database, groups: list[CurveGroup], metric_patterns: Sequence[str]) -> PackedCurves:
    """Return a figure for each of `groups`, with the metrics that match `metric_patterns`, or else with all.

    Raise `BadInput` if a pattern matches no metric.
    """
    require_metric_matches(metric_patterns, groups)
    metrics_by_group = []
    run_counts_by_group = []
    all_curves = []
    for group in groups:
        metrics = match_metrics(metric_patterns, group.metrics) if metric_patterns else group.metrics
        metrics_by_group.append(metrics)
        run_counts_by_group.append([group.run_counts_by_metric[metric] for metric in metrics])
        all_curves += group.curves
    max_metrics, max_points = _fit_size_limit(run_counts_by_group)
    points_files = find_points_files(database, all_curves)
    curricula = read_curricula(database, points_files)

    packer = _SeriesPacker()
    figures = []
    for group, matching_metrics in zip(groups, metrics_by_group, strict=True):
        metrics = matching_metrics[:max_metrics]
        curves = []
        for curve in group.curves:
            series = downsample_curve(points_files, curve, metrics, max_points)
            packed_series = [packer.add_series(series[metric]) if metric in series else None for metric in metrics]
            curves.append(_describe_curve(curve, packed_series))
        marks, unmarked_metrics = build_marks(group.curves, curricula)
        figure = ReportFigure(
            stage=group.stage,
            metrics=metrics,
            omitted_metrics=sorted(set(group.metrics).difference(metrics)),
            max_points=max_points,
            curves=curves,
            marks=[_describe_mark(mark) for mark in marks],
            unmarked_metrics=unmarked_metrics,
        )
        figures.append(figure)
    return PackedCurves(figures, packer.encode_steps(), packer.encode_values())


def _fit_size_limit(run_counts_by_group: list[list[int]]) -> tuple[int, int]:
    """Return the number of metrics per figure, and of points per series, that keep a report within `_MAX_VALUES`.

    Each group has a run count for each of its metrics. Points are reduced first, and then the last metrics dropped.
    """

    def count_series(max_metrics: int) -> int:
        return sum(sum(run_counts[:max_metrics]) for run_counts in run_counts_by_group)

    max_metrics = max([1, *map(len, run_counts_by_group)])
    while max_metrics > 1 and count_series(max_metrics) * _MIN_POINTS_PER_SERIES > _MAX_VALUES:
        max_metrics -= 1
    point_budget = _MAX_VALUES // max(count_series(max_metrics), 1)
    return max_metrics, min(max(point_budget, _MIN_POINTS_PER_SERIES), _MAX_POINTS_PER_SERIES)


def _describe_curve(curve: Curve, series: list[PackedSeries | None]) -> ReportCurve:
    run_ids = [member.run_id for member in curve.members]
    return ReportCurve(label=curve.label, task=curve.task, run_ids=run_ids, series=series, seed_notes=curve.seed_notes)


def _describe_mark(mark: Mark) -> ReportMark:
    return ReportMark(
        first_step=mark.first_step,
        last_step=mark.last_step,
        step_range=mark.step_range,
        text=mark.text,
        curve_indexes=mark.curve_indexes,
    )


class _SeriesPacker:
    """Concatenates the values of many series, and deduplicates their steps."""

    def __init__(self) -> None:
        self._indexes_by_steps: dict[tuple[int, ...], int] = {}
        self._value_arrays: list[NDArray[np.float64]] = [np.zeros(0)]
        self._value_count = 0

    def add_series(self, series: Series) -> PackedSeries:
        """Append `series`, seed by seed, and return its location."""
        steps_index = self._indexes_by_steps.setdefault(series.steps, len(self._indexes_by_steps))
        packed_series = PackedSeries(steps_index, self._value_count, series.seed_count, series.is_averaged)
        self._value_arrays.append(np.where(np.isfinite(series.values), series.values, np.nan).ravel())
        self._value_count += series.values.size
        return packed_series

    def encode_steps(self) -> list[list[int]]:
        """Return each distinct list of steps, delta-encoded."""
        return [np.diff(steps, prepend=0).tolist() for steps in self._indexes_by_steps]

    def encode_values(self) -> bytes:
        """Return the three high bytes of each value as a float32, which have over four significant digits.

        The bytes are grouped into planes by significance, since that compresses best.
        """
        with np.errstate(over="ignore"):
            # Adding half of the dropped byte rounds to the nearest value.
            rounded_bits = np.concatenate(self._value_arrays).astype("<f4").view("<u4") + 0x80
        byte_planes = rounded_bits.astype("<u4").view(np.uint8).reshape(-1, 4).T
        return bytes(byte_planes[1:].tobytes())
