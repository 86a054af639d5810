"""Validates a plan's configs: required keys, distinguishable conditions, ladders, and the audit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

from ledger.changes import ChangeKind
from ledger.config import (
    MISSING,
    ConfigDifference,
    diff_configs,
    get_config_value,
    is_key_within,
    matches_key_pattern,
    walk_config,
)
from ledger.errors import BadInput, Diagnostic, join_lines_truncated, join_truncated, suggest_choice
from ledger.runners.studyfile.toml_reader import Document
from ledger.store.files import to_json
from ledger.store.kinds import StepKind
from ledger.study.changes import convert_difference
from ledger.study.keys import get_received_config
from ledger.study.placeholders import (
    list_command_placeholders,
    list_referenced_steps,
    list_step_placeholders,
    strip_placeholder_suffix,
)
from ledger.study.plan import ConfigAudit, Plan, Step

_HYDRA_MISSING_VALUE = "???"


def validate_required_keys(document: Document, plan: Plan, required_keys: list[str]) -> None:
    """Record an error for each of `required_keys` that a program would not receive, and for each Hydra `???`."""
    for condition, task in _list_config_pairs(plan):
        config = plan.build_run_config({"condition": condition, "task": task})
        qualifier = _format_pair_qualifier(plan, condition, task)
        if plan.is_config_loaded:
            for key, value in walk_config(config):
                if value == _HYDRA_MISSING_VALUE:
                    message = f"{key} is {_HYDRA_MISSING_VALUE}{qualifier}, which marks a mandatory value"
                    document.add_error(("config_from",), message, "set it in [config]")
        for key in required_keys:
            value = get_config_value(config, key)
            if value is MISSING or value is None:
                hint = "set it in [config]" if value is None else suggest_choice(key, dict(walk_config(config)))
                document.add_error(("required",), f"the config has no value for {key}{qualifier}", hint)
            elif not _is_passed_to_stage(plan, key):
                hint = f"pass {{config.{key}}}, or all of {{config}}"
                document.add_error(("required",), f"no stage receives {key}", hint)


def validate_execution_settings(document: Document, plan: Plan) -> None:
    """Record an error for each execution setting that no command receives and that overrides no config key."""
    first_config = plan.get_frozen_config(next(iter(plan.conditions)))
    for key in plan.execution or {}:
        is_passed = any(f"execution.{key}" in list_command_placeholders(step) for step in plan.steps.values())
        if not is_passed and get_config_value(first_config, key) is MISSING:
            hint = f"pass {{execution.{key}}}, or name a key of the config"
            document.add_error(("execution",), f"no step receives {key}", hint)


def validate_distinct_conditions(document: Document, plan: Plan) -> None:
    """Record an error for each condition that runs the same commands as an earlier one.

    Their rows in a table would differ only by chance.
    """
    stages = _select_stages(plan)
    placeholders_by_stage = {
        name: list_command_placeholders(stage) for name, stage in stages.items() if "condition" in stage.per
    }
    if not stages or any("condition" in placeholders for placeholders in placeholders_by_stage.values()):
        return
    conditions_by_values: dict[bytes, str] = {}
    for condition in plan.conditions:
        received_values = []
        for stage_name, placeholders in placeholders_by_stage.items():
            tasks = plan.get_step_axis_values(stage_name, "task") if plan.task_configs else [None]
            for task in tasks:
                received_config = get_received_config(plan, stage_name, condition, task)
                received_values.append([value for name, value in received_config.items() if name in placeholders])
        first_condition = conditions_by_values.setdefault(to_json(received_values), condition)
        if first_condition != condition:
            document.add_error(
                ("conditions", condition),
                f"no stage can distinguish '{condition}' from '{first_condition}'",
                "pass a stage the key that differs, as {config.KEY}, or all of {config}, or {condition}",
            )


def is_used_by_stage(plan: Plan, key: str) -> bool:
    """Return whether a stage uses the config `key`, or the study has only gates.

    An override of an unused key would label a table's row with a value that its runs never had.
    """
    stages = _select_stages(plan)
    for stage in stages.values():
        for placeholder in list_step_placeholders(stage):
            for name in (placeholder, strip_placeholder_suffix(placeholder)):
                if is_key_within(f"config.{key}", name):
                    return True
    return not stages


def find_ladder_errors(plan: Plan) -> Iterator[Diagnostic]:
    """Yield an error for each row of a ladder that does not differ from its parent in exactly its declared factor."""
    pairs = _list_config_pairs(plan)
    for ladder_name, ladder in (plan.ladders or {}).items():
        for condition, ladder_step in ladder.items():
            parent = ladder_step.parent
            differences: list[ConfigDifference] = []
            for pair_condition, task in pairs:
                if pair_condition == condition and (parent, task) in pairs:
                    parent_config = plan.get_frozen_config(parent, task)
                    differences += diff_configs(parent_config, plan.get_frozen_config(condition, task))
            declared_keys = [ladder_step.factor, *(ladder_step.derived or [])]
            undeclared_changes = dict.fromkeys(
                str(convert_difference(difference))
                for difference in differences
                if not matches_key_pattern(difference.path, declared_keys)
            )
            subject = f"in the ladder {ladder_name}, {condition}"
            if undeclared_changes:
                yield Diagnostic(
                    f"{subject} differs from {parent} in more than {ladder_step.factor}",
                    join_lines_truncated(undeclared_changes),
                    "give each factor its own row, or list the keys that depend on it in `derived`",
                )
            elif not differences:
                hint = f"set {ladder_step.factor} in {condition}"
                yield Diagnostic(f"{subject} does not differ from {parent}", hint=hint)


def find_audit_errors(plan: Plan, audit: ConfigAudit, reference_config: dict[str, Any]) -> Iterator[Diagnostic]:
    """Yield an error if a config of `plan` differs from `reference_config` in a way that `audit` does not allow.

    Raise `BadInput` if a pattern of `audit` matches no key, since a misspelled pattern would audit nothing.
    """
    configs = {pair: plan.get_frozen_config(*pair) for pair in _list_config_pairs(plan)}
    all_keys: set[str] = set()
    for config in (reference_config, *configs.values()):
        all_keys.update(key for key, _ in walk_config(config))
    for pattern in (*audit.match, *audit.may_differ):
        if not any(matches_key_pattern(key, [pattern]) for key in all_keys):
            raise BadInput(Diagnostic(f"audit: neither config has '{pattern}'", hint=suggest_choice(pattern, all_keys)))

    exempt_patterns = [*audit.may_differ, *(plan.seeded_keys or [])]
    labels_by_change = defaultdict(list)
    for pair, config in configs.items():
        label = " ".join(filter(None, pair))
        for difference in diff_configs(reference_config, config):
            if _is_audited(audit, difference) and not matches_key_pattern(difference.path, exempt_patterns):
                labels_by_change[str(convert_difference(difference))].append(label)
    lines = []
    for change, labels in labels_by_change.items():
        is_in_all_configs = len(labels) == len(configs)
        lines.append(change if is_in_all_configs else f"{change}  ({join_truncated(labels, 4)})")
    if lines:
        hint = "revert each change, or list it in `may_differ`"
        yield Diagnostic(f"the config differs from {audit.source}", join_lines_truncated(lines), hint)


def _is_audited(audit: ConfigAudit, difference: ConfigDifference) -> bool:
    if not audit.match or matches_key_pattern(difference.path, audit.match):
        return True
    # Adding, removing or replacing a table also changes each audited key under it.
    contains_audited_key = any(is_key_within(pattern, difference.path) for pattern in audit.match)
    return contains_audited_key and difference.kind != ChangeKind.REORDERED


def _is_passed_to_stage(plan: Plan, key: str) -> bool:
    """Return whether a stage's command receives the config `key`, so that it cannot use a default of its own."""
    if plan.is_config_loaded:
        return True
    for stage_name, stage in _select_stages(plan).items():
        placeholders = list_command_placeholders(stage)
        # Passing all of `{config}` to a downstream evaluator does not stop the trainer from using its default.
        if "config" in placeholders and not list_referenced_steps(plan, stage_name):
            return True
        names = set(map(strip_placeholder_suffix, placeholders)) - {"config"}
        if any(is_key_within(f"config.{key}", name) for name in names):
            return True
    return False


def _select_stages(plan: Plan) -> dict[str, Step]:
    return {name: step for name, step in plan.steps.items() if step.kind == StepKind.STAGE}


def _list_config_pairs(plan: Plan) -> list[tuple[str, str | None]]:
    """Return each `(condition, task)` that is not excluded. The task is None unless tasks have their own configs."""
    tasks: list[str | None] = [*plan.tasks] if plan.task_configs else [None]
    return [pair for pair in product(plan.conditions, tasks) if not plan.is_excluded(*pair)]


def _format_pair_qualifier(plan: Plan, condition: str, task: str | None) -> str:
    """Return " for CONDITION TASK", without the names that are unambiguous."""
    names = [condition] if len(plan.conditions) > 1 else []
    if task:
        names.append(task)
    return f" for {' '.join(names)}" if names else ""
