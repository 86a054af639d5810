"""The tables and episodes of a plan. As in `plan`, stored names and positions are part of the format.

Default values are not stored, so that a key which a later release adds makes no evidence stale.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct, field

ROW_LAYOUTS = ("mean", "median", "seeds")
LAYOUTS = (*ROW_LAYOUTS, "aggregates", "trace")
DEFAULT_RESAMPLES = 50_000
MAX_RESAMPLES = 1_000_000


class TableKind(StrEnum):
    """Whether a table is a main result and, if not, why. A study's table is never `IMPORTED`."""

    MAIN = "main"
    DIAGNOSTIC = "diagnostic"
    EXPLORATORY = "exploratory"
    IMPORTED = "imported"


class Episodes(Struct, frozen=True, omit_defaults=True):
    """The episodes that an evaluation must report, and the checks that define a successful one."""

    count: str
    """An integer, or a placeholder for one."""
    id: str | None
    success: list[str]
    success_names: list[str] | None = None
    """For each check, the name of the task phase that it belongs to."""
    frames: dict[str, str] | None = None
    """For each metric that counts frames of an episode, the planned number of frames."""

    def iter_templates(self) -> Iterator[tuple[str, str]]:
        """Yield the study file key and the text of each value that can contain placeholders."""
        for count in (self.count, *(self.frames or {}).values()):
            yield "episodes.count", count
        for check in self.success:
            yield "episodes.success", check


class Column(Struct, frozen=True, omit_defaults=True):
    """How a table displays one metric."""

    label: str | None = None
    better: str | None = None
    digits: int | None = None


class Table(Struct, frozen=True, omit_defaults=True):
    """A table as the study file declares it."""

    stage: str
    """Empty for a table that is a query, which depends on every stage."""
    metrics: list[str]
    success: list[str]
    required_passes: int | None = field(name="needed")
    success_names: list[str] | None = None
    columns: dict[str, Column] | None = None
    conditions: dict[str, str] | None = None
    """The label of each selected condition, in display order. `tasks` is alike."""
    tasks: dict[str, str] | None = None
    show: str | None = None
    query: str | None = None
    diagnostic: bool | None = None
    # The study declares these three once, for all of its tables.
    deviations: list[str] | None = None
    proxies: list[str] | None = None
    diagnostic_conditions: list[str] | None = None


class FrameMetrics(NamedTuple):
    """The names of the metrics that are derived from one frame count."""

    counted: str
    planned: str
    rate: str


def list_episode_score_metrics(episodes: Episodes) -> list[str]:
    """Return the names of the metrics that depend on the success checks of `episodes`."""
    failure_metrics = map(get_first_failure_metric, dict.fromkeys(episodes.success_names or []))
    return ["episodes/succeeded", "episodes/failed", "episodes/success_rate", *failure_metrics]


def get_first_failure_metric(name: str) -> str:
    """Return the metric that counts the episodes whose first failed check has the success name `name`."""
    return f"episodes/first_failure/{name}"


def get_frame_metrics(name: str) -> FrameMetrics:
    """Return the metrics that are derived from the per-episode frame count `name`."""
    return FrameMetrics(f"frames/{name}", f"frames/{name}/planned", f"frames/{name}/rate")
