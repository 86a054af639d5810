"""The state of every environment at one control step, and the contact quantities that are derived from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from controllers.observation import Bodies, compute_inverse_heading
from controllers.rotations import rotate_vector
from controllers.smplx import FINGERS, SIDES
from envs.articulation.config import ContactConfig
from envs.articulation.reference_data import ReferenceData
from envs.articulation.scene import SceneState


def group_by_finger(link_values: Tensor) -> Tensor:
    """Return `link_values` [B, hand, 16, ...] as [B, hand, finger, 3, ...], without the palm."""
    return torch.unflatten(link_values[:, :, 1:], 2, (len(FINGERS), -1))


def compute_recall(actual: Tensor, expected: Tensor) -> Tensor:
    """Return [B]: the fraction of the true entries of `expected` that are true in `actual`, or 0 if there are none."""
    return (actual & expected).flatten(1).sum(1) / expected.flatten(1).sum(1).clamp(min=1)


@dataclass(frozen=True)
class StepState:
    """Every environment at one control step. `scene` is expected to match the reference at `frame`."""

    reference: ReferenceData
    contact_config: ContactConfig
    scene: SceneState
    frame: Tensor  # [B]
    root_offset: Tensor  # [B, 3]: the translation of the humanoid's reference in this episode, in metres
    start_frame: Tensor  # [B]: the frame at which this episode started

    @cached_property
    def target(self) -> Bodies:
        """The humanoid's reference at `frame`."""
        return self.get_target_bodies(self.frame)

    @cached_property
    def inverse_heading(self) -> Tensor:
        """[B, 1, 4]: the rotation from the world frame to the heading frame, in which the humanoid faces +X."""
        return compute_inverse_heading(self.scene.bodies.rot[:, :1])

    @cached_property
    def region_points(self) -> Tensor:
        """[B, L, P, 3]: the contact regions on the simulated links, in the world frame."""
        link_count = len(self.reference.link_names)
        link_pos = self.scene.object_body_pos[:, :link_count, None]
        link_rot = self.scene.object_body_rot[:, :link_count, None]
        return link_pos + rotate_vector(link_rot, self.reference.region_points)

    @cached_property
    def fingertip_to_region(self) -> Tensor:
        """[B, 10, L, 3]: the world vector from each fingertip to the nearest point of each region."""
        vectors = self.region_points[:, None] - self.scene.bodies.pos[:, self.reference.fingertip_indices, None, None]
        nearest_indices = vectors.square().sum(-1, keepdim=True).argmin(3, keepdim=True)
        return vectors.take_along_dim(nearest_indices, 3)[:, :, :, 0]

    @cached_property
    def hand_region_distances(self) -> Tensor:
        """[B, hand, 16, L]: the distance from the origin of each hand link to each region."""
        return self._compute_region_distances(self.select_hand_links(self.scene.bodies.pos)[:, :, :, None])

    @cached_property
    def link_labels(self) -> Tensor:
        """[B, hand, L]: whether the hand should grasp the link."""
        return self.reference.link_labels[self.frame]

    @cached_property
    def valid_pairs(self) -> Tensor:
        """[B, hand, 16, L]: whether the hand link presses on its hand's labelled link, within the region."""
        contacts = self.scene.contacts
        is_pressing: Tensor = contacts.pair_force.norm(dim=-1) >= self.contact_config.min_force
        is_in_region = self._compute_region_distances(contacts.pair_point) <= self.contact_config.region_radius
        return is_pressing & is_in_region & self.link_labels[:, :, None]

    @cached_property
    def has_valid_contact(self) -> Tensor:
        """[B, L]: whether the link is in any of `valid_pairs`."""
        return self.valid_pairs.flatten(1, 2).any(1)

    @cached_property
    def is_touching(self) -> Tensor:
        """[B, hand, 16]: whether the hand link touches any body."""
        return self.select_hand_links(self.scene.contacts.body_force).abs().amax(-1) > self.contact_config.touch_force

    @cached_property
    def proxy_pairs(self) -> Tensor:
        """[B, hand, 16, L]: the proxy for `valid_pairs`, in which the hand link touches any body near the region."""
        is_near = self.hand_region_distances < self.contact_config.proxy_radius
        return self.is_touching[..., None] & is_near & self.link_labels[:, :, None]

    @cached_property
    def joint_effort(self) -> Tensor:
        """[B, K]: the hands' torque about each hinge, or force along each slide, through the links that it moves."""
        reference, scene = self.reference, self.scene
        link_count = len(reference.link_names)
        joint_body_pos = scene.object_body_pos[:, link_count:]
        joint_body_rot = scene.object_body_rot[:, link_count:]
        moves_link = reference.joint_moves_link.float()
        force = moves_link @ scene.contacts.pair_force.sum((1, 2))
        moment = moves_link @ scene.contacts.pair_moment.sum((1, 2))
        anchors = joint_body_pos + rotate_vector(joint_body_rot, reference.joint_anchors)
        torque = moment - torch.cross(anchors, force, dim=-1)
        axes = rotate_vector(joint_body_rot, reference.joint_axes)
        return (axes * torch.where(reference.is_hinge[:, None], torque, force)).sum(-1)

    def get_target_bodies(self, frame: Tensor) -> Bodies:
        """Return the humanoid's reference at `frame` [B], translated by `root_offset`."""
        bodies = self.reference.trajectory.bodies.select_rows(frame)
        return bodies._replace(pos=bodies.pos + self.root_offset[:, None])

    def compute_grip_completeness(self, pairs: Tensor) -> Tensor:
        """Return [B]: the fraction of the labelled fingers that have a link in `pairs` [B, hand, 16, L]."""
        has_finger_contact = group_by_finger(pairs).flatten(3).any(3)
        return compute_recall(has_finger_contact, self.reference.finger_labels[self.frame])

    def select_hand_links(self, body_values: Tensor) -> Tensor:
        """Return the hand links of `body_values` [B, 52, ...] as [B, hand, 16, ...]."""
        return torch.unflatten(body_values[:, self.reference.hand_link_indices], 1, (len(SIDES), -1))

    def rotate_to_heading(self, vectors: Tensor) -> Tensor:
        """Return the world `vectors` [B, ..., 3] in the heading frame, flattened to one row per environment."""
        return rotate_vector(self.inverse_heading, vectors.flatten(1, -2)).flatten(1)

    def _compute_region_distances(self, points: Tensor) -> Tensor:
        """Return the distance [B, hand, 16, L] from `points` [B, hand, 16, L or 1, 3] to each region."""
        distances: Tensor = (points[..., None, :] - self.region_points[:, None, None]).norm(dim=-1).amin(-1)
        return distances


@dataclass(frozen=True)
class ControlStep:
    """The input of the reward terms."""

    before: StepState
    after: StepState
    residual: Tensor  # [B, num_actions]
    previous_residual: Tensor
    valid_contact_steps: Tensor  # [B, L]: the number of consecutive steps of valid contact, including this one

    @cached_property
    def has_sustained_contact(self) -> Tensor:
        """[B, K]: whether contact is sustained on a link that the joint moves. This gates the progress reward."""
        is_sustained = self.valid_contact_steps >= self.after.contact_config.sustained_steps
        return (is_sustained[:, None] & self.after.reference.joint_moves_link).any(-1)
