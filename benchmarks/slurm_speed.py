"""Time `runner launch --on slurm` until it returns, on the test suite's one-node cluster. This needs root."""

import sys
from functools import partial

from harness import PROJECT_ROOT, create_repository, measure_seconds, print_result, run_command

sys.path.append(str(PROJECT_ROOT / "tests"))
import slurm_cluster

# The partition `closed` is down, so every job stays queued.
_STUDY_FILE = """
name = "many"
seeds = {seeds}
slurm.partition = "closed"
[gates.smoke]
run = "true"
[stages.train]
needs = ["smoke"]
run = "true"
[stages.eval]
needs = ["train"]
run = "true"
"""


def benchmark_submission(seed_count: int) -> None:
    """Print the time of two launches of a study. Raise `SystemExit` unless each cell is queued exactly once."""
    cell_count = 1 + 2 * seed_count
    with slurm_cluster.run_cluster() as environment, create_repository() as repository:
        (repository / "study.toml").write_text(_STUDY_FILE.format(seeds=list(range(seed_count))))
        launch = partial(run_command, "runner", "launch", ".", "--on", "slurm", cwd=repository, **environment)
        print_result(f"Submitting {cell_count:,} cells", f"{measure_seconds(launch):.2f} s")
        print_result("… again, with all of them queued", f"{measure_seconds(launch):.2f} s")
        job_count = len(run_command("squeue", "-h", "-r", **environment).splitlines())
    if job_count != cell_count:
        raise SystemExit(f"expected {cell_count} queued jobs, but squeue listed {job_count}")


def main() -> None:
    for seed_count in (5, 500, 4000):
        benchmark_submission(seed_count)


if __name__ == "__main__":
    main()
