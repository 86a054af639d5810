"""Compares the config that a command reports with what its cell requested: the seed, the device and each setting."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from ledger.config import flatten_config, get_config_value, is_key_within, matches_key_pattern
from ledger.errors import logger
from ledger.formats.configs import (
    MULTI_FILE_CONFIG_PATTERNS,
    SEED_KEYS,
    find_reported_seed,
    get_config_rank,
    get_config_run_directory,
    read_config,
)
from ledger.redact import Redactor
from ledger.runners.execution.check_results import create_recorded_check
from ledger.runners.execution.expected_config import get_expected_settings
from ledger.runners.execution.run_context import RunContext
from ledger.runners.studyfile.value_matching import (
    find_misspelled_key,
    is_equivalent_value,
    is_unresolved_value,
    parse_number,
)
from ledger.store.events import RecordedCheck, ReportedConfig
from ledger.store.files import list_directory
from ledger.store.stream import StreamOwner
from ledger.study.checks import CheckResult
from ledger.study.placeholders import find_placeholders, list_command_placeholders

_DEVICE_KEYS = ("device", "agent.device", "env.sim.device")
# The rank of a config that was passed to `ledger.start`, which is more reliable than any file.
_LEDGER_START_RANK = -1
_MAX_SUGGESTED_KEYS = 12

type _FlatConfig = dict[str, Any]


class ConfigMismatch(NamedTuple):
    """A setting whose reported value differs from the requested one."""

    key: str
    message: str
    reported_number: float | None = None
    expected_number: float | None = None

    def to_event(self) -> RecordedCheck:
        """Return the failed check that records this mismatch."""
        result = CheckResult(False, self.reported_number, self.expected_number, self.message)
        return create_recorded_check(f"stated {self.key}", result)


class _RankedConfig(NamedTuple):
    rank: int
    """A lower rank is more reliable."""
    config: Any


class EarlyConfigCheck:
    """Compares the configs once, soon after the command starts to log, so that a mismatch costs no whole training."""

    def __init__(self, stream: StreamOwner, context: RunContext) -> None:
        self.mismatches: list[ConfigMismatch] = []
        self._stream = stream
        self._context = context
        self._has_seen_points = False
        self._has_compared = False

    @property
    def violation(self) -> str | None:
        """The messages of `mismatches`, or None if there are none."""
        return "; ".join(mismatch.message for mismatch in self.mismatches) or None

    def poll_violation(self) -> str | None:
        """Compare the configs on the second call that finds logged points, and return `violation`."""
        if not self._has_compared and any(name.endswith(".points") for name in list_directory(self._stream.directory)):
            if self._has_seen_points:
                self._has_compared = True
                written_paths = self._context.workspace.list_written_paths()
                self.mismatches = find_config_mismatches(self._stream, self._context, written_paths)
            self._has_seen_points = True
        return self.violation


def find_config_mismatches(stream: StreamOwner, context: RunContext, written_paths: list[str]) -> list[ConfigMismatch]:
    """Return the mismatches that the step's `may_differ` does not allow, from `stream` and `written_paths`."""
    if context.step.check_reported_config is False:
        return []
    ranked_configs = sorted(
        _iter_reported_configs(stream, context.workspace.path, written_paths), key=attrgetter("rank")
    )
    if not ranked_configs:
        return []
    configs = [ranked.config for ranked in ranked_configs]
    mismatches = [
        *_check_seed(context, configs),
        *_check_device(context, configs),
        *_check_settings(context, ranked_configs),
    ]
    allowed_patterns = context.step.may_differ or []
    mismatches = [mismatch for mismatch in mismatches if not matches_key_pattern(mismatch.key, allowed_patterns)]
    if mismatches:
        keys = json.dumps([mismatch.key for mismatch in mismatches[:_MAX_SUGGESTED_KEYS]])
        logger.info(
            f"if this is intended, give {context.cell.step} may_differ = {keys}; then freeze, and retry the run"
        )
    return mismatches


def _iter_reported_configs(stream: StreamOwner, root: Path, written_paths: list[str]) -> Iterator[_RankedConfig]:
    """Yield the configs that the command passed to `ledger.start`, and those that it saved beside its logs."""
    for report in stream.read_record().get_payloads(ReportedConfig):
        if "config" in report.blobs:
            yield _RankedConfig(_LEDGER_START_RANK, stream.store.blobs.get_json(report.blobs["config"]))
    for relative_path in written_paths:
        if not relative_path.lower().endswith((".yaml", ".yml", ".json")):
            continue
        path = root / relative_path
        run_directory = get_config_run_directory(path)
        rank = get_config_rank(path.relative_to(run_directory))
        if rank is not None:
            config, _ = read_config(run_directory, [path])
            yield _RankedConfig(rank, config)


def _check_seed(context: RunContext, configs: list[Any]) -> Iterator[ConfigMismatch]:
    """One config with the right seed is enough, since another may have been saved before an override."""
    cell = context.cell
    templates = [*context.step.run, *context.step.env.values()]
    seed_arguments = [context.expand_template(text) for text in templates if "seed" in find_placeholders(text)]
    # A step that is passed its seed's checkpoint, and not the seed, may evaluate with a seed of its own.
    if cell.seed is None or (cell.upstream_outputs and not seed_arguments):
        return
    accepted_seeds = {cell.seed}
    for argument in seed_arguments:
        accepted_seeds.update(map(int, re.findall(r"\d{1,19}", argument)))
    reported_seeds = [seed for seed, note in map(find_reported_seed, configs) if seed is not None or note]
    if reported_seeds and accepted_seeds.isdisjoint(reported_seeds):
        reported = "a random one" if reported_seeds[0] is None else reported_seeds[0]
        yield _create_mismatch("seed", cell.seed, reported)


def _check_device(context: RunContext, configs: list[Any]) -> Iterator[ConfigMismatch]:
    """Compare only the type of device, since a run's GPUs are numbered from 0."""
    expected_device = context.build_config().get("device")
    if not isinstance(expected_device, str) or expected_device == "auto":
        return
    if {"config", "config.device"}.isdisjoint(list_command_placeholders(context.step)):
        return
    if expected_device == "gpu":
        expected_device = "cuda"
    reported_devices = []
    for config in configs:
        values = (get_config_value(config, key, None) for key in _DEVICE_KEYS)
        reported_devices += [value for value in values if isinstance(value, str)]
    reported_types = {device.replace("gpu", "cuda").partition(":")[0] for device in reported_devices}
    if reported_devices and expected_device.partition(":")[0] not in reported_types:
        yield _create_mismatch("device", expected_device, reported_devices[0][:40])


def _check_settings(context: RunContext, ranked_configs: list[_RankedConfig]) -> Iterator[ConfigMismatch]:
    """The most reliable configs that have a key decide it, since Hydra's file also shows an ignored override."""
    expected = get_expected_settings(context)
    expected_tables = _group_by_table(expected.values)
    config_groups = []
    for _, group in groupby(ranked_configs, attrgetter("rank")):
        config_groups.append(list(map(_flatten_reported_config, group)))
    best_config_tables = [_group_by_table(config) for config in config_groups[0]]

    for key, value in expected.values.items():
        has_own_check = key in SEED_KEYS or key in _DEVICE_KEYS
        if has_own_check or is_unresolved_value(value) or matches_key_pattern(key, context.step.may_differ or []):
            continue
        reported_values = _find_reported_values(key, config_groups)
        if reported_values and not any(is_equivalent_value(value, reported) for reported in reported_values):
            yield _create_setting_mismatch(context.worktree.store.redactor, key, value, reported_values[0])
            continue
        table_key, dot, name = key.rpartition(".")
        for tables in best_config_tables:
            intended_name = find_misspelled_key(name, value, tables.get(table_key, {}), expected_tables[table_key])
            if intended_name:
                intended_key = f"{table_key}{dot}{intended_name}"
                yield ConfigMismatch(key, f"{key} looks like a misspelling of {intended_key}, which kept its own value")
                break

    reported_table_keys = set(chain.from_iterable(best_config_tables))
    for key in expected.removed_keys:
        if any(is_key_within(table_key, key) for table_key in reported_table_keys):
            yield ConfigMismatch(key, f"it was asked to remove {key}, and its own config still has it")


def _find_reported_values(key: str, config_groups: list[list[_FlatConfig]]) -> list[Any]:
    """Return the values of `key` in the first group that has it.

    Failing that, a name as specific as `num_envs` is found at any depth, if it has one numeric value there.
    """
    for configs in config_groups:
        values = [config[key] for config in configs if key in config]
        if values:
            return values
    if "_" not in key or "." in key:
        return []
    nested_values = []
    for config in config_groups[0]:
        nested_values += [value for nested_key, value in config.items() if nested_key.endswith(f".{key}")]
    numbers = [value for value in nested_values if parse_number(value) is not None]
    return numbers if len(set(numbers)) == 1 else []


def _flatten_reported_config(ranked: _RankedConfig) -> _FlatConfig:
    """Flatten a config. One of several files also gets unprefixed keys: `max_iterations` for `agent.max_iterations`."""
    flat_config = flatten_config(ranked.config) if isinstance(ranked.config, dict) else {}
    if not 0 <= ranked.rank < len(MULTI_FILE_CONFIG_PATTERNS):
        return flat_config
    return {key.partition(".")[2]: value for key, value in flat_config.items()} | flat_config


def _group_by_table(flat_config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the values by their table's dotted key, and then by their own name."""
    tables: dict[str, dict[str, Any]] = {}
    for key, value in flat_config.items():
        table_key, _, name = key.rpartition(".")
        tables.setdefault(table_key, {})[name] = value
    return tables


def _create_setting_mismatch(redactor: Redactor, key: str, expected: Any, reported: Any) -> ConfigMismatch:
    """Events are always shared, so a mismatch contains only numbers. Any other values are only logged."""
    expected_number = parse_number(expected)
    reported_number = parse_number(reported)
    if expected_number is not None and reported_number is not None:
        return _create_mismatch(key, expected_number, reported_number)
    redacted_expected = redactor.redact_data(expected, key)
    redacted_reported = redactor.redact_data(reported, key)
    logger.info(f"{key} was {redacted_expected!r}, and the command's own config says {redacted_reported!r}")
    return ConfigMismatch(key, f"its own config has another {key} than it was asked for")


def _create_mismatch(key: str, expected: float | str, reported: float | str) -> ConfigMismatch:
    return ConfigMismatch(
        key,
        f"it was asked for {key} {expected}, and its own config says {reported}",
        reported_number=None if isinstance(reported, str) else reported,
        expected_number=None if isinstance(expected, str) else expected,
    )
