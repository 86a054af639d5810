"""Cell keys: the hash of everything that a cell's evidence depends on. Cells with equal keys do the same work."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import msgspec

from ledger.store.files import hash_json
from ledger.store.kinds import StepKind
from ledger.study.placeholders import (
    get_condition_or_first,
    list_referenced_steps,
    list_step_placeholders,
    resolve_config_placeholder,
)
from ledger.study.plan import Plan, Step
from ledger.study.resolved_plan import ResolvedPlan

# `needs` are preconditions, and the `source` patterns count through the files that they select. A resumed run does
# the same work, and `may_differ` changes nothing for a run that passed without it.
_UNHASHED_STEP_FIELDS = ("needs", "source", "per", "resume", "may_differ")


class KeyInputs(TypedDict):
    """All that a cell key depends on, except the cell's coordinates and the outputs that are passed to it.

    It is hashed with `hash_json`, so the names and the order of its keys, at every depth, are part of the format.
    """

    exploratory: NotRequired[bool]
    step: str
    folder: str
    """The study file's directory."""
    definition: dict[str, Any]
    """The step's fields, by stored name."""
    source: str
    """The step's source hash."""
    editables: dict[str, str]
    """The source hash of each editable install."""
    inputs: dict[str, str]
    """The hash of each input."""
    config: dict[str, Any]


def receives_full_config(plan: Plan, step: str) -> bool:
    """Return whether the command of `step` depends on the whole config.

    A config that was loaded from the program reaches it without a placeholder. The exception is a step that is passed
    an upstream output, since it reads the settings that were saved with that checkpoint.
    """
    if "config" in list_step_placeholders(plan.steps[step]):
        return True
    return bool(plan.is_config_loaded) and not list_referenced_steps(plan, step)


def get_received_config(plan: Plan, step: str, condition: str | None, task: str | None = None) -> dict[str, Any]:
    """Return the config values that the command of `step` receives, by placeholder."""
    placeholders = list_step_placeholders(plan.steps[step])
    if receives_full_config(plan, step):
        placeholders.append("config")
    condition_config = plan.get_frozen_config(get_condition_or_first(plan, {"condition": condition}), task)
    received = {}
    for placeholder in placeholders:
        if placeholder == "config":
            received[placeholder] = plan.get_frozen_config(condition, task)
        elif placeholder.startswith("config."):
            received[placeholder] = resolve_config_placeholder(condition_config, placeholder.removeprefix("config."))
    return received


def build_key_inputs(
    resolved_plan: ResolvedPlan, step: str, condition: str | None, task: str | None = None
) -> KeyInputs:
    """Return the key inputs that the cells of `step` with this `condition` and `task` share."""
    plan = resolved_plan.plan
    is_gate = plan.steps[step].kind == StepKind.GATE
    covers_all_tasks = is_gate and task is None
    input_hashes = resolved_plan.input_hashes if covers_all_tasks else resolved_plan.get_input_hashes(task)
    config = _build_gate_config(plan, condition, task) if is_gate else get_received_config(plan, step, condition, task)
    editable_installs = sort_by_key(resolved_plan.editable_installs[step])
    key_inputs: KeyInputs = {
        "step": step,
        "folder": posixpath.dirname(plan.path),
        "definition": _build_step_definition(plan.steps[step]),
        "source": resolved_plan.source_hashes[step],
        "editables": {name: install.source_hash for name, install in editable_installs.items()},
        "inputs": sort_by_key(input_hashes),
        "config": config,
    }
    return {"exploratory": True, **key_inputs} if plan.exploratory else key_inputs


def compute_cell_key(key_inputs_hash: str, coordinates: Mapping[str, Any], upstream_keys: Sequence[str]) -> str:
    """Return the key of the cell at `coordinates`.

    `upstream_keys` identify the outputs that are passed to the cell. A stage's cell completes only once, so its key
    determines the hashes of its outputs. An input from another study is identified by its hash.
    """
    return hash_json([key_inputs_hash, sorted(coordinates.items()), upstream_keys])[:32]


def sort_by_key[V](mapping: Mapping[str, V]) -> dict[str, V]:
    """Return a copy of `mapping` in key order, for a mapping whose order must not affect a hash or a comparison."""
    return dict(sorted(mapping.items()))


def _build_step_definition(step: Step) -> dict[str, Any]:
    definition = {}
    for name, value in msgspec.to_builtins(step).items():
        # Unset fields are omitted, so that a field which a later release adds makes no stored evidence stale.
        if name not in _UNHASHED_STEP_FIELDS and value is not None:
            definition[name] = sort_by_key(value) if isinstance(value, dict) else value
    return definition


def _build_gate_config(plan: Plan, condition: str | None, task: str | None) -> dict[str, Any]:
    """Return the configs that a gate's cell covers. A gate that does not use an axis covers all of its values."""
    configs = {"config": plan.get_frozen_config(condition, task)}
    if condition is None:
        configs["conditions"] = {name: plan.get_frozen_config(name, task) for name in plan.conditions}
    if task is None and plan.task_configs:
        configs["tasks"] = {name: _build_gate_config(plan, condition, name) for name in plan.task_configs}
    return configs
