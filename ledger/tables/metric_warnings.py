"""Warns about a metric that no run reported as a number. The table itself shows only that its rows fail."""

from __future__ import annotations

from itertools import chain

from ledger.errors import logger, suggest_choice
from ledger.query.database import Database, quote_literal
from ledger.tables.plans import TablePlan


def warn_about_unreported_metrics(database: Database, plans: list[TablePlan]) -> None:
    """Log a warning for each metric of `plans`, and each proxy of their study, that no completed run reported.

    Proxies are included because a misspelled one keeps nothing out of a main table.
    """
    freeze_filter = f"freeze_id = {quote_literal(plans[0].freeze_id)}"
    proxies = plans[0].proxies
    table_names = ", ".join(quote_literal(plan.table_name) for plan in plans)
    metrics_without_values = database.query_internal(
        f"""select distinct stage, metric from table_values join table_plans using (freeze_id, table_name)
        where {freeze_filter} and table_name in ({table_names}) and metric is not null and not is_first_version
        group by stage, metric, role
        having count(*) filter (where isfinite(value)) = 0 and (role = 'column' or count(text_hash) = 0) order by all"""
    ).rows
    if not metrics_without_values and not proxies:
        return

    reported_by_stage = _fetch_reported_metrics(database, freeze_filter)
    text_metrics = _fetch_text_metrics(database, freeze_filter) if metrics_without_values else set()
    for stage, metric in metrics_without_values:
        if (stage, metric) in text_metrics:
            logger.warning(f"{stage} reported '{metric}' as text, not as a number; in JSON, write it without quotes")
        elif metric not in reported_by_stage[stage]:
            suggestion = suggest_choice(metric, reported_by_stage[stage])
            logger.warning(f"no completed run of {stage} reported '{metric}' ({suggestion})")

    if all(plan.stage in reported_by_stage for plan in plans):
        reported_metrics = list(chain.from_iterable(reported_by_stage.values()))
        for proxy in proxies:
            if proxy not in reported_metrics:
                suggestion = suggest_choice(proxy, reported_metrics)
                logger.warning(f"no completed run reported the proxy '{proxy}' ({suggestion})")


def _fetch_reported_metrics(database: Database, freeze_filter: str) -> dict[str, list[str]]:
    """Return the metric names of each stage that has a completed run."""
    result = database.query_internal(
        f"""select stage, coalesce(list(distinct name order by name) filter (where name is not null), [])
        from planned_cells left join summaries using (run_id)
        where {freeze_filter} and status = 'completed' group by stage"""
    )
    return dict(result.rows)


def _fetch_text_metrics(database: Database, freeze_filter: str) -> set[tuple[str, str]]:
    """Return the stage and name of each metric whose last value in some run is text."""
    result = database.query_internal(
        f"""select distinct stage, name from planned_cells join summaries using (run_id)
        where {freeze_filter} and text_hash is not null"""
    )
    return set(result.rows)
