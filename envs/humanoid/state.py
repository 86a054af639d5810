"""The tensors that GRAIL's terms read. A simulator binding only has to produce a `SceneState`."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from controllers.observation import Bodies
from controllers.smplx import ALL_HAND_LINKS, BODIES, HAND_LINKS, SIDES, list_both_sides
from envs.common.reference import HumanoidReference, Trajectory
from envs.common.skeleton import CONTROL_HZ
from envs.humanoid.motion import Motion
from envs.humanoid.shape_code import compute_shape_code

TRACKED_BODIES = (
    "Pelvis",
    *list_both_sides("Hip", "Knee", "Ankle"),
    "Chest",
    *list_both_sides("Shoulder", "Elbow", "Wrist"),
)
FINGERTIP_LINKS = ("Thumb3", "Index3", "Middle3")
# One link per finger, so that a single finger cannot count as a grasp.
GRASP_LINKS = (*FINGERTIP_LINKS, "Ring3", "Pinky3", "Wrist")
_CONTACT_ALLOWED_BODIES = (*list_both_sides("Ankle", "Toe"), *ALL_HAND_LINKS)


class HandRole(IntEnum):
    """The primary hand is the motion's `active_hand`, and the other hand assists."""

    PRIMARY = 0
    ASSIST = 1


class SceneState(NamedTuple):
    """The simulated state in the world frame, with xyzw quaternions and forces in newtons.

    Hands are ordered left, right, and each has the 16 links of `HAND_LINKS`.
    """

    bodies: Bodies
    dof_pos: Tensor  # [B, 153]
    dof_vel: Tensor  # [B, 153]
    object_pos: Tensor  # [B, 3]
    object_rot: Tensor  # [B, 4]
    object_vel: Tensor  # [B, 3]
    hand_on_object: Tensor  # [B, hand, 16, 3]: the force that each link exerts on the object
    hand_on_support: Tensor  # [B, support, hand, 16, 3]: the force that each link exerts on each support
    object_on_support: Tensor  # [B, support, 3]: the force that the object exerts on each support
    body_force: Tensor  # [B, 52]: the largest magnitude of each body's net contact force in the last 3 physics steps


class ReferenceData(HumanoidReference):
    """One motion and the indices derived from it, which are computed once and kept on the device."""

    def __init__(
        self, motion: Motion, trajectory: Trajectory, future_frame_count: int, future_dt: float, device: str = "cpu"
    ) -> None:
        super().__init__(trajectory, device)
        self.motion = motion.to(device)
        self.first_contact_frame = int(motion.contact[:, motion.active_hand_index].argmax())
        # These two are indexed by `HandRole`.
        self.hand_indices = (motion.active_hand_index, 1 - motion.active_hand_index)
        self.fingertip_indices = [self._get_fingertip_indices(SIDES[index]) for index in self.hand_indices]
        # Indices into a hand's 16 links.
        self.grasp_link_indices = torch.tensor(
            [HAND_LINKS["L"].index(f"L_{link}") for link in GRASP_LINKS], device=device
        )
        self.tracked_body_indices = self.get_body_indices(*TRACKED_BODIES)
        self.end_effector_indices = self.get_body_indices(*list_both_sides("Ankle", "Wrist"))
        self.undesired_contact_indices = self.get_body_indices(
            *(body for body in BODIES if body not in _CONTACT_ALLOWED_BODIES)
        )
        self.future_frame_offsets = round(future_dt * CONTROL_HZ) * torch.arange(future_frame_count, device=device)
        self.shape_code = compute_shape_code(motion.object_half_size).to(device)

    def get_grasp_forces(self, scene: SceneState, role: HandRole) -> Tensor:
        """Return the forces [B, 6, 3] that the `GRASP_LINKS` of the hand `role` exert on the object in `scene`."""
        return scene.hand_on_object[:, self.hand_indices[role], self.grasp_link_indices]

    def _get_fingertip_indices(self, side: str) -> Tensor:
        return self.get_body_indices(*(f"{side}_{link}" for link in FINGERTIP_LINKS))


@dataclass(frozen=True)
class StepState:
    """Every environment at one control step. `scene` is expected to match the reference at `frame`."""

    reference: ReferenceData
    scene: SceneState
    frame: Tensor  # [B]
    last_action: Tensor  # [B, 153], normalised
    # [B, 6]: column n is the largest force that n + 1 grasp links of the primary hand reached together in this episode.
    peak_grasp_forces: Tensor

    @cached_property
    def target(self) -> Trajectory:
        """The reference trajectory at `frame`."""
        return self.reference.trajectory.select_frames(self.frame)

    @cached_property
    def future_frames(self) -> Tensor:
        """[B, num_future_frames]: the observed reference frames, starting at `frame`."""
        return self.reference.clamp_frames(self.frame[:, None] + self.reference.future_frame_offsets)

    @cached_property
    def target_object_pos(self) -> Tensor:
        """[B, 3]: the object's reference position."""
        return self.reference.motion.object_pos[self.frame]

    @cached_property
    def target_object_rot(self) -> Tensor:
        """[B, 4]: the object's reference rotation."""
        return self.reference.motion.object_rot[self.frame]

    @cached_property
    def active_support(self) -> Tensor:
        """[B]: 0 for the source and 1 for the destination."""
        return self.reference.motion.active_support[self.frame]

    def get_fingertip_positions(self, role: HandRole) -> Tensor:
        """Return the world positions [B, 3, 3] of the thumb, index and middle fingertips of the hand `role`."""
        return self.scene.bodies.pos[:, self.reference.fingertip_indices[role]]

    def get_contact_label(self, role: HandRole) -> Tensor:
        """Return [B]: 1 where the hand `role` should touch the object, and otherwise 0."""
        return self.reference.motion.contact[self.frame, self.reference.hand_indices[role]]

    def get_grasp_forces(self, role: HandRole) -> Tensor:
        """Return the forces [B, 6, 3] that the `GRASP_LINKS` of the hand `role` exert on the object."""
        return self.reference.get_grasp_forces(self.scene, role)

    def compute_peak_grasp_forces(self, next_scene: SceneState) -> Tensor:
        """Return `peak_grasp_forces` after one more step, which ended in `next_scene`."""
        magnitudes = self.reference.get_grasp_forces(next_scene, HandRole.PRIMARY).norm(dim=-1)
        return torch.maximum(self.peak_grasp_forces, magnitudes.sort(descending=True).values)
