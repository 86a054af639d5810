"""Evaluates a study file's checks on a gate's metrics, with the runner's own evaluator."""

import math

from ledger.store.files import hash_bytes
from ledger.store.summary import MetricSummary
from ledger.study.checks import evaluate_check, parse_check


def find_failed_metrics(expressions, metrics, placeholders):
    """Return the left-hand metric of each of `expressions` that fails, after substituting `placeholders`."""
    summaries = summarise_metrics(metrics)
    failed_metrics = set()
    for expression in expressions:
        for placeholder, value in placeholders.items():
            expression = expression.replace(placeholder, str(value))
        check = parse_check(expression)
        if not evaluate_check(check, summaries).passed:
            failed_metrics.add(check.left.metric)
    return failed_metrics


def summarise_metrics(metrics, prefix=""):
    """Return a summary of each value of the nested `metrics`, by its slash-separated name."""
    summaries = {}
    for name, value in metrics.items():
        if isinstance(value, dict):
            summaries |= summarise_metrics(value, f"{prefix}{name}/")
        elif isinstance(value, str):
            summaries[prefix + name] = MetricSummary.from_point(0, 0, math.nan, hash_bytes(value.encode()))
        else:
            summaries[prefix + name] = MetricSummary.from_point(0, 0, float(value))
    return summaries
