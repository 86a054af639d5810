"""Reads the log of file accesses that `startup/sitecustomize.py` writes in each Python process of a run.

A record is a type character, optionally the comma-separated values of `RANK_VARIABLES`, an absolute path, and a NUL.
"""

from __future__ import annotations

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path

from ledger.formats import CHECKPOINT_SUFFIXES
from ledger.store.files import read_file_system_time
from ledger.store.ranks import RANK_VARIABLES, Rank
from ledger.store.stream import StreamOwner


class _RecordType(StrEnum):
    PROCESS = "p"  # Its path is `/PID`.
    DIRECTORY = "d"
    WRITE = "w"
    READ = "r"
    FORBIDDEN_CODE = "f"


class FileAccessLog:
    """The file accesses of a command that was started with the variables in `environment`, as of `poll_records`.

    Code that runs from `forbidden_directories` is logged. So are reads of checkpoints and of `extra_read_suffixes`.
    """

    def __init__(
        self, stream: StreamOwner, forbidden_directories: Iterable[Path] = (), extra_read_suffixes: tuple[str, ...] = ()
    ) -> None:
        self.created_directories: set[Path] = set()
        self.written_paths: set[Path] = set()
        self.read_paths: set[Path] = set()
        """Excludes the files of installed packages."""
        self.forbidden_code_paths: set[Path] = set()
        self.has_python = False
        """Whether any Python process has written to the log."""
        self._ranks_by_path: dict[Path, set[Rank]] = defaultdict(set)
        self._ranks_by_pid: dict[str, set[Rank]] = defaultdict(set)
        self._log_path = stream.directory / "touched"
        self._log_path.touch()
        self._log_offset = 0
        self.environment = {
            "LEDGER_RUN_TOUCHED": str(self._log_path),
            "LEDGER_RUN_CHECKPOINTS": " ".join(CHECKPOINT_SUFFIXES + extra_read_suffixes),
            "LEDGER_RUN_RANK_VARIABLES": " ".join(RANK_VARIABLES),
            "LEDGER_RUN_FORBIDDEN": os.pathsep.join(map(str, forbidden_directories)),
        }

    def poll_records(self) -> None:
        """Read the complete records that were appended since the previous call."""
        with self._log_path.open("rb") as log_file:
            log_file.seek(self._log_offset)
            records = log_file.read().split(b"\0")[:-1]
        for record in records:
            self._log_offset += len(record) + 1
            self.has_python = True
            self._apply_record(os.fsdecode(record))

    def get_writer_ranks(self, path: Path) -> list[Rank]:
        """Return the ranks that wrote `path`, in order of precedence."""
        ranks = self._ranks_by_path.get(path.resolve())
        # TensorFlow writes event files from native code, but puts the process id in their names.
        if not ranks and (pid_match := re.search(r"\.tfevents\.\d+\..*\.(\d+)\.\d+\b", path.name)):
            ranks = self._ranks_by_pid.get(pid_match[1])
        return sorted(ranks or (), key=lambda rank: rank.precedence)

    def _apply_record(self, record: str) -> None:
        rank_values, slash, relative_path = record[1:].partition("/")
        path = Path(os.path.realpath(slash + relative_path))
        rank = _parse_rank(rank_values) if rank_values else None
        match record[0]:
            case _RecordType.PROCESS if rank:
                self._ranks_by_pid[relative_path].add(rank)
            case _RecordType.DIRECTORY:
                self.created_directories.add(path)
            case _RecordType.WRITE:
                self.written_paths.add(path)
                if rank:
                    self._ranks_by_path[path].add(rank)
            case _RecordType.READ if not any(part.endswith("-packages") for part in path.parts):
                self.read_paths.add(path)
            case _RecordType.FORBIDDEN_CODE:
                self.forbidden_code_paths.add(path)


def wait_for_clock_tick(clock_path: Path) -> int:
    """Return a time in nanoseconds that is later than every earlier write, by the file system clock at `clock_path`."""
    start_time_ns = read_file_system_time(clock_path)
    while (current_time_ns := read_file_system_time(clock_path)) == start_time_ns:
        time.sleep(0.001)
    return current_time_ns


def _parse_rank(rank_values: str) -> Rank | None:
    return Rank.from_environment(dict(zip(RANK_VARIABLES, rank_values.split(","), strict=False)))
