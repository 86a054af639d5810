"""Validates the rules that span several parts of a study file: placeholders, checks and lineage."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from ledger.config import MISSING, get_config_value, walk_config
from ledger.errors import suggest_choice
from ledger.runners.studyfile.config_rules import (
    validate_distinct_conditions,
    validate_execution_settings,
    validate_required_keys,
)
from ledger.runners.studyfile.table_file import COUNT_PATTERN
from ledger.runners.studyfile.toml_reader import Document
from ledger.store.files import to_json
from ledger.study.checks import parse_check
from ledger.study.placeholders import (
    RESUME_PLACEHOLDERS,
    SPREAD_SUFFIX,
    fill_check_placeholders,
    find_placeholders,
    iter_resume_templates,
    iter_step_templates,
    list_command_placeholders,
    resolve_config_placeholder,
)
from ledger.study.plan import AXES, Plan, get_input_placeholder

MAX_CELLS = 100_000

# The keys of a step, grouped by what their templates produce.
_ARGUMENT_KEYS = ("run", "resume.add")
_PATH_KEY_PREFIXES = ("outputs.", "report", "resume.from")
_FILE_HASH_KEYS = ("checks", "episodes.success")  # In these, a file's placeholder is replaced by the file's hash.
_CHECK_KEYS = (*_FILE_HASH_KEYS, "requires")
_COUNT_UNITS = {"episodes.count": "episodes", "resume.total": "iterations"}


class _ValidationError(NamedTuple):
    message: str
    hint: str = ""


def validate_plan(document: Document, plan: Plan, required_keys: list[str]) -> None:
    """Record in `document` each error that involves several parts of `plan`."""
    cell_count = 0
    for step in plan.steps.values():
        cell_count += math.prod(len(plan.get_axis_values(axis)) for axis in step.per)
    if cell_count > MAX_CELLS:
        message = f"the study has {cell_count:,} cells, and the limit is {MAX_CELLS:,}"
        document.add_error(("seeds",), message, "split it")
        return

    validators = [_StepValidator(document, plan, step_name) for step_name in plan.steps]
    for validator in validators:
        validator.validate_lineage()
        validator.validate_templates()
    # The remaining rules fill in placeholders, which must therefore be valid.
    if document.errors:
        return
    for validator in validators:
        validator.validate_checks_and_counts()
    validate_distinct_conditions(document, plan)
    validate_required_keys(document, plan, required_keys)
    validate_execution_settings(document, plan)


class _StepValidator:
    """Validates one step of a plan. A template is a string with placeholders, under a key such as `env.NAME`."""

    def __init__(self, document: Document, plan: Plan, step_name: str) -> None:
        self._document = document
        self._plan = plan
        self._step_name = step_name
        self._step = plan.steps[step_name]
        self._templates = [*iter_step_templates(self._step), *iter_resume_templates(self._step)]
        self._input_placeholders = [get_input_placeholder(key) for key in (*plan.inputs, *(plan.study_inputs or {}))]
        self._execution_placeholders = [f"execution.{key}" for key in plan.execution or {}]
        self._output_placeholders: list[str] = []
        for name, step in plan.steps.items():
            self._output_placeholders += (f"{name}.{output}" for output in step.outputs)

    def validate_lineage(self) -> None:
        """Record errors in `requires`, `base` and `resume`, which must refer to files that the step receives."""
        plan = self._plan
        step = self._step
        received_outputs = [name for name in list_command_placeholders(step) if name.partition(".")[0] in plan.steps]
        for output, checks in (step.requires or {}).items():
            if output not in received_outputs or not checks:
                message = f"'{output}' must be an output that {self._step_name} takes, with checks"
                self._add_error("requires", message, suggest_choice(output, received_outputs))
        base_choices = [*self._input_placeholders, *received_outputs]
        for base in step.base or []:
            if base not in base_choices:
                message = f"'{base}' is neither an input nor an output that {self._step_name} takes"
                self._add_error("base", message, suggest_choice(base, base_choices))
            for input_key, declared_input in plan.inputs.items():
                if base == get_input_placeholder(input_key) and not (declared_input.sha256 or declared_input.blake3):
                    hint = f'give it sha256 = "…", as `sha256sum {declared_input.path}` prints'
                    self._add_error("base", f"{base} is not pinned", hint)
        if step.resume:
            arguments = step.resume.extra_arguments
            if not any("resume.checkpoint" in find_placeholders(argument) for argument in arguments):
                self._add_error("resume", "`add` does not pass the checkpoint", 'add = "--resume {resume.checkpoint}"')

    def validate_templates(self) -> None:
        """Record an error for each placeholder that cannot be filled in, and each path outside the run directory."""
        for key, template in self._templates:
            placeholders = find_placeholders(template)
            for placeholder in placeholders:
                if error := self._find_placeholder_error(key, placeholder):
                    self._add_error(key, error.message, error.hint)
            spread_placeholders = [name for name in placeholders if name.endswith(SPREAD_SUFFIX)]
            is_whole_argument = key in _ARGUMENT_KEYS and spread_placeholders == [template[1:-1]]
            if spread_placeholders and not is_whole_argument:
                self._add_error(key, "a list can only be spread as whole arguments")
            if key.startswith(_PATH_KEY_PREFIXES) and not self._is_inside_run_directory(template):
                message = f"'{template}' is not a path inside the run directory"
                self._add_error(key, message, "write it relative to the study file")

    def validate_checks_and_counts(self) -> None:
        """Record an error for each check or count that is invalid in any cell, once its placeholders are filled in."""
        for key, template in self._templates:
            if key not in _CHECK_KEYS and key not in _COUNT_UNITS:
                continue
            for text in self._iter_filled_templates(template):
                error = _find_count_error(key, text) if key in _COUNT_UNITS else _find_check_error(key, text)
                if error:
                    self._add_error(key, error.message, error.hint)
                    break

    def _add_error(self, key: str, message: str, hint: str = "") -> None:
        self._document.add_error((f"{self._step.kind}s", self._step_name, *key.split(".", 1)), message, hint)

    def _format_axis_hint(self, axis: str) -> str:
        return f"add '{axis}' to the `per` of {self._step_name}"

    def _is_inside_run_directory(self, pattern: str) -> bool:
        full_pattern = posixpath.normpath(posixpath.join(posixpath.dirname(self._plan.path), pattern))
        return bool(pattern) and not full_pattern.startswith(("/", "../"))

    def _find_placeholder_error(self, key: str, placeholder: str) -> _ValidationError | None:
        namespace, _, member = placeholder.partition(".")
        if placeholder in AXES:
            return self._find_axis_error(placeholder)
        if namespace == "config" and member:
            return self._find_config_error(member)
        if placeholder in self._execution_placeholders:
            if key in _ARGUMENT_KEYS or key.startswith("env."):
                return None
            return _ValidationError("an execution setting cannot affect how a run is evaluated", "use [config]")
        if key == "resume.add" and placeholder in RESUME_PLACEHOLDERS:
            resume = self._step.resume
            if placeholder == "resume.remaining" and resume and resume.total_iterations is None:
                return _ValidationError("{resume.remaining} needs `total`", 'total = "{config.iterations}"')
            return None
        return self._find_file_placeholder_error(key, placeholder)

    def _find_axis_error(self, axis: str) -> _ValidationError | None:
        if axis == "task" and not self._plan.tasks:
            return _ValidationError("{task} has no value, since the study has no tasks", 'add tasks = ["…"]')
        if axis not in self._step.per:
            return _ValidationError(f"{self._step_name} does not run per {axis}", f"add '{axis}' to its `per`")
        return None

    def _find_config_error(self, config_key: str) -> _ValidationError | None:
        plan = self._plan
        placeholder = f"{{config.{config_key}}}"
        for task in plan.get_step_axis_values(self._step_name, "task"):
            values = []
            for condition in plan.conditions:
                if plan.is_excluded(condition, task):
                    continue
                config = plan.get_frozen_config(condition, task)
                value = resolve_config_placeholder(config, config_key)
                if value is MISSING:
                    return self._describe_missing_config_key(config, config_key)
                if isinstance(value, str) and "\0" in value:
                    message = f"{placeholder} contains a NUL, which is invalid in an argument"
                    return _ValidationError(message, "pass {config} instead")
                values.append(value)
            if "condition" not in self._step.per and len(set(map(to_json, values))) > 1:
                return _ValidationError(
                    f"{placeholder} differs between conditions", self._format_axis_hint("condition")
                )
        return None

    def _describe_missing_config_key(self, config: dict[str, Any], config_key: str) -> _ValidationError:
        placeholder = f"{{config.{config_key}}}"
        task_configs = [configs[""] for configs in (self._plan.task_configs or {}).values()]
        if any(get_config_value(task_config, config_key) is not MISSING for task_config in task_configs):
            return _ValidationError(f"{placeholder} differs between tasks", self._format_axis_hint("task"))
        is_spread = config_key.endswith(SPREAD_SUFFIX)
        if is_spread and get_config_value(config, config_key.removesuffix(SPREAD_SUFFIX)) is not MISSING:
            return _ValidationError(f"{placeholder} spreads a value that is not a list", 'write [] or ["--flag"]')
        hint = suggest_choice(config_key, dict(walk_config(config)))
        return _ValidationError(f"unknown placeholder {placeholder}: the config has no such key", hint)

    def _find_file_placeholder_error(self, key: str, placeholder: str) -> _ValidationError | None:
        """Validate `placeholder` as `{config}`, an input or a step's output."""
        file_placeholders = ["config", *self._input_placeholders, *self._output_placeholders]
        if placeholder not in file_placeholders:
            return self._describe_unknown_placeholder(key, placeholder, file_placeholders)
        takes_path = key == "run" or key.startswith("env.")
        takes_hash = key in _FILE_HASH_KEYS and placeholder != "config"
        if not takes_path and not takes_hash:
            hint = "`run` and `env` take its path, and a check its hash"
            return _ValidationError(f"{{{placeholder}}} is a file, which has no meaning here", hint)
        namespace, _, member = placeholder.partition(".")
        if namespace == "inputs" and member not in (self._plan.study_inputs or {}):
            return self._find_input_error(member)
        if placeholder in self._output_placeholders:
            return self._find_output_error(placeholder, producer_name=namespace)
        return None

    def _describe_unknown_placeholder(
        self, key: str, placeholder: str, file_placeholders: list[str]
    ) -> _ValidationError:
        if placeholder in self._plan.config:
            suggestion = f"did you mean 'config.{placeholder}'?"
        else:
            choices = [*self._step.per, *file_placeholders, *self._execution_placeholders]
            choices += (f"config.{config_key}" for config_key, _ in walk_config(self._plan.config))
            if key == "resume.add":
                choices += RESUME_PLACEHOLDERS
            suggestion = suggest_choice(placeholder, choices)
        hint = f"{suggestion}\nfor literal braces, write {{{{{placeholder}}}}}"
        return _ValidationError(f"unknown placeholder {{{placeholder}}}", hint)

    def _find_input_error(self, input_name: str) -> _ValidationError | None:
        for task in self._plan.get_step_axis_values(self._step_name, "task"):
            if input_name in self._plan.get_input_keys(task):
                continue
            if task is None:
                return _ValidationError(f"{{inputs.{input_name}}} is one file per task", self._format_axis_hint("task"))
            hint = f"add it under [tasks.{task}.inputs], or [inputs]"
            return _ValidationError(f"the task {task} has no input {input_name}", hint)
        return None

    def _find_output_error(self, placeholder: str, producer_name: str) -> _ValidationError | None:
        if producer_name not in self._plan.list_ancestors(self._step_name):
            message = f"{self._step_name} takes {{{placeholder}}} but does not need {producer_name}"
            return _ValidationError(message, f"add '{producer_name}' to its `needs`")
        for axis in self._plan.steps[producer_name].per:
            if axis not in self._step.per and len(self._plan.get_axis_values(axis)) > 1:
                return _ValidationError(f"{{{placeholder}}} is one file per {axis}", self._format_axis_hint(axis))
        return None

    def _iter_filled_templates(self, template: str) -> Iterator[str]:
        """Yield `template` as filled in for each combination of the axes that it depends on, with dummy file hashes."""
        plan = self._plan
        # A config value depends on the condition, and on the task if tasks have their own configs.
        names = {"condition" if name.startswith("config.") else name for name in find_placeholders(template)}
        if "condition" in names and plan.task_configs and "task" in self._step.per:
            names.add("task")
        axes = [axis for axis in AXES if axis in names]
        dummy_hashes = dict.fromkeys(names.difference(AXES), "hash")
        for values in product(*map(plan.get_axis_values, axes)):
            coordinates = dict(zip(axes, values, strict=True))
            if not plan.is_excluded(coordinates.get("condition"), coordinates.get("task")):
                yield fill_check_placeholders(plan, template, coordinates, dummy_hashes)


def _find_count_error(key: str, text: str) -> _ValidationError | None:
    if re.fullmatch(COUNT_PATTERN, text):
        return None
    return _ValidationError(f"{text} is not a number of {_COUNT_UNITS[key]}", "write a positive integer")


def _find_check_error(key: str, expression: str) -> _ValidationError | None:
    message = f"invalid check '{expression}'"
    try:
        check = parse_check(expression)
    except ValueError as error:
        return _ValidationError(message, str(error))
    if key == "episodes.success" and (check.left.aggregate or check.right.aggregate):
        return _ValidationError(message, "an episode has one value of each metric, so write its bare name")
    return None
