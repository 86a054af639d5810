"""Allocates this machine's GPUs among the runs of one launch."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain

from ledger.errors import Diagnostic
from ledger.runners.studyfile.resources import Resources
from ledger.store.files import list_directory

_VISIBLE_DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"


class GpuAllocator:
    """Assigns GPUs to at most `job_count` concurrent runs, whose steps request them in `resources`."""

    def __init__(self, resources: Mapping[str, Resources], job_count: int) -> None:
        self._resources = resources
        self._visible_gpu_ids = _list_visible_gpu_ids()
        self._default_gpu_count = 1 if job_count > 1 and len(self._visible_gpu_ids) > 1 else None
        self._allocations: dict[str, list[str]] = {}

    def find_shortage_errors(self, step_names: Iterable[str]) -> list[Diagnostic]:
        """Return an error for each of `step_names` that needs more GPUs than are visible."""
        visible_count = len(self._visible_gpu_ids)
        errors = []
        for step_name in dict.fromkeys(step_names):
            gpu_count = self._get_gpu_count(step_name) or 0
            if gpu_count > visible_count:
                noun = "GPU" if gpu_count == 1 else "GPUs"
                message = f"{step_name} needs {gpu_count} {noun}, and this launch can see {visible_count}"
                cause = f"the visible GPUs are those in {_VISIBLE_DEVICES_VARIABLE}, or else all of this machine's"
                hint = "launch it on another machine or with --on slurm, or change its `gpus`"
                errors.append(Diagnostic(message, cause, hint))
        return errors

    def allocate_gpus(self, step_name: str, cell_key: str) -> dict[str, str]:
        """Assign the least-loaded GPUs to `cell_key` and return its `CUDA_VISIBLE_DEVICES`.

        Return an empty mapping if `step_name` has no GPU count.
        """
        gpu_count = self._get_gpu_count(step_name)
        if gpu_count is None:
            return {}
        run_counts = Counter(chain.from_iterable(self._allocations.values()))
        gpu_ids = sorted(self._visible_gpu_ids, key=lambda gpu_id: run_counts[gpu_id])[:gpu_count]
        self._allocations[cell_key] = gpu_ids
        return {_VISIBLE_DEVICES_VARIABLE: ",".join(gpu_ids)}

    def release_gpus(self, cell_key: str) -> None:
        """Release the GPUs of `cell_key`, if it has any."""
        self._allocations.pop(cell_key, None)

    def _get_gpu_count(self, step_name: str) -> int | None:
        resources = self._resources.get(step_name)
        return self._default_gpu_count if resources is None or resources.gpus is None else resources.gpus


def _list_visible_gpu_ids() -> list[str]:
    listed_ids = os.environ.get(_VISIBLE_DEVICES_VARIABLE)
    if listed_ids is not None:
        return [gpu_id for gpu_id in listed_ids.replace(" ", "").split(",") if gpu_id not in ("", "-1")]
    # Device files are counted, since in a container the driver also lists GPUs that are inaccessible.
    device_names = [name for name in list_directory("/dev") if re.fullmatch(r"nvidia\d+", name)]
    return [str(index) for index in range(len(device_names))]
