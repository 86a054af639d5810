"""Measure logging in every tool: start-up time, throughput, p99 latency and bytes per point."""

import json
import re
import statistics
import sys
import sysconfig
from enum import Enum, auto

import logging_workloads as workloads
from harness import (
    COMPARISON_COLUMNS,
    PEER_PYTHON_VERSION,
    commit_all,
    create_project,
    create_repository,
    get_bin_directory,
    get_store_path,
    print_header,
    print_result,
    print_row,
    run_python,
    run_with_adapter,
)
from peers import ADAPTER_MODULES, GATEBOOK

_MEMORY_SCRIPT = """
import ledger, psutil, resource
row = {{f"m{{index}}": 0.5 + index for index in range(50)}}
run = ledger.start("memory")
for step in range({step_count}):
    run.log(row, step)
    if step + 1 in ({step_count} // 100, {step_count}):
        print(psutil.Process().memory_info().rss >> 20)
run.finish()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""
_STARTUP_SCRIPT = """
import time
start_time = time.perf_counter()
import {adapter_module} as adapter
adapter.start_run("run")
print(time.perf_counter() - start_time, flush=True)
"""
_STARTUP = "Import and start"
_SHORT_RUN = "One run of 1 M points, in a new process"


class Metric(Enum):
    """A measured quantity. Only for `THROUGHPUT` is a higher value better."""

    STARTUP_TIME = auto()
    THROUGHPUT = auto()
    P99_LATENCY = auto()
    BYTES_PER_POINT = auto()


# The factor that converts each metric to its printed unit, and that unit.
_UNITS = {
    Metric.STARTUP_TIME: (1e3, "ms"),
    Metric.THROUGHPUT: (1e-3, "k/s"),
    Metric.P99_LATENCY: (1e6, "µs"),
    Metric.BYTES_PER_POINT: (1, "B"),
}

# Keyed by workload name, then by tool.
type Results = dict[str, dict[str, dict[Metric, float]]]


def measure_startup(tool: str) -> dict[Metric, float]:
    """Return the median time to import `tool` and start a run, in a repository of 50 files."""
    # These two are the fastest and are close to each other, so their comparison needs more samples.
    repeat_count = 15 if tool in (GATEBOOK, "tensorboardX") else 3
    script = _STARTUP_SCRIPT.format(adapter_module=ADAPTER_MODULES[tool])
    durations = []
    with create_project(tool) as repository:
        for index in range(50):
            (repository / f"file_{index}.py").write_text(f"x = {index}\n" * 100)
        commit_all(repository)
        for _ in range(repeat_count):
            output = run_python(script, repository, get_bin_directory(tool), LEDGER_DUCKDB="off")
            # A tool may print lines of its own.
            durations.append(float(re.findall(r"(?m)^[\d.]+$", output)[0]))
    return {Metric.STARTUP_TIME: statistics.median(durations)}


def measure_workload(
    tool: str, workload_name: str, run_count: int = 3, max_seconds: float = 1, max_steps: int = sys.maxsize
) -> dict[Metric, float]:
    """Return the throughput, p99 latency and bytes per point of `tool` on `workload_name`."""
    script = (
        "from logging_workloads import run_workload\n"
        f"run_workload(adapter, {workload_name!r}, {run_count}, {max_seconds}, {max_steps})"
    )
    if workload_name == workloads.TORCH_SCALARS:
        # The peers' environment has no torch, so they import it from this one.
        script = f"import sys\nsys.path.append({sysconfig.get_path('purelib')!r})\n{script}"
    with create_project(tool) as repository:
        output = run_with_adapter(tool, script, repository)
        store_paths = get_store_path(tool, repository).rglob("*")
        store_bytes = sum(path.stat().st_size for path in store_paths if path.is_file())
    result = workloads.LoggingResult(*json.loads(output.splitlines()[-1]))
    return {
        Metric.THROUGHPUT: result.points_per_second,
        Metric.P99_LATENCY: result.p99_seconds,
        Metric.BYTES_PER_POINT: store_bytes / result.point_count,
    }


def format_value(metric: Metric, value: float) -> str:
    """Return `value` in the unit of `metric`, with at least three digits."""
    factor, unit = _UNITS[metric]
    scaled_value = value * factor
    if scaled_value >= 100:
        return f"{scaled_value:,.0f} {unit}"
    if scaled_value >= 10:
        return f"{scaled_value:.1f} {unit}"
    return f"{scaled_value:.2f} {unit}"


def print_tool_table(results: Results) -> None:
    """Print the main measurements, with a row for each tool."""
    columns = {
        _STARTUP: (_STARTUP, Metric.STARTUP_TIME),
        workloads.FIFTY_SCALARS: (workloads.FIFTY_SCALARS, Metric.THROUGHPUT),
        "… p99 latency": (workloads.FIFTY_SCALARS, Metric.P99_LATENCY),
        "… bytes per point": (workloads.FIFTY_SCALARS, Metric.BYTES_PER_POINT),
        workloads.ONE_SCALAR: (workloads.ONE_SCALAR, Metric.THROUGHPUT),
        workloads.NEW_KEYS: (workloads.NEW_KEYS, Metric.THROUGHPUT),
    }
    print_header("Tool", *columns)
    for tool in ADAPTER_MODULES:
        cells = [format_value(metric, results[name][tool][metric]) for name, metric in columns.values()]
        print_row(tool, *cells)


def print_comparison(results: Results, workload_name: str, metric: Metric, target: float) -> None:
    """Print Gatebook's `metric` on `workload_name` against the best peer's."""
    peer_values = {tool: values[metric] for tool, values in results[workload_name].items()}
    gatebook_value = peer_values.pop(GATEBOOK)
    if metric is Metric.THROUGHPUT:
        best_peer = max(peer_values, key=lambda tool: peer_values[tool])
        ratio = gatebook_value / peer_values[best_peer]
    else:
        best_peer = min(peer_values, key=lambda tool: peer_values[tool])
        ratio = peer_values[best_peer] / gatebook_value
    label_suffixes = {Metric.P99_LATENCY: ", p99 latency", Metric.BYTES_PER_POINT: ", bytes per point"}
    label = workload_name + label_suffixes.get(metric, "")
    peer_text = f"{best_peer} {format_value(metric, peer_values[best_peer])}"
    print_result(label, format_value(metric, gatebook_value), peer_text, ratio, target)


def print_comparison_table(results: Results) -> None:
    """Print a row for each measurement that has a target."""
    print_header(*COMPARISON_COLUMNS)
    print_comparison(results, workloads.FIFTY_SCALARS, Metric.THROUGHPUT, target=20)
    print_comparison(results, workloads.FIFTY_SCALARS, Metric.P99_LATENCY, target=1)
    print_comparison(results, _SHORT_RUN, Metric.THROUGHPUT, target=20)
    for workload_name in (
        workloads.ONE_SCALAR,
        workloads.ALTERNATING_KEYS,
        workloads.NEW_KEYS,
        workloads.NUMPY_SCALARS,
        workloads.TORCH_SCALARS,
    ):
        print_comparison(results, workload_name, Metric.THROUGHPUT, target=8)
    for workload_name in (workloads.TWENTY_FLOAT32, workloads.TWENTY_FLOAT64, workloads.NEW_KEYS):
        print_comparison(results, workload_name, Metric.BYTES_PER_POINT, target=2)
    print_comparison(results, _STARTUP, Metric.STARTUP_TIME, target=1)


def benchmark_memory(point_count: int) -> None:
    """Print a Gatebook writer's memory after 1% and 100% of `point_count` points, and its peak while sealing."""
    with create_repository() as repository:
        output = run_python(_MEMORY_SCRIPT.format(step_count=point_count // 50), repository, LEDGER_DUCKDB="off")
    early_mebibytes, late_mebibytes, peak_mebibytes = output.split()
    print_result(
        f"Writer memory at {point_count / 1e8:g} M and {point_count / 1e6:g} M points; peak while sealing",
        f"{early_mebibytes}, {late_mebibytes}; {peak_mebibytes} MiB",
    )


def main() -> None:
    python_version = sysconfig.get_python_version()
    if python_version != PEER_PYTHON_VERSION:
        sys.exit(
            f"error: this environment has Python {python_version}, and the peers need {PEER_PYTHON_VERSION}\n"
            "  why:  the peers import torch from this environment\n"
            f"  next: delete .venv-trainers, and run again with PYTHON set to a Python {PEER_PYTHON_VERSION} executable"
        )

    results: Results = {}
    for workload_name in workloads.WORKLOADS:
        results[workload_name] = {tool: measure_workload(tool, workload_name) for tool in ADAPTER_MODULES}
    results[_SHORT_RUN] = {
        tool: measure_workload(tool, workloads.FIFTY_SCALARS, run_count=1, max_seconds=4, max_steps=20_000)
        for tool in ADAPTER_MODULES
    }
    results[_STARTUP] = {tool: measure_startup(tool) for tool in ADAPTER_MODULES}

    print_tool_table(results)
    print_comparison_table(results)
    benchmark_memory(point_count=100_000_000)


if __name__ == "__main__":
    main()
