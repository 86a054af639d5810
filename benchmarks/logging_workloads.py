"""The logging workloads, and the timed loop that runs them. It runs in a new process, in each tool's environment."""

import gc
import json
import random
import statistics
import struct
import sys
import time
from collections.abc import Callable
from itertools import cycle, islice, pairwise
from types import ModuleType
from typing import NamedTuple

_METRIC_NAMES = [f"Episode_Reward/term_{index}" for index in range(60)]


class Workload(NamedTuple):
    """The rows that a run logs. `row_count` rows are generated before timing starts, and are logged in a cycle."""

    get_names: Callable[[int], list[str]]
    generate_value: Callable[[], object]
    row_count: int


class LoggingResult(NamedTuple):
    """A measurement of one or more runs. The rate includes the time to finish a run."""

    point_count: int
    points_per_second: float
    p99_seconds: float


def _generate_float32() -> object:
    return struct.unpack("f", struct.pack("f", random.random()))[0]


def _generate_numpy_scalar() -> object:
    import numpy

    return numpy.float32(random.random())


def _generate_torch_scalar() -> object:
    import torch

    return torch.tensor(random.random())


def _sample_names(step: int) -> list[str]:
    return [name for name in _METRIC_NAMES if random.random() < 0.5]


def _get_alternating_names(step: int) -> list[str]:
    extra_group_count = sum(step % period == 0 for period in (2, 5, 7))
    return _METRIC_NAMES[: 20 + 10 * extra_group_count]


FIFTY_SCALARS = "50 scalars per step"
TWENTY_FLOAT32 = "20 float32 per step"
TWENTY_FLOAT64 = "20 float64 per step"
ONE_SCALAR = "1 scalar per step"
ALTERNATING_KEYS = "4 alternating key sets"
NEW_KEYS = "New key set per step"
NUMPY_SCALARS = "50 NumPy scalars per step"
TORCH_SCALARS = "50 torch scalars per step"

WORKLOADS = {
    FIFTY_SCALARS: Workload(lambda step: _METRIC_NAMES[:50], _generate_float32, 20_000),
    TWENTY_FLOAT32: Workload(lambda step: _METRIC_NAMES[:20], _generate_float32, 20_000),
    TWENTY_FLOAT64: Workload(lambda step: _METRIC_NAMES[:20], random.random, 20_000),
    ONE_SCALAR: Workload(lambda step: _METRIC_NAMES[:1], _generate_float32, 100_000),
    ALTERNATING_KEYS: Workload(_get_alternating_names, _generate_float32, 20_000),
    NEW_KEYS: Workload(_sample_names, _generate_float32, 50_000),
    NUMPY_SCALARS: Workload(lambda step: _METRIC_NAMES[:50], _generate_numpy_scalar, 20_000),
    TORCH_SCALARS: Workload(lambda step: _METRIC_NAMES[:50], _generate_torch_scalar, 6_000),
}


def run_workload(
    adapter: ModuleType, workload_name: str, run_count: int, max_seconds: float, max_steps: int = sys.maxsize
) -> None:
    """Log `run_count` runs, each until `max_seconds` or `max_steps`, and print a `LoggingResult` as a JSON array.

    Its point count is the total of the runs, and its other fields are medians.
    """
    workload = WORKLOADS[workload_name]
    random.seed(0)
    rows = []
    for step in range(workload.row_count):
        rows.append({name: workload.generate_value() for name in workload.get_names(step)})
    gc.freeze()  # Otherwise each garbage collection in the timed loop would traverse the rows.

    results = [_measure_run(adapter, f"run{index}", rows, max_seconds, max_steps) for index in range(run_count)]
    summary = LoggingResult(
        point_count=sum(result.point_count for result in results),
        points_per_second=statistics.median(result.points_per_second for result in results),
        p99_seconds=statistics.median(result.p99_seconds for result in results),
    )
    print(json.dumps(summary))


def _measure_run(
    adapter: ModuleType, run_name: str, rows: list[dict[str, object]], max_seconds: float, max_steps: int
) -> LoggingResult:
    log_values, finish_run = adapter.start_run(run_name)
    get_time = time.perf_counter
    start_time = get_time()
    deadline = start_time + max_seconds
    timestamps = [start_time]
    for step, row in zip(range(max_steps), cycle(rows), strict=False):
        log_values(row, step)
        now = get_time()
        timestamps.append(now)
        if now > deadline:
            break
    finish_run()
    total_seconds = get_time() - start_time

    latencies = sorted(end - start for start, end in pairwise(timestamps))
    point_count = sum(len(row) for row in islice(cycle(rows), len(latencies)))
    return LoggingResult(point_count, point_count / total_seconds, latencies[len(latencies) * 99 // 100])
