"""Creates the pick-and-place task on the configured simulator, and its trainer."""

from __future__ import annotations

import torch

from envs.common.training import Trainer
from envs.humanoid.captured_task import CapturedPickPlaceTask
from envs.humanoid.config import Config
from envs.humanoid.inputs import InputFiles
from envs.humanoid.task import PickPlaceBase, PickPlaceTask


def create_task(config: Config, files: InputFiles, seed: int) -> PickPlaceBase:
    """Return the task on `config.simulator`. Raise `BadInput` if a file is not valid, or does not match `config`."""
    if config.simulator == "isaaclab":
        from envs.humanoid.isaaclab.task import IsaacLabPickPlaceTask

        return IsaacLabPickPlaceTask(config, files, config.num_envs, seed=seed)
    return create_simulator_task(config, files, seed)


def create_simulator_task(config: Config, files: InputFiles, seed: int) -> PickPlaceTask:
    """Return the task on a `Simulator`. On a GPU, `warp_tree` replays each step from a CUDA graph."""
    if config.simulator == "warp_tree" and config.device.startswith("cuda"):
        return CapturedPickPlaceTask(config, files, config.num_envs, seed=seed)
    return PickPlaceTask(config, files, config.num_envs, seed=seed)


def create_trainer(config: Config, files: InputFiles, seed: int, micro_batch_size: int) -> Trainer[PickPlaceBase]:
    """Seed PyTorch's global generator with `seed`, and return a trainer with untrained networks."""
    torch.manual_seed(seed)
    return Trainer(create_task(config, files, seed), config.ppo, micro_batch_size)
