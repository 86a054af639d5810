"""Reads, merges and compares nested configs by dotted path. A key may itself contain dots, as in a Hydra override."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ledger.changes import ChangeKind
from ledger.store.files import to_json

MISSING: Any = object()
"""The result of looking up a path that has no value. None is a valid value."""


class ConfigDifference(NamedTuple):
    """One difference between two configs. `before` and `after` are set only for a modified value."""

    path: str
    kind: ChangeKind
    """`ADDED`, `REMOVED`, `MODIFIED`, or `REORDERED` for the keys of the table at `path`."""
    before: Any = None
    after: Any = None


def get_config_value(config: Any, path: str, default: Any = MISSING) -> Any:
    """Return the value at the dotted `path`, or `default` if there is none or `config` is not a mapping."""
    if not isinstance(config, Mapping):
        return default
    if path in config:
        return config[path]
    for key, value in config.items():
        if isinstance(value, Mapping) and path.startswith(f"{key}."):
            return get_config_value(value, path[len(key) + 1 :], default)
    return default


def replace_config_value(config: Mapping[str, Any], path: str, new_value: Any) -> dict[str, Any]:
    """Return a copy of `config` with `new_value` at `path`. A `path` that has no value is not added."""
    if path in config:
        return {**config, path: new_value}
    for key, value in config.items():
        if isinstance(value, Mapping) and path.startswith(f"{key}."):
            return {**config, key: replace_config_value(value, path[len(key) + 1 :], new_value)}
    return dict(config)


def merge_configs(
    config: Mapping[str, Any], overrides: Mapping[str, Any], *, follow_dots: bool = False
) -> dict[str, Any]:
    """Return `config` updated recursively with `overrides`.

    With `follow_dots`, the override `a.b` sets `b` in the table `a`, if that table exists and the key `a.b` does not.
    """
    merged = dict(config)
    for key, value in overrides.items():
        if follow_dots and key not in merged:
            table_key, _, nested_path = key.partition(".")
            if isinstance(merged.get(table_key), dict):
                key = table_key
                value = {nested_path: value}
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            value = merge_configs(merged[key], value, follow_dots=follow_dots)
        merged[key] = value
    return merged


def walk_config(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path, after `prefix`, and the value of every entry in `config`, including the tables."""
    for key, value in config.items():
        yield prefix + key, value
        if isinstance(value, Mapping):
            yield from walk_config(value, f"{prefix}{key}.")


def flatten_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `config` that are not tables, by dotted path."""
    return {path: value for path, value in walk_config(config) if not isinstance(value, Mapping)}


def is_key_within(path: str, table_path: str) -> bool:
    """Return whether `path` is `table_path` or is nested under it."""
    return path == table_path or path.startswith(f"{table_path}.")


def matches_key_pattern(path: str, patterns: Iterable[str]) -> bool:
    """Return whether one of `patterns` matches `path` or a table that contains it. `*` matches any text."""
    return any(fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*") for pattern in patterns)


def intersect_configs(configs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the entries that are equal in all of `configs`."""
    common = {}
    for key, first_value in configs[0].items():
        values = [config.get(key, MISSING) for config in configs]
        if all(isinstance(value, Mapping) for value in values):
            common[key] = intersect_configs(values)
        elif all(value is not MISSING and to_json(value) == to_json(first_value) for value in values):
            common[key] = first_value
    return common


def diff_configs(before: Any, after: Any, path: str = "") -> Iterator[ConfigDifference]:
    """Yield the differences between `before` and `after`, which are the values at `path`.

    Values are compared as JSON text, so 1, 1.0 and true all differ. The order of keys is significant.
    """
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            yield from diff_configs(before.get(key, MISSING), after.get(key, MISSING), f"{path}.{key}".lstrip("."))
        old_order = [key for key in before if key in after]
        new_order = [key for key in after if key in before]
        if old_order != new_order:
            yield ConfigDifference(path, ChangeKind.REORDERED)
    elif before is MISSING:
        yield ConfigDifference(path, ChangeKind.ADDED)
    elif after is MISSING:
        yield ConfigDifference(path, ChangeKind.REMOVED)
    elif to_json(before) != to_json(after):
        yield ConfigDifference(path, ChangeKind.MODIFIED, before, after)
