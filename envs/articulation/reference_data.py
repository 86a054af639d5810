"""One object and its demonstration, as tensors on the device."""

from __future__ import annotations

import mujoco
import numpy as np
import torch
from torch import Tensor

from controllers.smplx import ALL_HAND_LINKS, BODIES, FINGERS, SIDES, get_part_name, list_both_sides
from envs.articulation.asset import list_joint_names
from envs.articulation.config import PhaseConfig
from envs.articulation.demonstration import Demonstration
from envs.articulation.phases import build_phase_table, compute_joint_velocity, find_phases
from envs.common.reference import HumanoidReference, compute_trajectory
from ledger.errors import BadInput, Diagnostic, join_truncated

_FINGERTIPS = list_both_sides(*(f"{finger}3" for finger in FINGERS))
# Every body except the pelvis and the fingers.
_KEY_BODIES = [body for body in BODIES[1:] if get_part_name(body) not in FINGERS]


def check_object_names(demonstration: Demonstration, object_model: mujoco.MjModel) -> None:
    """Raise `BadInput` unless `object_model` has exactly the joints, and at least the links, of `demonstration`."""
    joint_names = list_joint_names(object_model)
    if sorted(demonstration.joint_names) != sorted(joint_names):
        reference_joints = join_truncated(demonstration.joint_names)
        cause = f"its joint_names are [{reference_joints}], but the object has [{join_truncated(joint_names)}]"
        raise BadInput(Diagnostic("the reference is for another object", cause))
    body_names = {object_model.body(index).name for index in range(1, object_model.nbody)} - {""}
    for link in demonstration.link_names:
        if link not in body_names:
            raise BadInput(Diagnostic(f"the object has no link '{link}'", "point_link_names defines a region on it"))


class ReferenceData(HumanoidReference):
    """The reference of the humanoid and the object, with the object's joints in the order of `object_model`."""

    def __init__(
        self,
        demonstration: Demonstration,
        humanoid_model: mujoco.MjModel,
        object_model: mujoco.MjModel,
        phase_config: PhaseConfig,
        device: str,
    ) -> None:
        """Raise `BadInput` if `demonstration` moves a joint out of its range, or without a contact label."""
        super().__init__(compute_trajectory(humanoid_model, demonstration.poses), device)
        self.object_model = object_model
        self.joint_names = list_joint_names(object_model)
        self.link_names = demonstration.link_names
        self.hand_link_indices = self.get_body_indices(*ALL_HAND_LINKS)
        self.fingertip_indices = self.get_body_indices(*_FINGERTIPS)
        self.key_body_indices = self.get_body_indices(*_KEY_BODIES)
        self.foot_indices = self.get_body_indices(*list_both_sides("Ankle", "Toe"))

        q = demonstration.object_q[:, [demonstration.joint_names.index(name) for name in self.joint_names]]
        lower_limits, upper_limits = torch.tensor(object_model.jnt_range, dtype=torch.float32).T
        joint_ranges = upper_limits - lower_limits
        if ((q - q.clamp(lower_limits, upper_limits)).abs() > 1e-3 * joint_ranges).any():
            raise BadInput(
                Diagnostic("the reference moves a joint out of its range", "object_q is in radians and metres")
            )
        # [T, K]
        self.q = q.to(device)
        self.qvel = compute_joint_velocity(self.q)
        self.phases = find_phases(q, joint_ranges, phase_config)
        self.phase_table = build_phase_table(self.phases, self.q)
        # [K]
        self.lower_limits = lower_limits.to(device)
        self.joint_ranges = joint_ranges.to(device)
        self.is_hinge = torch.tensor(object_model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE.value, device=device)
        # [K, 3], in the frame of each joint's body
        self.joint_axes = torch.tensor(object_model.jnt_axis, device=device).float()
        self.joint_anchors = torch.tensor(object_model.jnt_pos, device=device).float()
        # [K, L]: whether the joint moves the link
        self.joint_moves_link = _find_moved_links(object_model, self.link_names).to(device)

        # [L, P, 3], in each link's frame
        self.region_points = _stack_regions(demonstration).to(device)
        # [T, hand, L]: whether the hand should grasp the link
        contact_links = np.array(demonstration.contact_link_names)
        self.link_labels = torch.tensor(contact_links[..., None] == np.array(self.link_names), device=device)
        # [T, hand, finger]: whether the finger should touch that link
        self.finger_labels = demonstration.contact_fingers.bool().to(device)
        self.first_contact_frame = int(self.finger_labels.flatten(1).any(1).int().argmax())
        self.contact_sides = [side for index, side in enumerate(SIDES) if self.finger_labels[:, index].any()]
        self._check_phase_labels()

    def _check_phase_labels(self) -> None:
        for phase in self.phases:
            if not (self.link_labels[phase.frames] & self.joint_moves_link[phase.joint_index]).any():
                message = (
                    f"the reference moves joint '{self.joint_names[phase.joint_index]}' "
                    f"in frames {phase.first_frame} to {phase.last_frame} without a contact label"
                )
                raise BadInput(Diagnostic(message, "no policy could pass that phase", "set contact_link_names there"))


def _find_moved_links(model: mujoco.MjModel, link_names: list[str]) -> Tensor:
    """Return [K, L]: whether the joint belongs to the link or to one of its ancestors."""
    moves_link = torch.zeros(model.njnt, len(link_names), dtype=torch.bool)
    for link_index, link in enumerate(link_names):
        body_id = model.body(link).id
        while body_id:
            moves_link[:, link_index] |= torch.from_numpy(model.jnt_bodyid == body_id)
            body_id = model.body_parentid[body_id]
    return moves_link


def _stack_regions(demonstration: Demonstration) -> Tensor:
    """Return the points [L, P, 3]. A smaller region repeats its points, which changes no minimum distance."""
    regions = []
    for link in demonstration.link_names:
        regions.append(demonstration.points[[name == link for name in demonstration.point_link_names]])
    point_count = max(map(len, regions))
    return torch.stack([points[torch.arange(point_count) % len(points)] for points in regions])
