"""Determines an imported run's base checkpoint. A config can request a resume, but only the steps can confirm one."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from ledger.config import get_config_value
from ledger.formats import is_checkpoint
from ledger.formats.checkpoints import CheckpointFile
from ledger.source.inputs import is_lfs_pointer

# The keys of rsl_rl and Isaac Lab (the first two), of IsaacGymEnvs, and of Isaac Lab's rl_games.
_RESUME_KEYS = ("agent.resume", "resume", "checkpoint", "agent.params.load_checkpoint")
_DISABLED_VALUES = (False, "", "False", "false", "None")


class BaseCheckpoint(NamedTuple):
    """The checkpoint that a run started from. If both fields are None, the run started from scratch."""

    path: Path | None = None
    unknown_reason: str | None = None


def find_base_checkpoint(run_directory: Path, config: Any, first_iteration: int | None) -> BaseCheckpoint:
    """Return the base of the run in `run_directory`. `first_iteration` is None if the run has no points."""
    values = [get_config_value(config, key, None) for key in _RESUME_KEYS]
    resume_settings = [value for value in values if isinstance(value, bool | str)]
    is_resume_requested = any(setting not in _DISABLED_VALUES for setting in resume_settings)
    steps = "it has no points" if first_iteration is None else f"its steps begin at {first_iteration}"

    # From scratch, rsl_rl starts at iteration 0, and rl_games at 1.
    if first_iteration is None or first_iteration <= 1:
        if is_resume_requested:
            reason = f"its config requests a checkpoint, but {steps}, so nothing shows that one was loaded"
            return BaseCheckpoint(unknown_reason=reason)
        if not resume_settings:
            return BaseCheckpoint(unknown_reason="no file records whether it started from a checkpoint")
        return BaseCheckpoint()
    if not is_resume_requested:
        return BaseCheckpoint(unknown_reason=f"{steps}, and nothing names a checkpoint that it loaded")

    # Up to 5.5, rsl_rl logs the loaded iteration again. Later releases and rl_games start at the next one.
    expected_iterations = (first_iteration - 1, first_iteration)
    candidates = _iter_configured_checkpoints(run_directory, config)
    matches = [path for path in candidates if _read_iteration(path) in expected_iterations]
    if len(matches) == 1:
        return BaseCheckpoint(matches[0])
    reason = f"it resumed, with steps from {first_iteration}, but the checkpoint cannot be identified"
    return BaseCheckpoint(unknown_reason=reason)


def _iter_configured_checkpoints(run_directory: Path, config: Any) -> Iterator[Path]:
    """Yield the checkpoints that `config` names in a sibling of `run_directory`.

    The sibling must be named literally: what a pattern matched depends on which directories existed at the time.
    """
    run_name, file_name = _get_configured_names(config)
    matches_any_file = "*" in str(file_name)
    for sibling in run_directory.parent.glob("*"):
        if sibling.name != run_name or sibling == run_directory:
            continue
        for path in (*sibling.glob("*"), *sibling.glob("nn/*")):
            if (matches_any_file or path.name == file_name) and is_checkpoint(path) and path.is_file():
                yield path


def _get_configured_names(config: Any) -> tuple[object, object]:
    """Return the names of the run directory and of the checkpoint file that `config` asks to load."""
    path = get_config_value(config, "checkpoint", None) or get_config_value(config, "agent.params.load_path", None)
    if not isinstance(path, str):
        return get_config_value(config, "agent.load_run", None), get_config_value(config, "agent.load_checkpoint", None)
    # The path is from another machine, possibly Windows, and ends with <run>/nn/<file>.
    parts = PureWindowsPath(path).parts
    return (parts[-3], parts[-1]) if len(parts) >= 3 else (None, None)


def _read_iteration(path: Path) -> int | None:
    return None if is_lfs_pointer(path) else CheckpointFile(path).iteration
