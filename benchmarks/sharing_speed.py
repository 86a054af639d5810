"""Time a push, a push with nothing new, and a pull, against SeaweedFS on loopback."""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import (
    ENVIRONMENT,
    PROJECT_ROOT,
    create_repository,
    measure_median_seconds,
    measure_seconds,
    print_result,
    run_command,
    run_python,
)

sys.path.append(str(PROJECT_ROOT / "tests"))
import s3_server

# Each is a run count and the size of each run's checkpoint in MB.
STORE_SIZES = ((10, 5), (100, 20), (1000, 1))

_RECORD_SCRIPT = """
import os, ledger
for seed in range({run_count}):
    open("train.py", "w").write(f"SEED = {{seed}}")
    with ledger.start("walk", config={{"seed": seed}}) as run:
        for step in range(500):
            run.log({{f"metric{{index}}": step * 0.1 + index for index in range(20)}}, step)
        open("model.pt", "wb").write(os.urandom({checkpoint_bytes}))
        run.save("model.pt")
        os.unlink("model.pt")
"""


def read_results(repository: Path) -> str:
    """Return the `results` view of `repository` as text."""
    return run_command("ledger", "sql", "from results order by all", cwd=repository)


def benchmark_transfers(run_count: int, checkpoint_megabytes: int) -> None:
    """Print the time of each transfer of a store. Raise `SystemExit` if the pulled store has different results."""
    url = f"s3://lab/{run_count}"
    with create_repository() as source, create_repository() as destination:
        run_python(_RECORD_SCRIPT.format(run_count=run_count, checkpoint_bytes=checkpoint_megabytes * 10**6), source)
        push_store = partial(run_command, "ledger", "push", url, cwd=source)
        first_push_seconds = measure_seconds(push_store)
        second_push_seconds = measure_median_seconds(push_store, 3)
        pull_seconds = measure_seconds(partial(run_command, "ledger", "pull", url, cwd=destination))
        if read_results(source) != read_results(destination):
            raise SystemExit(f"the results pulled from {url} differ from those that were pushed")

    workload = f"Push of {run_count:,} runs with a {checkpoint_megabytes} MB checkpoint each"
    speedup = first_push_seconds / second_push_seconds
    print_result(workload, f"{first_push_seconds:.1f} s")
    print_result("… again, with nothing new", f"{second_push_seconds:.2f} s", "the first push", speedup)
    print_result("… pulled into an empty store", f"{pull_seconds:.1f} s")


def main() -> None:
    if not s3_server.WEED_PATH:
        sys.exit(
            "error: SeaweedFS's `weed` is not on PATH or in .venv-s3/bin\n"
            '  next: micromamba create -p "$PWD/.venv-s3" -c conda-forge seaweedfs'
        )
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as directory, s3_server.run_server(Path(directory)) as (port, client):
        # Replace the user's AWS settings, so that the commands can reach only this server.
        isolated_environment = s3_server.remove_aws_variables(ENVIRONMENT) | s3_server.build_aws_environment(port)
        ENVIRONMENT.clear()
        ENVIRONMENT.update(isolated_environment, LEDGER_DUCKDB="off")
        # The server delays writes during its first 15 s, which would inflate the first ratio.
        time.sleep(20)
        client.pipe_file("lab/first", b"write")
        print(f"load average {os.getloadavg()[0]:.1f}")
        for run_count, checkpoint_megabytes in STORE_SIZES:
            benchmark_transfers(run_count, checkpoint_megabytes)


if __name__ == "__main__":
    main()
