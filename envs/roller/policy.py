"""Defines the policy network and loads it from a checkpoint, without a simulator."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import torch
from rsl_rl.models import MLPModel
from tensordict import TensorDict

from envs.roller import robot
from ledger.errors import BadInput, Diagnostic

# Keyword arguments of both rsl_rl's `MLPModel` and mjlab's `RslRlModelCfg`.
NETWORK_CFG: dict[str, Any] = {"hidden_dims": (512, 256, 128), "activation": "elu", "obs_normalization": True}
DISTRIBUTION_CFG = {"class_name": "GaussianDistribution", "init_std": 1.0, "std_type": "scalar"}


class Checkpoint(NamedTuple):
    """A trained actor, and the wheel friction that training had reached when the actor was saved."""

    actor: MLPModel
    wheel_friction: float

    def compute_actions(self, observations: torch.Tensor) -> torch.Tensor:
        """Return the mean actions [B, 14] for `observations` [B, 61]."""
        actions: torch.Tensor = self.actor(TensorDict({"actor": observations}, batch_size=len(observations)))
        return actions


def load_checkpoint(path: Path, device: str = "cpu") -> Checkpoint:
    """Return the checkpoint in `path`, with its actor on `device`. Raise `BadInput` if it is not a roller's."""
    example_observations = TensorDict({"actor": torch.zeros(1, robot.OBSERVATION_SIZE)}, batch_size=1)
    actor = MLPModel(
        example_observations,
        obs_groups={"actor": ["actor"]},
        obs_set="actor",
        output_dim=len(robot.SERVO_JOINTS),
        distribution_cfg=dict(DISTRIBUTION_CFG),
        **NETWORK_CFG,
    )
    try:
        # The loaders of mjlab and rsl_rl unpickle without `weights_only`, which executes any code in the file.
        content = torch.load(path, map_location="cpu", weights_only=True)
        actor.load_state_dict(content["actor_state_dict"])
        return Checkpoint(actor.to(device).eval(), float(content["infos"]["wheel_friction"]))
    except (OSError, EOFError, pickle.UnpicklingError, RuntimeError, LookupError, TypeError) as error:
        first_line = str(error).partition("\n")[0]
        cause = f"{type(error).__name__}: {first_line}"
        hint = "pass a model_N.pt that the study or mjlab's `train` wrote for this robot"
        raise BadInput(Diagnostic(f"{path} is not a roller checkpoint", cause, hint)) from None
