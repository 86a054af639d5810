"""Kill each tool while it logs, and tamper with its store. The arguments select tools by name; the default is all."""

import json
import random
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from harness import (
    ENVIRONMENT,
    CommandError,
    create_project,
    get_bin_directory,
    print_header,
    print_row,
    run_with_adapter,
)
from peer_faults_stores import ORIGINAL_VALUE, POINT_COUNT, STORE_CLASSES, TAMPERED_VALUE, Inspection
from peers import ADAPTER_MODULES

KILL_COUNT = 3
METRIC_COUNT = 10
_CHILD_TIMEOUT_SECONDS = 20
_TAMPERING_METHODS = ("corrupt_bytes", "forge_value", "delete_run")

# It appends one byte to the file `acknowledged` after each logging call has returned.
_TRAINER_SCRIPT = f"""
import itertools, os, random, time
log_values, finish_run = adapter.start_run("killed")
names = ["loss", *(f"m{{index}}" for index in range(1, {METRIC_COUNT}))]
descriptor = os.open("acknowledged", os.O_WRONLY | os.O_CREAT)
for step in itertools.count():
    log_values({{name: random.random() for name in names}}, step)
    os.write(descriptor, b".")
    time.sleep(0.01)
"""


class KillResult(NamedTuple):
    """The outcome of one kill. If the store is unreadable, all acknowledged steps count as lost."""

    acknowledged_steps: int
    lost_steps: int
    is_readable: bool


def call_store_method(tool: str, method_name: str, repository: Path) -> str:
    """Call a method of the `Store` of `tool` in that tool's environment, and return its result as text."""
    # The newline separates the result from anything that the tool prints.
    script = f"""
        from peer_faults_stores import STORE_CLASSES
        result = STORE_CLASSES[{tool!r}]().{method_name}()
        print(f"\\n{{result}}")
    """
    *output_lines, result = run_with_adapter(tool, script, repository).splitlines()
    for line in output_lines:
        if "Error(" in line:
            print(f"{tool}: {line}", file=sys.stderr)
    return result


def inspect_store(tool: str, repository: Path) -> Inspection:
    """Return what the reader and the integrity check of `tool` report for its store."""
    return Inspection(*json.loads(call_store_method(tool, "inspect_points", repository)))


def kill_processes(processes: list[psutil.Process]) -> None:
    """Send SIGKILL to each of `processes` that still exists."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def run_kill_trial(tool: str, delay_seconds: float, *, kill_children: bool) -> KillResult:
    """Kill a trainer `delay_seconds` after its first step, and return how many steps `tool` lost.

    Raise `SystemExit` if the trainer exits before its first step.
    """
    with create_project(tool) as repository:
        acknowledged_path = repository / "acknowledged"
        script = f"import {ADAPTER_MODULES[tool]} as adapter\n{_TRAINER_SCRIPT}"
        trainer = psutil.Popen(
            [get_bin_directory(tool) / "python", "-c", script],
            cwd=repository,
            env=ENVIRONMENT,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while not acknowledged_path.exists() or not acknowledged_path.stat().st_size:
            if trainer.poll() is not None:
                raise SystemExit(f"the {tool} trainer exited with code {trainer.returncode} before its first step")
            time.sleep(0.05)
        time.sleep(delay_seconds)

        processes = [trainer, *trainer.children(recursive=True)]
        kill_processes(processes if kill_children else [trainer])
        # A child process that outlives the trainer gets time to flush its buffer.
        _, surviving_processes = psutil.wait_procs(processes, _CHILD_TIMEOUT_SECONDS)
        kill_processes(surviving_processes)

        acknowledged_steps = acknowledged_path.stat().st_size
        try:
            stored_steps = int(call_store_method(tool, "count_steps_after_crash", repository))
        except CommandError as error:
            print(f"{tool}: {str(error).strip().splitlines()[-1]}", file=sys.stderr)
            return KillResult(acknowledged_steps, lost_steps=acknowledged_steps, is_readable=False)
        return KillResult(acknowledged_steps, lost_steps=max(0, acknowledged_steps - stored_steps), is_readable=True)


def run_kill_trials(tool: str, *, kill_children: bool) -> str:
    """Return the table cell that totals `KILL_COUNT` kills of `tool`."""
    rng = random.Random(0)
    results = [run_kill_trial(tool, rng.uniform(2, 5), kill_children=kill_children) for _ in range(KILL_COUNT)]
    lost_steps = sum(result.lost_steps for result in results)
    acknowledged_steps = sum(result.acknowledged_steps for result in results)
    unreadable_count = sum(not result.is_readable for result in results)
    summary = f"{lost_steps:,} of {acknowledged_steps:,}"
    if unreadable_count:
        summary += f"; unreadable {unreadable_count} times"
    return summary


def format_outcome(inspection: Inspection) -> str:
    """Return the table cell for a store that was tampered with. Raise `SystemExit` if the tampering had no effect."""
    if inspection.diagnostic:
        return "reported"
    if inspection.has_value(TAMPERED_VALUE):
        return "missed: tampered value returned"
    missing_count = POINT_COUNT - len(inspection.points)
    if not missing_count:
        raise SystemExit("the tampering did not change the points that the reader returns")
    return f"missed: {missing_count} points missing"


def run_tampering_trials(tool: str) -> list[str]:
    """Return the table cells for `_TAMPERING_METHODS` and for a corrupted checkpoint.

    Raise `SystemExit` if the store of `tool` is invalid before any tampering.
    """
    outcomes = []
    with create_project(tool) as repository:
        call_store_method(tool, "record_runs", repository)
        baseline = inspect_store(tool, repository)
        if baseline.diagnostic or len(baseline.points) != POINT_COUNT or not baseline.has_value(ORIGINAL_VALUE):
            raise SystemExit(f"the {tool} store is invalid before any tampering: {baseline}")

        backup_directory = shutil.copytree(repository, repository.with_suffix(".backup"), symlinks=True)
        for method_name in _TAMPERING_METHODS:
            call_store_method(tool, method_name, repository)
            inspection = inspect_store(tool, repository)
            print(f"{tool}: {method_name}: {inspection.diagnostic}", file=sys.stderr)
            outcomes.append(format_outcome(inspection))
            shutil.rmtree(repository)
            shutil.copytree(backup_directory, repository, symlinks=True)
        shutil.rmtree(backup_directory)

        skip_reason = STORE_CLASSES[tool].checkpoint_skip_reason
        outcomes.append(skip_reason or call_store_method(tool, "run_checkpoint_trial", repository))
    return outcomes


def main() -> None:
    print_header(
        "Tool",
        "Steps lost: trainer killed",
        "With its child processes",
        "Bytes changed",
        "Value rewritten",
        "Run deleted",
        "Checkpoint changed",
    )
    for tool in sys.argv[1:] or ADAPTER_MODULES:
        trainer_summary = run_kill_trials(tool, kill_children=False)
        process_tree_summary = run_kill_trials(tool, kill_children=True)
        print_row(tool, trainer_summary, process_tree_summary, *run_tampering_trials(tool))


if __name__ == "__main__":
    main()
