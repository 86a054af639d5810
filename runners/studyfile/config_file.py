"""Resolves each cell's config from its layers: `config_from`, then `[config]`, the task's and the condition's."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from ledger.config import (
    MISSING,
    flatten_config,
    get_config_value,
    intersect_configs,
    is_key_within,
    merge_configs,
    replace_config_value,
)
from ledger.errors import suggest_choice
from ledger.runners.studyfile.toml_reader import Section, to_json_compatible
from ledger.runners.studyfile.value_matching import is_unresolved_value
from ledger.store.files import to_json
from ledger.study.placeholders import format_argument
from ledger.study.plan import DEFAULT_CONDITION, SEED_PLACEHOLDER

MAX_SWEEP_SIZE = 10_000

type _Config = dict[str, Any]


class ResolvedConfigs(NamedTuple):
    """The complete configs of a study."""

    shared: _Config
    """For a step that runs per neither condition nor task."""
    by_condition: dict[str, _Config]
    by_task: dict[str, dict[str, _Config]]
    """For each task whose configs differ from those above: by condition, with "" for no condition."""
    seed_keys: list[str]
    """The keys whose values contain `{seed}`, if the study has `config_from`."""


class ConfigLayers:
    """The config sections of the study at `root`."""

    def __init__(self, root: Section, seeds: list[int], tasks: Mapping[str, Section]) -> None:
        self._root = root
        self._seeds = seeds
        self._shared_section = root.get_section("config")
        self._task_sections = {name: task.get_section("config") for name, task in tasks.items()}
        self._condition_sections = read_conditions(root)
        self._loaded_configs: dict[tuple[str, str | None], _Config] = {}
        """What `config_from` gave, by condition and task."""
        self.condition_names = list(self._condition_sections)
        self.has_config_from = "config_from" in root.values

    def resolve_configs(self, excluded_pairs: Collection[tuple[str, str]]) -> ResolvedConfigs:
        """Load, validate and merge the layers, and return the result. `excluded_pairs` are `(condition, task)`.

        With `config_from`, raise `BadInput` if the document has any error so far.
        """
        has_task_overrides = any(section.values for section in self._task_sections.values())
        task_names = list(self._task_sections) if self.has_config_from or has_task_overrides else []
        task_axis: list[str | None] = [*task_names] or [None]
        pairs = [pair for pair in product(self.condition_names, task_axis) if pair not in excluded_pairs]
        if self.has_config_from:
            self._load_configs(pairs)
        for condition, task in pairs:
            self._validate_overrides(condition, task)

        default_configs = self._build_task_configs(None)
        by_task = {}
        for task_name in task_names:
            task_configs = self._build_task_configs(task_name)
            if to_json(task_configs) != to_json(default_configs):
                by_task[task_name] = task_configs
        seed_keys: set[str] = set()
        if self.has_config_from:
            for configs in (default_configs, *by_task.values()):
                seed_keys.update(_iter_seed_keys(configs.values()))
        shared_config = default_configs.pop("")
        return ResolvedConfigs(shared_config, default_configs, by_task, sorted(seed_keys))

    def find_condition_with_key(self, key: str) -> str | None:
        """Return the first condition that sets the dotted `key`, or None."""
        for name, section in self._condition_sections.items():
            if get_config_value(section.values, key) is not MISSING:
                return name
        return None

    def iter_overrides(self) -> Iterator[tuple[Section, str]]:
        """Yield the section and the dotted key of each value that overrides a lower layer."""
        for section in (*self._condition_sections.values(), *self._task_sections.values()):
            for key in flatten_config(section.values):
                yield section, key
        if not self.has_config_from:
            return
        for key, value in flatten_config(self._shared_section.values).items():
            if is_unresolved_value(value) or _has_seed_placeholder(value):
                continue
            if any(get_config_value(config, key) is not MISSING for config in self._loaded_configs.values()):
                yield self._shared_section, key

    def _load_configs(self, pairs: list[tuple[str, str | None]]) -> None:
        if not self._root.has_errors:
            from ledger.runners.studyfile.config_sources import load_configs

            inline_configs = {pair: self._apply_layers({}, *pair) for pair in pairs}
            self._loaded_configs = load_configs(self._root, self._seeds, inline_configs)
        # Without the loaded config, every use of one of its keys would be reported as another error.
        self._root.raise_if_errors()

    def _build_task_configs(self, task: str | None) -> dict[str, _Config]:
        """Return the complete configs of `task` by condition, with "" for no condition."""
        return {name: self._build_config(name or None, task) for name in ("", *self.condition_names)}

    def _build_config(self, condition: str | None, task: str | None) -> _Config:
        """Return a complete config. For an axis that is None, it has only the loaded values that are constant on it."""
        matching_configs = [
            config
            for (loaded_condition, loaded_task), config in self._loaded_configs.items()
            if condition in (None, loaded_condition) and task in (None, loaded_task)
        ]
        # Pairs that load the same file or command share one object.
        configs_by_id = {id(config): config for config in matching_configs or self._loaded_configs.values()}
        base_config = intersect_configs(list(configs_by_id.values())) if configs_by_id else {}
        return self._apply_layers(base_config, condition, task)

    def _apply_layers(self, config: _Config, condition: str | None, task: str | None) -> _Config:
        task_section = self._task_sections.get(task or "")
        condition_section = self._condition_sections.get(condition or "")
        for section in (self._shared_section, task_section, condition_section):
            if section is not None:
                config = merge_configs(config, to_json_compatible(section.values), follow_dots=self.has_config_from)
        return config

    def _validate_overrides(self, condition: str, task: str | None) -> None:
        loaded_config = self._loaded_configs.get((condition, task), {})
        if self.has_config_from:
            _validate_override_keys(loaded_config, self._shared_section, [])
        shared_config = self._apply_layers(loaded_config, None, None)
        condition_section = self._condition_sections[condition]
        all_conditions = [section.values for section in self._condition_sections.values()]
        _validate_override_keys(shared_config, condition_section, all_conditions)
        if task is None:
            return
        task_section = self._task_sections[task]
        all_tasks = [section.values for section in self._task_sections.values()]
        _validate_override_keys(shared_config, task_section, all_tasks)
        for key, task_key in product(flatten_config(condition_section.values), flatten_config(task_section.values)):
            if is_key_within(key, task_key) or is_key_within(task_key, key):
                message = f"the task {task} sets it too, and neither takes precedence"
                condition_section.add_error(key, message, "use different keys, or exclude that condition on that task")


def read_execution_settings(root: Section, layers: ConfigLayers) -> dict[str, Any]:
    """Return the `[execution]` settings by dotted key. No condition of `layers` may set one of them."""
    section = root.get_section("execution")
    settings = flatten_config(to_json_compatible(section.values))
    for key in settings:
        condition = layers.find_condition_with_key(key)
        if condition is not None:
            message = f"the condition {condition} sets it, but an execution setting cannot distinguish conditions"
            section.add_error(key, message, "remove it there, or move it to [config] if it affects the result")
    return settings


def read_conditions(root: Section) -> dict[str, Section]:
    """Return each condition's overrides, by name. A sweep multiplies them by all combinations of its values."""
    conditions_section = root.get_section("conditions")
    sweep_section = root.get_section("sweep")
    if "" in conditions_section.values:
        conditions_section.add_error("", "a condition needs a name")
    conditions = dict(conditions_section.iter_sections())
    sweep_axes = _read_sweep_axes(root, sweep_section, max(len(conditions), 1))
    if not sweep_axes:
        return conditions or {DEFAULT_CONDITION: root.create_derived_section("conditions", {})}

    base_overrides = {name: section.values for name, section in conditions.items()} or {"": {}}
    swept_conditions = {}
    for name, overrides in base_overrides.items():
        for key in sweep_axes:
            if get_config_value(overrides, key) is not MISSING:
                sweep_section.add_error(key, f"the condition {name} sets it too", "remove one of the two")
        for combination in product(*sweep_axes.values()):
            sweep_overrides = sweep_section.values
            name_parts = [name] if name else []
            for key, value in zip(sweep_axes, combination, strict=True):
                sweep_overrides = replace_config_value(sweep_overrides, key, value)
                name_parts.append(f"{key}-{format_argument(to_json_compatible(value))}")
            values = merge_configs(overrides, sweep_overrides)
            swept_conditions["_".join(name_parts)] = root.create_derived_section("sweep", values)
    return swept_conditions


def _read_sweep_axes(root: Section, sweep_section: Section, condition_count: int) -> dict[str, list[Any]]:
    """Return the values of each swept key, or an empty mapping if the sweep is invalid."""
    sweep_axes = flatten_config(sweep_section.values)
    invalid_keys = [key for key, values in sweep_axes.items() if not _is_distinct_list(values)]
    for key in invalid_keys:
        sweep_section.add_error(key, "must be a list of distinct values", f"{key} = [1, 2]")
    if invalid_keys:
        sweep_axes = {}
    size = math.prod(map(len, sweep_axes.values())) * condition_count
    if size > MAX_SWEEP_SIZE:
        size_text = f"{size:,}" if size < 10**15 else "over 10^15"
        root.add_error("sweep", f"it has {size_text} combinations, and the limit is {MAX_SWEEP_SIZE:,}", "split it")
        return {}
    return sweep_axes


def _is_distinct_list(values: Any) -> bool:
    """Return whether `values` is a non-empty list whose items differ as command arguments."""
    if not isinstance(values, list) or not values:
        return False
    return len(set(map(format_argument, to_json_compatible(values)))) == len(values)


def _validate_override_keys(config: _Config, overrides: Section, siblings: list[Any]) -> None:
    """Record an error for each key of `overrides` that is probably misspelled.

    `siblings` has the corresponding values of all conditions or all tasks, and is empty for `[config]`. A key that is
    not in `config` is accepted only if every sibling has it, and it is not similar to an existing key.
    """
    for key, value in overrides.values.items():
        base_value = get_config_value(config, key)
        if base_value is MISSING:
            _validate_new_key(config, overrides, key, siblings)
        elif isinstance(value, dict) and isinstance(base_value, dict) and base_value:
            nested_siblings = [sibling.get(key) if isinstance(sibling, dict) else None for sibling in siblings]
            _validate_override_keys(base_value, overrides.get_section(key), nested_siblings)


def _validate_new_key(config: _Config, overrides: Section, key: str, siblings: list[Any]) -> None:
    parent_key, _, name = key.rpartition(".")
    table = get_config_value(config, parent_key)
    if not isinstance(table, dict) or not table:
        table = config
        name = key
    is_in_all_siblings = all(isinstance(sibling, dict) and key in sibling for sibling in siblings)
    if is_in_all_siblings and not _has_similar_key(name, table):
        return
    hint = suggest_choice(name, table) if config else "[config] is empty"
    if siblings:
        overrides.add_error(key, "overrides no key of [config]", f"{hint}\nor give it a default in [config]")
    else:
        overrides.add_error(key, "overrides no key of config_from", hint)


def _has_similar_key(key: str, existing_keys: Iterable[str]) -> bool:
    from difflib import get_close_matches

    return bool(get_close_matches(key.casefold(), [existing.casefold() for existing in existing_keys], cutoff=0.8))


def _iter_seed_keys(configs: Iterable[_Config]) -> Iterator[str]:
    for config in configs:
        yield from (key for key, value in flatten_config(config).items() if _has_seed_placeholder(value))


def _has_seed_placeholder(value: Any) -> bool:
    return isinstance(value, str) and SEED_PLACEHOLDER in value
