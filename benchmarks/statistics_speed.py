"""Time the stratified bootstrap against rliable's, with equal resample counts, on synthetic Atari 100k-sized scores.

rliable needs an older pandas than the other peers, so it has its own environment:

    ./run uv venv --python 3.12 .venv-rliable
    ./run uv pip install --python .venv-rliable rliable==1.2.0 'pandas<3'
    ./run python benchmarks/statistics_speed.py .venv-rliable
"""

import json
import resource
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
from harness import create_repository, print_result, run_command, run_python

from ledger.tables.bootstrap import compute_aggregate_intervals, compute_improvement_interval

TASK_COUNT = 26
AGGREGATE_RESAMPLES = 50_000
IMPROVEMENT_RESAMPLES = 2_000
SQL_RESAMPLES = 1_000

# This times only the call, and not the import of rliable.
_RLIABLE_SCRIPT = """
import json, time
import numpy as np
from rliable import library, metrics

AGGREGATES = metrics.aggregate_median, metrics.aggregate_mean, metrics.aggregate_iqm, metrics.aggregate_optimality_gap

def compute_aggregates(scores):
    return np.array([aggregate(scores) for aggregate in AGGREGATES])

scores, versus_scores = np.load("scores.npy")
start_time = time.process_time()
_, intervals = library.get_interval_estimates({arguments})
print(json.dumps([time.process_time() - start_time, intervals["a"].T.tolist()]))
"""
_AGGREGATE_ARGUMENTS = f'{{"a": scores}}, compute_aggregates, reps={AGGREGATE_RESAMPLES}'
_IMPROVEMENT_ARGUMENTS = (
    f'{{"a": (scores, versus_scores)}}, metrics.probability_of_improvement, reps={IMPROVEMENT_RESAMPLES}'
)

# The same four intervals, computed without NumPy.
_BOOTSTRAP_SQL = """
with samples as (
    select resample,
        list_transform(scores, lambda x, run: scores[1 + (hash(resample, task, run) % len(scores))::int]) as sample
    from tasks, range($resamples) as resamples(resample)
),
pooled as (
    select median(list_avg(sample)) as median, avg(list_avg(sample)) as mean, list_sort(flatten(list(sample))) as sorted
    from samples group by resample
)
select quantile_cont(columns(*), [0.025, 0.975]) from (
    select median, mean, list_avg(sorted[len(sorted) // 4 + 1 : len(sorted) - len(sorted) // 4]) as iqm,
        list_avg([greatest(0, 1 - score) for score in sorted]) as optimality_gap
    from pooled
)
"""


def get_cpu_seconds() -> float:
    """Return the CPU time of all threads of this process and of its terminated children."""
    usages = [resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)]
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure_median_cpu_seconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    """Return the median CPU time of `function`. rliable has one thread, so wall time would reward more cores."""
    durations = []
    for _ in range(repeat_count):
        start_seconds = get_cpu_seconds()
        function()
        durations.append(get_cpu_seconds() - start_seconds)
    return statistics.median(durations)


def measure_rliable(
    bin_directory: Path, repository: Path, arguments: str, intervals: list[tuple[float, float]], tolerance: float
) -> float:
    """Return the CPU time of rliable's `get_interval_estimates` with `arguments`.

    Raise `AssertionError` if its result differs from Gatebook's `intervals` by more than `tolerance`.
    """
    output = run_python(_RLIABLE_SCRIPT.format(arguments=arguments), repository, bin_directory)
    seconds, rliable_intervals = json.loads(output)
    np.testing.assert_allclose(intervals, rliable_intervals, atol=tolerance)
    return float(seconds)


def measure_sql_bootstrap(task_scores: list[list[float]]) -> float:
    """Return the CPU time of the bootstrap in SQL, extrapolated from `SQL_RESAMPLES` to `AGGREGATE_RESAMPLES`."""
    with duckdb.connect() as connection:
        create_table = "create table tasks as select unnest(range(?)) as task, unnest(?) as scores"
        connection.execute(create_table, [TASK_COUNT, task_scores])
        parameters = {"resamples": SQL_RESAMPLES}
        seconds = measure_median_cpu_seconds(lambda: connection.execute(_BOOTSTRAP_SQL, parameters).fetchall(), 3)
    return seconds * AGGREGATE_RESAMPLES / SQL_RESAMPLES


def import_scores(repository: Path, name: str, task_scores: list[list[float]]) -> None:
    """Import `task_scores` into the store of `repository`, as the study `name`."""
    lines = ["method,task,score\n"]
    for task_index, scores in enumerate(task_scores):
        lines.extend(f"a,{task_index},{score!r}\n" for score in scores)
    (repository / f"{name}.csv").write_text("".join(lines))
    run_command("ledger", "import", f"{name}.csv", cwd=repository, LEDGER_DUCKDB="off")


def print_comparison(workload: str, seconds: float, rliable_seconds: float) -> None:
    """Print a row with both times and their ratio."""
    print_result(workload, f"{seconds:.3g} s", f"rliable {rliable_seconds:.3g} s", rliable_seconds / seconds)


def benchmark_bootstrap(rliable_bin_directory: Path, repository: Path, run_count: int) -> None:
    """Print the comparisons for two conditions with `run_count` runs of each task."""
    rng = np.random.default_rng(0)
    scores = rng.lognormal(rng.normal(-1, 1, TASK_COUNT), 0.4, (2, run_count, TASK_COUNT))
    np.save(repository / "scores.npy", scores)
    task_scores = np.sort(scores[0].T).tolist()
    versus_task_scores = np.sort(scores[1].T).tolist()
    study_name = f"runs{run_count}"
    import_scores(repository, study_name, task_scores)
    measure_peer = partial(measure_rliable, rliable_bin_directory, repository)

    compute_aggregates = partial(compute_aggregate_intervals, task_scores, AGGREGATE_RESAMPLES, 0)
    rliable_seconds = measure_peer(_AGGREGATE_ARGUMENTS, list(compute_aggregates().values()), tolerance=0.005)
    workload = f"Four aggregates, {run_count} runs × {TASK_COUNT} tasks, {AGGREGATE_RESAMPLES:,} resamples"
    print_comparison(workload, measure_median_cpu_seconds(compute_aggregates), rliable_seconds)
    table_seconds = measure_median_cpu_seconds(partial(run_command, "ledger", "table", study_name, cwd=repository))
    print_comparison("… as a whole `ledger table`", table_seconds, rliable_seconds)
    workload = f"… resampled in SQL, extrapolated from {SQL_RESAMPLES:,}"
    print_comparison(workload, measure_sql_bootstrap(task_scores), rliable_seconds)

    compute_improvement = partial(
        compute_improvement_interval, task_scores, versus_task_scores, IMPROVEMENT_RESAMPLES, 0
    )
    rliable_seconds = measure_peer(_IMPROVEMENT_ARGUMENTS, [compute_improvement()], tolerance=0.015)
    workload = f"Probability of improvement, {run_count} runs, {IMPROVEMENT_RESAMPLES:,} resamples"
    print_comparison(workload, measure_median_cpu_seconds(compute_improvement), rliable_seconds)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    rliable_bin_directory = Path(sys.argv[1]).absolute() / "bin"
    with create_repository() as repository:
        for run_count in (5, 100):
            benchmark_bootstrap(rliable_bin_directory, repository, run_count)


if __name__ == "__main__":
    main()
