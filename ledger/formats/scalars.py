"""Metric points from other programs' files, in columns, so that a million points do not cost a million calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_POINTS_PER_BLOCK = 1 << 16
_MAX_TIMESTAMP_SECONDS = 9e9

type Point = tuple[str, int, float, float]
"""A metric name, a step, a time in seconds since 1970, and a value."""


class ScalarBlock(NamedTuple):
    """One or more points, in the order in which they were written."""

    names: list[str]
    name_indexes: NDArray[np.int32]
    """Each point's index into `names`."""
    steps: NDArray[np.int64]
    times: NDArray[np.int64]
    """Microseconds since 1970."""
    values: NDArray[np.float64]

    @classmethod
    def from_columns(
        cls, names: Sequence[str | bytes], steps: Sequence[int], seconds: Sequence[float], values: Sequence[float]
    ) -> ScalarBlock:
        """Return the block for four sequences that each have one item per point."""
        indexes_by_name = {name: index for index, name in enumerate(dict.fromkeys(names))}
        return cls(
            names=[name if isinstance(name, str) else name.decode(errors="replace") for name in indexes_by_name],
            name_indexes=np.fromiter(map(indexes_by_name.__getitem__, names), np.int32, len(names)),
            steps=np.array(steps, np.int64),
            times=to_microseconds(seconds),
            values=np.array(values, np.float64),
        )


def batch_points(points: Iterable[Point]) -> Iterator[ScalarBlock]:
    """Yield `points` in blocks of bounded size."""
    for batch in batched(points, _POINTS_PER_BLOCK):
        yield ScalarBlock.from_columns(*zip(*batch, strict=True))


def to_microseconds(seconds: ArrayLike) -> NDArray[np.int64]:
    """Return one timestamp, or an array of them, in microseconds. A NaN or out-of-range timestamp becomes 0."""
    timestamps = np.array(seconds, np.float64)
    is_valid = (timestamps >= 0) & (timestamps < _MAX_TIMESTAMP_SECONDS)
    return np.array(np.rint(np.where(is_valid, timestamps, 0) * 1e6), np.int64)
