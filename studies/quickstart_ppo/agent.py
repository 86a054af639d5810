"""The agent: rsl_rl's PPO settings, and the loading of a policy from a checkpoint."""

from pathlib import Path
from typing import Any

import torch
from rsl_rl.env import VecEnv
from rsl_rl.models import MLPModel


def create_runner_config() -> dict[str, Any]:
    """Return the config of `OnPolicyRunner`. Each call returns a new dict, because rsl_rl modifies it."""
    return {
        "num_steps_per_env": 16,
        "save_interval": 20,
        "logger": "tensorboard",
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": {
            "class_name": "MLPModel",
            "hidden_dims": [32, 32],
            "distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.5, "std_type": "log"},
        },
        "critic": {"class_name": "MLPModel", "hidden_dims": [32, 32]},
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": 4,
            "num_mini_batches": 4,
            "gamma": 0.9,
            "lam": 0.8,
            "entropy_coef": 0.0,
        },
    }


def load_policy(checkpoint: Path, env: VecEnv) -> MLPModel:
    """Return the actor that is saved in `checkpoint`. Calling it returns the mean action."""
    config = create_runner_config()
    del config["actor"]["class_name"]
    policy = MLPModel(env.get_observations(), config["obs_groups"], "actor", env.num_actions, **config["actor"])
    # OnPolicyRunner.load would unpickle arbitrary code from the file.
    policy.load_state_dict(torch.load(checkpoint, weights_only=True)["actor_state_dict"])
    return policy.eval()
