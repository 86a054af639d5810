"""The terms of the reward ladder. Each returns an unweighted [B]. The joint terms are 0 for a rigid object."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from envs.articulation.config import RewardConfig
from envs.articulation.state import ControlStep, compute_recall
from envs.common.imitation import compute_imitation_reward


def compute_body_tracking(step: ControlStep, _config: RewardConfig) -> Tensor:
    """Return PHC-X's imitation reward over all bodies."""
    return compute_imitation_reward(step.after.scene.bodies, step.after.target)


def compute_q_tracking(step: ControlStep, config: RewardConfig) -> Tensor:
    """Return the L1 or L2 kernel of the joint position errors, each relative to its joint's range."""
    state = step.after
    error = (state.reference.q[state.frame] - state.scene.q) / state.reference.joint_ranges
    if config.kernel == "l1":
        return _apply_kernel(error.abs(), config.l1_gain)
    return _apply_kernel(error.square(), config.l2_gain)


def compute_qvel_tracking(step: ControlStep, config: RewardConfig) -> Tensor:
    """Return the L2 kernel of the joint velocity errors, each relative to its joint's range."""
    state = step.after
    error = (state.reference.qvel[state.frame] - state.scene.qvel) / state.reference.joint_ranges
    return _apply_kernel(error.square(), config.qvel_gain)


def compute_contact(step: ControlStep, _config: RewardConfig) -> Tensor:
    """Return the fraction of the labelled hands that have valid contact."""
    return compute_recall(step.after.valid_pairs.any(2), step.after.link_labels)


def compute_progress(step: ControlStep, _config: RewardConfig) -> Tensor:
    """Return the joints' signed progress within their phases. A whole phase in sustained contact averages 1 per step.

    Only positive progress requires sustained contact, so oscillating a joint has no net reward.
    """
    phase = step.after.reference.phase_table.select_frames(step.after.frame)
    min_q = phase.start_q.minimum(phase.end_q)
    max_q = phase.start_q.maximum(phase.end_q)
    travel = step.after.scene.q.clamp(min_q, max_q) - step.before.scene.q.clamp(min_q, max_q)
    progress = travel * phase.progress_scale
    return torch.where(step.has_sustained_contact, progress, progress.clamp(max=0)).sum(1)


def compute_opposing_power(step: ControlStep, _config: RewardConfig) -> Tensor:
    """Return minus the power, in watts, of the hands' effort against each phase at the reference's joint speed."""
    state = step.after
    direction = state.reference.phase_table.progress_scale[state.frame].sign()
    opposing_effort = (-state.joint_effort * direction).clamp(min=0)
    return -(opposing_effort * state.reference.qvel[state.frame].abs()).sum(1)


def compute_feet_slide(step: ControlStep, _config: RewardConfig) -> Tensor:
    """Return the summed horizontal speed, in m/s, of the foot bodies that are in contact."""
    state = step.after
    foot_indices = state.reference.foot_indices
    is_in_contact = state.scene.contacts.body_force[:, foot_indices].abs().amax(-1) > state.contact_config.touch_force
    speed: Tensor = state.scene.bodies.vel[:, foot_indices, :2].norm(dim=-1)
    return (is_in_contact * speed).sum(1)


def compute_dof_limit_violation(step: ControlStep, _config: RewardConfig) -> Tensor:
    """Return the summed excess over PHC-X's joint limits of ±π. It is always 0: a ball joint cannot exceed them."""
    return (step.after.scene.dof_pos.abs() - math.pi).clamp(min=0).sum(1)


def compute_action_rate(step: ControlStep, _config: RewardConfig) -> Tensor:
    """Return the squared change of the residual since the previous step."""
    return (step.residual - step.previous_residual).square().sum(1)


def _apply_kernel(errors: Tensor, gain: float) -> Tensor:
    """Return exp(-`gain` × the mean of `errors` [B, K]), or 0 if K is 0."""
    if errors.shape[1] == 0:
        return errors.new_zeros(len(errors))
    return (-gain * errors.mean(1)).exp()


REWARD_TERMS: dict[str, Callable[[ControlStep, RewardConfig], Tensor]] = {
    "tracking": compute_body_tracking,
    "q": compute_q_tracking,
    "qvel": compute_qvel_tracking,
    "contact": compute_contact,
    "progress": compute_progress,
    "power": compute_opposing_power,
    "feet_slide": compute_feet_slide,
    "dof_limit": compute_dof_limit_violation,
    "action_rate": compute_action_rate,
}
# The terms that also apply with the historical reward.
REGULARISERS = ("feet_slide", "dof_limit", "action_rate")
