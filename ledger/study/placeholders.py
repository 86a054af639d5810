"""Placeholders such as `{seed}` and `{config.lr}`. Any other use of braces, such as `${name}`, is literal text."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ledger.config import MISSING, get_config_value
from ledger.study.plan import Plan, Step

SPREAD_SUFFIX = "..."
RESUME_PLACEHOLDERS = ("resume.checkpoint", "resume.iteration", "resume.remaining")

_DECREMENT_SUFFIX = "-1"
_NAME = r"[^\W\d][\w./-]*"
_PLACEHOLDER = re.compile(rf"\{{(?P<literal>\{{{_NAME}\}})\}}|(?<!\$)\{{(?P<name>{_NAME})\}}")


def find_placeholders(text: str) -> list[str]:
    """Return the name of each placeholder in `text`, in order."""
    return [name for _, name in _PLACEHOLDER.findall(text) if name]


def fill_placeholders(text: str, get_value: Callable[[str], str]) -> str:
    """Return `text` with each placeholder replaced by `get_value` of its name, and `{{seed}}` replaced by `{seed}`.

    The replacement is a single pass, so a value is never searched for placeholders.
    """
    return _PLACEHOLDER.sub(lambda match: match["literal"] or get_value(match["name"]), text)


def escape_placeholders(text: str) -> str:
    """Return the template for which `fill_placeholders` returns `text`."""
    return re.sub(rf"(?<!\$)\{{{_NAME}\}}", r"{\g<0>}", text)


def iter_step_templates(step: Step) -> Iterator[tuple[str, str]]:
    """Yield the study file key and the text of each value of `step` that can contain placeholders."""
    for argument in step.run:
        yield "run", argument
    for name, value in step.env.items():
        yield f"env.{name}", value
    for name, pattern in step.outputs.items():
        yield f"outputs.{name}", pattern
    for pattern in step.report or []:
        yield "report", pattern
    for check in step.checks:
        yield "checks", check
    for upstream_checks in (step.requires or {}).values():
        for check in upstream_checks:
            yield "requires", check
    if step.episodes:
        yield from step.episodes.iter_templates()


def iter_resume_templates(step: Step) -> Iterator[tuple[str, str]]:
    """Yield the templates under `resume`. `iter_step_templates` omits them, since they are in no cell key."""
    if step.resume is None:
        return
    yield "resume.from", step.resume.checkpoint_pattern
    for argument in step.resume.extra_arguments:
        yield "resume.add", argument
    if step.resume.total_iterations:
        yield "resume.total", step.resume.total_iterations


def list_command_placeholders(step: Step) -> list[str]:
    """Return the distinct placeholders in the arguments and the environment of the command of `step`."""
    return _list_distinct_placeholders([*step.run, *step.env.values()])


def list_step_placeholders(step: Step) -> list[str]:
    """Return the distinct placeholders in all templates of `step`, except those under `resume`."""
    return _list_distinct_placeholders(text for _, text in iter_step_templates(step))


def list_referenced_steps(plan: Plan, step: str) -> list[str]:
    """Return the steps whose outputs are passed to `step`, in topological order."""
    namespaces = {name.partition(".")[0] for name in list_step_placeholders(plan.steps[step])}
    return [name for name in plan.steps if name in namespaces]


def list_referenced_study_inputs(plan: Plan, step: str) -> list[str]:
    """Return the names of the inputs from other studies that are passed to `step`."""
    placeholders = list_step_placeholders(plan.steps[step])
    return [name for name in plan.study_inputs or {} if f"inputs.{name}" in placeholders]


def resolve_value_placeholder(plan: Plan, name: str, coordinates: Mapping[str, Any]) -> Any:
    """Return the value of `name`, which is an axis, `config.KEY` or `execution.KEY`, in the cell at `coordinates`."""
    namespace, _, key = name.partition(".")
    if namespace == "execution":
        return (plan.execution or {})[key]
    if namespace == "config":
        config = plan.build_run_config({**coordinates, "condition": get_condition_or_first(plan, coordinates)})
        return resolve_config_placeholder(config, key)
    return coordinates[name]


def resolve_config_placeholder(config: Mapping[str, Any], key: str) -> Any:
    """Return the value of the placeholder `{config.KEY}` for `key`, or `MISSING`.

    The suffix `-1` decrements an integer: rsl_rl numbers its last checkpoint `iterations-1`. The suffix `...` selects
    a list, which the caller spreads into several arguments.
    """
    value = get_config_value(config, key)
    if value is not MISSING:
        return value
    value = get_config_value(config, strip_placeholder_suffix(key))
    if key.endswith(_DECREMENT_SUFFIX) and type(value) is int:
        return value - 1
    if key.endswith(SPREAD_SUFFIX) and isinstance(value, list):
        return value
    return MISSING


def strip_placeholder_suffix(name: str) -> str:
    """Return `name` without the suffix `-1` or `...`."""
    return name.removesuffix(_DECREMENT_SUFFIX).removesuffix(SPREAD_SUFFIX)


def get_condition_or_first(plan: Plan, coordinates: Mapping[str, Any]) -> str:
    """Return the condition in `coordinates`, or else the plan's first.

    A step without conditions may use only config keys that are equal in all conditions, so the choice is arbitrary.
    """
    return coordinates.get("condition") or next(iter(plan.conditions))


def format_argument(value: Any) -> str:
    """Return a config `value` as a command-line argument: a string as it is, a float's `repr`, or else compact JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, separators=(",", ":"))


def fill_check_placeholders(
    plan: Plan, check: str, coordinates: Mapping[str, Any], file_hashes: Mapping[str, str]
) -> str:
    """Return `check` with its placeholders filled for the cell at `coordinates`.

    A file's placeholder becomes its entry in `file_hashes`. A string is quoted, unless it is part of a longer name.
    """

    def format_replacement(match: re.Match[str]) -> str:
        if match["literal"]:
            return match["literal"]
        value = file_hashes.get(match["name"]) or resolve_value_placeholder(plan, match["name"], coordinates)
        # At either end of the check, the neighbouring character is "", which is in every string.
        previous_character = check[: match.start()].rstrip()[-1:]
        next_character = check[match.end() :].lstrip()[:1]
        is_whole_operand = previous_character in "<>=" and next_character in "<>=!"
        if isinstance(value, str) and is_whole_operand:
            return f"'{value}'" if '"' in value else f'"{value}"'
        return format_argument(value)

    return _PLACEHOLDER.sub(format_replacement, check)


def _list_distinct_placeholders(templates: Iterable[str]) -> list[str]:
    names = []
    for template in templates:
        names += find_placeholders(template)
    return list(dict.fromkeys(names))
