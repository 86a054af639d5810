"""Measure the pick-and-place task's control steps per second on each batched simulator.

    python benchmarks/humanoid_speed.py --device cuda:0 --num-envs 4096

It needs the robot tasks with mjlab, and runs the PULSE-X stand-in with a zero residual. A whole step includes the
controller, the terms and the resets. Physics alone replays the same actuator targets from the same initial state.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch

from envs.common.simulator import INPUT_ARRAYS
from envs.common.skeleton import DEFAULT_HUMANOID_PATH
from envs.humanoid.config import parse_config
from envs.humanoid.inputs import InputFiles
from envs.humanoid.task import PickPlaceTask
from envs.humanoid.training import create_simulator_task

STUDIES_DIRECTORY = Path(__file__).resolve().parents[1] / "studies"
# The start of the content hash of each stand-in file in the committed evidence.
STANDIN_HASHES = {"pulsex.pth": "0c1f83bb7c0e", "right.npz": "abf88a329278"}
# The start frame of each phase. None samples frames before the first contact, as training does.
START_FRAMES = {"reach": None, "carry": 100}
WARM_UP_STEPS = 2
PROFILE_ROW_COUNT = 15


def extract_standins(directory: Path) -> InputFiles:
    """Copy the stand-in controller and motion from the committed evidence into `directory`, and return their paths."""
    commands = [["pull", str(STUDIES_DIRECTORY / "standin/evidence/standin.zip")]]
    commands += [["get", content_hash, name] for name, content_hash in STANDIN_HASHES.items()]
    subprocess.run(["git", "init", "--quiet"], cwd=directory, check=True)
    for arguments in commands:
        command = [str(Path(sys.executable).with_name("ledger")), *arguments]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return InputFiles(directory / "pulsex.pth", DEFAULT_HUMANOID_PATH, directory / "right.npz")


def measure_throughput(task: PickPlaceTask, run_step: Callable[[int], object], step_count: int) -> float:
    """Return the environment steps per second of `step_count` calls of `run_step`, which receives the step's index."""
    for index in range(WARM_UP_STEPS):
        run_step(index)
    # Reading a value waits for the device.
    task.count_overflowed_envs()
    start_time = time.perf_counter()
    for index in range(WARM_UP_STEPS, WARM_UP_STEPS + step_count):
        run_step(index)
    task.count_overflowed_envs()
    return step_count * task.num_envs / (time.perf_counter() - start_time)


def measure_phase(task: PickPlaceTask, start_frame: int | None, step_count: int) -> tuple[float, float]:
    """Return the throughput of the whole step and of physics alone, from `start_frame`."""
    task.reset(start_frame)
    initial_arrays = {name: getattr(task.simulator, name).clone() for name in INPUT_ARRAYS}
    residual = task.create_zero_residual()
    targets = []

    def step_task(_: int) -> None:
        targets.append(task.step(residual).extras["transition"].targets.clone())

    def step_physics(index: int) -> None:
        task.simulator.ctrl.copy_(targets[index])
        task.simulator.step()

    task_throughput = measure_throughput(task, step_task, step_count)
    for name, values in initial_arrays.items():
        getattr(task.simulator, name).copy_(values)
    return task_throughput, measure_throughput(task, step_physics, step_count)


def print_profile(task: PickPlaceTask) -> None:
    """Print the GPU time of the most expensive kernels in one whole step of the carry."""
    task.reset(START_FRAMES["carry"])
    residual = task.create_zero_residual()
    for _ in range(WARM_UP_STEPS):
        task.step(residual)
    task.count_overflowed_envs()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        task.step(residual)
        task.count_overflowed_envs()
    microseconds = Counter({event.key: event.device_time_total for event in profiler.key_averages()})
    print(f"  {microseconds.total() / 1000:7.2f} ms  all kernels")
    for name, duration in microseconds.most_common(PROFILE_ROW_COUNT):
        print(f"  {duration / 1000:7.2f} ms  {name[:90]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--num-envs", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=24, help="the number of timed control steps per phase")
    parser.add_argument("--simulators", nargs="+", default=["mjlab", "warp_tree"])
    parser.add_argument("--profile", action="store_true", help="also list the most expensive GPU kernels")
    arguments = parser.parse_args()

    config = tomllib.loads((STUDIES_DIRECTORY / "grail_pulsex/study.toml").read_text())["config"]
    config |= {"device": arguments.device, "num_envs": arguments.num_envs}
    with tempfile.TemporaryDirectory() as directory:
        files = extract_standins(Path(directory))
        tasks = {
            simulator: create_simulator_task(parse_config(config | {"simulator": simulator}), files, seed=0)
            for simulator in arguments.simulators
        }
    print("| Simulator | Phase | Whole step | Physics alone | Overflowed environments |\n|---|---|---|---|---|")
    for simulator, task in tasks.items():
        for phase, start_frame in START_FRAMES.items():
            task_throughput, physics_throughput = measure_phase(task, start_frame, arguments.steps)
            throughputs = f"{task_throughput:,.0f} | {physics_throughput:,.0f}"
            print(f"| {simulator} | {phase} | {throughputs} | {task.count_overflowed_envs()} |", flush=True)
    if arguments.profile:
        for simulator, task in tasks.items():
            print(simulator)
            print_profile(task)


if __name__ == "__main__":
    main()
