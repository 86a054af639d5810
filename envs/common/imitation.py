"""PHC-X's imitation reward."""

from __future__ import annotations

from torch import Tensor

from controllers.observation import Bodies
from controllers.rotations import compute_angle_between


def compute_imitation_terms(state: Bodies, target: Bodies) -> list[Tensor]:
    """Return the position, rotation, velocity and angular velocity terms, each [B], from world-frame errors."""
    return [
        (-100 * (target.pos - state.pos).square().mean((1, 2))).exp(),
        (-10 * compute_angle_between(target.rot, state.rot).square().mean(1)).exp(),
        (-0.1 * (target.vel - state.vel).square().mean((1, 2))).exp(),
        (-0.1 * (target.ang_vel - state.ang_vel).square().mean((1, 2))).exp(),
    ]


def compute_imitation_reward(state: Bodies, target: Bodies) -> Tensor:
    """Return the weighted sum [B] of the imitation terms, which is 1 when `state` equals `target`."""
    pos_term, rot_term, vel_term, ang_vel_term = compute_imitation_terms(state, target)
    return 0.5 * pos_term + 0.3 * rot_term + 0.1 * vel_term + 0.1 * ang_vel_term
