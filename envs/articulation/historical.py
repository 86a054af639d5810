"""The observation and product reward of an earlier prototype, with their defects. They are only a diagnostic."""

from __future__ import annotations

import torch
from torch import Tensor

from controllers.observation import Bodies, compute_inverse_heading
from controllers.rotations import compute_angle_between, rotate_vector
from controllers.smplx import BODIES, DOFS, list_both_sides
from envs.articulation.asset import compute_object_kinematics
from envs.articulation.config import HistoricalConfig
from envs.articulation.reference_data import ReferenceData
from envs.articulation.state import StepState, compute_recall, group_by_finger
from envs.common.skeleton import CONTROL_HZ
from ledger.errors import BadInput, Diagnostic

_FIRST_OBSERVED_DOF = {"historical_674": 0, "historical_518": DOFS.index("L_Thorax_x")}


def compute_historical_observation(state: StepState, base_action: Tensor, layout: str) -> Tensor:
    """Return [B, 674] or [B, 518]: 4 values per observed DOF, and 62 more. The last 30, meant for forces, are zero.

    Raise `BadInput` unless the object has exactly one joint and one contact region.
    """
    reference, scene = state.reference, state.scene
    joint_count = len(reference.joint_names)
    link_count = len(reference.link_names)
    if joint_count != 1 or link_count != 1:
        cause = f"it requires one joint and one handle, but the object has {joint_count} and {link_count}"
        message = f"observation layout '{layout}' does not support this object"
        raise BadInput(Diagnostic(message, cause, 'set layout = "ladder"'))
    dofs = slice(_FIRST_OBSERVED_DOF[layout], None)
    fingertip_to_handle = state.rotate_to_heading(state.fingertip_to_region)
    blocks = [
        scene.dof_pos[:, dofs],
        scene.dof_vel[:, dofs],
        scene.q,
        base_action[:, dofs],
        reference.trajectory.dof_pos[state.frame][:, dofs],
        fingertip_to_handle,
        reference.q[state.frame],
        torch.zeros_like(fingertip_to_handle),
    ]
    return torch.cat(blocks, 1)


class ProductReward:
    """InterMimic's reward factors and the prototype's own. The object's root is fixed, so its velocity factor is 1."""

    def __init__(self, reference: ReferenceData, config: HistoricalConfig) -> None:
        """Raise `BadInput` if the object is rigid."""
        if not reference.joint_names:
            raise BadInput(Diagnostic("the historical reward needs an object with a joint", hint='set form = "sum"'))
        self._reference = reference
        self._config = config
        # [T, 52]: 1 for a body that touches the object in the reference, and decaying with its distance.
        self._proximity = (-5 * _compute_object_distances(reference)).exp()
        self._position_weights = self._proximity.index_fill(1, reference.foot_indices, 1)
        self._position_weights.index_fill_(1, reference.get_body_indices(*list_both_sides("Wrist")), 0)
        self._object_pos = torch.tensor(
            reference.object_model.body_pos[1], dtype=torch.float32, device=reference.device
        )

    def compute_factors(self, state: StepState) -> dict[str, Tensor]:
        """Return the factors [B] whose product is the reward."""
        q_error = self._reference.q[state.frame] - state.scene.q
        qvel_error = self._reference.qvel[state.frame] - state.scene.qvel
        return {
            "body": self._compute_body_factor(state),
            "object": self._compute_object_factor(state),
            "q": (-self._config.q_gain * q_error.square().mean(1)).exp(),
            "qvel": (-self._config.qvel_gain * qvel_error.square().mean(1)).exp(),
            "contact": self._compute_contact_factor(state),
            "handle": self._compute_handle_factor(state),
        }

    def compute_progress(self, state: StepState) -> Tensor:
        """Return the weighted progress term [B], which is added to the product.

        It is measured from the episode's start, so a phase that returns there divides by zero. The fraction
        `progress_gate_alpha` of it needs no contact.
        """
        config = self._config
        phase = self._reference.phase_table.select_frames(state.frame)
        if config.progress_mode == "velocity":
            progress = state.scene.qvel.clamp(min=0) * phase.progress_scale.abs() / CONTROL_HZ
        else:
            progress = self.compute_position_ratio(state, phase.end_q).nan_to_num(0)
        grip_completeness = state.compute_grip_completeness(state.proxy_pairs)
        gate = config.progress_gate_alpha + (1 - config.progress_gate_alpha) * grip_completeness
        return config.progress_weight * (progress.clamp(0, 1) * (phase.progress_scale != 0)).sum(1) * gate

    def compute_position_ratio(self, state: StepState, end_q: Tensor) -> Tensor:
        """Return [B, K]: the joints' travel since the episode's start, as a fraction of the travel to `end_q`."""
        start_q = self._reference.q[state.start_frame]
        return (state.scene.q - start_q) / (end_q - start_q)

    def _compute_body_factor(self, state: StepState) -> Tensor:
        bodies = state.scene.bodies
        pos_errors = self._position_weights[state.frame] * (state.target.pos - bodies.pos).square().sum(-1)
        rot_errors = (1 - self._proximity[state.frame]) * compute_angle_between(state.target.rot, bodies.rot)
        pos_error = pos_errors[:, self._reference.key_body_indices].mean(1)
        return (-self._config.body_pos_gain * pos_error - self._config.body_rot_gain * rot_errors.mean(1)).exp()

    def _compute_object_factor(self, state: StepState) -> Tensor:
        pos, rot = self._compute_relative_object_pose(state.scene.bodies)
        target_pos, target_rot = self._compute_relative_object_pose(state.target)
        pos_error = (target_pos - pos).square().mean(1)
        rot_error = compute_angle_between(target_rot, rot)
        return (-self._config.object_pos_gain * pos_error - self._config.object_rot_gain * rot_error).exp()

    def _compute_relative_object_pose(self, bodies: Bodies) -> tuple[Tensor, Tensor]:
        """Return the position and rotation of the object's root in the heading frame on the floor below the pelvis."""
        inverse_heading = compute_inverse_heading(bodies.rot[:, 0])
        origin = torch.nn.functional.pad(bodies.pos[:, 0, :2], (0, 1))
        return rotate_vector(inverse_heading, self._object_pos - origin), inverse_heading

    def _compute_contact_factor(self, state: StepState) -> Tensor:
        config = self._config
        is_hand_labelled = state.link_labels.any(-1)
        hand_factors = _apply_soft_kernel(1 - state.is_touching.float().mean(2), config.hand_contact_gain)
        hand_factor = torch.where(is_hand_labelled, hand_factors, 1).prod(1)
        is_link_labelled = is_hand_labelled[..., None].expand_as(state.is_touching)
        link_recall = compute_recall(state.proxy_pairs.any(-1), is_link_labelled)
        link_factor = _apply_soft_kernel(1 - link_recall, config.link_contact_gain)
        grip_completeness = state.compute_grip_completeness(state.proxy_pairs)
        finger_factor = _apply_soft_kernel(1 - grip_completeness, config.finger_contact_gain)
        return hand_factor * torch.where(is_hand_labelled.any(1), link_factor * finger_factor, 1)

    def _compute_handle_factor(self, state: StepState) -> Tensor:
        finger_labels = self._reference.finger_labels[state.frame]
        labelled_hand_count = state.link_labels.any(-1).sum(1).clamp(min=1)
        labelled_finger_count = finger_labels.sum((1, 2)).clamp(min=1)
        link_distances = (state.hand_region_distances * state.link_labels[:, :, None]).sum(-1)
        hand_distance = link_distances.amin(2).sum(1) / labelled_hand_count
        finger_distance = (group_by_finger(link_distances).amin(3) * finger_labels).sum((1, 2)) / labelled_finger_count
        hand_factor = _apply_soft_kernel(hand_distance, self._config.hand_distance_gain)
        return hand_factor * _apply_soft_kernel(finger_distance, self._config.finger_distance_gain)


def _apply_soft_kernel(error: Tensor, gain: float) -> Tensor:
    """Return an exponential kernel that decays from 1 to 0.5 instead of to 0."""
    return (1 + (-gain * error).exp()) / 2


def _compute_object_distances(reference: ReferenceData) -> Tensor:
    """Return [T, 52]: each body's distance, in the reference, to the nearest bounding box of the object's geoms."""
    centres, half_sizes = torch.tensor(reference.object_model.geom_aabb, dtype=torch.float32).chunk(2, 1)
    distances = []
    for q, body_pos in zip(reference.q.tolist(), reference.trajectory.bodies.pos.cpu(), strict=True):
        data = compute_object_kinematics(reference.object_model, q)
        geom_pos = torch.tensor(data.geom_xpos, dtype=torch.float32)
        geom_rotations = torch.tensor(data.geom_xmat, dtype=torch.float32).view(-1, 3, 3)
        local_pos = torch.einsum("bgi,gij->bgj", body_pos.view(len(BODIES), 1, 3) - geom_pos, geom_rotations)
        outside_offsets = ((local_pos - centres).abs() - half_sizes).clamp(min=0)
        distances.append(outside_offsets.norm(dim=-1).amin(1))
    return torch.stack(distances).to(reference.device)
