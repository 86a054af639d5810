"""Selects the simulator that a config names."""

from __future__ import annotations

import mujoco
import torch

from envs.common.config import Backend
from envs.common.mujoco_simulator import MujocoSimulator
from envs.common.simulator import Simulator
from ledger.errors import BadInput, Diagnostic


def check_device(device: str) -> None:
    """Raise `BadInput` if `device` is a CUDA device and PyTorch has none."""
    if device.startswith("cuda") and not torch.cuda.is_available():
        hint = 'launch a study file that sets device = "cpu"'
        raise BadInput(Diagnostic(f"device '{device}' is not available", "PyTorch detects no GPU", hint))


def create_simulator(model: mujoco.MjModel, num_envs: int, backend: Backend, device: str) -> Simulator:
    """Return a simulator of `num_envs` copies of `model`. Raise `BadInput` if `backend` cannot run on `device`."""
    if backend == "mjlab":
        from envs.common.mjlab_simulator import MjlabSimulator

        return MjlabSimulator(model, num_envs, device)
    if backend == "warp_tree":
        from envs.common.tree_simulator import TreeSimulator

        return TreeSimulator(model, num_envs, device)
    if device != "cpu":
        raise BadInput(
            Diagnostic(f"simulator 'mujoco' does not support device '{device}'", hint='set simulator = "mjlab"')
        )
    return MujocoSimulator(model, num_envs)
