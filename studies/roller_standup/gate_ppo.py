"""Runs one rollout, PPO update, save and reload. Reports through TensorBoard and metrics.json."""

import sys
from pathlib import Path

import torch
from msgspec.structs import replace
from torch.nn.utils import parameters_to_vector

from envs.common.json_files import write_metrics
from envs.roller.policy import load_checkpoint
from envs.roller.task.recipes import make_runner, read_training_config

MAX_NUM_ENVS = 64
LOG_DIRECTORY = Path("logs")


def main(config_path: Path, model_path: Path) -> None:
    """Train the condition in `config_path` for one iteration on at most `MAX_NUM_ENVS`, and write the metrics."""
    config = read_training_config(config_path)
    config = replace(config, num_envs=min(config.num_envs, MAX_NUM_ENVS))
    runner = make_runner(config, seed=0, model_path=model_path, log_directory=LOG_DIRECTORY)
    parameters = list(runner.alg.actor.mlp.parameters())
    initial_weights = parameters_to_vector(parameters)
    runner.learn(1)
    runner.logger.writer.close()

    with torch.inference_mode():
        observations = runner.env.get_observations()
        checkpoint = load_checkpoint(LOG_DIRECTORY / "model_0.pt", config.device)
        reloaded_actions = checkpoint.compute_actions(observations["actor"])
        expected_actions = runner.get_inference_policy()(observations)
        metrics = {
            "reward_std": runner.alg.storage.rewards.std().item(),
            "resets": runner.alg.storage.dones.sum().item(),
            "weight_change": (parameters_to_vector(parameters) - initial_weights).norm().item(),
            "reload_error": (expected_actions - reloaded_actions).abs().max().item(),
        }
    write_metrics(metrics)


if __name__ == "__main__":
    main(config_path=Path(sys.argv[1]), model_path=Path(sys.argv[2]))
