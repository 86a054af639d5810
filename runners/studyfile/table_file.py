"""Reads a study file's tables, and the `episodes` of a step."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import product

from msgspec.structs import replace

from ledger.errors import suggest_choice
from ledger.runners.studyfile.toml_reader import Section
from ledger.store.kinds import StepKind
from ledger.study.checks import parse_check, parse_term
from ledger.study.placeholders import fill_placeholders, find_placeholders
from ledger.study.plan import Plan
from ledger.study.table_plan import LAYOUTS, Column, Episodes, Table, get_frame_metrics, list_episode_score_metrics
from ledger.tables.query_files import read_query_file

COUNT_PATTERN = r"[1-9]\d{0,8}"
"""Matches a valid number of episodes, frames or iterations."""

_COMMON_TABLE_KEYS = ("conditions", "tasks", "diagnostic")
_MAX_DIGITS = 15
_DIAGNOSTIC_TABLE_HINT = "put it in a table that has: diagnostic = true"


def read_tables(root: Section, plan: Plan) -> dict[str, Table]:
    """Return the study's tables by name. `plan` must be complete except for its tables."""
    deviations = root.get_strings("deviations")
    proxy_expressions = root.get_strings("proxies")
    diagnostic_conditions = root.get_strings("diagnostic")
    for condition in diagnostic_conditions:
        if condition not in plan.conditions:
            hint = suggest_choice(condition, plan.conditions)
            root.add_error("diagnostic", f"there is no condition '{condition}'", hint)
    proxy_names = [_parse_metric_name(root, "proxies", expression) for expression in proxy_expressions]
    proxies = _add_derived_proxies([name for name in proxy_names if name is not None], plan)

    sections = dict(root.get_section("tables").iter_sections())
    tables = {}
    for name, section in sections.items():
        table = _read_query_table(section) if "query" in section.values else _read_stage_table(section, plan)
        tables[name] = replace(
            table,
            conditions=_read_axis_labels(section, "condition", plan, table.stage),
            tasks=_read_axis_labels(section, "task", plan, table.stage),
            diagnostic=section.get("diagnostic", bool, False) or None,
            deviations=deviations or None,
            proxies=proxies or None,
            diagnostic_conditions=diagnostic_conditions or None,
        )

    main_tables = {name: table for name, table in tables.items() if not table.diagnostic and not plan.exploratory}
    main_labels: set[str] = set()
    for table in main_tables.values():
        main_labels.update(label.casefold() for label in (table.conditions or {}).values())
    for name, table in tables.items():
        if name in main_tables:
            _validate_has_rows(sections[name], table, plan, omitted_conditions=diagnostic_conditions)
            _validate_main_table(sections[name], table)
        else:
            _validate_has_rows(sections[name], table, plan, omitted_conditions=[])
            _validate_diagnostic_labels(sections[name], table, main_labels)
    return tables


def read_episodes(section: Section) -> Episodes:
    """Return the episodes that a step's `episodes` table declares."""
    section.validate_keys(("count", "id", "success", "frames"), required=("count", "success"))
    if section.values.get("success") in ([], {}):
        section.add_error("success", "must list at least one check")
    frames_section = section.get_section("frames")
    episode_count = str(section.values.get("count", 1))
    _validate_seed_independent(section, "count", episode_count)
    frame_counts = {metric: str(count) for metric, count in frames_section.values.items()}
    for metric, count in frame_counts.items():
        _validate_seed_independent(frames_section, metric, count)
        if not re.fullmatch(COUNT_PATTERN, count) and not find_placeholders(count):
            frames_section.add_error(metric, f"{count} is not a number of frames", "write a positive integer")
    id_metric = section.get_optional_string("id")
    checks, check_names = _read_success_checks(section)
    return Episodes(episode_count, id_metric, checks, check_names, frame_counts or None)


def _validate_seed_independent(section: Section, key: str, count: str) -> None:
    if "seed" in find_placeholders(count):
        section.add_error(key, "every seed has the same denominator", "write a number, or {config.KEY}")


def _read_success_checks(section: Section) -> tuple[list[str], list[str] | None]:
    """Return the `success` checks and, if they are grouped in a table, the group name of each."""
    if not isinstance(section.values.get("success"), dict):
        return section.get_strings("success"), None
    groups = section.get_section("success")
    checks = []
    check_names = []
    for name, value in groups.values.items():
        for check in groups.get_strings(name):
            checks.append(check)
            check_names.append(name)
        if value == [] or not name.strip():
            groups.add_error(name, "each part must have a name, and at least one check")
    return checks, check_names or None


def _read_stage_table(section: Section, plan: Plan) -> Table:
    allowed_keys = ("stage", "metrics", "success", "pass", "show", *_COMMON_TABLE_KEYS, "query")
    section.validate_keys(allowed_keys, required=("stage",))
    stage = section.get("stage", str, "")
    stage_names = [name for name, step in plan.steps.items() if step.kind == StepKind.STAGE]
    if "stage" in section.values and stage not in stage_names:
        is_gate = stage in plan.steps
        message = f"'{stage}' is a gate, and a table needs a stage" if is_gate else f"there is no stage '{stage}'"
        section.add_error("stage", message, suggest_choice(stage, stage_names))

    columns = _read_columns(section)
    checks, check_names = _read_success_checks(section)
    for expression in checks:
        try:
            parse_check(expression)
        except ValueError as error:
            section.add_error("success", f"cannot use '{expression}'", str(error))

    required_passes = None
    if "pass" in section.values:
        if stage in stage_names and "seed" not in plan.steps[stage].per:
            section.add_error("pass", f"it counts seeds, and {stage} does not run per seed")
        else:
            required_passes = _read_required_passes(section, len(plan.seeds))

    customized_columns = {metric: column for metric, column in columns.items() if column != Column()}
    return Table(
        stage=stage,
        metrics=list(columns),
        success=checks,
        required_passes=required_passes,
        success_names=check_names,
        columns=customized_columns or None,
        show=_read_choice(section, "show", LAYOUTS),
    )


def _read_required_passes(section: Section, seed_count: int) -> int | None:
    """Return `k` from `pass = "k/n"`, or None if that is invalid."""
    fraction = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(section.values["pass"]))
    if fraction and int(fraction[2]) == seed_count and 1 <= int(fraction[1]) <= seed_count:
        return int(fraction[1])
    message = f'must be "k/{seed_count}": its denominator is the number of seeds, and k is from 1 to {seed_count}'
    section.add_error("pass", message, f'pass = "{seed_count // 2 + 1}/{seed_count}"')
    return None


def _read_query_table(section: Section) -> Table:
    section.validate_keys(("query", *_COMMON_TABLE_KEYS))
    try:
        query = read_query_file(section.directory / section.get("query", str, ""))
    except ValueError as error:
        section.add_error("query", str(error), "name a file with one select, relative to the study file")
        query = ""
    return Table(stage="", metrics=[], success=[], required_passes=None, query=query)


def _read_columns(section: Section) -> dict[str, Column]:
    """Return the columns of `metrics`, by expression. An item is an expression, or a table with its options."""
    value = section.values.get("metrics")
    items = [value] if isinstance(value, str) else section.get("metrics", list, [])
    columns: dict[str, Column] = {}
    for item in items:
        item_section = section.create_derived_section("metrics", item if isinstance(item, dict) else {"metric": item})
        item_section.validate_keys(("metric", "label", "better", "digits"), required=("metric",))
        digits = item_section.get_optional_integer("digits")
        if digits is not None and not 0 <= digits <= _MAX_DIGITS:
            item_section.add_error("digits", f"must be from 0 to {_MAX_DIGITS}")
        expression = item_section.get("metric", str, "?")
        if expression in columns:
            section.add_error("metrics", f"duplicate item: {expression!r} is listed twice", "remove one")
        _parse_metric_name(section, "metrics", expression)
        label = item_section.get_optional_string("label")
        columns[expression] = Column(label, _read_choice(item_section, "better", ("higher", "lower")), digits)
    _validate_distinct_labels(section, "metrics", (column.label or metric for metric, column in columns.items()))
    return columns


def _read_axis_labels(section: Section, axis: str, plan: Plan, stage: str) -> dict[str, str] | None:
    """Return the label of each condition or task that a table selects, by name, or None if it selects all."""
    key = f"{axis}s"
    if key not in section.values:
        return None
    if isinstance(section.values[key], dict):
        labels_section = section.get_section(key)
        labels = {name: labels_section.get_optional_string(name) or name for name in labels_section.values}
    else:
        labels = {name: name for name in section.get_strings(key)}
    if stage in plan.steps and axis not in plan.steps[stage].per:
        section.add_error(key, f"{stage} does not run per {axis}", "remove this key")
    elif not labels:
        section.add_error(key, f"must list at least one {axis}", "remove this key to select all")

    defined_names = plan.get_axis_values(axis)
    names_by_folded = {name.casefold(): name for name in defined_names}
    for name, label in labels.items():
        labelled_name = names_by_folded.get(label.strip().casefold(), name)
        if name not in defined_names:
            section.add_error(key, f"there is no {axis} '{name}'", suggest_choice(name, defined_names))
        elif label.casefold() != name.casefold() and labelled_name != name:
            message = f"'{name}' cannot be labelled as the {axis} '{labelled_name}'"
            section.add_error(key, message, "choose another label")
    _validate_distinct_labels(section, key, labels.values())
    return labels


def _validate_has_rows(section: Section, table: Table, plan: Plan, omitted_conditions: list[str]) -> None:
    """Record an error if `table` would be empty. It has `omitted_conditions` only if it selects them."""
    conditions = table.conditions or [name for name in plan.conditions if name not in omitted_conditions]
    tasks = table.tasks or plan.tasks
    if not conditions:
        section.add_error("conditions", "every condition is diagnostic, and this table is main", _DIAGNOSTIC_TABLE_HINT)
    elif tasks and all(plan.is_excluded(*row) for row in product(conditions, tasks)):
        section.add_error("tasks", "every row of this table is excluded", "select other conditions or tasks")


def _validate_main_table(section: Section, table: Table) -> None:
    """Record an error for each diagnostic condition and each proxy metric that the main `table` uses."""
    for condition in table.conditions or []:
        if condition in (table.diagnostic_conditions or []):
            message = f"'{condition}' is diagnostic, and this table is main"
            section.add_error("conditions", message, _DIAGNOSTIC_TABLE_HINT)
    proxies = table.proxies or []
    metrics_by_key = {
        "metrics": _list_metric_names(table.metrics),
        "success": _list_metric_names(table.success),
        "query": [proxy for proxy in proxies if f"'{proxy}'" in (table.query or "")],
    }
    for key, metrics in metrics_by_key.items():
        for metric in metrics:
            if metric in proxies:
                message = f"'{metric}' is a proxy, or is derived from one, and this table is main"
                section.add_error(key, message, _DIAGNOSTIC_TABLE_HINT)


def _validate_diagnostic_labels(section: Section, table: Table, main_labels: set[str]) -> None:
    """Record an error for each diagnostic condition that has the label of a row of a main table."""
    for condition, label in (table.conditions or {}).items():
        if condition in (table.diagnostic_conditions or []) and label.casefold() in main_labels:
            message = f"'{condition}' is diagnostic, and a main table has a row called '{label}'"
            section.add_error("conditions", message, "give it a distinct label")


def _validate_distinct_labels(section: Section, key: str, labels: Iterable[str]) -> None:
    for label, count in Counter(label.strip() for label in labels).items():
        if count > 1:
            section.add_error(key, f"{count} are labelled '{label}'", "give each a distinct label")


def _add_derived_proxies(proxies: list[str], plan: Plan) -> list[str]:
    """Return `proxies` followed by the episode metrics that the runner derives from them, which are proxies too."""
    derived_metrics: list[str] = []
    for step in plan.steps.values():
        if step.episodes is None:
            continue
        if any(metric in proxies for metric in _list_metric_names(step.episodes.success)):
            derived_metrics += list_episode_score_metrics(step.episodes)
        for metric in step.episodes.frames or {}:
            if metric in proxies:
                derived_metrics += get_frame_metrics(metric)
    return list(dict.fromkeys(proxies + derived_metrics))


def _list_metric_names(expressions: list[str]) -> list[str]:
    """Return the metrics in `expressions`, which are checks or columns. Syntax errors are reported elsewhere."""
    terms = []
    for template in expressions:
        expression = fill_placeholders(template, lambda _: "0")
        with suppress(ValueError):
            terms.append(parse_term(expression))
        with suppress(ValueError):
            check = parse_check(expression)
            terms += [check.left, check.right]
    return [term.metric for term in terms if term.metric]


def _parse_metric_name(section: Section, key: str, expression: str) -> str | None:
    """Return the metric of an `expression` such as `mean(error)`. If it is invalid, record an error at `key`."""
    try:
        metric = parse_term(expression).metric
    except ValueError as error:
        section.add_error(key, f"cannot use '{expression}'", str(error))
        return None
    if metric is None:
        section.add_error(key, f"cannot use '{expression}'", "a column must be a metric")
    return metric


def _read_choice(section: Section, key: str, choices: tuple[str, ...]) -> str | None:
    """Return the value at `key`, which must be one of `choices`, or None if it is missing."""
    if key not in section.values:
        return None
    value = section.get(key, str, choices[0])
    if value not in choices:
        section.add_error(key, f"cannot be '{value}'", suggest_choice(value, choices))
    return value
