"""Stratified bootstrap intervals: runs are resampled within each task, and the tasks stay fixed.

The point estimates are in `queries/score_*.sql`. This is the only part of a table that runs in NumPy, for speed.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type TaskScores = Sequence[Sequence[float]]
"""The scores of each task, in ascending order."""
type Interval = tuple[float, float]

_PERCENTILES = (2.5, 97.5)
_STATISTICS = ("median", "mean", "iqm", "optimality_gap")
# Few enough to stay in a core's cache.
_DRAWS_PER_BATCH = 1 << 17
# Each shard has its own random stream, so that an interval does not depend on the number of cores.
_SHARD_COUNT = 16


class _Resampler:
    """All tasks' scores in one array, with each task's offset and run count."""

    def __init__(self, tasks: TaskScores) -> None:
        self.run_counts = np.array([len(scores) for scores in tasks])
        self.offsets = np.cumsum(self.run_counts) - self.run_counts
        self.scores = np.concatenate([np.asarray(scores, dtype=np.float64) for scores in tasks])

    def iter_index_batches(self, resamples: int, batch_size: int, seed: Sequence[int]) -> Iterator[NDArray[np.int64]]:
        """Yield batches of up to `batch_size` resamples. Each resample is a row with an index into `scores` per run.

        Each batch overwrites the previous one.
        """
        score_count = len(self.scores)
        # An index is computed in fixed point with 16 fractional bits, as offset + uniform * run_count.
        dtype: type[np.unsignedinteger[Any]] = np.uint32 if score_count < 1 << 16 else np.uint64
        run_counts = np.repeat(self.run_counts, self.run_counts)
        unsigned_run_counts = run_counts.astype(dtype)
        fixed_offsets = np.repeat(self.offsets, self.run_counts) << 16
        fixed_indices = np.empty((batch_size, score_count), dtype)
        indices = np.empty((batch_size, score_count), np.int64)
        # Use raw bits: NumPy keeps those stable across releases, but not the distributions that it derives from them.
        generator = np.random.PCG64(list(seed))
        for first_resample in range(0, resamples, batch_size):
            # Each draw has its own 16 high bits. The low bits, which make all runs equally likely, are per column.
            low_bits = generator.random_raw(score_count // 2 + 1).view(np.uint32)[:score_count]
            high_bits = generator.random_raw(indices.size // 4 + 1).view(np.uint16)[: indices.size]
            np.multiply(high_bits.reshape(indices.shape), unsigned_run_counts, out=fixed_indices)
            fixed_indices += (fixed_offsets + (low_bits * run_counts >> 32)).astype(dtype)
            fixed_indices >>= 16
            indices[:] = fixed_indices
            yield indices[: resamples - first_resample]


def compute_aggregate_intervals(tasks: TaskScores, resamples: int, seed: int) -> dict[str, Interval]:
    """Return the 95% intervals of the `median`, `mean`, `iqm` and `optimality_gap` of `tasks`."""
    resampler = _Resampler(tasks)
    futures = []
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        for shard in range(min(_SHARD_COUNT, resamples)):
            shard_resamples = len(range(shard, resamples, _SHARD_COUNT))
            futures.append(executor.submit(_resample_aggregates, resampler, shard_resamples, [seed, 0, shard]))
    samples = np.concatenate([future.result() for future in futures], axis=1)
    return dict(zip(_STATISTICS, map(_compute_percentile_interval, samples), strict=True))


def compute_improvement_interval(tasks: TaskScores, versus_tasks: TaskScores, resamples: int, seed: int) -> Interval:
    """Return the 95% interval of the probability that a run of `tasks` scores higher than one of `versus_tasks`.

    Both must list the same tasks in the same order.
    """
    subject = _Resampler(tasks)
    versus = _Resampler(versus_tasks)
    lower_bounds = _search_scores(tasks, versus_tasks, versus.offsets, "left")
    upper_bounds = _search_scores(tasks, versus_tasks, versus.offsets, "right")
    batch_size = max(_DRAWS_PER_BATCH // max(len(versus.scores), len(subject.scores)), 1)
    subject_batches = subject.iter_index_batches(resamples, batch_size, [seed, 1])
    versus_batches = versus.iter_index_batches(resamples, batch_size, [seed, 2])
    probabilities = []
    for subject_indices, versus_indices in zip(subject_batches, versus_batches, strict=True):
        # Each row of the batch is shifted past the previous one, so that one cumulative count serves all of them.
        row_offsets = np.arange(len(subject_indices))[:, None] * len(versus.scores)
        draw_counts = np.bincount((versus_indices + row_offsets + 1).ravel(), minlength=versus_indices.size + 1)
        cumulative_counts = draw_counts.cumsum()
        # The draws below a score, plus those below or equal to it, count a win twice and a tie once.
        doubled_ranks = cumulative_counts.take(lower_bounds.take(subject_indices) + row_offsets)
        doubled_ranks += cumulative_counts.take(upper_bounds.take(subject_indices) + row_offsets)
        rank_sums = np.add.reduceat(doubled_ranks, subject.offsets, axis=1) / 2
        # The cumulative counts include the draws of earlier rows and tasks.
        wins = rank_sums - (versus.offsets + row_offsets) * subject.run_counts
        probabilities.append((wins / (subject.run_counts * versus.run_counts)).mean(axis=1))
    return _compute_percentile_interval(np.concatenate(probabilities))


def _resample_aggregates(resampler: _Resampler, resamples: int, seed: Sequence[int]) -> NDArray[np.float64]:
    """Return an array with a row for each of `_STATISTICS` and a column for each resample."""
    score_count = len(resampler.scores)
    task_count = len(resampler.run_counts)
    quartile_count = score_count // 4
    interquartile_count = score_count - 2 * quartile_count
    ones = np.ones(score_count)
    batch_size = min(max(_DRAWS_PER_BATCH // score_count, 1), resamples)
    buffers = np.empty((2, batch_size, score_count))
    batches = []
    for indices in resampler.iter_index_batches(resamples, batch_size, seed):
        scores, capped_scores = buffers[:, : len(indices)]
        # No index is out of range, and `wrap` is the fastest of the three bounds modes.
        resampler.scores.take(indices, mode="wrap", out=scores)
        task_means = np.add.reduceat(scores, resampler.offsets, axis=1) / resampler.run_counts
        task_means.sort(axis=1)
        median = (task_means[:, task_count // 2] + task_means[:, (task_count - 1) // 2]) / 2
        mean = task_means.sum(axis=1) / task_count
        optimality_gap = 1 - np.minimum(scores, ones, out=capped_scores).sum(axis=1) / score_count
        # Partition twice, because NumPy vectorizes only a partition at a single index.
        scores.partition(quartile_count, axis=1)
        upper_scores = scores[:, quartile_count:]
        upper_scores.partition(interquartile_count - 1, axis=1)
        iqm = upper_scores[:, :interquartile_count].sum(axis=1) / interquartile_count
        batches.append((median, mean, iqm, optimality_gap))
    return np.concatenate(batches, axis=1)


def _search_scores(
    tasks: TaskScores, versus_tasks: TaskScores, versus_offsets: NDArray[np.int64], side: Literal["left", "right"]
) -> NDArray[np.int64]:
    """Return the insertion index of each score of `tasks`, within its task, in the concatenated `versus_tasks`."""
    indices = [
        offset + np.searchsorted(versus_scores, scores, side)
        for scores, versus_scores, offset in zip(tasks, versus_tasks, versus_offsets, strict=True)
    ]
    return np.concatenate(indices)


def _compute_percentile_interval(samples: NDArray[np.float64]) -> Interval:
    low, high = np.percentile(samples, _PERCENTILES)
    return float(low), float(high)
