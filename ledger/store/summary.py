"""The summary of a run's points: as much of each metric as any check or table needs."""

from __future__ import annotations

import math
from typing import NamedTuple, TypedDict

from ledger.store.live import JournalError


class MetricSummary(NamedTuple):
    """One metric of one run. `step`, `time` and `last` describe its last point."""

    step: int
    time: int
    last: float
    point_count: int
    total: float
    min: float
    max: float
    text_hash: str | None = None
    """The hash of the last value, if that was text. The text itself is in a blob, which can be purged."""

    @classmethod
    def from_point(cls, step: int, time: int, value: float, text_hash: str | None = None) -> MetricSummary:
        """Return the summary of a single point."""
        return cls(step, time, value, 1, value, value, value, text_hash)

    @property
    def mean(self) -> float:
        """The mean, clamped to the range of the values: rounding must not move the mean of many 0.15s past 0.15."""
        mean = self.total / self.point_count
        return min(max(mean, self.min), self.max) if math.isfinite(mean) else mean

    def merge(self, later: MetricSummary) -> MetricSummary:
        """Return the summary of this summary's points followed by those of `later`."""
        has_nan = math.isnan(self.min) or math.isnan(later.min)
        return later._replace(
            point_count=self.point_count + later.point_count,
            total=self.total + later.total,
            min=math.nan if has_nan else min(self.min, later.min),
            max=math.nan if has_nan else max(self.max, later.max),
        )


class TextPoint(TypedDict):
    """A point whose value is text, as the `texts` blob stores it."""

    name: str
    step: int
    time: int
    text: str


class PointSummary(NamedTuple):
    """All points of one run."""

    metrics: dict[str, MetricSummary]
    texts: list[TextPoint]
    errors: list[JournalError]
