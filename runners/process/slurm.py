"""Queries Slurm for the state of jobs, and seals the runs of jobs that have ended. It needs no accounting database."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from ledger.errors import logger
from ledger.store import live
from ledger.store.claims import claim_next_number
from ledger.store.events import LOST_REASON
from ledger.store.files import ignore_missing_files, to_json
from ledger.store.layout import Store
from ledger.store.stream import StreamOwner, seal_abandoned_stream

_JOB_MARKER_NAME = "slurm"
_COMMAND_TIMEOUT_SECONDS = 20
_QUEUE_COLUMNS = ("JobID", "ArrayJobID", "ArrayTaskID", "State", "RestartCnt")
_TERMINAL_STATES = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)


class SlurmJob(NamedTuple):
    """One execution of a job. A requeued job keeps its `id`, and has a higher `restart_count`."""

    cluster: str
    id: str
    restart_count: int


class QueueEntry(NamedTuple):
    """One row of `squeue`, as text."""

    id: str
    array_job_id: str
    array_index: str
    state: str
    restart_count: str

    @property
    def has_ended(self) -> bool:
        """Whether the job is in a terminal state."""
        return self.state in _TERMINAL_STATES


class StopCause(StrEnum):
    """Why Slurm stops a job. The value is the text that users see."""

    TIME_LIMIT = "it reached its time limit"
    PREEMPTED = "it was pre-empted"
    REQUEUED = "it was pre-empted or requeued"
    CANCELLED = "it was cancelled"


class SlurmCommandError(Exception):
    """A Slurm command is missing, failed or timed out. This implies nothing about the state of any job."""


class _MarkedRun(NamedTuple):
    """A live run that was started inside a Slurm job."""

    partition: str
    run_id: str
    job: SlurmJob
    is_current_user: bool


def run_slurm_command(*command: str) -> str:
    """Run `command` and return its stdout. Raise `SlurmCommandError` if it cannot start, fails or times out."""
    # A user's default `squeue` options could hide a job, which would then appear to have ended.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        process = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmCommandError(f"{command[0]}: {error}") from None
    if process.returncode:
        raise SlurmCommandError(process.stderr.strip())
    return process.stdout


def get_current_job() -> SlurmJob | None:
    """Return the Slurm job that this process runs in, or None."""
    job_id = os.environ.get("SLURM_JOB_ID", "")
    if not job_id.isdigit():
        return None
    return SlurmJob(os.environ.get("SLURM_CLUSTER_NAME", ""), job_id, int(os.environ.get("SLURM_RESTART_COUNT", 0)))


def write_job_marker(stream: StreamOwner) -> None:
    """Record the current job, if any, in the live directory of `stream`, so that any host can query its state."""
    if job := get_current_job():
        (stream.directory / _JOB_MARKER_NAME).write_bytes(to_json(job))


def list_jobs(job_ids: Iterable[str]) -> list[QueueEntry]:
    """Return the queue entries of `job_ids`. Slurm omits jobs that ended long ago.

    Raise `SlurmCommandError` if `squeue` fails.
    """
    options = ["--noheader", "--all", "--array", "--states=all"]
    row_format = ",".join(f"{column}:|" for column in _QUEUE_COLUMNS)
    try:
        output = run_slurm_command("squeue", *options, f"--jobs={','.join(job_ids)}", f"--Format={row_format}")
    except SlurmCommandError as error:
        # For an unknown job, `squeue` has no distinct exit code, only this message.
        if "Invalid job id" in str(error):
            return []
        raise
    return [QueueEntry(*line.split("|")[: len(_QUEUE_COLUMNS)]) for line in output.splitlines()]


def get_stop_cause() -> StopCause | None:
    """Return why Slurm is stopping the current job, or None if it is not, there is no job, or the query fails."""
    job = get_current_job()
    if job is None:
        return None
    try:
        output = run_slurm_command("scontrol", "--oneliner", "show", "job", job.id)
    except SlurmCommandError:
        return None
    # The first occurrence of a field counts, since later free text, such as a comment, may contain `NAME=VALUE`.
    fields = dict(reversed(re.findall(r"(?<= )(\w+)=(\S*)", output)))
    if fields.get("Reason") == "TimeLimit":
        return StopCause.TIME_LIMIT
    if fields.get("PreemptTime", "None") != "None":
        return StopCause.PREEMPTED
    if int(fields.get("Restarts", 0)) > job.restart_count:
        return StopCause.REQUEUED
    return None if fields.get("JobState") == "RUNNING" else StopCause.CANCELLED


def seal_lost_jobs(store: Store) -> None:
    """Seal as lost each live run, on any node, whose job has ended or restarted. Do nothing if Slurm fails."""
    marked_runs = _list_marked_runs(store)
    if not marked_runs or not os.access(store.path, os.W_OK):
        return
    try:
        entries = {entry.id: entry for entry in list_jobs(run.job.id for run in marked_runs)}
        lost_runs = [run for run in marked_runs if _is_lost(run, entries.get(run.job.id))]
        cluster_name = _get_cluster_name() if lost_runs else None
    except SlurmCommandError:
        return
    for run in lost_runs:
        if run.job.cluster == cluster_name:
            job_outcome = _describe_job_outcome(entries.get(run.job.id))
            _seal_lost_run(store, run, f"{LOST_REASON}, and Slurm job {run.job.id} {job_outcome}")


def _list_marked_runs(store: Store) -> list[_MarkedRun]:
    marked_runs = []
    for partition, run_id in store.list_live_streams():
        marker_path = store.get_live_directory(partition, run_id) / _JOB_MARKER_NAME
        with ignore_missing_files():
            if content := marker_path.read_bytes():
                is_current_user = marker_path.stat().st_uid == os.getuid()
                marked_runs.append(_MarkedRun(partition, run_id, SlurmJob(*json.loads(content)), is_current_user))
    return marked_runs


def _is_lost(run: _MarkedRun, entry: QueueEntry | None) -> bool:
    if entry is None:
        # A cluster may hide other users' jobs, so their absence does not mean that they have ended.
        return run.is_current_user
    return entry.has_ended or (int(entry.restart_count) > run.job.restart_count and entry.state != "COMPLETING")


def _get_cluster_name() -> str | None:
    match = re.search(r"(?m)^ClusterName\s*= (.*)", run_slurm_command("scontrol", "show", "config"))
    return match[1] if match else None


def _describe_job_outcome(entry: QueueEntry | None) -> str:
    if entry is None:
        return "has ended"
    return f"ended as {entry.state}" if entry.has_ended else "was requeued"


def _seal_lost_run(store: Store, run: _MarkedRun, reason: str) -> None:
    with StreamOwner.open(store, run.partition) as claimant:
        with ignore_missing_files():
            lock_descriptor = live.try_exclusive_lock(store.get_live_directory(run.partition, run.run_id))
            if lock_descriptor is not None:
                with StreamOwner(store, run.partition, run.run_id, lock_descriptor) as lost_stream:
                    # On some shared file systems a lock is local to one host, so only the claim excludes other hosts.
                    if claim_next_number(claimant, f"lost-{run.run_id}") is not None:
                        seal_abandoned_stream(lost_stream, reason)
                        logger.info(f"run {run.run_id[:8]} is lost: {reason}")
        claimant.discard()
