"""The final action: a = clip(clip(a_base) + s·M·Δa), with the scale s, the DOF mask M and the residual Δa."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from controllers.phcx import ACTION_CLIP
from controllers.smplx import DOFS, HAND_LINKS, SIDES
from envs.articulation.config import ActionConfig, ActionMask


def get_masked_dofs(mask: ActionMask, contact_sides: Sequence[str]) -> list[int]:
    """Return the indices of the DOFs in `mask`.

    "matched_restricted" is the thorax, arm and hand on each of `contact_sides`, and "both_arms" is those on both sides.
    """
    if mask == "fullbody":
        return list(range(len(DOFS)))
    sides = SIDES if mask == "both_arms" else contact_sides
    dof_indices: list[int] = []
    for side in sides:
        first_index = DOFS.index(f"{side}_Thorax_x")
        last_index = DOFS.index(f"{HAND_LINKS[side][-1]}_z")
        dof_indices += range(first_index, last_index + 1)
    return dof_indices


class MaskedResidual:
    """A residual with one value per DOF in the mask. An output with no effect would only add noise to PPO's ratio."""

    def __init__(self, config: ActionConfig, contact_sides: Sequence[str], device: str) -> None:
        self.scale = config.scale
        self.dof_indices = torch.tensor(get_masked_dofs(config.mask, contact_sides), device=device)

    def apply(self, base_action: Tensor, residual: Tensor) -> Tensor:
        """Return the final action [B, 153] for `base_action` [B, 153] and `residual` [B, len(dof_indices)]."""
        clipped_action = base_action.clamp(-ACTION_CLIP, ACTION_CLIP)
        return clipped_action.index_add(1, self.dof_indices, self.scale * residual).clamp(-ACTION_CLIP, ACTION_CLIP)
