"""Shared by all benchmarks: temporary repositories, subprocesses, the peers' environment, timing and table output."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from peers import ADAPTER_MODULES, GATEBOOK

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
PROJECT_ROOT = BENCHMARKS_DIRECTORY.parent
BIN_DIRECTORY = Path(sys.executable).parent
# Aim's storage engine has no build for a later version.
PEER_PYTHON_VERSION = "3.12"
COMPARISON_COLUMNS = ("Workload", "Gatebook", "Best peer", "Ratio", "Target")

# The environment of every subprocess. The peers run offline, with telemetry disabled.
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": str(BENCHMARKS_DIRECTORY),
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
    "GIT_AUTHOR_NAME": "Benchmark",
    "GIT_AUTHOR_EMAIL": "benchmark@example.org",
    "GIT_COMMITTER_NAME": "Benchmark",
    "GIT_COMMITTER_EMAIL": "benchmark@example.org",
}

# The peers are installed with their bytecode, and a checkout may have none.
compileall.compile_dir(PROJECT_ROOT / "ledger", quiet=1)
compileall.compile_dir(PROJECT_ROOT / "runners", quiet=1)


class CommandError(SystemExit):
    """A subprocess failed. Unless it is caught, the benchmark exits with the subprocess's output."""


class TargetResult(NamedTuple):
    """Gatebook's advantage over the best peer on one workload, and the target for that ratio."""

    workload: str
    ratio: float
    target: float


# `print_result` appends to this list, and compare_peers.py plots it.
target_results: list[TargetResult] = []


def run_command(*command: str | Path, cwd: Path | None = None, **environment: str) -> str:
    """Run `command` with `environment` added to `ENVIRONMENT`, and return its stdout.

    Raise `CommandError` if its exit code is not 0.
    """
    result = subprocess.run(command, cwd=cwd, env=ENVIRONMENT | environment, capture_output=True, text=True)
    if result.returncode:
        raise CommandError(f"{command} exited with code {result.returncode}\n{result.stdout}\n{result.stderr}")
    return result.stdout


def run_python(source: str, cwd: Path, bin_directory: Path = BIN_DIRECTORY, **environment: str) -> str:
    """Run `source` with the interpreter in `bin_directory`, and return its stdout."""
    return run_command(bin_directory / "python", "-c", textwrap.dedent(source), cwd=cwd, **environment)


def run_with_adapter(tool: str, source: str, cwd: Path) -> str:
    """Run `source` in a new process, with the adapter of `tool` imported as `adapter`, and return its stdout.

    Gatebook's background refresh is disabled, so that no process outlives the call.
    """
    program = f"import {ADAPTER_MODULES[tool]} as adapter\n{textwrap.dedent(source)}"
    return run_python(program, cwd, get_bin_directory(tool), LEDGER_DUCKDB="off")


@cache
def install_peers() -> Path:
    """Create or update the peers' virtual environment, and return its bin directory.

    The environment is separate because some peers start more slowly if torch is installed.
    """
    venv = PROJECT_ROOT / ".venv-peers"
    uv = BIN_DIRECTORY / "uv"
    if not venv.exists():
        # PYENV_VERSION makes a pyenv shim ignore .python-version.
        run_command(uv, "venv", "--quiet", "--python", PEER_PYTHON_VERSION, venv, PYENV_VERSION=PEER_PYTHON_VERSION)
    requirements_path = BENCHMARKS_DIRECTORY / "peers" / "requirements.txt"
    run_command(uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", venv, "-r", requirements_path)
    return venv / "bin"


def get_bin_directory(tool: str) -> Path:
    """Return the bin directory of the environment that contains `tool`, installing the peers if necessary."""
    return BIN_DIRECTORY if tool == GATEBOOK else install_peers()


@contextmanager
def create_repository() -> Iterator[Path]:
    """Yield an empty git repository, and delete it on exit."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        repository = Path(directory)
        run_command("git", "init", "-q", cwd=repository)
        yield repository


@contextmanager
def create_project(tool: str) -> Iterator[Path]:
    """Yield a temporary repository with one commit, in which `tool` is initialized and git ignores its store."""
    with create_repository() as repository:
        (repository / ".gitignore").write_text(f"/{get_store_path(tool, repository).name}/\n")
        if tool == "DVC":
            run_command(install_peers() / "dvc", "init", "-q", cwd=repository)
        commit_all(repository)
        yield repository


def commit_all(repository: Path) -> None:
    """Commit every file in `repository` that git does not ignore."""
    run_command("git", "add", "-A", cwd=repository)
    run_command("git", "commit", "-qm", "benchmark", cwd=repository)


def get_store_path(tool: str, repository: Path) -> Path:
    """Return the directory in which `tool` stores the points of `repository`."""
    store_directory: str = import_module(ADAPTER_MODULES[tool]).STORE_DIRECTORY
    return repository / store_directory


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall time of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(
    function: Callable[[], object], repeat_count: int = 5, setup: Callable[[], object] | None = None
) -> float:
    """Return the median wall time of `repeat_count` calls of `function`. `setup` runs untimed before each call."""
    durations = []
    for _ in range(repeat_count):
        if setup:
            setup()
        durations.append(measure_seconds(function))
    return statistics.median(durations)


def print_row(*cells: str) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*columns: str) -> None:
    """Start a Markdown table with `columns`."""
    print()
    print_row(*columns)
    print_row(*("---" for _ in columns))


def print_result(
    workload: str, gatebook_text: str, peer_text: str = "", ratio: float | None = None, target: float | None = None
) -> None:
    """Print a row with `COMPARISON_COLUMNS`. If it has a `ratio` and a `target`, also add it to `target_results`."""
    if ratio is not None and target is not None:
        target_results.append(TargetResult(workload.replace("`", ""), ratio, target))
    ratio_text = "" if ratio is None else f"{ratio:.3g}×"
    target_text = "" if target is None else f"{target:g}×"
    print_row(workload, gatebook_text, peer_text, ratio_text, target_text)
