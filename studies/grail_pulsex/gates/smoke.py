"""B3: run one PPO iteration in two environments: rollout, returns, backward pass, optimiser step, save and reload."""

from pathlib import Path
from typing import Any

import torch
from torch.nn.utils import get_total_norm, parameters_to_vector

from envs.common.ppo import load_actor
from envs.humanoid.cli import run_measurement
from envs.humanoid.config import parse_config
from envs.humanoid.inputs import RunInputs
from envs.humanoid.training import create_trainer

from .controller import count_trainable_parameters

NUM_ENVS = 2
CHECKPOINT_PATH = Path("smoke.pt")


def collect_metrics(inputs: RunInputs) -> dict[str, Any]:
    """Run the iteration, write smoke.pt, and return the gate's metrics."""
    ppo_config = inputs.config["ppo"] | {"num_mini_batches": NUM_ENVS}
    config = parse_config(inputs.config | {"num_envs": NUM_ENVS, "ppo": ppo_config})
    trainer = create_trainer(config, inputs.files, seed=0, micro_batch_size=1)
    task, ppo = trainer.task, trainer.ppo
    actor_parameters = list(ppo.actor.mlp.parameters())
    initial_weights = parameters_to_vector(actor_parameters)
    initial_digest = task.controller.compute_state_digest()

    metrics = trainer.run_iteration()
    trainer.save_checkpoint(CHECKPOINT_PATH)
    reloaded_actor = load_actor(CHECKPOINT_PATH, trainer.observations, task.num_actions, config.ppo)
    with torch.no_grad():
        residual = ppo.actor(trainer.observations)
        reloaded_residual = reloaded_actor(trainer.observations)
    reload_tolerance = 1e-6 + 1e-5 * residual.abs()
    transition = task.step(residual).extras["transition"]
    optimised_ids: set[int] = set()
    for parameter_group in ppo.optimizer.param_groups:
        optimised_ids.update(map(id, parameter_group["params"]))
    return {
        **count_trainable_parameters(task.controller),
        "steps": len(ppo.storage.rewards),
        "surrogate_loss": metrics["Loss/surrogate"],
        "value_loss": metrics["Loss/value"],
        "advantage_std": ppo.storage.advantages.std().item(),
        "return_std": ppo.storage.returns.std().item(),
        "actor_gradient_norm": get_total_norm([parameter.grad for parameter in actor_parameters]).item(),
        "actor_change": (parameters_to_vector(actor_parameters) - initial_weights).norm().item(),
        "residual_size": ppo.storage.actions.abs().mean().item(),
        "action_size": transition.controller_output.action.abs().mean().item(),
        "controller_parameters_optimised": len(optimised_ids.intersection(map(id, task.controller.parameters()))),
        "digest_before": initial_digest,
        "digest_after": task.controller.compute_state_digest(),
        "reload_share_of_tolerance": ((residual - reloaded_residual).abs() / reload_tolerance).max().item(),
    }


if __name__ == "__main__":
    run_measurement(collect_metrics, __doc__)
