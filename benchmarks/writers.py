"""Log from 64 processes at once into a new store: as separate runs, and as the ranks of one `torchrun` job."""

import json
import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import BIN_DIRECTORY, ENVIRONMENT, create_repository, measure_seconds, print_result, run_command

WRITER_COUNT = 64
STEP_COUNT = 5000
METRIC_COUNT = 10

# Each writer waits until all have started, so that they log concurrently. A value identifies its writer and its step.
_WRITER_SCRIPT = """
import os, time, ledger
rank = int(os.environ["RANK"])
with ledger.start("writer") as run:
    open(f".git/ready/{{rank}}", "w").close()
    while len(os.listdir(".git/ready")) < {writer_count}:
        time.sleep(0.2)
    for step in range({step_count}):
        run.log({{f"m{{index}}": rank * {step_count} + step for index in range({metric_count})}}, step)
"""
_COUNTS_SQL = f"""
select count(*) as points,
    count(distinct (right(name, 2), value)) filter (value % {STEP_COUNT} = step) as correct_points,
    count(distinct (run_id, name, step)) as distinct_points,
    (select count(*) from runs where status = 'completed') as completed_runs
from metrics
"""


def run_separate_writers(repository: Path) -> None:
    """Run each writer as an independent process. Raise `SystemExit` if one fails."""
    processes = []
    for rank in range(WRITER_COUNT):
        environment = ENVIRONMENT | {"RANK": str(rank)}
        processes.append(subprocess.Popen([BIN_DIRECTORY / "python", "writer.py"], cwd=repository, env=environment))
    exit_codes = [process.wait() for process in processes]
    if any(exit_codes):
        raise SystemExit(f"a writer failed: the exit codes are {exit_codes}")


def run_ranked_writers(repository: Path) -> None:
    """Run the writers as the ranks of one `torchrun` job."""
    options = ("--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={WRITER_COUNT}")
    run_command("torchrun", *options, "writer.py", cwd=repository)


def benchmark_writers(label: str, run_writers: Callable[[Path], None], expected_run_count: int) -> None:
    """Print the time of `run_writers`. Raise `SystemExit` if a point is missing, wrong or duplicated."""
    script = _WRITER_SCRIPT.format(writer_count=WRITER_COUNT, step_count=STEP_COUNT, metric_count=METRIC_COUNT)
    with create_repository() as repository:
        (repository / "writer.py").write_text(script)
        (repository / ".git" / "ready").mkdir()
        seconds = measure_seconds(partial(run_writers, repository))
        [counts] = json.loads(run_command("ledger", "sql", _COUNTS_SQL, "--format", "json", cwd=repository))
        run_command("ledger", "verify", cwd=repository)

    point_count = WRITER_COUNT * STEP_COUNT * METRIC_COUNT
    expected_counts = {
        "points": point_count,
        "correct_points": point_count,
        "distinct_points": point_count,
        "completed_runs": expected_run_count,
    }
    if counts != expected_counts:
        raise SystemExit(f"expected {expected_counts}, but the store contains {counts}")
    summary = f"{counts['correct_points']:,} of {point_count:,} points, in {seconds:.1f} s"
    print_result(f"{WRITER_COUNT} writers as {label}", summary)


def main() -> None:
    ENVIRONMENT.update(LEDGER_DUCKDB="off", OMP_NUM_THREADS="1")
    print(f"load average {os.getloadavg()[0]:.1f}")
    benchmark_writers("separate runs", run_separate_writers, expected_run_count=WRITER_COUNT)
    benchmark_writers("ranks of one run", run_ranked_writers, expected_run_count=1)


if __name__ == "__main__":
    main()
