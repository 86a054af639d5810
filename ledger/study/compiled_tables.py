"""A plan's tables with their expressions parsed and their placeholders filled.

They are stored in the grid, where the SQL views read them. The position and stored name of each field here are
therefore part of the format.
"""

from __future__ import annotations

from enum import StrEnum
from itertools import product, zip_longest

from msgspec import Struct, field

from ledger.store.kinds import StepKind
from ledger.study.checks import EQUALITY_OPERATORS, FINITE_BOUND, Check, Term, parse_check, parse_term
from ledger.study.placeholders import fill_check_placeholders, find_placeholders
from ledger.study.plan import SEED_PLACEHOLDER, Plan
from ledger.study.table_plan import (
    Column,
    Episodes,
    Table,
    TableKind,
    get_first_failure_metric,
    get_frame_metrics,
    list_episode_score_metrics,
)

_PLANNED_EPISODES_METRIC = "episodes/planned"


class TallyKind(StrEnum):
    """What a `Tally` counts."""

    EPISODES = "episodes"
    FIRST_FAILURES = "episodes_failed_at"
    FRAMES = "frames"


class CompiledTerm(Struct, frozen=True):
    """The stored form of a `Term`."""

    metric: str | None
    aggregate: str | None
    number: float | None
    float32_value: float | None = field(name="twin")
    text_hash: str | None = field(name="text")


class CompiledColumn(Struct, frozen=True, kw_only=True):
    """A metric column: its expression, the fields of the parsed `Term`, and those of its `Column`."""

    expression: str
    metric: str | None
    aggregate: str | None
    number: float | None
    float32_value: float | None = field(name="twin")
    text_hash: str | None = field(name="text")
    label: str | None
    better: str | None
    digits: int | None


class CompiledCheck(Struct, frozen=True):
    """One of a table's success checks."""

    expression: str
    left: CompiledTerm
    operator: str
    right: CompiledTerm
    label: str | None


class AxisSelection(Struct, frozen=True):
    """A condition or task that a table selects, with its label."""

    axis: str
    name: str
    label: str


class Tally(Struct, frozen=True):
    """A metric that counts episodes or frames, and the total that each run must report."""

    kind: TallyKind
    name: str
    metric: str
    total_metric: str = field(name="out_of")
    planned_total: int = field(name="planned")


class RowRequirements(Struct, frozen=True):
    """What the stages themselves require of a table's row: their checks, and the planned episodes and frames."""

    condition: str | None
    task: str | None
    checks: list[str]
    tallies: list[Tally]


class CompiledTable(Struct, frozen=True, kw_only=True):
    """The stored form of a `Table`."""

    name: str
    stage: str | None
    required_passes: int | None = field(name="needed")
    columns: list[CompiledColumn] = field(name="metrics")
    success: list[CompiledCheck]
    kind: TableKind
    layout: str | None
    query: str | None
    selections: list[AxisSelection] = field(name="picks")
    deviations: list[str] | None
    proxies: list[str] | None
    diagnostic_conditions: list[str] | None
    row_requirements: list[RowRequirements] = field(name="terms_of_rows")


def compile_tables(plan: Plan) -> list[CompiledTable]:
    """Return the compiled form of each table of `plan`."""
    return [_compile_table(plan, name, table) for name, table in plan.tables.items()]


def _compile_table(plan: Plan, name: str, table: Table) -> CompiledTable:
    checks = [parse_check(expression) for expression in table.success]
    column_styles = table.columns or {}
    kind = _get_table_kind(plan, table)
    # A main table must not show a proxy metric.
    hidden_metrics = (table.proxies or []) if kind == TableKind.MAIN else []
    return CompiledTable(
        name=name,
        stage=table.stage or None,
        required_passes=table.required_passes,
        columns=[_compile_column(metric, column_styles.get(metric, Column()), checks) for metric in table.metrics],
        success=[_compile_check(check, label) for check, label in zip_longest(checks, table.success_names or [])],
        kind=kind,
        layout=table.show,
        query=table.query,
        selections=_list_selections("condition", table.conditions) + _list_selections("task", table.tasks),
        deviations=table.deviations,
        proxies=table.proxies,
        diagnostic_conditions=table.diagnostic_conditions,
        row_requirements=_list_row_requirements(plan, table.stage, hidden_metrics) if table.stage else [],
    )


def _get_table_kind(plan: Plan, table: Table) -> TableKind:
    if plan.exploratory:
        return TableKind.EXPLORATORY
    return TableKind.DIAGNOSTIC if table.diagnostic else TableKind.MAIN


def _list_selections(axis: str, labels: dict[str, str] | None) -> list[AxisSelection]:
    return [AxisSelection(axis, name, label) for name, label in (labels or {}).items()]


def _compile_check(check: Check, label: str | None) -> CompiledCheck:
    return CompiledCheck(check.expression, _compile_term(check.left), check.operator, _compile_term(check.right), label)


def _compile_term(term: Term) -> CompiledTerm:
    return CompiledTerm(term.metric, term.aggregate, term.number, term.float32_value, term.text_hash)


def _compile_column(expression: str, column: Column, checks: list[Check]) -> CompiledColumn:
    term = parse_term(expression)
    return CompiledColumn(
        expression=expression,
        metric=term.metric,
        aggregate=term.aggregate,
        number=term.number,
        float32_value=term.float32_value,
        text_hash=term.text_hash,
        label=column.label,
        better=column.better or _infer_better_direction(term, checks),
        digits=column.digits,
    )


def _infer_better_direction(term: Term, checks: list[Check]) -> str | None:
    """Return `lower` or `higher` if all thresholds on `term` in `checks` have that direction, or else None."""
    directions = set()
    for check in checks:
        if check.operator in EQUALITY_OPERATORS:
            continue
        is_left_lower = check.operator.startswith("<")
        if check.left == term and _is_threshold(check.right):
            directions.add("lower" if is_left_lower else "higher")
        if check.right == term and _is_threshold(check.left):
            directions.add("higher" if is_left_lower else "lower")
    return directions.pop() if len(directions) == 1 else None


def _is_threshold(term: Term) -> bool:
    # `finite(x)` is represented as an upper bound, but does not mean that lower is better.
    return term.metric is None and term.number != FINITE_BOUND


def _list_row_requirements(plan: Plan, stage: str, hidden_metrics: list[str]) -> list[RowRequirements]:
    checks = []
    for name in (*plan.list_ancestors(stage), stage):
        if plan.steps[name].kind == StepKind.STAGE:
            checks += plan.steps[name].checks
    episodes = plan.steps[stage].episodes
    if episodes:
        checks += episodes.success
    if not checks:
        return []

    excluded_pairs = plan.excluded_pairs
    rows = []
    for condition, task in product(*(plan.get_step_axis_values(stage, axis) for axis in ("condition", "task"))):
        if (condition, task) in excluded_pairs:
            continue
        row_checks = {_fill_row_template(plan, check, condition, task) for check in checks}
        tallies = _list_tallies(plan, episodes, condition, task) if episodes else []
        visible_tallies = [tally for tally in tallies if tally.metric not in hidden_metrics]
        rows.append(RowRequirements(condition, task, sorted(row_checks), visible_tallies))
    return rows


def _list_tallies(plan: Plan, episodes: Episodes, condition: str | None, task: str | None) -> list[Tally]:
    episode_count = int(_fill_row_template(plan, episodes.count, condition, task))
    succeeded_metric, failed_metric, *_ = list_episode_score_metrics(episodes)
    tallies = [
        Tally(TallyKind.EPISODES, "succeeded", succeeded_metric, _PLANNED_EPISODES_METRIC, episode_count),
        Tally(TallyKind.EPISODES, "failed", failed_metric, _PLANNED_EPISODES_METRIC, episode_count),
    ]
    for name in dict.fromkeys(episodes.success_names or []):
        metric = get_first_failure_metric(name)
        tallies.append(Tally(TallyKind.FIRST_FAILURES, name, metric, _PLANNED_EPISODES_METRIC, episode_count))
    for name, frames_template in (episodes.frames or {}).items():
        frame_count = episode_count * int(_fill_row_template(plan, frames_template, condition, task))
        metrics = get_frame_metrics(name)
        tallies.append(Tally(TallyKind.FRAMES, name, metrics.counted, metrics.planned, frame_count))
    return tallies


def _fill_row_template(plan: Plan, template: str, condition: str | None, task: str | None) -> str:
    # A file is represented by its placeholder's name, not its hash, since new content is not a new threshold.
    file_names = {name: name for name in find_placeholders(template) if "." in name and not name.startswith("config.")}
    coordinates = {"condition": condition, "task": task, "seed": SEED_PLACEHOLDER}
    return fill_check_placeholders(plan, template, coordinates, file_names)
