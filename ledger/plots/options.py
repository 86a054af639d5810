"""The options of a plot. The command line imports this module at start-up, so it has no dependencies."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

DEFAULT_MAX_POINTS = 200
MAX_POINTS_RANGE = (2, 5000)


class Band(StrEnum):
    """The spread of the seeds that is shaded around their median."""

    RANGE = "range"
    QUARTILES = "quartiles"


class ImageFormat(StrEnum):
    """A plot's file format, by its suffix."""

    PDF = "pdf"
    SVG = "svg"
    PNG = "png"


class PlotOptions(NamedTuple):
    """What to plot: either `runs`, or the cells of `study`. An empty `conditions` or `tasks` selects all."""

    study: str | None = None
    runs: Sequence[str] = ()
    metrics: Sequence[str] = ()
    """Names or glob patterns. If empty, the metric with the highest priority is plotted."""
    stage: str | None = None
    conditions: Sequence[str] = ()
    tasks: Sequence[str] = ()
    band: Band = Band.RANGE
    max_points: int = DEFAULT_MAX_POINTS
    log_scale: bool = False
