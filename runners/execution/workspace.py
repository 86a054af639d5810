"""A run's directory. It contains a copy of the snapshot during the run, and only what the run wrote afterwards."""

from __future__ import annotations

import os
import posixpath
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ledger.background import start_detached_process
from ledger.errors import Damaged, Diagnostic
from ledger.formats import is_event_file
from ledger.runners.planning.worktree import is_read_in_place
from ledger.runners.process.interpreter import add_startup_hook
from ledger.runners.process.slurm import get_current_job
from ledger.source.manifest import FileMode, ManifestEntry, validate_manifest_paths
from ledger.store.files import generate_id, hash_file, join_contained, list_directory, write_new_file
from ledger.store.layout import Store
from ledger.store.stream import ROOT_VARIABLE
from ledger.study.history import UpstreamOutput

_PASSED_DIRECTORY_NAME = ".gatebook"
_NON_RESULT_DIRECTORIES = (_PASSED_DIRECTORY_NAME, ".git", "__pycache__")
_SEARCH_PATH_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
# Deleting this many files takes long enough to leave to a background process.
_MIN_FILES_FOR_BACKGROUND_REMOVAL = 500
_MIN_FILES_PER_COPY_PROCESS = 500
_MAX_COPY_PROCESSES = 4
_MAX_PATH_LENGTH = 4096
_SHA256_COMMIT_LENGTH = 64


class Workspace:
    """The directory at `path`, for a run on the snapshot `entries` of the worktree at `worktree_root`."""

    def __init__(self, store: Store, worktree_root: Path, path: Path, entries: list[ManifestEntry]) -> None:
        self.path = path
        self.passed_directory = path / _PASSED_DIRECTORY_NAME
        """Contains the config and the upstream outputs."""
        self._store = store
        self._worktree_root = worktree_root
        self._entries = entries
        self._copied_paths = {entry.path for entry in entries}
        # Every copy gets this past modification time, so that even an immediate write to it is detected.
        # It is an even second, which every file system can store.
        self._copy_mtime_ns = (int(time.time()) - 60) // 2 * 2 * 10**9

    def populate(self, input_paths: Iterable[Path], commit: str | None) -> None:
        """Create the directory with the snapshot, links to the worktree's `input_paths`, and git data for `commit`.

        Raise `Damaged` if a blob is missing or corrupted, or a path of the snapshot leaves the directory.
        """
        validate_manifest_paths(self._entries)
        self.passed_directory.mkdir(parents=True, mode=0o700)
        for directory in sorted({entry.path.rpartition("/")[0] for entry in self._entries}):
            os.makedirs(f"{self.path}/{directory}", exist_ok=True)
        self._copy_snapshot()
        for input_path in sorted(input_paths):
            if input_path.is_relative_to(self._worktree_root):
                self._link_input(input_path)
        self._create_git_directory(commit)

    def restore_checkpoint(self, source_path: Path, relative_path: str, blake3: str) -> Path:
        """Copy an earlier attempt's file to `relative_path`, where it does not count as written. Return the copy.

        Raise `Damaged` if its hash is not `blake3`.
        """
        copy_path = join_contained(self.path, relative_path)
        copy_path.parent.mkdir(parents=True, exist_ok=True)
        copy_path.unlink(missing_ok=True)
        shutil.copyfile(source_path, copy_path)
        if hash_file(copy_path) != blake3:
            raise Damaged(Diagnostic(f"the checkpoint {relative_path} has changed", hint="ledger verify"))
        os.utime(copy_path, ns=(self._copy_mtime_ns, self._copy_mtime_ns))
        return copy_path

    def is_source(self, real_path: Path) -> bool:
        """Return whether `real_path`, which has no links, is an unmodified snapshot file, copied or read in place."""
        real_root = Path(os.path.realpath(self.path))
        if real_path.is_relative_to(real_root):
            is_copied = str(real_path.relative_to(real_root)) in self._copied_paths
            return is_copied and real_path.stat().st_mtime_ns == self._copy_mtime_ns
        if real_path.is_relative_to(self._worktree_root):
            relative_path = str(real_path.relative_to(self._worktree_root))
            return relative_path in self._copied_paths and (real_root / relative_path).is_symlink()
        return False

    def is_result(self, relative_path: Path) -> bool:
        """Return whether a file at `relative_path` can only have been written by a run."""
        return relative_path.parts[0] not in _NON_RESULT_DIRECTORIES and str(relative_path) not in self._copied_paths

    def get_copy_path(self, worktree_path: Path) -> Path:
        """Return the path in this directory that corresponds to `worktree_path`."""
        return self.path / worktree_path.relative_to(self._worktree_root)

    def redirect_path(self, text: str) -> str:
        """Return the path of the copy if `text` is the absolute path of a copied worktree file, or else `text`."""
        if not text.startswith("/") or len(text) >= _MAX_PATH_LENGTH:
            return text
        path = Path(os.path.realpath(os.path.dirname(text)), os.path.basename(text))
        if path.is_relative_to(self._worktree_root) and os.path.lexists(self.get_copy_path(path)):
            return str(self.get_copy_path(path))
        return text

    def redirect_environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return `environment` with its search paths redirected to the copy, and with the startup hook."""
        redirected = dict(environment)
        for name in _SEARCH_PATH_VARIABLES:
            if name in environment:
                redirected[name] = os.pathsep.join(map(self.redirect_path, environment[name].split(os.pathsep)))
        roots = {ROOT_VARIABLE: str(self.path), "LEDGER_RUN_WORKTREE": str(self._worktree_root)}
        return add_startup_hook(redirected) | roots

    def list_written_paths(self) -> list[str]:
        """Return the sorted relative paths of the files that the run has created or modified."""
        return sorted(path for path, entry in self._iter_files() if self._is_written(entry))

    def list_written_event_files(self) -> list[Path]:
        """Return the absolute paths of the TensorBoard files that the run has written."""
        files = self._iter_files()
        return [self.path / path for path, entry in files if is_event_file(path) and self._is_written(entry)]

    def remove_all_except(self, written_paths: Iterable[str]) -> None:
        """Delete everything but `written_paths` and the run's own links beside them. With none, delete `path` too."""
        kept_paths = set(written_paths)
        trash_path = self._store.create_runs_subdirectory(".trash") / generate_id()
        if kept_paths:
            trash_path.mkdir()
            self._move_to_trash_except(kept_paths, trash_path)
        elif self.path.exists():
            self.path.rename(trash_path)
        # A background process would be killed with its Slurm job.
        if len(self._entries) < _MIN_FILES_FOR_BACKGROUND_REMOVAL or get_current_job():
            shutil.rmtree(trash_path, ignore_errors=True)
        else:
            start_detached_process(["rm", "-rf", str(trash_path)])

    def _move_to_trash_except(self, kept_paths: set[str], trash_path: Path) -> None:
        kept_directories: set[str] = set()
        for path in kept_paths:
            kept_directories.update(map(str, PurePosixPath(path).parents))
        for directory in kept_directories:
            for name in list_directory(self.path / directory):
                path = posixpath.normpath(f"{directory}/{name}")
                is_link_from_run = path not in self._copied_paths and (self.path / path).is_symlink()
                if path not in kept_paths and path not in kept_directories and not is_link_from_run:
                    with suppress(OSError):
                        os.rename(self.path / path, trash_path / generate_id())

    def _copy_snapshot(self) -> None:
        """Copy all entries, dividing a large snapshot among forked processes. Threads would contend for the GIL."""
        max_count = min(os.cpu_count() or 1, _MAX_COPY_PROCESSES)
        process_count = max(1, min(max_count, len(self._entries) // _MIN_FILES_PER_COPY_PROCESS))
        batch_size = len(self._entries) // process_count + 1
        batches = [self._entries[index * batch_size : (index + 1) * batch_size] for index in range(process_count)]
        batches_by_pid = {self._fork_copy_process(batch): batch for batch in batches[1:]}
        failed_entries = []
        try:
            self._copy_entries(batches[0])
        finally:
            for pid, batch in batches_by_pid.items():
                _, wait_status = os.waitpid(pid, 0)
                if wait_status:
                    failed_entries += batch
        # A failed batch is repeated in this process, so that its error is raised where it can be reported.
        for entry in failed_entries:
            (self.path / entry.path).unlink(missing_ok=True)
        self._copy_entries(failed_entries)

    def _fork_copy_process(self, entries: list[ManifestEntry]) -> int:
        """Start a process that copies `entries`, and return its id."""
        pid = os.fork()
        if pid == 0:
            try:
                self._copy_entries(entries)
                os._exit(0)
            finally:
                os._exit(1)
        return pid

    def _copy_entries(self, entries: list[ManifestEntry]) -> None:
        blobs = self._store.blobs
        root = str(self.path)
        for entry in entries:
            destination = f"{root}/{entry.path}"
            if is_read_in_place(self._store, entry):
                os.symlink(self._worktree_root / entry.path, destination)
            elif entry.mode == FileMode.LINK:
                os.symlink(self._get_link_target(entry), destination)
            else:
                mode = 0o777 if entry.mode == FileMode.EXECUTABLE else 0o666
                write_new_file(destination, blobs.get(entry.blake3), mode, self._copy_mtime_ns)

    def _link_input(self, input_path: Path) -> None:
        link_path = self.get_copy_path(input_path)
        if not link_path.exists():
            link_path.parent.mkdir(parents=True, exist_ok=True)
            link_path.symlink_to(input_path)
            self._copied_paths.add(str(input_path.relative_to(self._worktree_root)))

    def _get_link_target(self, entry: ManifestEntry) -> str:
        """Return a target that reaches the same file as the original link, or its copy if it is in the worktree."""
        stored_target = os.fsdecode(self._store.blobs.get(entry.blake3))
        absolute_target = Path(os.path.normpath((self._worktree_root / entry.path).parent / stored_target))
        if not absolute_target.is_relative_to(self._worktree_root):
            return str(absolute_target)
        return str(self.get_copy_path(absolute_target)) if os.path.isabs(stored_target) else stored_target

    def _create_git_directory(self, commit: str | None) -> None:
        """Create a minimal `.git`, so that a script that asks git for the commit or the root is told about the copy."""
        original = self._store.git_directory
        if original is None or commit is None or self._worktree_root != self._store.project_root:
            return
        copy = self.path / ".git"
        (copy / "objects" / "info").mkdir(parents=True)
        (copy / "refs").mkdir()
        (copy / "HEAD").write_text(f"{commit}\n")
        (copy / "objects" / "info" / "alternates").write_bytes(os.fsencode(original / "objects") + b"\n")
        if len(commit) == _SHA256_COMMIT_LENGTH:
            (copy / "config").write_text("[core]\nrepositoryformatversion=1\n[extensions]\nobjectformat=sha256\n")
        for source_path in (original / "packed-refs", self._worktree_root / ".git" / "index"):
            if source_path.is_file():
                shutil.copyfile(source_path, copy / source_path.name)

    def _iter_files(self, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Yield the relative path and the entry of each file under `prefix` that could be a result."""
        with suppress(FileNotFoundError), os.scandir(f"{self.path}/{prefix}") as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield prefix + entry.name, entry
                elif entry.name != "__pycache__" and prefix + entry.name not in _NON_RESULT_DIRECTORIES:
                    yield from self._iter_files(f"{prefix}{entry.name}/")

    def _is_written(self, entry: os.DirEntry[str]) -> bool:
        try:
            if entry.is_symlink():
                # A link such as `latest.pt` counts only if the run also wrote its target.
                target = os.path.realpath(entry)
                if not Path(target).is_relative_to(self.path) or target.startswith(f"{self.passed_directory}/"):
                    return False
            return entry.is_file() and entry.stat().st_mtime_ns != self._copy_mtime_ns
        except OSError:
            return False


def find_output_in_run_directory(store: Store, output: UpstreamOutput) -> Path | None:
    """Return the path of `output` in the directory of the run that wrote it, or None if it is gone or modified."""
    path = join_contained(store.runs_directory / output.run_directory, output.path)
    return path if path.is_file() and hash_file(path) == output.blake3 else None
