"""Finds the run directories in a directory tree, and the files that belong to each."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from ledger.formats import is_checkpoint, is_event_file
from ledger.formats.configs import CONFIG_DIRECTORIES, select_config_files
from ledger.source.worktree import is_python_environment

# These subdirectories of a run directory are part of that run, and never runs themselves.
_RUN_SUBDIRECTORIES = (*CONFIG_DIRECTORIES, "summaries")
_CHECKPOINT_SUBDIRECTORIES = ("nn", "checkpoints")
_TRAINER_FILE = re.compile(r"params/(?:agent|env)\.ya?ml|agent\.ya?ml|\.hydra/config\.yaml|model_[0-9]+\.pt")
_WANDB_FILE = re.compile(r"run-.*\.wandb|wandb-(?:metadata|summary)\.json")


class RunFormat(StrEnum):
    """The layout of a run directory, which determines its reader."""

    TRAINER_LOGS = "logs"
    MLFLOW = "mlflow"
    WANDB = "wandb"


@dataclass
class RunDirectory:
    """A directory that another program wrote for a run, and the files under it that belong to no nested run."""

    path: Path
    format: RunFormat = RunFormat.TRAINER_LOGS
    files: list[Path] = field(default_factory=list)
    config_owner: RunDirectory | None = None
    """An enclosing run directory whose config this one shares."""

    @property
    def event_files(self) -> list[Path]:
        """The TensorBoard event files."""
        paths = [path for path in self.files if is_event_file(path)]
        if self.format == RunFormat.WANDB:
            # W&B has symbolic links to the event files that it syncs, and those belong to a separate run.
            return [path for path in paths if not path.is_symlink()]
        return paths

    @property
    def checkpoint_files(self) -> list[Path]:
        """The files with a checkpoint suffix, including Git LFS pointers."""
        return [path for path in self.files if is_checkpoint(path)]

    @property
    def config_files(self) -> list[Path]:
        """The files that form the run's config."""
        return select_config_files(self.path, self.files)


class RunDirectorySearch(NamedTuple):
    """The result of `find_run_directories`."""

    directories: list[RunDirectory]
    orphan_checkpoints: list[Path]
    """The checkpoints that are in no run directory."""


def find_run_directories(root: Path, on_error: Callable[[OSError], None]) -> RunDirectorySearch:
    """Return the run directories at or under `root`. Call `on_error` for each directory that cannot be listed."""
    run_directories = []
    orphan_checkpoints = []
    owners_by_path: dict[Path, RunDirectory] = {}
    children_by_path: dict[Path, list[RunDirectory]] = {}
    for directory_name, subdirectory_names, file_names in os.walk(root, onerror=on_error):
        path = Path(directory_name)
        subdirectory_names[:] = sorted(name for name in subdirectory_names if is_searchable_directory(path / name))
        owner = owners_by_path.get(path.parent)
        can_be_run = owner is None or not _is_part_of_run(path, owner)
        run_format = _detect_run_format(path, subdirectory_names, file_names) if can_be_run else None
        if run_format is not None:
            run_directory = RunDirectory(path, run_format)
            run_directories.append(run_directory)
            if owner is not None:
                children_by_path.setdefault(owner.path, []).append(run_directory)
            owner = run_directory
        if owner is None:
            orphan_checkpoints += _select_visible_files(path, filter(is_checkpoint, file_names))
        else:
            owners_by_path[path] = owner
            owner.files += _select_visible_files(path, file_names)

    merged_paths = set()
    # Innermost first, so that a directory has all of its files before it is merged into its parent.
    for parent in reversed(run_directories):
        merged_child = _link_configless_children(parent, children_by_path.get(parent.path, []))
        if merged_child is not None:
            merged_paths.add(merged_child.path)
    remaining_directories = [directory for directory in run_directories if directory.path not in merged_paths]
    return RunDirectorySearch(remaining_directories, orphan_checkpoints)


def is_searchable_directory(directory: Path) -> bool:
    """Return whether `directory` may contain a run's files: it is neither hidden nor a Python environment."""
    is_hidden = directory.name.startswith(".") and directory.name not in CONFIG_DIRECTORIES
    return not is_hidden and not is_python_environment(directory)


def _is_part_of_run(path: Path, owner: RunDirectory) -> bool:
    """Return whether the directory `path`, under `owner`, belongs to that run whatever it contains."""
    if owner.format != RunFormat.TRAINER_LOGS:
        return True
    return path.name in _RUN_SUBDIRECTORIES and path.parent == owner.path


def _select_visible_files(directory: Path, names: Iterable[str]) -> list[Path]:
    paths = (directory / name for name in sorted(names) if not name.startswith("."))
    return [path for path in paths if os.path.isfile(path)]


def _detect_run_format(path: Path, subdirectory_names: list[str], file_names: list[str]) -> RunFormat | None:
    def list_relative_names(*subdirectories: str) -> list[str]:
        """Return `file_names`, and the relative paths of the entries of those `subdirectories` that exist."""
        names = list(file_names)
        for subdirectory in subdirectories:
            if subdirectory in subdirectory_names:
                # Unlike `listdir`, `glob` ignores an unreadable directory. The walk reports it when it gets there.
                names += (f"{subdirectory}/{entry.name}" for entry in (path / subdirectory).glob("*"))
        return names

    has_mlflow_layout = "meta.yaml" in file_names and not {"metrics", "params"}.isdisjoint(subdirectory_names)
    # MLflow 3 stores a logged model in a directory with a run's layout, named m-<id>.
    if has_mlflow_layout and not path.name.startswith("m-"):
        return RunFormat.MLFLOW
    if any(_WANDB_FILE.fullmatch(name.removeprefix("files/")) for name in list_relative_names("files")):
        return RunFormat.WANDB
    if any(is_event_file(name) or _TRAINER_FILE.fullmatch(name) for name in list_relative_names(*_RUN_SUBDIRECTORIES)):
        return RunFormat.TRAINER_LOGS
    has_checkpoint = any(map(is_checkpoint, list_relative_names(*_CHECKPOINT_SUBDIRECTORIES)))
    if has_checkpoint and select_config_files(path, (path / name for name in file_names)):
        return RunFormat.TRAINER_LOGS
    return None


def _link_configless_children(parent: RunDirectory, children: list[RunDirectory]) -> RunDirectory | None:
    """Give the config of a `parent` that has no event file to those `children` that are logs without a config.

    A single such child is the same run: its files are merged into `parent`, and it is returned.
    """
    configless_children = [
        child for child in children if child.format == RunFormat.TRAINER_LOGS and not child.config_files
    ]
    if not configless_children or not parent.config_files or parent.event_files:
        return None
    if len(configless_children) == 1:
        parent.files += configless_children[0].files
        return configless_children[0]
    for child in configless_children:
        child.config_owner = parent
    return None
