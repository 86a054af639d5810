"""GRAIL's observation terms. The suffix `_b` means the pelvis frame, with its full rotation and not only its yaw."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from controllers.rotations import invert_quat, multiply_quats, rotate_axis, rotate_vector
from envs.humanoid.state import HandRole, StepState


def _encode_rotation_6d(quat: Tensor) -> Tensor:
    """Return the first two columns of the rotation matrix, row by row. The controllers use a different encoding."""
    return torch.stack([rotate_axis(quat, 0), rotate_axis(quat, 1)], -1).flatten(-2)


def _broadcast_like(per_env: Tensor, values: Tensor) -> Tensor:
    """Return `per_env` [B, n] in a shape that broadcasts against `values`, which is [B, m] or [B, k, m]."""
    return per_env if values.ndim == 2 else per_env[:, None]


def _compute_vector_b(state: StepState, vector: Tensor) -> Tensor:
    world_to_pelvis = invert_quat(state.scene.bodies.rot[:, 0])
    return rotate_vector(_broadcast_like(world_to_pelvis, vector), vector)


def _compute_pos_b(state: StepState, pos: Tensor) -> Tensor:
    return _compute_vector_b(state, pos - _broadcast_like(state.scene.bodies.pos[:, 0], pos))


def _compute_ori_b(state: StepState, rot: Tensor) -> Tensor:
    world_to_pelvis = invert_quat(state.scene.bodies.rot[:, 0])
    return _encode_rotation_6d(multiply_quats(_broadcast_like(world_to_pelvis, rot), rot))


def _compute_hand_object_transform(state: StepState) -> Tensor:
    """Return the object's pose relative to the centre of the primary fingertips, in the axes of the thumb tip."""
    fingertip_rot = state.scene.bodies.rot[:, state.reference.fingertip_indices[HandRole.PRIMARY]]
    world_to_thumb = invert_quat(fingertip_rot[:, 0])
    fingertip_centre = state.get_fingertip_positions(HandRole.PRIMARY).mean(1)
    object_pos = rotate_vector(world_to_thumb, state.scene.object_pos - fingertip_centre)
    object_ori = _encode_rotation_6d(multiply_quats(world_to_thumb, state.scene.object_rot))
    return torch.cat([object_pos, object_ori], 1)


def _compute_future_command(state: StepState) -> Tensor:
    trajectory = state.reference.trajectory
    return torch.cat([trajectory.dof_pos[state.future_frames], trajectory.dof_vel[state.future_frames]], 1)


def _compute_future_anchor_ori(state: StepState) -> Tensor:
    return _compute_ori_b(state, state.reference.trajectory.bodies.rot[state.future_frames, 0])


def _compute_future_object_pos(state: StepState) -> Tensor:
    future_pos = state.reference.motion.object_pos[state.future_frames]
    return _compute_vector_b(state, future_pos - state.scene.object_pos[:, None])


def _compute_future_object_ori(state: StepState) -> Tensor:
    future_rot = state.reference.motion.object_rot[state.future_frames]
    return _encode_rotation_6d(multiply_quats(invert_quat(state.scene.object_rot)[:, None], future_rot))


OBSERVATION_TERMS: dict[str, Callable[[StepState], Tensor]] = {
    "command": lambda state: torch.cat([state.target.dof_pos, state.target.dof_vel], 1),
    "motion_anchor_pos_b": lambda state: _compute_pos_b(state, state.target.bodies.pos[:, 0]),
    "motion_anchor_ori_b": lambda state: _compute_ori_b(state, state.target.bodies.rot[:, 0]),
    "body_pos": lambda state: _compute_pos_b(state, state.scene.bodies.pos[:, state.reference.tracked_body_indices]),
    "body_ori": lambda state: _compute_ori_b(state, state.scene.bodies.rot[:, state.reference.tracked_body_indices]),
    "base_lin_vel": lambda state: _compute_vector_b(state, state.scene.bodies.vel[:, 0]),
    "base_ang_vel": lambda state: _compute_vector_b(state, state.scene.bodies.ang_vel[:, 0]),
    "joint_pos": lambda state: state.scene.dof_pos,
    "joint_vel": lambda state: state.scene.dof_vel,
    "actions": lambda state: state.last_action,
    "target_object_pos": lambda state: _compute_pos_b(state, state.scene.object_pos),
    "hand_object_transform_6d": _compute_hand_object_transform,
    "finger_tips_force": lambda state: state.get_grasp_forces(HandRole.PRIMARY),
    # GRAIL reads this flag from a contact file, which its recipe does not specify.
    "grab_contact_flag": lambda state: torch.zeros_like(state.last_action[:, :1]),
    "object_pos_b": lambda state: _compute_pos_b(state, state.target_object_pos),
    "object_ori_b_6d": lambda state: _compute_ori_b(state, state.target_object_rot),
    "table_pos_b": lambda state: _compute_pos_b(state, state.reference.motion.support_pos[state.active_support]),
    "table_ori_b": lambda state: _compute_ori_b(state, state.reference.motion.support_rot[state.active_support]),
    "object_pos_delta_multi_future": _compute_future_object_pos,
    "object_ori_delta_multi_future_6d": _compute_future_object_ori,
    "command_multi_future": _compute_future_command,
    "motion_anchor_ori_b_mf": _compute_future_anchor_ori,
    "object_bps": lambda state: state.reference.shape_code.expand(len(state.frame), -1),
}


def compute_observation_terms(state: StepState, names: Iterable[str]) -> dict[str, Tensor]:
    """Return each of the terms `names` as [B, dim]. A repeated name is computed once."""
    return {name: OBSERVATION_TERMS[name](state).flatten(1) for name in dict.fromkeys(names)}
