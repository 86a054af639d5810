"""Finds the config that a trainer dumped beside its logs, and the seed in that config."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from ledger.config import get_config_value

# Each file that matches one of these is one section of a config, under the file's stem.
MULTI_FILE_CONFIG_PATTERNS = (r"params/[^/.][^/]*\.(?:ya?ml|json)", r"(?:agent|env)\.ya?ml")
# In order of precedence: Isaac Lab writes params/ after it applies overrides, and Hydra writes its file before.
_CONFIG_PATTERNS = (
    *MULTI_FILE_CONFIG_PATTERNS,
    r"\.hydra/config\.yaml",
    r"config\.ya?ml",
    r"config\.json",
    r"hparams\.yaml",
    r"(?:cfg|args)\.(?:ya?ml|json)",
)
CONFIG_DIRECTORIES = ("params", ".hydra")

SEED_KEYS = ("seed", "agent.seed", "agent.params.seed", "params.seed", "train.seed", "train.params.seed", "env.seed")


class ReportedSeed(NamedTuple):
    """The seed in a config, or None if it has no fixed seed."""

    seed: int | None
    note: str | None = None
    """Set if the config requests a random seed, or has conflicting seeds."""


def get_config_rank(relative_path: PurePath) -> int | None:
    """Return the precedence of a path relative to a run directory, where 0 is highest, or None for a non-config."""
    lowercase_path = str(relative_path).lower()
    for rank, pattern in enumerate(_CONFIG_PATTERNS):
        if re.fullmatch(pattern, lowercase_path):
            return rank
    return None


def get_config_run_directory(config_path: Path) -> Path:
    """Return the run directory that the file at `config_path` belongs to."""
    directory = config_path.parent
    return directory.parent if directory.name in CONFIG_DIRECTORIES else directory


def select_config_files(run_directory: Path, paths: Iterable[Path]) -> list[Path]:
    """Return, sorted, the config files among `paths` that have the highest precedence in `run_directory`."""
    paths_by_rank: dict[int, set[Path]] = {}
    for path in paths:
        rank = get_config_rank(path.relative_to(run_directory))
        if rank is not None:
            paths_by_rank.setdefault(rank, set()).add(path)
    return sorted(paths_by_rank[min(paths_by_rank)]) if paths_by_rank else []


def read_config(run_directory: Path, paths: Iterable[Path]) -> tuple[dict[str, Any] | None, list[str]]:
    """Return the unredacted config that `paths` form, or None if it is empty, and a message for each invalid file."""
    config: dict[str, Any] = {}
    errors = []
    for path in paths:
        # Imported in the loop, so that a run without a config file does not import yaml.
        from ledger.formats.documents import read_document

        relative_path = path.relative_to(run_directory)
        try:
            mapping = require_config_mapping(read_document(path))
        except ValueError as error:
            errors.append(f"cannot read {relative_path}: {error}")
            continue
        rank = get_config_rank(relative_path)
        if rank is not None and rank < len(MULTI_FILE_CONFIG_PATTERNS):
            config[path.stem] = mapping
        else:
            config.update(mapping)
    return config or None, errors


def require_config_mapping(document: Any) -> dict[str, Any]:
    """Return `document`. Raise `ValueError` if it is not a mapping."""
    if document is None:
        raise ValueError("it is empty")
    if not isinstance(document, dict):
        raise ValueError("it is not a mapping of names to values")
    return document


def find_reported_seed(config: Any) -> ReportedSeed:
    """Return the seed at the first of `SEED_KEYS` that has an integer in `config`."""
    seeds_by_key = {}
    for key in SEED_KEYS:
        value = parse_integer(get_config_value(config, key, None))
        if value is not None:
            seeds_by_key[key] = value
    if not seeds_by_key:
        return ReportedSeed(None)

    seed_key, seed = next(iter(seeds_by_key.items()))
    if seed < 0:
        return ReportedSeed(None, f"its {seed_key} is {seed}, which requests a random seed, so the seed is unknown")
    conflicts = [f"{key} is {value}" for key, value in seeds_by_key.items() if value != seed]
    if conflicts:
        return ReportedSeed(seed, f"its {seed_key}, {seed}, is recorded as the seed, but {' and '.join(conflicts)}")
    return ReportedSeed(seed)


def parse_integer(value: Any) -> int | None:
    """Return `value` as a 64-bit integer, or None. Text is parsed, since MLflow's params and arguments are text."""
    if not isinstance(value, int | float | str):
        return None
    match = re.fullmatch(r"(-?[0-9]{1,19})(?:\.0)?", str(value).strip())
    if match is None:
        return None
    integer = int(match[1])
    return integer if abs(integer) < 2**63 else None
