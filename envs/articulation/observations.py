"""The observation groups of the observation ladder."""

from __future__ import annotations

import torch
from torch import Tensor

from envs.articulation.reference_data import ReferenceData
from envs.articulation.state import StepState, group_by_finger

# The groups that the conditions O1 to O4 add, in order, to O0's "proprioception".
OPTIONAL_GROUPS = ("joints", "regions", "forces", "preview")
# In newtons. The clip keeps an impact on the handle from producing an extreme input.
_FORCE_CLIP = 100.0


def compute_observation_groups(state: StepState, base_action: Tensor, preview_offsets: Tensor) -> dict[str, Tensor]:
    """Return each group as [B, dim]. "joints" and "preview" are empty for a rigid object.

    `preview_offsets` are the future frames of "preview", relative to the current one.
    """
    reference, scene = state.reference, state.scene
    joint_state = [
        _normalise_q(reference, scene.q),
        scene.qvel / reference.joint_ranges,
        _normalise_q(reference, reference.q[state.frame]),
    ]
    pair_force = scene.contacts.pair_force
    palm_and_finger_forces = torch.cat([pair_force[:, :, :1], group_by_finger(pair_force).sum(3)], 2)
    preview_frames = reference.clamp_frames(state.frame[:, None] + preview_offsets)
    return {
        "proprioception": torch.cat([scene.dof_pos, scene.dof_vel, base_action], 1),
        "joints": torch.cat(joint_state, 1),
        "regions": state.rotate_to_heading(state.fingertip_to_region),
        "forces": state.rotate_to_heading(palm_and_finger_forces).clamp(-_FORCE_CLIP, _FORCE_CLIP),
        "preview": _normalise_q(reference, reference.q[preview_frames]).flatten(1),
    }


def _normalise_q(reference: ReferenceData, q: Tensor) -> Tensor:
    """Map each joint's range to [-1, 1]."""
    return torch.div(2 * (q - reference.lower_limits), reference.joint_ranges) - 1
