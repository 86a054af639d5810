"""Time every command in a ledger of 1,000 runs and 100 M points, and in one that is ten times as large.

    ./run --dev python benchmarks/scale.py [DIRECTORY]

A real launch records each run. The benchmark needs 35 GB of disk space. With DIRECTORY, it keeps the two ledgers there
and reuses them.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import (
    ENVIRONMENT,
    CommandError,
    commit_all,
    create_repository,
    print_header,
    print_row,
    run_command,
    run_python,
)

SMALL_RUN_COUNT = 1000
LARGE_RUN_COUNT = 10_000
_SEED_COUNT = 10

_STUDY_FILE = """
name = "{name}"
seeds = {seeds}
tasks = {tasks}
source = ["report.json", "train.py"]
gates.smoke.run = "true"
stages.train = {{ run = "{command}", needs = ["smoke"], outputs.result = "{output}" }}
tables.main = {{ stage = "train", metrics = ["mean(m0)", "mean(m1)"], success = ["mean(m0) <= 1"] }}
"""
_TRAIN_SCRIPT = """
import ledger, numpy, os
names = [f"m{index}" for index in range(50)]
with ledger.start() as run:
    for step, values in enumerate(numpy.random.rand(200_000, 50).astype("f")):
        run.log(dict(zip(names, values.tolist())), step)
open("model.pt", "wb").write(os.urandom(10**6))
"""
_STARTUP_SCRIPT = """
import time
start_time = time.perf_counter()
import ledger
ledger.start()
print(time.perf_counter() - start_time)
"""
_CHECKPOINTS_SQL = "select run_id, blake3, path from artifacts where path like '%model.pt' order by run_id limit 2"
_LAST_VALUES_SQL = "select name, avg(value) from results group by all"
_HISTORY_SQL = "select step, avg(value) from metrics where name = 'm3' group by all"


class Usage(NamedTuple):
    """The wall time and the peak resident memory of a command."""

    seconds: float
    peak_megabytes: float


# Each item is a row's label and its measurement.
type Measurements = Iterator[tuple[str, Usage]]


def write_study(repository: Path, name: str, run_count: int, command: str, output: str) -> None:
    """Write a study whose stage runs `command` in `run_count` cells."""
    tasks = [f"task{index}" for index in range(run_count // _SEED_COUNT)]
    text = _STUDY_FILE.format(name=name, seeds=list(range(_SEED_COUNT)), tasks=tasks, command=command, output=output)
    (repository / f"{name}.study.toml").write_text(text)


def build_ledger(repository: Path, run_count: int) -> None:
    """Create `repository` and launch `run_count` runs: 1% log 10 M points each, and the others report 20 values."""
    repository.mkdir(parents=True)
    run_command("git", "init", "-q", cwd=repository)
    (repository / "report.json").write_text(json.dumps({f"m{index}": index / 7 for index in range(20)}))
    (repository / "train.py").write_text(_TRAIN_SCRIPT)
    long_run_count = run_count // 100
    write_study(repository, "long", long_run_count, "python train.py", "model.pt")
    write_study(repository, "wide", run_count - long_run_count, "cp report.json metrics.json", "metrics.json")
    commit_all(repository)
    for name in ("long", "wide"):
        run_command("runner", "launch", f"{name}.study.toml", "--jobs", "2", cwd=repository)


def measure_command(repository: Path, *command: str | Path) -> Usage:
    """Run `command` once in `repository`, and return its usage. Raise `CommandError` if it fails."""
    with tempfile.TemporaryFile() as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, cwd=repository, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=stderr)
        _, status, resource_usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            stderr.seek(0)
            raise CommandError(f"{command} exited with code {process.returncode}\n{stderr.read().decode()}")
    return Usage(seconds, resource_usage.ru_maxrss * 1024 / 1e6)


def measure_command_median(repository: Path, *command: str | Path, setup: Callable[[], object] | None = None) -> Usage:
    """Run `command` three times, each after `setup`, and return the median time and the largest peak memory."""
    samples = []
    for _ in range(3):
        if setup:
            setup()
        samples.append(measure_command(repository, *command))
    median_seconds = statistics.median(sample.seconds for sample in samples)
    return Usage(median_seconds, max(sample.peak_megabytes for sample in samples))


def measure_study_commands(repository: Path, output_directory: Path) -> Measurements:
    """Measure the commands that act on a study, and `runner exec`."""
    measure_median = partial(measure_command_median, repository)
    report_path = output_directory / "report.html"
    for name, description in (("long", "1% of the runs, all the points"), ("wide", "99% of the runs")):
        study_file = f"{name}.study.toml"
        yield f"`ledger table`, {description}", measure_median("ledger", "table", name)
        yield "… `runner status`", measure_median("runner", "status", study_file)
        yield "… `runner launch --dry-run`", measure_median("runner", "launch", study_file, "--dry-run")
        yield "… `runner launch` of its gate", measure_median("runner", "launch", study_file, "smoke")
        yield "… `ledger report`", measure_command(repository, "ledger", "report", name, "--output", report_path)
    freeze_command = ("runner", "freeze", "wide.study.toml", "--dry-run", "--reason", "timing")
    yield "`runner freeze --dry-run`", measure_median(*freeze_command)
    yield "`runner exec`", measure_median("runner", "exec", "--", "true")


def measure_inspection_commands(repository: Path, output_directory: Path) -> Measurements:
    """Measure the commands that list, restore, audit and plot runs."""
    measure_once = partial(measure_command, repository, "ledger")
    measure_median = partial(measure_command_median, repository, "ledger")
    first, second = json.loads(run_command("ledger", "sql", _CHECKPOINTS_SQL, "--format", "json", cwd=repository))
    checkpoint_path = output_directory / "model.pt"
    plot_path = output_directory / "curve.svg"
    yield "`ledger runs`", measure_median("runs")
    yield "`ledger show`", measure_median("show", first["run_id"])
    yield "`ledger diff`", measure_median("diff", first["run_id"], second["run_id"])
    yield "`ledger restore`", measure_once("restore", first["run_id"], output_directory / "source")
    yield "`ledger get`", measure_once("get", first["blake3"], checkpoint_path)
    yield "`ledger verify` of a checkpoint", measure_median("verify", checkpoint_path)
    yield "`ledger verify`", measure_median("verify")
    yield "`ledger anchor`", measure_once("anchor", output_directory / "anchor")
    yield "`ledger gc`", measure_median("gc")
    yield "`ledger plot`, one metric", measure_once("plot", "long", "--metric", "m3", "--output", plot_path)


def measure_sql_commands(repository: Path) -> Measurements:
    """Measure SQL with and without the DuckDB cache, and the cache's refresh. Delete the cache afterwards."""
    measure_once = partial(measure_command, repository, "ledger")
    measure_median = partial(measure_command_median, repository, "ledger")
    history_arguments = ("sql", _HISTORY_SQL, "--format", "csv")
    record_run = partial(run_python, "import ledger; ledger.start().log({'x': 1})", repository)
    database_path = repository / "ledger.duckdb"
    yield "`ledger sql`, last values", measure_median("sql", _LAST_VALUES_SQL)
    database_path.unlink(missing_ok=True)
    yield "`ledger sql`, one metric's history, without `ledger.duckdb`", measure_once(*history_arguments)
    yield "`ledger refresh`, full rebuild", measure_once("refresh")
    run_command("ledger", "refresh", cwd=repository)  # The second refresh creates the standby copy.
    yield "… after one more run", measure_median("refresh", setup=record_run)
    yield "`ledger sql`, one metric's history", measure_median(*history_arguments)
    database_path.unlink()
    (repository / ".ledger/cache/draft.duckdb").unlink()


def measure_sharing_commands(repository: Path, output_directory: Path) -> Measurements:
    """Measure an export, and pushes to and a pull from a directory."""
    archive_path = output_directory / "all.zip"
    remote_directory = output_directory / "remote"
    yield "`ledger export`", measure_command(repository, "ledger", "export", archive_path)
    archive_path.unlink()
    yield "`ledger push`, to a directory", measure_command(repository, "ledger", "push", remote_directory)
    yield "… again", measure_command(repository, "ledger", "push", remote_directory)
    with create_repository() as new_project:
        yield "`ledger pull`, into a new project", measure_command(new_project, "ledger", "pull", remote_directory)


def measure_all_commands(repository: Path) -> Measurements:
    """Measure each command in `repository`, when the iterator is advanced to it."""
    with tempfile.TemporaryDirectory() as directory:
        output_directory = Path(directory)
        yield from measure_study_commands(repository, output_directory)
        yield from measure_inspection_commands(repository, output_directory)
        yield from measure_sql_commands(repository)
        yield from measure_sharing_commands(repository, output_directory)


def measure_startup_milliseconds(repository: Path) -> float:
    """Return the median time to import `ledger` and start a run in `repository`."""
    return statistics.median(float(run_python(_STARTUP_SCRIPT, repository)) for _ in range(15)) * 1e3


def benchmark_ledgers(directory: Path) -> None:
    """Print the table for the two ledgers in `directory`, first building any that is missing."""
    small_repository = directory / str(SMALL_RUN_COUNT)
    large_repository = directory / str(LARGE_RUN_COUNT)
    if not small_repository.exists():
        build_ledger(small_repository, SMALL_RUN_COUNT)
    if not large_repository.exists():
        build_ledger(large_repository, LARGE_RUN_COUNT)

    large_label = f"{LARGE_RUN_COUNT:,} runs"
    print_header("Command", f"{SMALL_RUN_COUNT:,} runs", large_label, "Growth", f"Peak memory, {large_label}")
    pairs = zip(measure_all_commands(small_repository), measure_all_commands(large_repository), strict=True)
    for (label, small_usage), (_, large_usage) in pairs:
        print_row(
            label,
            f"{small_usage.seconds:.2f} s",
            f"{large_usage.seconds:.2f} s",
            f"{large_usage.seconds / small_usage.seconds:.1f}×",
            f"{large_usage.peak_megabytes:.0f} MB",
        )
    with create_repository() as empty_repository:
        print_row(
            f"`ledger.start` ({measure_startup_milliseconds(empty_repository):.0f} ms in an empty store)",
            f"{measure_startup_milliseconds(small_repository):.0f} ms",
            f"{measure_startup_milliseconds(large_repository):.0f} ms",
            "",
            "",
        )


def main() -> None:
    ENVIRONMENT["LEDGER_DUCKDB"] = "off"  # A background refresh would compete with the next command.
    if len(sys.argv) > 1:
        benchmark_ledgers(Path(sys.argv[1]).resolve())
        return
    with tempfile.TemporaryDirectory() as directory:
        benchmark_ledgers(Path(directory).resolve())


if __name__ == "__main__":
    main()
