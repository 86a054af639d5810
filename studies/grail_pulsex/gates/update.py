"""B4: collect a full-size rollout, and run its PPO update twice from the same state: with micro-batches and without."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from envs.common.ppo import GrailPpo
from envs.humanoid.cli import run_measurement
from envs.humanoid.config import parse_config
from envs.humanoid.inputs import RunInputs
from envs.humanoid.training import create_trainer


class UpdateRecord(NamedTuple):
    """What one PPO update did."""

    gradients: list[Tensor]  # one per optimiser step
    weight_change: Tensor
    backward_pass_count: int


def record_update(ppo: GrailPpo, micro_batch_size: int) -> UpdateRecord:
    """Run a seeded update with `micro_batch_size`, restore the networks and optimiser, and return the record."""
    parameters = [*ppo.actor.parameters(), *ppo.critic.parameters()]
    initial_state = copy.deepcopy(ppo.save())
    initial_weights = parameters_to_vector(parameters).detach()
    gradients = []
    backward_pass_count = 0

    def record_gradient(*_: object) -> None:
        gradients.append(parameters_to_vector(parameter.grad for parameter in parameters))

    def count_backward_pass(_: Tensor) -> None:
        nonlocal backward_pass_count
        backward_pass_count += 1

    hooks = [ppo.optimizer.register_step_pre_hook(record_gradient), parameters[-1].register_hook(count_backward_pass)]
    ppo.micro_batch_size = micro_batch_size
    torch.manual_seed(0)
    ppo.update()
    weight_change = parameters_to_vector(parameters).detach() - initial_weights
    for hook in hooks:
        hook.remove()
    ppo.load(initial_state, load_cfg=None, strict=True)
    return UpdateRecord(gradients, weight_change, backward_pass_count)


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    """Return the norm of the difference divided by the norm of `expected`."""
    return float((actual - expected).norm() / expected.norm())


def collect_metrics(inputs: RunInputs, micro_batch: int) -> dict[str, Any]:
    """Return how the update in micro-batches of `micro_batch` environments differs from that in whole mini-batches."""
    config = parse_config(inputs.config)
    trainer = create_trainer(config, inputs.files, seed=0, micro_batch_size=micro_batch)
    trainer.collect_rollout()
    mini_batch_size = config.num_envs // config.ppo.num_mini_batches
    actual = record_update(trainer.ppo, micro_batch)
    metrics = {}
    if actual.weight_change.is_cuda:
        # Read before the update in whole mini-batches, which training never runs.
        metrics["peak_gib"] = torch.cuda.max_memory_allocated(config.device) / 2**30
    expected = record_update(trainer.ppo, mini_batch_size)
    return metrics | {
        "mini_batch": mini_batch_size,
        "optimiser_steps": len(actual.gradients),
        "micro_batches": actual.backward_pass_count / len(actual.gradients),
        "first_gradient_gap": compute_relative_error(actual.gradients[0], expected.gradients[0]),
        "update_gap": compute_relative_error(actual.weight_change, expected.weight_change),
    }


if __name__ == "__main__":
    run_measurement(collect_metrics, __doc__, micro_batch={"type": int, "required": True})
