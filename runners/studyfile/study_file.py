"""Reads a study file into a plan. Unknown keys and invalid values are errors."""

from __future__ import annotations

import os
from collections import Counter
from itertools import product

from msgspec.structs import replace

from ledger.errors import suggest_choice
from ledger.runners.studyfile.config_file import ConfigLayers, read_execution_settings
from ledger.runners.studyfile.config_rules import is_used_by_stage
from ledger.runners.studyfile.input_file import read_inputs
from ledger.runners.studyfile.plan_rules import validate_plan
from ledger.runners.studyfile.step_file import read_steps
from ledger.runners.studyfile.table_file import read_tables
from ledger.runners.studyfile.toml_reader import Document, Section
from ledger.store.files import hash_file
from ledger.study.plan import AXES, ConfigAudit, Exclusion, LadderStep, Plan

_STUDY_KEYS = (
    *("name", "extends", "seeds", "tasks", "exclude", "exploratory", "source", "forbid", "inputs", "gates", "stages"),
    *("config", "config_from", "conditions", "sweep", "execution", "required", "audit", "ladders", "slurm"),
    *("tables", "deviations", "proxies", "diagnostic"),
)


def read_plan(document: Document, path: str) -> Plan:
    """Return the plan of `document`, whose `path` is relative to the root of its source. This runs `config_from`.

    Raise `BadInput` with all errors of the first validation pass that finds any.
    """
    root = document.root
    root.validate_keys(_STUDY_KEYS, required=("name", "seeds"))
    name = root.get("name", str, "?")  # The default avoids a second error for a missing key.
    seeds = _read_seeds(root)
    tasks = read_tasks(root)
    if not name.strip():
        root.add_error("name", "must not be empty")
    layers = ConfigLayers(root, seeds, tasks)
    exclusions = _read_exclusions(root, layers.condition_names, list(tasks))
    configs = layers.resolve_configs({(exclusion.condition, exclusion.task) for exclusion in exclusions})
    inputs, study_inputs = read_inputs(root, tasks)
    axes = [axis for axis in AXES if axis != "task" or tasks]
    # An unused optional field is None, so that it does not affect the plan's hash.
    plan = Plan(
        name=name,
        path=path,
        seeds=seeds,
        tasks=list(tasks),
        inputs=inputs,
        config=configs.shared,
        conditions=configs.by_condition,
        task_configs=configs.by_task or None,
        is_config_loaded=layers.has_config_from or None,
        seeded_keys=configs.seed_keys or None,
        steps=read_steps(root, axes),
        tables={},
        exploratory=_read_exploratory_flag(root) or None,
        execution=read_execution_settings(root, layers) or None,
        study_inputs=study_inputs or None,
        exclude=exclusions or None,
        ladders=_read_ladders(root.get_section("ladders"), layers.condition_names) or None,
        audit=_read_audit(root.get_section("audit")) if "audit" in root.values else None,
        forbid=root.get_strings("forbid") or None,
    )
    plan = replace(plan, tables=read_tables(root, plan))
    if not plan.tables:
        plan = replace(plan, deviations=root.get_strings("deviations"))
    required_keys = root.get_strings("required")
    if not plan.steps and not document.errors:
        root.add_error("stages", "the study has no gate or stage", 'add [stages.train] with run = "…"')
    document.raise_if_errors()

    validate_plan(document, plan, required_keys)
    document.raise_if_errors()

    for section, key in layers.iter_overrides():
        if not is_used_by_stage(plan, key):
            section.add_error(key, "no stage receives this key", f"pass {{config.{key}}}, or all of {{config}}")
    document.raise_if_errors()
    return plan


def read_tasks(root: Section) -> dict[str, Section]:
    """Return each task's section, by name. The sections are empty if `tasks` is a list of names."""
    if not isinstance(root.values.get("tasks"), dict):
        return {name: root.create_derived_section("tasks", {}) for name in root.get_list("tasks", str)}
    tasks = dict(root.get_section("tasks").iter_sections())
    if "" in tasks:
        root.add_error("tasks", "a task needs a name")
    for section in tasks.values():
        section.validate_keys(("config", "inputs"))
    return tasks


def _read_seeds(root: Section) -> list[int]:
    seeds = root.get_list("seeds", int)
    if root.values.get("seeds") == []:
        root.add_error("seeds", "must list at least one seed", "seeds = [0, 1, 2]")
    if any(not 0 <= seed < 2**63 for seed in seeds):
        message = "a seed must be from 0 to 2^63 - 1; many trainers replace a negative seed by a random one"
        root.add_error("seeds", message, "list the actual seeds")
    return seeds


def _read_exploratory_flag(root: Section) -> bool:
    has_sweep = "sweep" in root.values
    is_exploratory = root.get("exploratory", bool, has_sweep)
    if has_sweep and not is_exploratory:
        hint = "write the values that you chose as [conditions]"
        root.add_error("exploratory", "a sweep is always exploratory", hint)
    return is_exploratory


def _read_exclusions(root: Section, conditions: list[str], tasks: list[str]) -> list[Exclusion]:
    reasons_by_pair = {}
    for section in root.iter_array_sections("exclude"):
        if "seed" in section.values:
            section.add_error("seed", "a seed cannot be excluded", "exclude a condition on a task, with all its seeds")
            continue
        section.validate_keys(("condition", "task", "reason"), required=("condition", "task", "reason"))
        reason = section.get("reason", str, "?")
        if not reason.strip():
            section.add_error("reason", "must not be empty", "tables quote it")
        excluded_conditions = _read_axis_values(section, "condition", conditions)
        excluded_tasks = _read_axis_values(section, "task", tasks)
        for pair in product(excluded_conditions, excluded_tasks):
            reasons_by_pair[pair] = reason

    condition_counts = Counter(condition for condition, _ in reasons_by_pair)
    task_counts = Counter(task for _, task in reasons_by_pair)
    for axis, counts, pair_count in (
        ("condition", condition_counts, len(tasks)),
        ("task", task_counts, len(conditions)),
    ):
        for name, excluded_count in counts.items():
            if excluded_count == pair_count:
                message = f"it excludes every cell of the {axis} '{name}'"
                root.add_error("exclude", message, f"remove that {axis} instead")
    return [Exclusion(condition, task, reason) for (condition, task), reason in reasons_by_pair.items()]


def _read_axis_values(section: Section, axis: str, defined_names: list[str]) -> list[str]:
    """Return the names at the key `axis` that are in `defined_names`, and record an error for each other one."""
    valid_names = []
    for name in section.get_strings(axis):
        if name in defined_names:
            valid_names.append(name)
        else:
            section.add_error(axis, f"the study has no {axis} '{name}'", suggest_choice(name, defined_names))
    return valid_names


def _read_ladders(section: Section, conditions: list[str]) -> dict[str, dict[str, LadderStep]]:
    return {name: _read_ladder(ladder_section, conditions) for name, ladder_section in section.iter_sections()}


def _read_ladder(ladder_section: Section, conditions: list[str]) -> dict[str, LadderStep]:
    ladder = {}
    for name, section in ladder_section.iter_sections():
        section.validate_keys(("parent", "factor", "derived"), required=("parent", "factor"))
        if isinstance(section.values.get("factor"), list):
            section.add_error("factor", "a row has one factor", "add an intermediate condition for the other factor")
            continue
        ladder[name] = LadderStep(
            parent=section.get("parent", str, name),
            factor=section.get("factor", str, ""),
            derived=section.get_strings("derived") or None,
        )
        for condition in (name, ladder[name].parent):
            if condition not in conditions:
                hint = suggest_choice(condition, conditions)
                ladder_section.add_error(name, f"the study has no condition '{condition}'", hint)
    return ladder


def _read_audit(section: Section) -> ConfigAudit:
    section.validate_keys(("source", "match", "may_differ"), required=("source",))
    source = section.get("source", str, "")
    source_path = section.directory / os.path.expanduser(source)
    blake3 = ""
    if source_path.is_file():
        blake3 = hash_file(source_path)
    elif source:
        section.add_error("source", f"there is no file at {source_path}", "paths are relative to the study file")
    return ConfigAudit(source, blake3, section.get_strings("match"), section.get_strings("may_differ"))
