"""GRAIL's reward terms. Each returns an unweighted [B], and its keyword parameters are the keys of its config."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from controllers.observation import Bodies
from controllers.rotations import compute_angle_between, invert_quat, multiply_quats, rotate_vector
from envs.common.imitation import compute_imitation_reward
from envs.humanoid.state import HandRole, StepState

TRACKING_TERMS = (
    "tracking_anchor_pos",
    "tracking_anchor_ori",
    "tracking_relative_body_pos",
    "tracking_relative_body_ori_weighted",
    "tracking_body_linvel",
    "tracking_body_angvel",
)


def compute_tracking_errors(bodies: Bodies, target: Bodies) -> dict[str, Tensor]:
    """Return the squared error [B] of each of `TRACKING_TERMS`. The first body is the anchor."""
    # The relative terms ignore drift: the target is translated horizontally, and rotated in yaw, onto the anchor.
    rot_difference = multiply_quats(bodies.rot[:, :1], invert_quat(target.rot[:, :1]))
    yaw = torch.cat([torch.zeros_like(rot_difference[..., :2]), rot_difference[..., 2:]], -1)
    yaw = torch.nn.functional.normalize(yaw, dim=-1)
    anchor_pos = torch.cat([bodies.pos[:, :1, :2], target.pos[:, :1, 2:]], -1)
    aligned_pos = anchor_pos + rotate_vector(yaw, target.pos - target.pos[:, :1])
    errors = [
        (target.pos[:, 0] - bodies.pos[:, 0]).square().sum(-1),
        compute_angle_between(target.rot[:, 0], bodies.rot[:, 0]).square(),
        (aligned_pos - bodies.pos).square().sum(-1).mean(1),
        compute_angle_between(multiply_quats(yaw, target.rot), bodies.rot).square().mean(1),
        (target.vel - bodies.vel).square().sum(-1).mean(1),
        (target.ang_vel - bodies.ang_vel).square().sum(-1).mean(1),
    ]
    return dict(zip(TRACKING_TERMS, errors, strict=True))


def compute_human_tracking(state: StepState, *, mode: str, terms: Mapping[str, Mapping[str, float]]) -> Tensor:
    """Return GRAIL's weighted sum of `terms` over the tracked bodies.

    If `mode` is "phcx_global", return PHC-X's imitation reward for those bodies instead, whose maximum is 1.
    """
    bodies = state.scene.bodies.select_bodies(state.reference.tracked_body_indices)
    target = state.target.bodies.select_bodies(state.reference.tracked_body_indices)
    if mode == "phcx_global":
        return compute_imitation_reward(bodies, target)
    errors = compute_tracking_errors(bodies, target)
    rewards = [term["weight"] * (-errors[name] / term["std"] ** 2).exp() for name, term in terms.items()]
    return torch.stack(rewards).sum(0)


def count_undesired_contacts(state: StepState, *, threshold: float) -> Tensor:
    """Return the number of bodies, other than feet and hands, whose contact force exceeds `threshold` newtons."""
    return (state.scene.body_force[:, state.reference.undesired_contact_indices] > threshold).sum(1).float()


def compute_hand_table_contact(state: StepState) -> Tensor:
    """Return the force of the primary hand on the active support, in newtons, capped at 1."""
    hand_index = state.reference.hand_indices[HandRole.PRIMARY]
    force_per_support = state.scene.hand_on_support[:, :, hand_index].norm(dim=-1).sum(-1)
    force: Tensor = force_per_support.gather(1, state.active_support[:, None])[:, 0]
    return force.clamp(max=1)


def compute_grasp(role: HandRole, state: StepState, *, contact_threshold: float, min_contacts: int) -> Tensor:
    """Return the number of grasp links in contact divided by `min_contacts`, capped at 1, whatever the label."""
    contact_count: Tensor = (state.get_grasp_forces(role).norm(dim=-1) > contact_threshold).sum(1)
    return (contact_count / min_contacts).clamp(max=1)


def compute_finger_direction(role: HandRole, state: StepState) -> Tensor:
    """Return 1 if the thumb and fingers are on opposite sides of the object, down to -1 for the same side.

    It is 0 in frames without a contact label.
    """
    offsets = state.get_fingertip_positions(role) - state.scene.object_pos[:, None]
    thumb_direction = _normalise_vector(offsets[:, 0])
    finger_direction = _normalise_vector(offsets[:, 1:].mean(1))
    cosine = (thumb_direction * finger_direction).sum(-1)
    return -state.get_contact_label(role) * cosine


def compute_contact_centre(role: HandRole, state: StepState, *, exp_coeff: float) -> Tensor:
    """Return exp(`exp_coeff` × the fingertips' mean distance from the labelled contact point), or 0 if unlabelled."""
    local_centre = state.reference.motion.contact_centre[state.frame, state.reference.hand_indices[role]]
    centre = state.target_object_pos + rotate_vector(state.target_object_rot, local_centre)
    distance: Tensor = (state.get_fingertip_positions(role) - centre[:, None]).norm(dim=-1).mean(1)
    return state.get_contact_label(role) * (exp_coeff * distance).exp()


def compute_object_tracking(
    state: StepState, *, w_op: float, w_or: float, pos_exp_coeff: float, ori_exp_coeff: float
) -> Tensor:
    """Return the object's position and orientation reward while the primary hand exerts over 1 N, and otherwise 0.

    `w_op` and `w_or` weight the two parts. The errors are not squared.
    """
    pos_error = (state.target_object_pos - state.scene.object_pos).norm(dim=-1)
    ori_error = compute_angle_between(state.target_object_rot, state.scene.object_rot)
    pos_reward = w_op * (pos_exp_coeff * pos_error).exp()
    ori_reward = w_or * (ori_exp_coeff * ori_error).exp()
    is_grasping = state.get_grasp_forces(HandRole.PRIMARY).norm(dim=-1).sum(1) > 1
    reward: Tensor = is_grasping * (pos_reward + ori_reward)
    return reward


def _normalise_vector(vector: Tensor) -> Tensor:
    direction: Tensor = vector / (vector.norm(dim=-1, keepdim=True) + 1e-6)
    return direction


REWARD_TERMS: dict[str, Callable[..., Tensor]] = {
    "human_tracking": compute_human_tracking,
    "undesired_contacts_no_ankle_hand": count_undesired_contacts,
    "hand_table_contact_penalty": compute_hand_table_contact,
    "grasp_reward_primary": partial(compute_grasp, HandRole.PRIMARY),
    "grasp_finger_direction_primary": partial(compute_finger_direction, HandRole.PRIMARY),
    "grasp_contact_center_primary": partial(compute_contact_centre, HandRole.PRIMARY),
    "grasp_reward_assist": partial(compute_grasp, HandRole.ASSIST),
    "grasp_finger_direction_assist": partial(compute_finger_direction, HandRole.ASSIST),
    "grasp_contact_center_assist": partial(compute_contact_centre, HandRole.ASSIST),
    "object_tracking_reward": compute_object_tracking,
}
