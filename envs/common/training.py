"""The training loop. It replaces rsl_rl's runner, which synchronises with the device on every step."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

import ledger
from envs.common.config import PpoConfig
from envs.common.ppo import GrailPpo
from envs.common.task import ResidualTask, StepOutcome

# Receives the number of completed iterations and the metrics of the last one.
type IterationCallback = Callable[[int, Mapping[str, float]], None]


class Trainer[TaskT: ResidualTask]:
    """Runs PPO iterations on `task`. The networks are initialised from PyTorch's global generator."""

    def __init__(self, task: TaskT, config: PpoConfig, micro_batch_size: int) -> None:
        self.task = task
        self.observations = task.get_observations()
        self.ppo = GrailPpo(self.observations, task.num_actions, config, micro_batch_size)
        self.iteration = 0

    @torch.no_grad()
    def collect_rollout(self) -> dict[str, float]:
        """Fill PPO's storage, and return each reward term's mean per step and each termination's count."""
        step_count = self.ppo.config.num_steps_per_env
        step_sums = []
        for _ in range(step_count):
            self.observations, reward, done, extras = self.task.step(self.ppo.act(self.observations))
            self.ppo.process_env_step(self.observations, reward, done, extras)
            transition: StepOutcome = extras["transition"]
            values = [reward, *transition.rewards.values(), *transition.terminations.values()]
            step_sums.append(torch.stack(values).sum(1))
        self.ppo.compute_returns(self.observations)
        # One transfer from the device for the whole rollout.
        totals = torch.stack(step_sums).sum(0).tolist()
        reward_names = ["total", *transition.rewards]
        metrics = {}
        for name, total in zip(reward_names, totals[: len(reward_names)], strict=True):
            metrics[f"Reward/{name}"] = total / (step_count * self.task.num_envs)
        for name, count in zip(transition.terminations, totals[len(reward_names) :], strict=True):
            metrics[f"Ends/{name}"] = count
        return metrics

    def run_iteration(self) -> dict[str, float]:
        """Collect one rollout, update the networks, and return the iteration's metrics."""
        start_time = time.perf_counter()
        metrics = self.collect_rollout()
        rollout_end_time = time.perf_counter()
        metrics |= {f"Loss/{name}": value for name, value in self.ppo.update().items()}
        self.iteration += 1
        return metrics | {
            "Loss/learning_rate": self.ppo.learning_rate,
            "Policy/mean_std": self.ppo.actor.output_std.mean().item(),
            "Physics/overflowed_worlds": self.task.count_overflowed_envs(),
            "Perf/control_steps_per_second": self.ppo.storage.rewards.numel() / (rollout_end_time - start_time),
            "Perf/learning_time": time.perf_counter() - rollout_end_time,
        }

    def save_checkpoint(self, path: Path) -> None:
        """Write the actor, the critic, the optimiser and the iteration to `path`."""
        torch.save(self.ppo.save() | {"iter": self.iteration}, path)


def run_training[TaskT: ResidualTask](
    run_name: str,
    create_trainer: Callable[[], Trainer[TaskT]],
    *,
    config: dict[str, Any],
    input_paths: Iterable[Path],
    iteration_count: int,
    checkpoint_paths: Mapping[int, Path],
    on_iteration: IterationCallback | None = None,
) -> None:
    """Train for `iteration_count` iterations in a ledger run that records `config` and `input_paths`.

    `checkpoint_paths` maps an iteration to the file that is saved after it. The run also logs the controller's digest
    from before and after training, so that a check can verify that the controller stayed frozen.
    """
    with ledger.start(run_name, config=config) as run:
        for path in input_paths:
            run.use(path)
        # Created inside the run, so that the ledger records a failure to build the task.
        trainer = create_trainer()
        controller = trainer.task.controller
        initial_digest = controller.compute_state_digest()
        while trainer.iteration < iteration_count:
            metrics = trainer.run_iteration()
            run.log(metrics, step=trainer.iteration)
            if on_iteration:
                on_iteration(trainer.iteration, metrics)
            if trainer.iteration in checkpoint_paths:
                trainer.save_checkpoint(checkpoint_paths[trainer.iteration])
        digests = {"digest_before": initial_digest, "digest_after": controller.compute_state_digest()}
        run.log(digests, step=trainer.iteration)
