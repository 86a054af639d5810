"""The interface of a batched MuJoCo simulation."""

from __future__ import annotations

from abc import ABC, abstractmethod

import mujoco
from torch import Tensor

# The arrays that a caller writes, and the arrays that `update_kinematics` computes from them.
INPUT_ARRAYS = ("qpos", "qvel", "qacc_warmstart", "ctrl", "xfrc_applied")
KINEMATIC_ARRAYS = ("xpos", "xquat", "cvel", "subtree_com")

# Buffer sizes per environment. A grasp with both feet on the floor makes under 50 contacts, of 4 constraints each.
MAX_CONTACTS = 96
MAX_CONSTRAINTS = 4 * MAX_CONTACTS


class Simulator(ABC):
    """Independent environments of one MuJoCo model.

    Each tensor is the `MjData` array of that name, with a leading dimension for the environment. Modify it in place.
    """

    model: mujoco.MjModel
    qpos: Tensor
    qvel: Tensor
    qacc_warmstart: Tensor
    ctrl: Tensor
    xfrc_applied: Tensor
    xpos: Tensor
    xquat: Tensor
    cvel: Tensor
    subtree_com: Tensor
    # [B]: nonzero for an environment whose contact buffer has ever overflowed.
    overflow: Tensor

    @abstractmethod
    def step(self) -> Tensor:
        """Advance one control step, and return the sensor data of each physics step: [DECIMATION, B, nsensordata]."""

    @abstractmethod
    def update_kinematics(self) -> None:
        """Recompute `KINEMATIC_ARRAYS` from `qpos` and `qvel`. They are out of date after `step` or a write."""
