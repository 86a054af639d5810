"""Fetches scores aggregated over tasks from `queries/score_*.sql`, and adds their confidence intervals."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import Any

from ledger.query.database import Database, quote_literal

IMPROVEMENT_STATISTIC = "probability_of_improvement"
MAX_IMPROVEMENT_RESAMPLES = 2000
"""Lower than for the aggregates, because each pair of conditions has an interval. It is rliable's default."""


def fetch_aggregates(
    database: Database, source_id: str, table_name: str, resamples: int, seed: int
) -> list[dict[str, Any]]:
    """Return a JSON row per metric, condition and statistic, followed by one per ordered pair of conditions.

    `source_id` is a freeze's id, or the stream id of imported scores. The key `place` is the metric's 1-based index.
    """
    from ledger.tables.bootstrap import Interval, compute_aggregate_intervals, compute_improvement_interval

    table_filter = f"source_id = {quote_literal(source_id)} and table_name = {quote_literal(table_name)}"
    task_scores: dict[tuple[int, str], dict[str, list[float]]] = defaultdict(dict)
    is_higher_better = {}
    score_rows = database.query_internal(
        f"""select metric_index, condition, task, direction, list(value order by value) from scores
        where {table_filter} and value is not null group by all order by all"""
    ).rows
    for metric_index, condition, task, direction, values in score_rows:
        task_scores[metric_index, condition][task] = values
        is_higher_better[metric_index] = direction == 1

    @cache
    def get_aggregate_intervals(metric_index: int, condition: str) -> dict[str, Interval]:
        return compute_aggregate_intervals(list(task_scores[metric_index, condition].values()), resamples, seed)

    @cache
    def get_higher_score_interval(metric_index: int, first: str, second: str) -> Interval:
        """Return the interval of the probability that a run of `first` scores higher than a run of `second`."""
        if first > second:
            # Each pair is resampled once, in sorted order, so that its two intervals are exact complements.
            low, high = get_higher_score_interval(metric_index, second, first)
            return 1 - high, 1 - low
        first_scores = task_scores[metric_index, first]
        second_scores = task_scores[metric_index, second]
        shared_tasks = [task for task in first_scores if task in second_scores]
        return compute_improvement_interval(
            [first_scores[task] for task in shared_tasks],
            [second_scores[task] for task in shared_tasks],
            min(resamples, MAX_IMPROVEMENT_RESAMPLES),
            seed,
        )

    aggregates = database.query_internal(
        f"""select metric, metric_index as place, condition, condition_label, is_diagnostic, demoted_because,
            statistic, value, n, planned, tasks, planned_tasks, is_best, has_enough_runs
        from score_aggregates where {table_filter} order by metric_index, position, statistic_index"""
    ).to_dicts()
    for row in aggregates:
        has_enough_runs = row.pop("has_enough_runs")
        interval = None
        if has_enough_runs and row["value"] is not None:
            interval = get_aggregate_intervals(row["place"], row["condition"]).get(row["statistic"])
        row["ci_low"], row["ci_high"] = interval or (None, None)

    improvements = database.query_internal(
        f"""select metric, metric_index as place, condition, versus, '{IMPROVEMENT_STATISTIC}' as statistic,
            value, n, n_versus, tasks
        from score_improvements where {table_filter} order by metric_index, condition, versus"""
    ).to_dicts()
    for row in improvements:
        if is_higher_better[row["place"]]:
            interval = get_higher_score_interval(row["place"], row["condition"], row["versus"])
        else:
            interval = get_higher_score_interval(row["place"], row["versus"], row["condition"])
        row["ci_low"], row["ci_high"] = interval
    return aggregates + improvements
