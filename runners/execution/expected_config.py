"""Derives the settings that a run's command was passed, which its reported config must match."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from ledger.config import diff_configs, flatten_config
from ledger.runners.execution.run_context import RunContext
from ledger.runners.studyfile.value_matching import parse_number
from ledger.store.kinds import StepKind
from ledger.study.keys import receives_full_config
from ledger.study.placeholders import (
    SPREAD_SUFFIX,
    find_placeholders,
    list_command_placeholders,
    resolve_value_placeholder,
)
from ledger.study.plan import Resume

_FLAG = re.compile(r"(?:--|\+{0,2})[^\W\d][\w.-]*")
_VALUE_PLACEHOLDER = re.compile(r"\{(?:config|execution)\.[^{}]*\}")
_KEY_SET_BY_RESUMING = re.compile(r"resume|load|checkpoint|ckpt|restore")


class ExpectedSettings(NamedTuple):
    """The result of `get_expected_settings`."""

    values: dict[str, Any]
    """The config values that reach the command, and overrides such as `env.num_envs=16`, by dotted key."""
    removed_keys: list[str]
    """The keys that an override sets to null."""


def get_expected_settings(context: RunContext) -> ExpectedSettings:
    """Return the settings that the run's config, placeholders and flags pass to its command."""
    flag_templates = _parse_flags(context.argument_templates)
    values = _get_config_values(context) | _get_placeholder_values(context, flag_templates)
    removed_keys = []
    for key, template in flag_templates.items():
        values.pop(key, None)
        # An undotted flag with literal text may mean something else to the program than a config key of that name.
        if "." in key or _VALUE_PLACEHOLDER.fullmatch(template) or parse_number(template) is not None:
            values[key] = context.expand_template(template)
        if "." in key and values[key].lower() in ("null", "none"):
            removed_keys.append(key)
    if context.active_resume:
        values = _omit_resume_settings(values, context.active_resume)
    return ExpectedSettings(values, removed_keys)


def _parse_flags(templates: list[str]) -> dict[str, str]:
    """Return the value template of each `--flag value`, `--flag=value` and `key=value`, by normalized name."""
    flag_templates = {}
    for template, next_template in pairwise([*templates, "--"]):
        flag, separator, value = template.partition("=")
        if not separator:
            if not flag.startswith("--") or next_template.startswith("--"):
                continue
            value = next_template
        if _FLAG.fullmatch(flag):
            flag_templates[flag.lstrip("-+").replace("-", "_")] = value
    return flag_templates


def _get_config_values(context: RunContext) -> dict[str, Any]:
    config = context.build_config()
    flat_config = flatten_config(config)
    if receives_full_config(context.plan, context.cell.step):
        return flat_config
    if context.step.kind != StepKind.STAGE or context.cell.upstream_outputs:
        return {}
    # What distinguishes this cell's condition must have taken effect, whichever stage it was meant for.
    changed_keys = (difference.path for difference in diff_configs(context.plan.config, config))
    return {key: flat_config[key] for key in changed_keys if key in flat_config}


def _get_placeholder_values(context: RunContext, flag_templates: Mapping[str, str]) -> dict[str, Any]:
    """Return the values of the `config.` and `execution.` placeholders, except those that are a flag's value.

    Those go by the flag's name, whatever the study calls them.
    """
    values: dict[str, Any] = {}
    for name in list_command_placeholders(context.step):
        template = f"{{{name}}}"
        if template in flag_templates.values() or name in context.upstream_outputs:
            continue
        if _VALUE_PLACEHOLDER.fullmatch(template):
            key = name.partition(".")[2].removesuffix(SPREAD_SUFFIX)
            values |= flatten_config({key: resolve_value_placeholder(context.plan, name, context.cell.coordinates)})
    return values


def _omit_resume_settings(values: Mapping[str, Any], resume: Resume) -> dict[str, Any]:
    """Return `values` without the iteration count and the checkpoint settings, which resuming changes."""
    total_names = {name.rpartition(".")[2] for name in find_placeholders(resume.total_iterations or "")}
    return {
        key: value
        for key, value in values.items()
        if key.rpartition(".")[2] not in total_names and not _KEY_SET_BY_RESUMING.search(key)
    }
