"""Run one PPO iteration in two environments, with the hand on the handle: rollout, update, save and reload."""

from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from torch.nn.utils import parameters_to_vector

from envs.articulation.cli import run_measurement
from envs.articulation.config import Config, use_evaluation_simulator
from envs.articulation.inputs import InputFiles
from envs.articulation.training import OpenCloseTrainer
from envs.common.ppo import load_actor

NUM_ENVS = 2
CHECKPOINT_PATH = Path("smoke.pt")


def collect_metrics(config: Config, files: InputFiles) -> dict[str, Any]:
    """Run the iteration, write smoke.pt, and return the gate's metrics."""
    config = replace(use_evaluation_simulator(config, NUM_ENVS), ppo=replace(config.ppo, num_mini_batches=NUM_ENVS))
    trainer = OpenCloseTrainer(config, files, seed=0)
    task = trainer.task
    actor = trainer.ppo.actor
    task.reset(task.reference.first_contact_frame)
    trainer.observations = task.get_observations()
    initial_weights = parameters_to_vector(actor.mlp.parameters())
    initial_digest = task.controller.compute_state_digest()

    metrics = trainer.run_iteration()
    trainer.save_checkpoint(CHECKPOINT_PATH)
    reloaded_actor = load_actor(CHECKPOINT_PATH, trainer.observations, task.num_actions, config.ppo)
    with torch.no_grad():
        residual = actor(trainer.observations)
        reloaded_residual = reloaded_actor(trainer.observations)
    return {
        "reward": metrics["Reward/total"],
        "surrogate_loss": metrics["Loss/surrogate"],
        "value_loss": metrics["Loss/value"],
        "actor_change": (parameters_to_vector(actor.mlp.parameters()) - initial_weights).norm().item(),
        "residual_size": residual.abs().mean().item(),
        "reload_gap": (residual - reloaded_residual).abs().max().item(),
        "digest_before": initial_digest,
        "digest_after": task.controller.compute_state_digest(),
    }


if __name__ == "__main__":
    run_measurement(collect_metrics, __doc__)
