"""Computes a reference trajectory, with body poses and velocities, from a sequence of joint poses."""

from __future__ import annotations

from typing import NamedTuple

import mujoco
import torch
from torch import Tensor

from controllers.observation import Bodies
from controllers.rotations import invert_quat, multiply_quats, quat_to_rotvec, rotate_vector, rotvec_to_quat
from controllers.smplx import BODIES, PARENTS
from envs.common.skeleton import CONTROL_HZ

_SMOOTHING_STD_FRAMES = 2


class Poses(NamedTuple):
    """The humanoid's pose in each frame, at the control rate."""

    root_pos: Tensor  # [T, 3], m in the world frame
    root_rot: Tensor  # [T, 4], xyzw
    dof_pos: Tensor  # [T, 153], a rotation vector per joint


class Trajectory(NamedTuple):
    """The humanoid's full state in each frame."""

    bodies: Bodies
    dof_pos: Tensor  # [T, 153], rad
    dof_vel: Tensor  # [T, 153], each joint's angular velocity in rad/s in the child's frame

    def select_frames(self, frames: Tensor) -> Trajectory:
        """Return one row for each index in `frames`."""
        return Trajectory(self.bodies.select_rows(frames), self.dof_pos[frames], self.dof_vel[frames])

    def to(self, device: str) -> Trajectory:
        """Return the trajectory on `device`."""
        bodies = Bodies(*(values.to(device) for values in self.bodies))
        return Trajectory(bodies, self.dof_pos.to(device), self.dof_vel.to(device))


class HumanoidReference:
    """A trajectory on `device`: the base class of each task's reference data."""

    def __init__(self, trajectory: Trajectory, device: str) -> None:
        self.device = device
        self.trajectory = trajectory.to(device)
        self.frame_count = len(trajectory.dof_pos)

    def clamp_frames(self, frames: Tensor) -> Tensor:
        """Return `frames` with every index past the end replaced by the last frame."""
        return frames.clamp(max=self.frame_count - 1)

    def get_body_indices(self, *body_names: str) -> Tensor:
        """Return the indices of `body_names` in `BODIES`, on the device."""
        return torch.tensor([BODIES.index(name) for name in body_names], device=self.device)


def compute_trajectory(model: mujoco.MjModel, poses: Poses) -> Trajectory:
    """Return the trajectory of `poses` on the skeleton of `model`, by forward kinematics and finite differences."""
    joint_rot = rotvec_to_quat(torch.unflatten(poses.dof_pos, 1, (-1, 3)))
    positions = {BODIES[0]: poses.root_pos}
    rotations = {BODIES[0]: poses.root_rot}
    for body, local_rot in zip(BODIES[1:], joint_rot.unbind(1), strict=True):
        parent = str(PARENTS[body])
        offset = torch.tensor(model.body(body).pos, dtype=poses.root_pos.dtype)
        positions[body] = positions[parent] + rotate_vector(rotations[parent], offset)
        rotations[body] = multiply_quats(rotations[parent], local_rot)
    pos = torch.stack(list(positions.values()), 1)
    rot = torch.stack(list(rotations.values()), 1)
    vel = torch.gradient(pos, spacing=1 / CONTROL_HZ, dim=0)[0]
    ang_vel = _compute_angular_velocity(multiply_quats(rot[1:], invert_quat(rot[:-1])))
    dof_vel = _compute_angular_velocity(multiply_quats(invert_quat(joint_rot[:-1]), joint_rot[1:])).flatten(1)
    return Trajectory(Bodies(pos, rot, _smooth_frames(vel), _smooth_frames(ang_vel)), poses.dof_pos, dof_vel)


def _compute_angular_velocity(delta_rot: Tensor) -> Tensor:
    """Return T angular velocities from the T - 1 rotations between consecutive frames. The last is zero."""
    ang_vel = CONTROL_HZ * quat_to_rotvec(delta_rot)
    return torch.cat([ang_vel, torch.zeros_like(ang_vel[:1])])


def _smooth_frames(values: Tensor) -> Tensor:
    """Return `values` after a Gaussian filter over time, padded by repeating the first and last frames."""
    offsets = torch.arange(-4 * _SMOOTHING_STD_FRAMES, 4 * _SMOOTHING_STD_FRAMES + 1)
    weights = (-0.5 * (offsets / _SMOOTHING_STD_FRAMES) ** 2).softmax(0).to(values.dtype)
    window_frames = (torch.arange(len(values))[:, None] + offsets).clamp(0, len(values) - 1)
    return values[window_frames].movedim(1, -1) @ weights
