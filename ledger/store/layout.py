"""Locates and creates a store, and gives the paths in it."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ledger.errors import BadInput, Damaged, Diagnostic
from ledger.redact import Redactor
from ledger.store.blobs import BlobStore
from ledger.store.file_names import (
    BLOBS_DIRECTORY,
    EVENTS_DIRECTORY,
    POINTS_DIRECTORY,
    format_events_name,
    format_points_name,
)
from ledger.store.files import generate_id, list_directory, sync_paths, to_json

FORMAT = 1
DATABASE_NAME = "ledger.duckdb"
ANCHOR_NAME = "ledger.anchor"

# A partition is a directory of streams. Each study also has one, so that a launch decision reads no other study's.
PLANS_PARTITION = "plans"
EXPLORATORY_PARTITION = "exploratory"
MAINTENANCE_PARTITION = "upkeep"

_HEADER_NAME = "store.json"
_DIRECTORIES = (BLOBS_DIRECTORY, "cache", "claims", EVENTS_DIRECTORY, "live", POINTS_DIRECTORY, "tmp")


def find_git_root(directory: Path) -> Path | None:
    """Return the root of the git worktree that contains `directory`, or None."""
    for candidate in (directory, *directory.parents):
        if (candidate / ".git").exists():
            return candidate
    return None


class Store:
    """The paths of the store at `path`. Nothing is written until `create` is called."""

    def __init__(self, path: Path, project_root: Path) -> None:
        self.path = path
        self.project_root = project_root
        self.database_path = path.parent / DATABASE_NAME
        self.runs_directory = Path(os.environ.get("LEDGER_RUNS_DIR") or project_root / ".ledger-runs").resolve()
        """Contains what must not be shared with the store: run directories, and exact copies of files with secrets."""
        self.blobs = BlobStore(path, private_directory=self.runs_directory / ".private")

    @classmethod
    def find(cls, study_directory: Path | None = None) -> Store:
        """Return the store of the project that contains `study_directory`, or else the working directory.

        `$LEDGER_DIR` overrides the store's path. The store need not exist.
        """
        project_root = _find_project_root(study_directory)
        return cls(Path(os.environ.get("LEDGER_DIR") or project_root / ".ledger").resolve(), project_root)

    @property
    def exists(self) -> bool:
        """Whether the store has been created."""
        return (self.path / _HEADER_NAME).exists()

    @property
    def id(self) -> str:
        """The store's random id, or "" if it does not exist.

        Raise `Damaged` if its header is corrupted, and `BadInput` if it has a newer format.
        """
        return self._stored_id if self.exists else ""

    @cached_property
    def _stored_id(self) -> str:
        header_path = self.path / _HEADER_NAME
        try:
            header = json.loads(header_path.read_bytes())
            format_version = header["format"]
            store_id = header["id"]
            if len(bytes.fromhex(store_id)) != 8 or format_version < 1:
                raise ValueError(store_id)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise Damaged(
                Diagnostic(
                    f"{header_path} is corrupted",
                    'expected {"format":1,"id":"<16 hex digits>"}',
                    "restore it from a backup, or copy the id from the `store` field of any event",
                )
            ) from None
        if format_version > FORMAT:
            cause = f"it has format {format_version}, and this Gatebook reads format {FORMAT}"
            raise BadInput(Diagnostic(f"cannot open {self.path}", cause, "upgrade Gatebook"))
        return str(store_id)

    @cached_property
    def redactor(self) -> Redactor:
        """A redactor that knows the secrets in the environment and in the project's `.env`."""
        redactor = Redactor()
        redactor.register_environment(os.environ.items())
        redactor.register_dotenv(self.project_root)
        return redactor

    @cached_property
    def git_directory(self) -> Path | None:
        """The project's git directory, which its linked worktrees share, or None outside a repository."""
        directory = self.project_root / ".git"
        if directory.is_file():
            directory = self.project_root / directory.read_text().removeprefix("gitdir:").strip()
        if (directory / "commondir").is_file():
            directory = directory / (directory / "commondir").read_text().strip()
        return directory.resolve() if directory.is_dir() else None

    def require_existing(self) -> None:
        """Raise `BadInput` if the store does not exist."""
        if not self.id:
            hint = "change to the project's directory, set LEDGER_DIR, or `ledger pull` an export"
            raise BadInput(Diagnostic(f"there is no ledger at {self.path}", hint=hint))

    def create(self) -> None:
        """Create the store if it does not exist. Several processes may do so concurrently.

        Raise `BadInput` if its directory contains unrelated files.
        """
        if not self.id:
            self._require_no_unrelated_files()
        _create_ignored_directory(self.path)
        for name in _DIRECTORIES:
            (self.path / name).mkdir(exist_ok=True)
        if not self.id:
            temporary_path = self.generate_temporary_path()
            temporary_path.write_bytes(to_json({"format": FORMAT, "id": generate_id()}) + b"\n")
            sync_paths([temporary_path])
            with suppress(FileExistsError):
                os.link(temporary_path, self.path / _HEADER_NAME)
            temporary_path.unlink()
            sync_paths([self.path, self.path.parent])
        self._exclude_database_from_git()

    def create_runs_subdirectory(self, *parts: str) -> Path:
        """Create and return a directory under `runs_directory`."""
        _create_ignored_directory(self.runs_directory)
        directory = self.runs_directory.joinpath(*parts)
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def generate_temporary_path(self) -> Path:
        """Return an unused path on the store's file system."""
        return self.path / "tmp" / generate_id()

    def list_partitions(self) -> list[str]:
        """Return the sorted names of the partitions that have a sealed or a live stream."""
        names = {partition for partition, _ in self.list_live_streams()}
        names.update(list_directory(self.path / EVENTS_DIRECTORY))
        return sorted(name for name in names if name.isalnum())

    def list_live_streams(self) -> list[tuple[str, str]]:
        """Return the partition and id of each stream that is not sealed."""
        split_names = (name.partition(".") for name in list_directory(self.path / "live"))
        return [(partition, stream_id) for partition, _, stream_id in split_names]

    def get_live_directory(self, partition: str, stream_id: str) -> Path:
        """Return the directory that a stream has until it is sealed."""
        return self.path / "live" / f"{partition}.{stream_id}"

    def get_events_path(self, partition: str, stream_id: str, blake3: str) -> Path:
        """Return the path of a sealed stream's file, whose hash is `blake3`."""
        return self.path / format_events_name(partition, stream_id, blake3)

    def get_points_path(self, stream_id: str, blake3: str) -> Path:
        """Return the path of a run's Parquet file, whose hash is `blake3`."""
        return self.path / format_points_name(stream_id, blake3)

    def _require_no_unrelated_files(self) -> None:
        unrelated_names = set(list_directory(self.path)) - {*_DIRECTORIES, ".gitignore", _HEADER_NAME, "lost+found"}
        if unrelated_names:
            cause = f"it contains other files, such as {min(unrelated_names)}"
            raise BadInput(Diagnostic(f"{self.path} is not a store", cause, "name a new or empty directory"))

    def _exclude_database_from_git(self) -> None:
        if self.git_directory is None or not self.database_path.is_relative_to(self.project_root):
            return
        exclude_path = self.git_directory / "info" / "exclude"
        rule = f"{DATABASE_NAME}*".encode()
        exclude_path.parent.mkdir(exist_ok=True)
        if not exclude_path.exists() or rule not in exclude_path.read_bytes().splitlines():
            with exclude_path.open("ab") as file:
                file.write(b"\n" + rule + b"\n")


def _find_project_root(study_directory: Path | None) -> Path:
    if study_directory:
        if git_root := find_git_root(study_directory):
            return git_root
        # Without git, a study that was launched from its own directory has its store there.
        if (study_directory / ".ledger" / _HEADER_NAME).exists():
            return study_directory
    working_directory = Path.cwd()
    return find_git_root(working_directory) or working_directory


def _create_ignored_directory(directory: Path) -> None:
    ignore_path = directory / ".gitignore"
    if not ignore_path.exists() or not ignore_path.stat().st_size:
        directory.mkdir(parents=True, exist_ok=True)
        ignore_path.write_bytes(b"*\n")
