"""Scores a run's episodes against the planned count. Each counts once, and an unreported one is not a success."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ledger.runners.execution.points import open_live_points, read_parquet_points
from ledger.runners.execution.requirements import get_metric_names
from ledger.runners.execution.run_context import RunContext
from ledger.store.files import hash_bytes
from ledger.store.stream import StreamWriter
from ledger.store.summary import MetricSummary
from ledger.study.checks import Check, evaluate_check
from ledger.study.table_plan import Episodes, get_first_failure_metric, get_frame_metrics

_METRIC_PREFIX = "episodes/"

type _Report = dict[str, MetricSummary]
"""The values that were logged together for one episode, by metric name."""

type _EpisodeId = float | str | None


class EpisodeScores(NamedTuple):
    """The metrics to add to a run, and the errors in its episode reports."""

    metrics: dict[str, float]
    errors: list[str]


def score_episodes(stream: StreamWriter, episodes: Episodes, context: RunContext) -> EpisodeScores:
    """Return the scores of the episodes that the run in `stream` has reported."""
    planned_count = int(context.expand_template(episodes.count))
    checks = [context.build_check(template) for template in episodes.success]
    planned_frames = {name: int(context.expand_template(count)) for name, count in (episodes.frames or {}).items()}
    reports_by_episode = _group_reports(stream, get_metric_names(checks) | planned_frames.keys(), episodes.id)
    reported_count = len(reports_by_episode)

    errors = []
    if any(map(_is_missing_id, reports_by_episode)):
        errors.append(f"an episode was reported without its {episodes.id}")
    if reported_count > planned_count:
        # If all were counted, extra episodes could make up for failed ones.
        errors.append(f"it reported {reported_count} episodes, and {planned_count} were planned")

    failure_counts = Counter(_find_first_failure(checks, reports) for reports in reports_by_episode.values())
    success_count = failure_counts.pop(None, 0)
    totals = {
        "planned": planned_count,
        "succeeded": success_count,
        "failed": reported_count - success_count,
        "missing": max(planned_count - reported_count, 0),
        "repeated": sum(len(reports) > 1 for reports in reports_by_episode.values()),
        "success_rate": success_count / max(planned_count, reported_count),
    }
    metrics = {_METRIC_PREFIX + name: float(total) for name, total in totals.items()}
    for check_index, check_name in enumerate(episodes.success_names or []):
        metric_name = get_first_failure_metric(check_name)
        metrics[metric_name] = metrics.get(metric_name, 0.0) + failure_counts[check_index]

    for name, frames_per_episode in planned_frames.items():
        frame_counts = [_count_frames(reports, name) for reports in reports_by_episode.values()]
        invalid_counts = [
            count for count in frame_counts if not (0 <= count <= frames_per_episode and count.is_integer())
        ]
        if invalid_counts:
            errors.append(
                f"an episode reported {name} = {invalid_counts[0]:g}, "
                f"which is not an integer from 0 to its {frames_per_episode} planned frames"
            )
        reported_total = sum(frame_counts, 0.0)
        planned_total = float(planned_count * frames_per_episode)
        frame_values = (reported_total, planned_total, reported_total / planned_total)
        metrics.update(zip(get_frame_metrics(name), frame_values, strict=True))
    return EpisodeScores(metrics, errors)


def _is_missing_id(episode_id: _EpisodeId) -> bool:
    return episode_id is None or (isinstance(episode_id, float) and math.isnan(episode_id))


def _find_first_failure(checks: list[Check], reports: list[_Report]) -> int | None:
    """Return the index of the first check that any of an episode's `reports` fails, or None."""
    for index, check in enumerate(checks):
        if not all(evaluate_check(check, report).passed for report in reports):
            return index
    return None


def _count_frames(reports: list[_Report], name: str) -> float:
    """Return the lowest value of `name` in an episode's `reports`. A missing or non-finite value counts as 0."""
    values = (report[name].last if name in report else 0.0 for report in reports)
    return min(value if math.isfinite(value) else 0.0 for value in values)


def _group_reports(stream: StreamWriter, names: set[str], id_name: str | None) -> dict[_EpisodeId, list[_Report]]:
    """Return the reports of each episode, which is identified by the metric `id_name` or else by its step."""
    reports_by_episode: dict[_EpisodeId, list[_Report]] = defaultdict(list)
    for step, report in _read_reports(stream, names | {id_name} if id_name else names):
        episode_id: _EpisodeId = None
        if id_name is None:
            episode_id = step
        elif id_name in report:
            episode_id = report[id_name].text_hash or report[id_name].last
        reports_by_episode[episode_id].append(report)
    return reports_by_episode


def _read_reports(stream: StreamWriter, names: set[str]) -> list[tuple[int, _Report]]:
    """Return each report with its step. At one step, the nth value of every metric belongs to the nth report."""
    reports: dict[tuple[int, int], _Report] = defaultdict(dict)
    occurrence_counts: Counter[tuple[int, str]] = Counter()
    for name, step, value, text in _iter_values(stream, names):
        occurrence_counts[step, name] += 1
        text_hash = text and hash_bytes(text.encode())
        reports[step, occurrence_counts[step, name]][name] = MetricSummary.from_point(step, 0, value, text_hash)
    return [(step, report) for (step, _), report in reports.items()]


def _iter_values(stream: StreamWriter, names: set[str]) -> Iterator[tuple[str, int, float, str | None]]:
    """Yield the name, step, value and text of each point of the metrics `names`."""
    with open_live_points(stream) as (summary, parquet_path):
        if not summary.metrics:
            return
        texts = {(point["name"], point["step"], point["time"]): point["text"] for point in summary.texts}
        for name, step, value, time in read_parquet_points(parquet_path, names):
            yield name, step, value, texts.get((name, step, time))
