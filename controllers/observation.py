"""The observation of both frozen controllers: 778 proprioceptive values, then 1248 of the next reference frame."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from controllers.rotations import invert_quat, multiply_quats, rotate_axis, rotate_vector

PROPRIOCEPTION_DIM = 778
OBSERVATION_DIM = PROPRIOCEPTION_DIM + 1248


class Bodies(NamedTuple):
    """The pose and velocity of each body's origin, in the world frame."""

    pos: Tensor  # [B, 52, 3], m
    rot: Tensor  # [B, 52, 4], xyzw
    vel: Tensor  # [B, 52, 3], m/s
    ang_vel: Tensor  # [B, 52, 3], rad/s

    def select_rows(self, row_indices: Tensor) -> Bodies:
        """Return the batch rows `row_indices`."""
        return Bodies(*(values[row_indices] for values in self))

    def select_bodies(self, body_indices: Tensor) -> Bodies:
        """Return the bodies `body_indices` of every row."""
        return Bodies(*(values[:, body_indices] for values in self))


def compute_inverse_heading(root_rot: Tensor) -> Tensor:
    """Return the rotation about world Z that makes the humanoid face world +X. Its forward axis is its local +Z."""
    forward = rotate_axis(root_rot, 2)
    half_angle = -torch.atan2(forward[..., 1], forward[..., 0]) / 2
    zero = torch.zeros_like(half_angle)
    return torch.stack([zero, zero, half_angle.sin(), half_angle.cos()], -1)


def observe(state: Bodies, reference: Bodies) -> Tensor:
    """Return the unnormalised observation [B, 2026]. `reference` is one control step ahead of `state`."""
    root_pos = state.pos[:, :1]
    inverse_heading = compute_inverse_heading(state.rot[:, :1])
    rot = multiply_quats(inverse_heading, state.rot)
    reference_rot = multiply_quats(inverse_heading, reference.rot)
    blocks = [
        root_pos[..., 2],
        rotate_vector(inverse_heading, state.pos[:, 1:] - root_pos),
        _encode_tangent_normal(rot),
        rotate_vector(inverse_heading, state.vel),
        rotate_vector(inverse_heading, state.ang_vel),
        rotate_vector(inverse_heading, reference.pos - state.pos),
        _encode_tangent_normal(multiply_quats(reference_rot, invert_quat(rot))),
        rotate_vector(inverse_heading, reference.vel - state.vel),
        rotate_vector(inverse_heading, reference.ang_vel - state.ang_vel),
        rotate_vector(inverse_heading, reference.pos - root_pos),
        _encode_tangent_normal(reference_rot),
    ]
    return torch.cat([block.flatten(1) for block in blocks], 1)


def _encode_tangent_normal(quat: Tensor) -> Tensor:
    """Return PHC's 6D encoding of `quat`: the rotated X axis, then the rotated Z axis."""
    return torch.cat([rotate_axis(quat, 0), rotate_axis(quat, 2)], -1)
