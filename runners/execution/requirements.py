"""Evaluates a step's `requires`: checks on an upstream run's metrics at the time that it wrote a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from ledger.errors import Diagnostic
from ledger.formats.checkpoint_files import get_checkpoint_iteration
from ledger.runners.execution.check_results import format_check_failure
from ledger.runners.execution.points import read_sealed_points
from ledger.store.summary import MetricSummary
from ledger.study.checks import Check, CheckResult, Term, evaluate_check, parse_check
from ledger.study.decision import CellState
from ledger.study.grid import Cell
from ledger.study.history import History, UpstreamOutput
from ledger.study.placeholders import fill_check_placeholders
from ledger.study.plan import Plan

# A file's time comes from a coarser clock than a point's, and can lag it by one tick.
_CLOCK_TICK_US = 10_000


class RequirementResult(Struct, frozen=True):
    """The result of one check of `requires`."""

    placeholder: str
    """The upstream output that the check applies to."""
    iteration: int | None
    """The last step whose points were included, or None if the points were selected by the output's time."""
    expression: str
    result: CheckResult


def evaluate_requirements(
    history: History, plan: Plan, cell: Cell, cell_states: Mapping[str, CellState]
) -> list[RequirementResult]:
    """Return the results of the cell's requirements on those upstream outputs that already exist.

    Raise `Damaged` if an upstream run's points are missing or modified.
    """
    requires = plan.steps[cell.step].requires
    if not requires:
        return []
    upstream_outputs = history.get_upstream_outputs(cell, cell_states)
    results = []
    for placeholder, templates in requires.items():
        if placeholder not in upstream_outputs:
            continue
        checks = [_parse_requirement(plan, cell, template) for template in templates]
        iteration, metrics = _summarize_metrics_at_output(history, upstream_outputs[placeholder], checks)
        for check in checks:
            results.append(RequirementResult(placeholder, iteration, check.expression, evaluate_check(check, metrics)))
    return results


def find_requirement_errors(
    history: History, plan: Plan, cell: Cell, cell_states: Mapping[str, CellState], study_argument: str
) -> list[Diagnostic]:
    """Return an error for each failed requirement of `cell`. `study_argument` names the study in their hints."""
    errors = []
    for requirement in evaluate_requirements(history, plan, cell, cell_states):
        if requirement.result.passed:
            continue
        when = "when it was written" if requirement.iteration is None else f"at its iteration {requirement.iteration}"
        cause = f"{when}, {format_check_failure(requirement.expression, requirement.result)}"
        hint = f"train for longer, or name a later checkpoint; then: runner freeze {study_argument} --reason TEXT"
        errors.append(Diagnostic(f"{cell.label} may not use {requirement.placeholder}", cause, hint))
    return errors


def get_metric_names(checks: list[Check]) -> set[str]:
    """Return the names of the metrics that `checks` read."""
    names: set[str] = set()
    for check in checks:
        names.update(term.metric for term in (check.left, check.right) if term.metric)
    return names


def _parse_requirement(plan: Plan, cell: Cell, template: str) -> Check:
    check = parse_check(fill_check_placeholders(plan, template, cell.coordinates, {}))
    return check._replace(left=_default_to_last_value(check.left), right=_default_to_last_value(check.right))


def _default_to_last_value(term: Term) -> Term:
    return term._replace(aggregate="last") if term.metric and not term.aggregate else term


def _summarize_metrics_at_output(
    history: History, output: UpstreamOutput, checks: list[Check]
) -> tuple[int | None, dict[str, MetricSummary]]:
    """Return the iteration at which `output` was written, if it can be used, and the metrics' summaries until then."""
    store = history.store
    iteration = get_checkpoint_iteration(output.path, Path(store.blobs.get_path(output.blake3)))
    points = list(read_sealed_points(store, history.streams[output.run_id], get_metric_names(checks)))
    max_time = output.written_time + _CLOCK_TICK_US
    # A checkpoint's name may count iterations while the metrics count frames, and then only the times can be compared.
    # But a JSON report's points have the time at which it was read, which is after every checkpoint.
    has_point_at_iteration = any(step == iteration for _, step, _, _ in points)
    if not has_point_at_iteration and any(time <= max_time for _, _, _, time in points):
        iteration = None
    summaries: dict[str, MetricSummary] = {}
    for name, step, value, time in points:
        is_after_output = time > max_time if iteration is None else step > iteration
        if is_after_output:
            continue
        if name.lower().startswith("curriculum/"):
            # A trainer logs a curriculum's value as a float32 mean, whose last digit varies.
            value = float(f"{value:.6g}")
        point = MetricSummary.from_point(step, time, value)
        summaries[name] = summaries[name].merge(point) if name in summaries else point
    return iteration, summaries
