"""B2: build and step the task at the size that training uses, and compare its throughput with that of physics alone."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from envs.common.simulator import INPUT_ARRAYS
from envs.common.task import DIVERGED
from envs.humanoid.cli import run_measurement
from envs.humanoid.config import parse_config
from envs.humanoid.inputs import RunInputs
from envs.humanoid.training import create_simulator_task


def measure_steps_per_second(step: Callable[[Tensor], Tensor], batches: list[Tensor]) -> float:
    """Return the environment steps per second of calling `step` on `batches`. The first batch is a warm-up."""
    # `item` waits for the device to finish.
    step(batches[0]).sum().item()
    start_time = time.perf_counter()
    for batch in batches[1:]:
        output = step(batch)
    output.sum().item()
    return sum(map(len, batches[1:])) / (time.perf_counter() - start_time)


def collect_metrics(inputs: RunInputs) -> dict[str, Any]:
    """Run one rollout with a zero residual, replay its physics, and return the gate's metrics."""
    config = parse_config(inputs.config)
    task = create_simulator_task(config, inputs.files, seed=0)
    initial_arrays = {name: getattr(task.simulator, name).clone() for name in INPUT_ARRAYS}
    step_targets = []
    diverged_masks = []

    def step_task(residual: Tensor) -> Tensor:
        result = task.step(residual)
        step_targets.append(result.extras["transition"].targets.clone())
        diverged_masks.append(result.extras["transition"].terminations[DIVERGED].clone())
        return result.reward

    def step_physics(targets: Tensor) -> Tensor:
        task.scene.humanoid.set_targets(targets)
        return task.simulator.step()

    task_throughput = measure_steps_per_second(step_task, [task.create_zero_residual()] * config.ppo.num_steps_per_env)
    # The replay has the same initial state and targets, because the solver's cost depends on the contacts.
    for name, values in initial_arrays.items():
        getattr(task.simulator, name).copy_(values)
    physics_throughput = measure_steps_per_second(step_physics, step_targets)
    scene = task.state.scene
    num_envs, support_count, hand_count, link_count, _ = scene.hand_on_support.shape
    return {
        "worlds": num_envs,
        "body_instances": scene.body_force.numel(),
        "bodies": scene.body_force.shape[1],
        "support_sensors": support_count * hand_count,
        "links_per_sensor": link_count,
        "diverged": int(torch.stack(diverged_masks).sum()),
        "overflowed_worlds": task.count_overflowed_envs(),
        "control_steps_per_second": task_throughput,
        "physics_alone_per_second": physics_throughput,
        "share_of_physics_speed": task_throughput / physics_throughput,
    }


if __name__ == "__main__":
    run_measurement(collect_metrics, __doc__)
