"""Measure the ledger's overhead in a real training: the roller stand-up task, with the writer on and off.

    ./run --robots python benchmarks/training_overhead.py --device cuda:0 --num-envs 4096

The variance between two trainings is far larger than the overhead. This therefore measures one training, under
`runner exec`, and switches recording per iteration in the order on, off, off, on, which cancels linear drift.
"""

import argparse
import statistics
import sys
import time
from itertools import batched
from pathlib import Path
from typing import Any, override

import psutil
from harness import create_repository, run_command

from ledger.rsl_rl import LedgerWriter

WARM_UP_ITERATIONS = 4
RECORDING_PATTERN = (True, False, False, True)


def is_recorded(iteration: int) -> bool:
    return RECORDING_PATTERN[iteration % len(RECORDING_PATTERN)]


class SwitchedWriter(LedgerWriter):
    """A writer that records only the iterations of `RECORDING_PATTERN`, and times each iteration."""

    def __init__(self, log_dir: str) -> None:
        super().__init__(log_dir)
        # Keyed by iteration: when its logging began, the time in the ledger, and the runner's cumulative CPU time.
        self.start_times: dict[int, float] = {}
        self.writer_seconds: dict[int, float] = {}
        self.runner_cpu_seconds: dict[int, float] = {}
        self._runner_process = psutil.Process().parent()

    @override
    def add_scalar(self, tag: str, scalar_value: Any, global_step: int) -> None:
        # The step of a tag such as Train/mean_reward/time is in seconds.
        iteration = max(self.start_times) if tag.endswith("/time") else global_step
        if iteration not in self.start_times:
            self.start_times[iteration] = time.perf_counter()
            self.writer_seconds[iteration] = 0.0
            cpu_times = self._runner_process.cpu_times()
            self.runner_cpu_seconds[iteration] = cpu_times.user + cpu_times.system
        if is_recorded(iteration):
            start_time = time.perf_counter()
            super().add_scalar(tag, scalar_value, global_step)
            self.writer_seconds[iteration] += time.perf_counter() - start_time


def measure_overhead(device: str, num_envs: int, round_count: int) -> str:
    """Train for `round_count` repetitions of `RECORDING_PATTERN`, and return the report."""
    from envs.roller.task.agent import RESET_PERIOD
    from envs.roller.task.recipes import TrainingConfig, make_runner

    # The last iteration only marks the end of the one before it.
    iteration_count = WARM_UP_ITERATIONS + round_count * len(RECORDING_PATTERN) + 1
    training = TrainingConfig(
        "improved", device, num_envs, iteration_count, curriculum_speedup=1, midway=iteration_count
    )
    logger = {"class_name": "__main__:SwitchedWriter"}
    # With one group of resets in each iteration, all iterations do the same work.
    runner = make_runner(training, 0, None, Path("logs"), logger=logger, num_steps_per_env=RESET_PERIOD)
    runner.learn(iteration_count, init_at_random_ep_len=True)
    iterations = range(WARM_UP_ITERATIONS, iteration_count - 1)
    return format_report(runner.logger.writer, iterations, num_envs * RESET_PERIOD)


def format_report(writer: SwitchedWriter, iterations: range, steps_per_iteration: int) -> str:
    """Return the throughput and the overhead that `writer` measured over `iterations`."""
    recorded_seconds = []
    unrecorded_seconds = []
    for iteration in iterations:
        duration = writer.start_times[iteration + 1] - writer.start_times[iteration]
        if is_recorded(iteration):
            recorded_seconds.append(duration)
        else:
            unrecorded_seconds.append(duration)

    # Each round has two recorded and two unrecorded iterations.
    rounds = zip(batched(recorded_seconds, 2), batched(unrecorded_seconds, 2), strict=True)
    overheads = [sum(recorded) / sum(unrecorded) - 1 for recorded, unrecorded in rounds]
    standard_error = statistics.stdev(overheads) / len(overheads) ** 0.5
    writer_fraction = sum(writer.writer_seconds[iteration] for iteration in iterations) / sum(recorded_seconds)
    runner_cpu_seconds = writer.runner_cpu_seconds[iterations.stop] - writer.runner_cpu_seconds[iterations.start]
    runner_cpu_fraction = runner_cpu_seconds / (sum(recorded_seconds) + sum(unrecorded_seconds))
    return (
        f"with the ledger     {steps_per_iteration / statistics.mean(recorded_seconds):,.0f} steps/s\n"
        f"without             {steps_per_iteration / statistics.mean(unrecorded_seconds):,.0f} steps/s\n"
        f"cost                {statistics.mean(overheads):+.2%} ± {standard_error:.2%} (s.e.)\n"
        f"time in the writer  {writer_fraction:.3%} of a recorded iteration\n"
        f"the runner's CPU    {runner_cpu_fraction:.2%} of another core\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--num-envs", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=15, help="number of rounds, each of four iterations")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        Path("result.txt").write_text(measure_overhead(args.device, args.num_envs, args.rounds))
        return
    with create_repository() as repository:
        command = [sys.executable, Path(__file__).resolve(), *sys.argv[1:], "--measure"]
        run_command("runner", "exec", "--", *command, cwd=repository)
        print((repository / "result.txt").read_text(), end="")


if __name__ == "__main__":
    main()
