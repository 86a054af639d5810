"""W&B offline, without console, git, system or metadata capture. `wandb leet` is its reader for offline runs."""

import json
import subprocess
import sys
from pathlib import Path

STORE_DIRECTORY = "wandb"


def start_run(name):
    import wandb

    settings = wandb.Settings(console="off", silent=True, disable_git=True, x_disable_stats=True, x_disable_meta=True)
    run = wandb.init(project="bench", name=name, mode="offline", settings=settings)
    return run.log, run.finish


def run_leet(*arguments):
    """Run `wandb leet` with `arguments`, and return its decoded JSON output."""
    command = [Path(sys.executable).with_name("wandb"), "leet", *arguments, "--limit", "100000"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def read_last_values():
    last_values = []
    for run in run_leet("runs", STORE_DIRECTORY, "--summary-keys", "*")["runs"]:
        last_values.extend(run["summary"].items())
    return last_values


def read_history(name):
    points = []
    for run_directory in Path(STORE_DIRECTORY).glob("offline-run-*"):
        points.extend(run_leet("history", run_directory, "--keys", name)["rows"])
    return points
