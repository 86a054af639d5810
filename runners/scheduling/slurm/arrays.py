"""The specification of each submitted job array, which is stored beside the jobs' logs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from ledger.runners.process.slurm import list_jobs
from ledger.store.files import list_directory, write_file_atomically
from ledger.store.layout import Store

# A link with this suffix, named by an array's job id, points to the array's specification until the array ends.
_LINK_SUFFIX = ".queued"


class ArraySpec(Struct, frozen=True):
    """What the jobs of one array must run."""

    study_path: str = field(name="study")
    """The absolute path of the study file."""
    freeze_id: str = field(name="freeze")
    repeats_gate: bool
    execution: dict[str, Any] | None
    """The execution settings at the time of submission."""
    cell_keys: list[str] = field(name="keys")
    """The cell of each array index."""


def get_jobs_directory(store: Store, partition: str) -> Path:
    """Return the directory that contains the specifications and the logs of a study's jobs."""
    return store.runs_directory / ".slurm" / partition


def write_array_spec(path: Path, spec: ArraySpec) -> None:
    """Write `spec` to `path`, durably, so that a job on another node can read it."""
    write_file_atomically(path, msgspec.json.encode(spec), durable=True)


def read_array_spec(path: Path) -> ArraySpec:
    """Return the specification at `path`."""
    return msgspec.json.decode(path.read_bytes(), type=ArraySpec)


def register_submitted_array(spec_path: Path, array_id: str) -> None:
    """Link the job id `array_id` to the specification at `spec_path`."""
    link_path = spec_path.with_name(array_id + _LINK_SUFFIX)
    # Slurm reuses an id after its counter wraps or is reset.
    link_path.unlink(missing_ok=True)
    link_path.symlink_to(spec_path.name)


def get_active_job_ids(store: Store, partition: str) -> dict[str, str]:
    """Return the id of each pending or running job of a study, by cell key, and delete the links of ended arrays.

    Raise `SlurmCommandError` if there are links and Slurm does not respond.
    """
    directory = get_jobs_directory(store, partition)
    array_ids = [name.removesuffix(_LINK_SUFFIX) for name in list_directory(directory) if name.endswith(_LINK_SUFFIX)]
    if not array_ids:
        return {}
    active_jobs = [job for job in list_jobs(array_ids) if not job.has_ended and job.array_job_id in array_ids]
    active_array_ids = {job.array_job_id for job in active_jobs}
    specs = {array_id: read_array_spec(directory / (array_id + _LINK_SUFFIX)) for array_id in active_array_ids}
    for array_id in set(array_ids) - active_array_ids:
        (directory / (array_id + _LINK_SUFFIX)).unlink(missing_ok=True)
    job_ids = {}
    for job in active_jobs:
        cell_keys = specs[job.array_job_id].cell_keys
        if job.array_index.isdigit():
            job_ids[cell_keys[int(job.array_index)]] = f"{job.array_job_id}_{job.array_index}"
        else:
            # A single cell is submitted as a plain job, which has no index.
            job_ids[cell_keys[0]] = job.id
    return job_ids
