"""Loads `config_from`: a program's own config, from its files or from the stdout of a command."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from itertools import chain
from pathlib import Path
from typing import Any

from ledger.config import MISSING, diff_configs, flatten_config, get_config_value, merge_configs, replace_config_value
from ledger.errors import BadInput, suggest_choice
from ledger.formats.configs import SEED_KEYS, parse_integer, require_config_mapping
from ledger.formats.documents import parse_yaml, read_document
from ledger.runners.process.interpreter import build_command_environment
from ledger.runners.studyfile.step_file import read_command
from ledger.runners.studyfile.toml_reader import Section, read_toml, to_json_compatible
from ledger.store.layout import find_git_root
from ledger.study.placeholders import fill_placeholders, find_placeholders, format_argument
from ledger.study.plan import SEED_PLACEHOLDER

_COMMAND_TIMEOUT_SECONDS = 300
_MAX_WORKERS = 4

type _Config = dict[str, Any]
type _ConditionAndTask = tuple[str, str | None]
type _ConfigSource = tuple[str, ...]
"""A command's arguments or a list of file names, with the placeholders filled in."""


class ConfigSourceError(ValueError):
    """A config cannot be loaded. `str` gives `message` and `hint` on separate lines."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message}\n{hint}" if hint else message)
        self.message = message
        self.hint = hint


def load_configs(
    root: Section, seeds: list[int], inline_configs: Mapping[_ConditionAndTask, _Config]
) -> dict[_ConditionAndTask, _Config]:
    """Return the config that `config_from` gives for each key of `inline_configs`, with `{seed}` instead of the seed.

    `inline_configs` has the study file's own values, which fill `{config.KEY}`.
    On failure, record an error in `root` and return an empty mapping.
    """
    is_command = isinstance(root.values["config_from"], dict)
    templates = _read_command_templates(root) if is_command else _read_file_templates(root)
    if root.has_errors:
        return {}
    probe_seeds = _select_probe_seeds(templates, seeds)
    load_source = partial(_run_config_command if is_command else _read_config_files, root.directory)
    try:
        sources_by_pair = {
            pair: tuple(_fill_templates(templates, pair, seed, inline_config) for seed in probe_seeds)
            for pair, inline_config in inline_configs.items()
        }
        distinct_sources = list(dict.fromkeys(chain.from_iterable(sources_by_pair.values())))
        with ThreadPoolExecutor(min(_MAX_WORKERS, os.cpu_count() or 1)) as pool:
            configs_by_source = dict(zip(distinct_sources, pool.map(load_source, distinct_sources), strict=True))
        merged_configs = {}
        for sources in dict.fromkeys(sources_by_pair.values()):
            seed_configs = [configs_by_source[source] for source in sources]
            merged_configs[sources] = _merge_seed_configs(probe_seeds, seed_configs)
    except ConfigSourceError as error:
        root.add_error("config_from", error.message, error.hint)
        return {}
    except ValueError as error:  # For example, a NUL in a filled argument.
        root.add_error("config_from", str(error))
        return {}
    return {pair: merged_configs[sources] for pair, sources in sources_by_pair.items()}


def read_config_file(path: Path) -> _Config:
    """Return the config in the TOML, YAML or JSON file at `path`. Raise `ConfigSourceError` if it is unusable."""
    if not path.is_file():
        raise ConfigSourceError(f"there is no file at {path}", "paths are relative to the study file")
    try:
        if path.suffix.lower() == ".toml":
            # An empty file is an error, as it is for YAML, where it parses as None.
            return require_config_mapping(to_json_compatible(read_toml(path, path.name) or None))
        return require_config_mapping(read_document(path))
    except BadInput as error:
        diagnostic = error.diagnostics[0]
        raise ConfigSourceError(f"{diagnostic.message}: {diagnostic.cause}") from None
    except ValueError as error:
        raise ConfigSourceError(f"cannot read {path.name}: {error}") from None


def _read_command_templates(root: Section) -> list[str]:
    section = root.get_section("config_from")
    section.validate_keys(("run",), required=("run",))
    return read_command(section, "run")


def _read_file_templates(root: Section) -> list[str]:
    templates = root.get_strings("config_from")
    if not templates:
        root.add_error("config_from", "must name a file", 'or a command: config_from = { run = "…" }')
    return templates


def _select_probe_seeds(templates: list[str], seeds: list[int]) -> list[int]:
    """Return the seeds to load the config with: a single arbitrary one if no template contains `{seed}`."""
    if not any("seed" in find_placeholders(template) for template in templates):
        return [0]
    # A second seed shows which values depend on the seed, so that adding seeds later does not change the config.
    return seeds if len(seeds) > 1 else [seeds[0], seeds[0] + 1]


def _fill_templates(templates: list[str], pair: _ConditionAndTask, seed: int, inline_config: _Config) -> _ConfigSource:
    condition, task = pair
    coordinates = {"condition": condition, "seed": seed}
    if task is not None:
        coordinates["task"] = task

    def resolve_placeholder(name: str) -> str:
        if name.startswith("config."):
            value = get_config_value(inline_config, name.removeprefix("config."))
        else:
            value = coordinates.get(name, MISSING)
        if value is MISSING:
            config_names = [f"config.{key}" for key in flatten_config(inline_config)]
            raise ConfigSourceError(
                f"{{{name}}} has no value here", suggest_choice(name, [*coordinates, *config_names])
            )
        return format_argument(value)

    return tuple(fill_placeholders(template, resolve_placeholder) for template in templates)


def _read_config_files(study_directory: Path, file_names: _ConfigSource) -> _Config:
    """Return the merged configs of `file_names`. A later file overrides an earlier one."""
    return reduce(merge_configs, (read_config_file(study_directory / os.path.expanduser(name)) for name in file_names))


def _run_config_command(study_directory: Path, command: _ConfigSource) -> _Config:
    working_directory = study_directory.resolve()
    environment = build_command_environment(working_directory, find_git_root(working_directory) or working_directory)
    try:
        process = subprocess.run(
            command,
            cwd=working_directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_COMMAND_TIMEOUT_SECONDS,
        )
    except OSError as error:
        raise ConfigSourceError(f"cannot start {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        message = f"the command timed out after {_COMMAND_TIMEOUT_SECONDS} s"
        raise ConfigSourceError(message, "it must print the config, and not train") from None
    if process.returncode:
        stderr_tail = "\n".join(process.stderr.decode(errors="replace").splitlines()[-5:])
        raise ConfigSourceError(f"the command exited with {process.returncode}", stderr_tail)
    try:
        return require_config_mapping(parse_yaml(process.stdout))
    except ValueError as error:
        hint = "its stdout must contain only the config, as YAML or JSON"
        raise ConfigSourceError(f"cannot use the command's output: {error}", hint) from None


def _merge_seed_configs(seeds: list[int], configs: list[_Config]) -> _Config:
    """Return one config for all `seeds`, with `{seed}` instead of the seed. `configs` has one item per seed.

    Raise `ConfigSourceError` if `configs` differ in anything but the seed.
    """
    merged_config = configs[0]
    varying_keys: set[str] = set()
    for config in configs[1:]:
        varying_keys.update(difference.path for difference in diff_configs(configs[0], config))
    for key in sorted(varying_keys):
        template = _infer_seed_template(seeds, [get_config_value(config, key) for config in configs])
        if template is None:
            raise ConfigSourceError(
                f"{key or 'the order of keys'} differs between seeds, and not by the seed alone",
                "seeds share one config: make it a condition, or have the command print a fixed value",
            )
        merged_config = replace_config_value(merged_config, key, template)
    if len(seeds) == 1:
        # The source does not take the seed, so each run's seed replaces the value of a conventional seed key.
        for key in SEED_KEYS:
            value = get_config_value(merged_config, key)
            if parse_integer(value) is not None or (value is None and key == "seed"):
                merged_config = replace_config_value(merged_config, key, SEED_PLACEHOLDER)
    return merged_config


def _infer_seed_template(seeds: list[int], values: list[Any]) -> str | None:
    """Return a string with `{seed}` that reproduces `values` for `seeds`, or None."""
    if values == seeds:
        return SEED_PLACEHOLDER
    text = str(values[0])
    seed_text = str(seeds[0])
    # The seed is at one position in the text, or else at every occurrence of its digits.
    single_replacements = (
        text[:index] + SEED_PLACEHOLDER + text[index + len(seed_text) :] for index in range(len(text))
    )
    for template in chain(single_replacements, [text.replace(seed_text, SEED_PLACEHOLDER)]):
        # A bare `{seed}` is filled in as an integer, so it cannot represent a string.
        if template != SEED_PLACEHOLDER and [template.replace(SEED_PLACEHOLDER, str(seed)) for seed in seeds] == values:
            return template
    return None
