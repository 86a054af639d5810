"""Records the ranks of a distributed job as one run when no runner supervises them, as under plain `torchrun`.

The first rank opens the run. Each rank locks a file `rank-N` in the run's live directory while it runs, and then writes
its result there. A detached finalizer process seals the run, since `torchrun` kills every rank when one fails.
"""

from __future__ import annotations

import fcntl
import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from ledger.background import start_detached_process
from ledger.errors import join_truncated
from ledger.store.events import RunEnd
from ledger.store.files import hash_json, list_directory
from ledger.store.kinds import RunStatus
from ledger.store.layout import EXPLORATORY_PARTITION, Store
from ledger.store.locks import is_locked, lock_file, try_lock
from ledger.store.ranks import Rank
from ledger.store.stream import StreamOwner, StreamWriter, join_stream

# Often only rank 0 calls `ledger.start`, so the finalizer waits at most this long for the other ranks.
_JOIN_TIMEOUT_SECONDS = 120
_EXIT_TIMEOUT_SECONDS = 5

_JOB_VARIABLES = ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE")
_RANK_FILE_PREFIX = "rank-"
_FINALIZER_LOCK_NAME = "keeper"


class _JobState(NamedTuple):
    """The state of the ranks that have joined a run."""

    running_rank_files: list[Path]
    results: dict[int, RunEnd]
    """By rank number, in the order in which the ranks finished. Killed ranks come last."""

    @property
    def has_failure(self) -> bool:
        """Whether any rank ended without completing."""
        return any(result.status != RunStatus.COMPLETED for result in self.results.values())

    @property
    def has_all_results(self) -> bool:
        """Whether every rank of the job has joined and ended."""
        return len(self.results) == int(os.environ["WORLD_SIZE"])


class RankLock:
    """One rank's membership of its job's run. `writer` appends to that run."""

    def __init__(self, store: Store, rank: Rank, begin_run: Callable[[], StreamOwner]) -> None:
        """Join the job's oldest run that `rank` has not joined yet, or else start one with `begin_run`."""
        self._store = store
        with _lock_job_state(store):
            joined_writer = _join_job_run(store, rank)
            self.writer: StreamWriter = joined_writer or begin_run()
            self._directory = self.writer.directory
            self._descriptor = os.open(_get_rank_file(self._directory, rank), os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            if not joined_writer:
                self._start_finalizer()

    def release_lock(self, result: RunEnd) -> None:
        """Record `result` for this rank and release its lock. The job's last rank then waits for the seal."""
        with _lock_job_state(self._store):
            fields = [time.time_ns(), result.status, result.exit_code, result.reason]
            os.write(self._descriptor, json.dumps(fields).encode())
            # Closing the descriptor is not enough, since forked workers share the lock.
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            os.close(self._descriptor)
            state = _read_job_state(self._directory)
        if state.has_all_results:
            self._wait_for_seal(lambda _: True)

    def wait_at_exit(self) -> None:
        """Wait for the seal if it is imminent, since a scheduler kills the finalizer when the job exits.

        After a failure this returns at once, because the failed rank's exit is what stops the other ranks.
        """
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        job_marker = self._directory / _get_job_name(os.environ)

        def is_seal_imminent(state: _JobState) -> bool:
            if state.running_rank_files or state.has_failure:
                return False
            # The finalizer deletes the marker when it starts to seal.
            return time.monotonic() < deadline or not job_marker.exists()

        self._wait_for_seal(is_seal_imminent)

    def _wait_for_seal(self, should_wait: Callable[[_JobState], bool]) -> None:
        """Wait until the run is sealed or `should_wait` is false. If the finalizer has died, seal the run instead."""
        with suppress(FileNotFoundError), (self._directory / _FINALIZER_LOCK_NAME).open("r+b") as finalizer_lock:
            while not try_lock(finalizer_lock.fileno(), fcntl.LOCK_EX):
                with _lock_job_state(self._store):
                    if not should_wait(_read_job_state(self._directory)):
                        return
                time.sleep(0.02)
            if not should_wait(_read_job_state(self._directory)):
                return
            # The finalizer has exited. If the stream is still live, it died before the seal.
            if writer := join_stream(self._store, self.writer.id):
                stream = StreamOwner(self._store, writer.partition, writer.id, writer.lock_descriptor)
                _finalize_run(stream, join_timeout_seconds=0)

    def _start_finalizer(self) -> None:
        (self._directory / _get_job_name(os.environ)).touch()
        stream_lock = self.writer.lock_descriptor
        arguments = [str(self._store.path), str(self._store.project_root), self.writer.id, str(stream_lock)]
        command = [sys.executable, "-P", "-m", __name__, *arguments]
        with (self._directory / _FINALIZER_LOCK_NAME).open("wb") as finalizer_lock:
            fcntl.flock(finalizer_lock, fcntl.LOCK_EX)
            start_detached_process(command, descriptors=[stream_lock, finalizer_lock.fileno()])


def _finalize_run(stream: StreamOwner, join_timeout_seconds: float) -> None:
    """Seal `stream` once none of its ranks is running, and no other is expected within `join_timeout_seconds`."""
    deadline = time.monotonic() + join_timeout_seconds
    with stream:
        while True:
            with _lock_job_state(stream.store):
                state = _read_job_state(stream.directory)
                if not state.running_rank_files and (time.monotonic() >= deadline or not _has_pending_rank(state)):
                    # Without the marker, no further rank can join.
                    (stream.directory / _get_job_name(os.environ)).unlink(missing_ok=True)
                    break
            if state.running_rank_files:
                with state.running_rank_files[0].open("rb") as rank_file:
                    fcntl.flock(rank_file, fcntl.LOCK_SH)  # Blocks until that rank ends.
            else:
                time.sleep(0.1)
        stream.seal([_merge_rank_results(state.results)])


def _has_pending_rank(state: _JobState) -> bool:
    """Return whether this host has a live process of the job whose rank has not joined the run."""
    if state.has_all_results:
        return False
    import psutil

    job_name = _get_job_name(os.environ)
    for process in psutil.process_iter(["environ"]):
        environment = process.info["environ"] or {}
        if _get_job_name(environment) == job_name:
            rank = Rank.from_environment(environment)
            if rank and rank.number not in state.results:
                return True
    return False


def _merge_rank_results(results: dict[int, RunEnd]) -> RunEnd:
    """Return the run's end: the status and exit code of the first failure, with the reasons of all failures."""
    failures = {number: result for number, result in results.items() if result.status != RunStatus.COMPLETED}
    if not failures:
        return RunEnd(RunStatus.COMPLETED, 0)
    numbers_by_reason = defaultdict(list)
    for number, result in failures.items():
        numbers_by_reason[result.reason].append(number)
    reasons = [f"rank {join_truncated(sorted(numbers))}: {reason}" for reason, numbers in numbers_by_reason.items()]
    first_failure = next(iter(failures.values()))
    return RunEnd(first_failure.status, first_failure.exit_code, "; ".join(reasons))


def _read_job_state(directory: Path) -> _JobState:
    running_rank_files = []
    timed_results = []
    killed_results = {}
    for name in list_directory(directory):
        if not name.startswith(_RANK_FILE_PREFIX):
            continue
        number = int(name.removeprefix(_RANK_FILE_PREFIX))
        rank_file = directory / name
        with suppress(FileNotFoundError):
            if content := rank_file.read_bytes():
                end_time_ns, status, exit_code, reason = json.loads(content)
                timed_results.append((end_time_ns, number, RunEnd(RunStatus(status), exit_code, reason)))
            elif is_locked(rank_file):
                running_rank_files.append(rank_file)
            else:
                killed_results[number] = RunEnd(RunStatus.FAILED, reason="killed")
    results = {number: result for _, number, result in sorted(timed_results)}
    return _JobState(running_rank_files, results | killed_results)


def _join_job_run(store: Store, rank: Rank) -> StreamWriter | None:
    """Return a writer for the job's oldest active run that `rank` has not joined, or None."""
    job_markers = (store.path / "live").glob(f"{EXPLORATORY_PARTITION}.*/{_get_job_name(os.environ)}")
    for job_marker in sorted(job_markers, key=lambda marker: marker.stat().st_mtime_ns):
        directory = job_marker.parent
        if _get_rank_file(directory, rank).exists():
            continue
        # A run that an earlier job with the same address left behind has neither a finalizer nor a running rank.
        if is_locked(directory / _FINALIZER_LOCK_NAME) or _read_job_state(directory).running_rank_files:
            run_id = directory.name.partition(".")[2]
            if writer := join_stream(store, run_id):
                return writer
    return None


def _get_rank_file(directory: Path, rank: Rank) -> Path:
    return directory / f"{_RANK_FILE_PREFIX}{rank.number}"


def _get_job_name(environment: Mapping[str, str]) -> str:
    """Return a file name that is the same for all ranks of one job."""
    # Single-host jobs on different hosts may all have the address 127.0.0.1:29500.
    is_single_host = environment.get("LOCAL_WORLD_SIZE") == environment.get("WORLD_SIZE")
    host = os.uname().nodename if is_single_host else None
    return f"job-{hash_json([host, *map(environment.get, _JOB_VARIABLES)])[:16]}"


def _lock_job_state(store: Store) -> AbstractContextManager[None]:
    return lock_file(store.path / "cache" / "seats.lock")


def _run_finalizer(store_path: str, project_root: str, run_id: str, lock_descriptor: str) -> None:
    store = Store(Path(store_path), Path(project_root))
    _finalize_run(StreamOwner(store, EXPLORATORY_PARTITION, run_id, int(lock_descriptor)), _JOIN_TIMEOUT_SECONDS)


if __name__ == "__main__":
    _run_finalizer(*sys.argv[1:])
