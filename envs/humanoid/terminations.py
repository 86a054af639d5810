"""GRAIL's termination terms. Each returns a mask [B], and its keyword parameters are the keys of its config."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from controllers.rotations import compute_angle_between
from envs.common.task import TIME_OUT, detect_divergence
from envs.humanoid.state import StepState

FALL_TERMINATIONS = ("anchor_pos", "anchor_ori_full")
_DIVERGENCE_LIMIT = 1e6


def has_anchor_height_error(state: StepState, *, threshold: float) -> Tensor:
    """Return whether the pelvis's height error exceeds `threshold` metres."""
    return (state.target.bodies.pos[:, 0, 2] - state.scene.bodies.pos[:, 0, 2]).abs() > threshold


def has_anchor_rotation_error(state: StepState, *, threshold: float) -> Tensor:
    """Return whether the square of the pelvis's rotation error exceeds `threshold` rad²."""
    return compute_angle_between(state.target.bodies.rot[:, 0], state.scene.bodies.rot[:, 0]).square() > threshold


def has_end_effector_height_error(state: StepState, *, threshold: float) -> Tensor:
    """Return whether the height error of an ankle or a wrist exceeds `threshold` metres."""
    height_errors = (state.target.bodies.pos - state.scene.bodies.pos)[:, state.reference.end_effector_indices, 2]
    return (height_errors.abs() > threshold).any(1)


def is_last_frame(state: StepState) -> Tensor:
    """Return whether the episode has reached the end of the motion."""
    return state.frame + 1 >= state.reference.frame_count


def has_object_position_error(state: StepState, *, threshold: float) -> Tensor:
    """Return whether the object is more than `threshold` metres from its reference."""
    distance: Tensor = (state.target_object_pos - state.scene.object_pos).norm(dim=-1)
    return distance > threshold


def has_object_height_error(state: StepState, *, threshold: float) -> Tensor:
    """Return whether the object's height error exceeds `threshold` metres."""
    return (state.target_object_pos - state.scene.object_pos)[:, 2].abs() > threshold


def has_failed_to_grasp(state: StepState, *, contact_threshold: float, min_contacts: int, grace_frames: int) -> Tensor:
    """Return whether more than `grace_frames` have passed since the first labelled contact without a grasp.

    One step in which `min_contacts` links of the primary hand exceed `contact_threshold` newtons disables this
    termination for the rest of the episode.
    """
    has_grasped = state.peak_grasp_forces[:, min_contacts - 1] > contact_threshold
    return (state.frame - state.reference.first_contact_frame > grace_frames) & ~has_grasped


def has_diverged(state: StepState) -> Tensor:
    """Return whether the simulation has diverged. This termination is always active, and has no config."""
    scene = state.scene
    tensors = [*scene.bodies, scene.dof_vel, scene.object_pos, scene.object_rot, scene.body_force, state.last_action]
    return detect_divergence(tensors, _DIVERGENCE_LIMIT)


TERMINATION_TERMS: dict[str, Callable[..., Tensor]] = {
    "anchor_pos": has_anchor_height_error,
    "anchor_ori_full": has_anchor_rotation_error,
    "ee_body_pos": has_end_effector_height_error,
    TIME_OUT: is_last_frame,
    "object_pos_deviation": has_object_position_error,
    "object_z_pos_deviation": has_object_height_error,
    "grasp_failure_after_contact": has_failed_to_grasp,
}
