"""Time `ledger report` and `ledger plot` on 1,000 runs of 40 metrics × 1,000 steps. Recording them takes minutes."""

import os
import sys
from functools import partial
from pathlib import Path

from harness import commit_all, create_repository, measure_median_seconds, print_result, run_command, run_python

# The study has 5 seeds and 8 conditions, so each task adds 40 runs.
TASK_COUNT = 25
_RUNS_PER_TASK = 40
_REPEAT_COUNT = 3
_MAX_SECONDS = 10
_MAX_BYTES = 10e6
_RECORDING_ENVIRONMENT = {"LEDGER_DUCKDB": "off", "OMP_NUM_THREADS": "1"}

_STUDY_FILE = """
name = "large"
seeds = [0, 1, 2, 3, 4]
tasks = {tasks}
gates.smoke.run = "true"
tables.main = {{ stage = "train", metrics = ["last(Train/mean_reward)"], success = ["last(Train/mean_reward) >= 1"] }}
conditions = {{ {conditions} }}

[stages.train]
needs = ["smoke"]
run = "python train.py {{config.lr}} {{task}} {{seed}}"
outputs = {{ policy = "model.pt" }}
checks = ["count(Train/mean_reward) == 1000"]
"""
# Noisy float32 curves that differ in every run, a stepped curriculum, and terrain levels that drift.
_TRAIN_SCRIPT = """
import sys, zlib, numpy as np, ledger

def train_policy(name, config=None):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    names = ["Train/mean_reward", "Curriculum/terrain_levels", *(f"Episode_Reward/term{k}" for k in range(37))]
    trends = 1 - np.exp(-np.arange(1000)[:, None] / rng.uniform(100, 400, 39))
    curves = (trends + rng.normal(0, 0.1, (1000, 39))) * rng.uniform(0.5, 2, 39)
    with ledger.start(name, config) as run:
        for step, values in enumerate(curves.astype("f4").tolist()):
            run.log({**dict(zip(names, values)), "Curriculum/friction": 0.05 / (1 + step // 250)}, step)
        open("model.pt", "w").write(name)
        run.save("model.pt")

if __name__ == "__main__":
    train_policy(" ".join(sys.argv[1:]))
"""
_SWEEP_SCRIPT = """
from train import train_policy
for index in range({run_count}):
    train_policy(f"sweep{{index}}", {{"lr": index, **{{f"key{{k}}": k for k in range(300)}}}})
"""


def write_project(repository: Path) -> None:
    """Commit the study and its trainer to `repository`, and leave an uncommitted edit for the report to show."""
    tasks = [f"task{index}" for index in range(TASK_COUNT)]
    conditions = ", ".join(f"c{index} = {{ lr = {index} }}" for index in range(8))
    (repository / "study.toml").write_text(_STUDY_FILE.format(tasks=tasks, conditions=conditions))
    (repository / "train.py").write_text(_TRAIN_SCRIPT)
    (repository / ".gitignore").write_text("*.pt\n__pycache__\n")
    commit_all(repository)
    (repository / "train.py").write_text(f"{_TRAIN_SCRIPT}# not committed\n")


def get_child_cpu_seconds() -> float:
    """Return the total CPU time of this process's terminated children."""
    times = os.times()
    return times.children_user + times.children_system


def benchmark_report(repository: Path, label: str) -> bool:
    """Print the time and size of the report of `repository`, and return whether both are within their limits."""
    write_report = partial(run_command, "ledger", "report", "--output", "report.html", cwd=repository)
    initial_cpu_seconds = get_child_cpu_seconds()
    seconds = measure_median_seconds(write_report, _REPEAT_COUNT)
    cpu_seconds = (get_child_cpu_seconds() - initial_cpu_seconds) / _REPEAT_COUNT
    report_bytes = (repository / "report.html").stat().st_size
    print_result(
        f"`ledger report`, {label}",
        f"{seconds:.1f} s ({cpu_seconds:.1f} s of CPU, at load {os.getloadavg()[0]:.1f}), {report_bytes / 1e6:.1f} MB",
    )
    return seconds < _MAX_SECONDS and report_bytes < _MAX_BYTES


def benchmark_plot(repository: Path, *selection: str) -> None:
    """Print the time of `ledger plot` with the options `selection`."""
    write_plot = partial(run_command, "ledger", "plot", *selection, "--output", "curves.pdf", cwd=repository)
    seconds = measure_median_seconds(write_plot, _REPEAT_COUNT)
    print_result(f"`ledger plot {' '.join(selection)}`, in the same store", f"{seconds:.1f} s")


def main() -> None:
    run_count = TASK_COUNT * _RUNS_PER_TASK
    with create_repository() as repository:
        write_project(repository)
        run_command("runner", "launch", ".", "--jobs", "2", cwd=repository, **_RECORDING_ENVIRONMENT)
        is_study_within_limits = benchmark_report(repository, f"{run_count:,} runs of a study")
        benchmark_plot(repository, "--task", "task0")
    with create_repository() as repository:
        write_project(repository)
        run_python(_SWEEP_SCRIPT.format(run_count=run_count), repository, **_RECORDING_ENVIRONMENT)
        is_sweep_within_limits = benchmark_report(repository, f"{run_count:,} exploratory runs")
        benchmark_plot(repository, "--run", "sweep0", "--run", "sweep1")
    if not (is_study_within_limits and is_sweep_within_limits):
        sys.exit(f"a report exceeded {_MAX_SECONDS} s or {_MAX_BYTES / 1e6:g} MB")


if __name__ == "__main__":
    main()
