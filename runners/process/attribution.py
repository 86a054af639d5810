"""Determines which files in a shared directory a command read or wrote, while other runs may use that directory."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from ledger.formats import CHECKPOINT_SUFFIXES, is_checkpoint, is_event_file
from ledger.formats.configs import CONFIG_DIRECTORIES, get_config_rank, get_config_run_directory, select_config_files
from ledger.formats.run_directories import is_searchable_directory
from ledger.runners.process.file_access import FileAccessLog, wait_for_clock_tick
from ledger.runners.process.process_tree import find_run_processes
from ledger.store import live
from ledger.store.files import list_directory
from ledger.store.stream import StreamOwner

# Trainers create these inside a run directory.
_RUN_SUBDIRECTORY_NAMES = (*CONFIG_DIRECTORIES, "git", "videos")


class FileAttributor:
    """Attributes files to the command of `stream`. The command must be started with the variables in `environment`.

    A Python process reports the files that it opens (see `startup/`), and the open files of any process are polled.
    A file that neither shows, such as one from `torch.save(path)`, is attributed by its directory and its mtime.
    """

    def __init__(self, stream: StreamOwner, working_directory: Path) -> None:
        self._stream = stream
        self._working_directory = working_directory
        self._start_time_ns = wait_for_clock_tick(stream.store.create_runs_subdirectory(".cache") / "clock")
        self._has_concurrent_run = False
        self._poll_concurrent_runs()
        self._access_log = FileAccessLog(stream)
        self._written_paths = self._access_log.written_paths
        self.environment = self._access_log.environment

    def poll_files(self) -> None:
        """Update the state that the other methods use. Call this while the command runs, and once after it exits."""
        self._poll_concurrent_runs()
        self._access_log.poll_records()
        for process in find_run_processes(self._stream.id):
            with suppress(psutil.Error):
                writable_files = [file for file in process.open_files() if getattr(file, "mode", "w") != "r"]
                self._written_paths.update(Path(file.path) for file in writable_files)
        if not self._access_log.has_python and not self._has_concurrent_run:
            self._written_paths.update(filter(self._is_new_file, _walk_candidate_files(self._working_directory)))

    def find_event_files(self) -> list[Path]:
        """Return the TensorBoard event files that the command wrote, sorted."""
        event_files = set(filter(is_event_file, self._written_paths))
        # TensorFlow writes event files from native code, which Python's audit hook does not report.
        for directory in self._find_created_run_directories() - _get_parents(event_files):
            paths = [directory / name for name in list_directory(directory)]
            event_files.update(filter(is_event_file, paths))
        return sorted(filter(self._is_new_file, event_files))

    def find_config_files(self) -> tuple[Path, list[Path]]:
        """Return the run directory and the files of the command's best-ranked config. The oldest wins a tie."""
        candidates = []
        for path in self._written_paths:
            run_directory = get_config_run_directory(path)
            config_rank = get_config_rank(path.relative_to(run_directory))
            # W&B's config.yaml, in wandb/RUN/files/, has a format of its own.
            is_wandb_config = "wandb" in run_directory.parts[-3:-2]
            if config_rank is not None and not is_wandb_config and self._is_new_file(path):
                candidates.append((config_rank, path.stat().st_mtime_ns, run_directory))
        directory = min(candidates)[-1] if candidates else self._working_directory
        new_paths = (path for path in self._written_paths if directory in path.parents and self._is_new_file(path))
        return directory, select_config_files(directory, new_paths)

    def find_reports(self, patterns: Iterable[str]) -> list[Path]:
        """Return the files that match the glob `patterns` and that the command wrote, sorted."""
        paths: set[Path] = set()
        for pattern in patterns:
            paths.update((self._working_directory / match).resolve() for match in glob.glob(pattern, recursive=True))
        if self._has_concurrent_run and self._access_log.has_python:
            paths &= self._written_paths
        return sorted(filter(self._is_new_file, paths))

    def find_candidate_reports(self) -> list[Path]:
        """Return the JSON files, other than configs, that the command wrote under its working directory, sorted."""
        candidates = []
        for path in self._written_paths:
            if path.suffix != ".json" or self._working_directory not in path.parents:
                continue
            is_config = get_config_rank(path.relative_to(get_config_run_directory(path))) is not None
            relative_parts = path.relative_to(self._working_directory).parts
            is_internal = any(part == "wandb" or part.startswith(".") for part in relative_parts)
            if not is_config and not is_internal and self._is_new_file(path):
                candidates.append(path)
        return sorted(candidates)

    def find_input_checkpoints(self) -> list[Path]:
        """Return the checkpoints that the command read and that predate it, sorted."""
        return sorted(path for path in self._access_log.read_paths if path.is_file() and not self._is_new_file(path))

    def find_output_checkpoints(self) -> tuple[list[Path], list[Path]]:
        """Return the checkpoints that the command wrote, and the new ones that a concurrent run may have written."""
        event_files = set(self.find_event_files())
        run_directories = {*map(_get_event_run_directory, event_files), *self._find_created_run_directories()}
        new_files = self._find_new_files(run_directories)
        other_event_files = filter(is_event_file, new_files - event_files)
        other_run_directories = set(map(_get_event_run_directory, other_event_files))
        all_run_directories = run_directories | other_run_directories

        outputs = {path for path in self._written_paths if is_checkpoint(path) and self._is_new_file(path)}
        ambiguous_paths = []
        for path in sorted(filter(is_checkpoint, new_files - outputs)):
            directory = next((parent for parent in path.parents if parent in all_run_directories), None)
            is_dedicated = directory in run_directories and directory != self._working_directory
            if directory not in other_run_directories and (is_dedicated or not self._has_concurrent_run):
                outputs.add(path)
            elif directory is None or directory in run_directories:
                ambiguous_paths.append(path)
        return sorted(outputs), ambiguous_paths

    def _find_new_files(self, run_directories: set[Path]) -> set[Path]:
        """Return the new candidate files under the working directory and under `run_directories`."""
        external_directories = {path for path in run_directories if self._working_directory not in path.parents}
        new_files: set[Path] = set()
        for root in {self._working_directory, *external_directories}:
            new_files.update(filter(self._is_new_file, _walk_candidate_files(root)))
        return new_files

    def _find_created_run_directories(self) -> set[Path]:
        """Return the leaf directories that the command created. A parent, such as logs/, is shared with other runs."""
        directories = {
            path for path in self._access_log.created_directories if path.name not in _RUN_SUBDIRECTORY_NAMES
        }
        return directories - _get_parents(directories)

    def _is_new_file(self, path: Path) -> bool:
        """Return whether `path` is a regular file that was modified since the command started."""
        with suppress(OSError):
            return path.is_file() and not path.is_symlink() and path.stat().st_mtime_ns >= self._start_time_ns
        return False

    def _poll_concurrent_runs(self) -> None:
        for directory in self._stream.directory.parent.glob(f"{self._stream.partition}.*"):
            with suppress(FileNotFoundError):
                if directory != self._stream.directory and live.is_alive(directory):
                    self._has_concurrent_run = True


def _get_event_run_directory(event_file: Path) -> Path:
    # rl_games writes its events to summaries/, beside its checkpoints in nn/.
    return event_file.parent.parent if event_file.parent.name == "summaries" else event_file.parent


def _get_parents(paths: Iterable[Path]) -> set[Path]:
    return {path.parent for path in paths}


def _walk_candidate_files(root: Path) -> Iterator[Path]:
    """Yield the files under `root` whose names could be those of event files, checkpoints or configs."""
    suffixes = (*CHECKPOINT_SUFFIXES, ".yaml", ".yml", ".json")
    for directory, subdirectory_names, file_names in os.walk(root):
        subdirectory_names[:] = [name for name in subdirectory_names if is_searchable_directory(Path(directory, name))]
        yield from (Path(directory, name) for name in file_names if is_event_file(name) or name.endswith(suffixes))
