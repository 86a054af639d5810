"""Aligns the seeds of a curve on shared steps, and downsamples them to as many points as a chart can show."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyarrow import OSFile, RecordBatch
from pyarrow.parquet import ParquetFile

from ledger.plots.curve_groups import Curve


class Series(NamedTuple):
    """One metric of one curve."""

    steps: tuple[int, ...]
    values: NDArray[np.float64]
    """Shape (planned seeds, steps). NaN where a seed has no finite value."""
    is_averaged: bool
    """Whether any value is the mean of several points."""

    @property
    def seed_count(self) -> int:
        """The number of seeds that have a finite value."""
        return int(np.isfinite(self.values).any(axis=1).sum())


def downsample_curve(
    points_files: Mapping[str, Path], curve: Curve, metrics: Collection[str], max_points: int
) -> dict[str, Series]:
    """Return the series of each of `metrics` that `curve` has, with at most `max_points` steps.

    `points_files` is keyed by run id. Each file is read twice, so that only one block of points is in memory.
    """
    metric_indexes = {name: index for index, name in enumerate(dict.fromkeys(metrics))}
    paths_by_seed_index = {
        seed_index: points_files[member.run_id]
        for seed_index, member in enumerate(curve.members)
        if member.run_id and member.run_id in points_files
    }
    bins = _StepBins(len(metric_indexes), len(curve.members), max_points)
    for path in paths_by_seed_index.values():
        for block in _read_blocks(path, metric_indexes, ["step"]):
            bins.extend_step_ranges(block)
    for seed_index, path in paths_by_seed_index.items():
        for block in _read_blocks(path, metric_indexes, ["step", "value"]):
            bins.add_values(seed_index, block)
    return {name: series for name, series in zip(metric_indexes, bins.iter_series(), strict=True) if series}


class _PointBlock(NamedTuple):
    """Points in contiguous segments, one per metric. The first three fields have one item per segment."""

    metric_indexes: NDArray[np.intp]
    starts: NDArray[np.intp]
    lengths: NDArray[np.intp]
    columns: list[NDArray[np.float64]]

    def iter_segments(self, metric_mask: NDArray[np.bool_]) -> Iterator[tuple[int, slice]]:
        """Yield the metric index and the rows of each segment whose metric is true in `metric_mask`."""
        for index in np.flatnonzero(metric_mask[self.metric_indexes]):
            yield int(self.metric_indexes[index]), slice(self.starts[index], self.starts[index] + self.lengths[index])

    def expand_to_points(self, values_by_metric: NDArray[Any]) -> NDArray[Any]:
        """Return, for each point, its metric's item of `values_by_metric`."""
        point_values: NDArray[Any] = values_by_metric[self.metric_indexes].repeat(self.lengths)
        return point_values


def _read_blocks(path: Path, metric_indexes: Mapping[str, int], column_names: list[str]) -> Iterator[_PointBlock]:
    with OSFile(str(path)) as source:
        file = ParquetFile(source, read_dictionary=["name"], pre_buffer=False)
        for row_group in range(file.num_row_groups):
            table = file.read_row_group(row_group, ["name", *column_names], use_threads=False)
            for batch in table.to_batches():
                block = _group_by_metric(batch, metric_indexes)
                if block is not None:
                    yield block


def _group_by_metric(batch: RecordBatch, metric_indexes: Mapping[str, int]) -> _PointBlock | None:
    """Return the rows of `batch` whose metric is in `metric_indexes`, or None. Its first column has the names."""
    name_column = batch[0]
    name_ids = np.from_dlpack(name_column.indices)
    columns = [np.from_dlpack(column) for column in batch.columns[1:]]
    metric_index_by_id = np.array([metric_indexes.get(name, -1) for name in name_column.dictionary.to_pylist()])
    point_counts = np.bincount(name_ids, minlength=len(metric_index_by_id))
    is_selected = metric_index_by_id >= 0
    has_segment = is_selected & (point_counts > 0)
    if not has_segment.any():
        return None
    # A batch that is already sorted by name, and has only selected metrics, is not copied.
    if not is_selected.all() or (name_ids[1:] < name_ids[:-1]).any():
        rows = np.flatnonzero(is_selected[name_ids])
        rows = rows[np.argsort(name_ids[rows], kind="stable")]
        columns = [column[rows] for column in columns]
    lengths = point_counts[has_segment]
    float_columns = [column.astype(float, copy=False) for column in columns]
    return _PointBlock(metric_index_by_id[has_segment], np.cumsum(lengths) - lengths, lengths, float_columns)


class _StepBins:
    """Averages points in bins, for each seed and metric.

    A metric with at most `bin_count` distinct steps gets one bin per step. Any other gets bins of equal width.
    """

    def __init__(self, metric_count: int, seed_count: int, bin_count: int) -> None:
        self._bin_count = bin_count
        self._first_steps = np.full(metric_count, np.inf)
        self._last_steps = np.full(metric_count, -np.inf)
        self._has_bin_per_step = np.ones(metric_count, bool)
        self._distinct_steps = [np.zeros(0)] * metric_count
        self._step_sums = np.zeros((metric_count, bin_count))
        shape = (seed_count, metric_count, bin_count)
        self._point_counts = np.zeros(shape)
        self._non_finite_counts = np.zeros(shape)
        self._value_sums = np.zeros(shape)

    def extend_step_ranges(self, block: _PointBlock) -> None:
        """Make the bins cover the steps of `block`. Call it with every block before the first `add_values`."""
        steps = block.columns[0]
        np.minimum.at(self._first_steps, block.metric_indexes, np.minimum.reduceat(steps, block.starts))
        np.maximum.at(self._last_steps, block.metric_indexes, np.maximum.reduceat(steps, block.starts))
        # Strictly increasing steps are distinct, so most metrics are classified without a sort.
        is_increasing = np.append(steps[1:] > steps[:-1], True)
        is_increasing[block.starts - 1] = True
        has_too_many_steps = np.logical_and.reduceat(is_increasing, block.starts) & (block.lengths > self._bin_count)
        self._has_bin_per_step[block.metric_indexes[has_too_many_steps]] = False
        for metric_index, rows in block.iter_segments(self._has_bin_per_step):
            distinct_steps = np.union1d(self._distinct_steps[metric_index], steps[rows])
            self._has_bin_per_step[metric_index] = len(distinct_steps) <= self._bin_count
            self._distinct_steps[metric_index] = distinct_steps[: self._bin_count].copy()

    def add_values(self, seed_index: int, block: _PointBlock) -> None:
        """Add the points of `block` to the bins of the seed at `seed_index`."""
        steps, values = block.columns
        bin_indexes = self._compute_bin_indexes(block)

        def sum_by_bin(weights: NDArray[Any] | None) -> NDArray[Any]:
            return np.bincount(bin_indexes, weights, self._step_sums.size).reshape(self._step_sums.shape)

        is_finite = np.isfinite(values)
        if not is_finite.all():
            self._non_finite_counts[seed_index] += sum_by_bin(~is_finite)
            values = np.where(is_finite, values, 0)
        self._step_sums += sum_by_bin(steps)
        self._point_counts[seed_index] += sum_by_bin(None)
        with np.errstate(all="ignore"):
            self._value_sums[seed_index] += sum_by_bin(values)

    def iter_series(self) -> Iterator[Series | None]:
        """Yield each metric's bin means, or None for a metric without points."""
        has_points = self._point_counts > 0
        is_used_bin = has_points.any(axis=0)
        with np.errstate(all="ignore"):
            means = self._value_sums / (self._point_counts - self._non_finite_counts)
            mean_steps = self._step_sums / self._point_counts.sum(axis=0)

        # Where only other seeds have points, a seed is interpolated linearly. It is never extrapolated.
        has_gaps = has_points.any(axis=2) & (is_used_bin & ~has_points).any(axis=2)
        for seed_index, metric_index in np.argwhere(has_gaps).tolist():
            is_known = has_points[seed_index, metric_index]
            steps = mean_steps[metric_index]
            seed_means = means[seed_index, metric_index]
            seed_means[:] = np.interp(steps, steps[is_known], seed_means[is_known], left=np.nan, right=np.nan)

        max_point_counts = self._point_counts.max(axis=(0, 2), initial=0).tolist()
        for metric_index, max_point_count in enumerate(max_point_counts):
            if max_point_count == 0:
                yield None
                continue
            bin_mask = is_used_bin[metric_index]
            rounded_steps = tuple(map(round, mean_steps[metric_index, bin_mask].tolist()))
            yield Series(rounded_steps, means[:, metric_index, bin_mask], is_averaged=max_point_count > 1)

    def _compute_bin_indexes(self, block: _PointBlock) -> NDArray[np.intp]:
        """Return each point's index into a flattened array of shape (metrics, bins)."""
        steps = block.columns[0]
        positions = (steps - block.expand_to_points(self._first_steps)) * self._bin_count
        positions /= block.expand_to_points(self._last_steps - self._first_steps + 1)
        bin_indexes: NDArray[np.intp] = np.minimum(positions, self._bin_count - 1, out=positions).astype(np.intp)
        for metric_index, rows in block.iter_segments(self._has_bin_per_step):
            bin_indexes[rows] = np.searchsorted(self._distinct_steps[metric_index], steps[rows])
        bin_indexes += (block.metric_indexes * self._bin_count).repeat(block.lengths)
        return bin_indexes
