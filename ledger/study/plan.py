"""A study's plan: its study file after parsing and validation.

The position and stored name of each field here are part of the format, since plans are stored, and are hashed into
freeze ids and cell keys. To rename a field, keep its stored name with `field(name=…)`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct, field

from ledger.config import get_config_value, replace_config_value
from ledger.store.kinds import StepKind
from ledger.study.table_plan import Episodes, Table

AXES = ("condition", "task", "seed")
DEFAULT_CONDITION = "default"
SEED_PLACEHOLDER = "{seed}"


class Resume(Struct, frozen=True):
    """How a stage resumes from a checkpoint of an earlier attempt."""

    checkpoint_pattern: str = field(name="checkpoints")
    extra_arguments: list[str] = field(name="add")
    """Appended to the step's command."""
    total_iterations: str | None = field(name="total")


class Step(Struct, frozen=True):
    """A gate or a stage. A field that older stored plans do not have must default to None, which cell keys omit."""

    kind: StepKind
    run: list[str]
    needs: list[str]
    per: list[str]
    """The axes over which the step has cells."""
    source: list[str] | None
    env: dict[str, str]
    outputs: dict[str, str]
    checks: list[str]
    report: list[str] | None
    """None means `metrics.json`, if the command writes one."""
    timeout: float | None
    startup: float
    episodes: Episodes | None = None
    check_reported_config: bool | None = field(default=None, name="check_stated")
    may_differ: list[str] | None = None
    requires: dict[str, list[str]] | None = None
    """By upstream output: checks on that run's metrics as of the time when it wrote the output."""
    base: list[str] | None = None
    resume: Resume | None = None


class Input(Struct, frozen=True):
    """A declared input file or directory, with the hashes that pin it, if any."""

    path: str
    sha256: str | None
    blake3: str | None
    task: str | None = None
    hint: str | None = None


def get_input_placeholder(input_key: str) -> str:
    """Return the placeholder `inputs.NAME` for an `input_key` of the form `NAME` or `NAME@TASK`."""
    return f"inputs.{_get_input_name(input_key)}"


class StudyInput(Struct, frozen=True):
    """An input that is another study's output."""

    study: str
    output: str
    condition: str | None
    task: str | None
    seed: int | None
    table: str | None


class Exclusion(Struct, frozen=True):
    """A pair of a condition and a task that has no cells."""

    condition: str
    task: str
    reason: str


class LadderStep(Struct, frozen=True):
    """A condition that differs from the condition `parent` only in the config key `factor`, and in `derived` keys."""

    parent: str
    factor: str
    derived: list[str] | None = None


class ConfigAudit(Struct, frozen=True):
    """A reference config file that the study's config must match."""

    source: str
    blake3: str
    match: list[str]
    may_differ: list[str]


class Plan(Struct, frozen=True):
    """All that a study file declares."""

    name: str
    path: str
    """The study file's path, relative to the root of its source."""
    seeds: list[int]
    tasks: list[str]
    inputs: dict[str, Input]
    """A task-specific input has the key `NAME@TASK`."""
    config: dict[str, Any]
    conditions: dict[str, dict[str, Any]]
    """Each condition's complete config."""
    steps: dict[str, Step]
    """In topological order."""
    tables: dict[str, Table]
    exploratory: bool | None = None
    task_configs: dict[str, dict[str, dict[str, Any]]] | None = None
    """The complete configs of the tasks that override any value: by task, then by condition, with "" for none."""
    is_config_loaded: bool | None = msgspec.field(default=None, name="is_loaded")
    """Whether the config was loaded from the program: from its config files, or from a command that prints it."""
    seeded_keys: list[str] | None = msgspec.field(default=None, name="seeded")
    """The config keys whose values contain `SEED_PLACEHOLDER`."""
    execution: dict[str, Any] | None = None
    study_inputs: dict[str, StudyInput] | None = field(default=None, name="loans")
    exclude: list[Exclusion] | None = None
    ladders: dict[str, dict[str, LadderStep]] | None = None
    audit: ConfigAudit | None = None
    forbid: list[str] | None = None
    deviations: list[str] | None = None
    """Set only if the study has no table. Otherwise each table contains them."""

    def get_axis_values(self, axis: str) -> list[Any]:
        """Return the study's conditions, tasks or seeds, according to `axis`."""
        values: dict[str, list[Any]] = {"condition": list(self.conditions), "task": self.tasks, "seed": self.seeds}
        return values[axis]

    def get_step_axis_values(self, step: str, axis: str) -> list[Any]:
        """Return the values that the cells of `step` have on `axis`, or `[None]` if the step does not use that axis."""
        return self.get_axis_values(axis) if axis in self.steps[step].per else [None]

    @property
    def excluded_pairs(self) -> set[tuple[str, str]]:
        """The condition and task of each exclusion."""
        return {(exclusion.condition, exclusion.task) for exclusion in self.exclude or []}

    def is_excluded(self, condition: str | None, task: str | None) -> bool:
        """Return whether the study excludes `condition` on `task`."""
        return (condition, task) in self.excluded_pairs

    def get_frozen_config(self, condition: str | None, task: str | None = None) -> dict[str, Any]:
        """Return the config of `condition` and `task`, which is the same for every seed."""
        configs_by_condition = (self.task_configs or {}).get(task or "")
        if configs_by_condition:
            return configs_by_condition[condition or ""]
        return self.config if condition is None else self.conditions[condition]

    def build_run_config(self, coordinates: Mapping[str, Any]) -> dict[str, Any]:
        """Return the config that is passed to the run at `coordinates`, with its seed and the execution settings."""
        config = self.get_frozen_config(coordinates.get("condition"), coordinates.get("task"))
        cell_seed = coordinates.get("seed")
        for path in self.seeded_keys or []:
            template = get_config_value(config, path)
            if isinstance(template, str):
                seed = self.seeds[0] if cell_seed is None else cell_seed
                value = seed if template == SEED_PLACEHOLDER else template.replace(SEED_PLACEHOLDER, str(seed))
                config = replace_config_value(config, path, value)
        for path, setting in (self.execution or {}).items():
            config = replace_config_value(config, path, setting)
        return config

    def get_input_keys(self, task: str | None) -> dict[str, str]:
        """Return the key in `inputs` of each input of a cell of `task`, by the name in its placeholder."""
        input_keys = {key: key for key, declaration in self.inputs.items() if declaration.task is None}
        for key, declaration in self.inputs.items():
            if task and declaration.task == task:
                input_keys[_get_input_name(key)] = key
        return input_keys

    def list_ancestors(self, step: str) -> list[str]:
        """Return the steps that `step` needs, directly or transitively, in topological order."""
        ancestors = set(self.steps[step].needs)
        for name in reversed(self.steps):
            if name in ancestors:
                ancestors.update(self.steps[name].needs)
        return [name for name in self.steps if name in ancestors]


def _get_input_name(input_key: str) -> str:
    return input_key.partition("@")[0]
