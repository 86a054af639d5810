"""The SMPL-X humanoid of PHC-X and PULSE-X: 52 bodies, 153 DOFs, and the mapping from actions to actuator targets.

The world frame is Z-up, and body frames are Y-up (+X left, +Z forward). A body's three DOFs are its rotation vector
relative to its parent, not Euler angles.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

SIDES = ("L", "R")
FINGERS = ("Index", "Middle", "Pinky", "Ring", "Thumb")


def get_part_name(body: str) -> str:
    """Return the name of `body` without its side and link number: "Index" for "L_Index2"."""
    return body.rpartition("_")[2].rstrip("123")


def list_both_sides(*parts: str) -> tuple[str, ...]:
    """Return the body names of `parts` on the left side, then on the right side."""
    return tuple(f"{side}_{part}" for side in SIDES for part in parts)


def _build_parent_map() -> dict[str, str | None]:
    chains = []
    for side in SIDES:
        chains.append(["Pelvis", f"{side}_Hip", f"{side}_Knee", f"{side}_Ankle", f"{side}_Toe"])
    chains.append(["Pelvis", "Torso", "Spine", "Chest", "Neck", "Head"])
    for side in SIDES:
        chains.append(["Chest", f"{side}_Thorax", f"{side}_Shoulder", f"{side}_Elbow", f"{side}_Wrist"])
        for finger in FINGERS:
            chains.append([f"{side}_Wrist", f"{side}_{finger}1", f"{side}_{finger}2", f"{side}_{finger}3"])
    parents: dict[str, str | None] = {"Pelvis": None}
    for chain in chains:
        for parent, child in pairwise(chain):
            parents[child] = parent
    return parents


# The order of `BODIES` and `DOFS` is the controllers' order.
PARENTS = _build_parent_map()
BODIES = tuple(PARENTS)
DOFS = tuple(f"{body}_{axis}" for body in BODIES[1:] for axis in "xyz")
# The wrist, then 15 finger links.
HAND_LINKS = {side: BODIES[BODIES.index(f"{side}_Wrist") :][:16] for side in SIDES}
ALL_HAND_LINKS = (*HAND_LINKS["L"], *HAND_LINKS["R"])
# Indices into `DOFS`.
HAND_DOFS = tuple(index for index, dof in enumerate(DOFS) if get_part_name(dof[:-2]) in FINGERS)
BODY_DOFS = tuple(index for index in range(len(DOFS)) if index not in HAND_DOFS)
# The root rotation of a humanoid that stands facing world +X. It is the same in xyzw and in wxyz order.
UPRIGHT_QUAT = (0.5, 0.5, 0.5, 0.5)

# The knees bend about X, but their twist axis Y has the wider range: the released weights were trained that way.
ACTION_SCALE = tuple(5.0 if dof.endswith("Knee_y") else math.pi for dof in DOFS)
ACTION_OFFSET = (0.0,) * len(DOFS)


def compute_permutation(source: Sequence[str], target: Sequence[str]) -> Tensor:
    """Return the indices for which `values[..., indices]` reorders values from the order `source` to `target`.

    Raise `ValueError` if a name is repeated, or is in only one of the two.
    """
    repeated: set[str] = set()
    for names in (source, target):
        repeated.update(name for name, count in Counter(names).items() if count > 1)
    mismatches = {"missing": set(source) - set(target), "unknown": set(target) - set(source), "repeated": repeated}
    details = [f"{kind}: {', '.join(sorted(names)[:6])}" for kind, names in mismatches.items() if names]
    if details:
        raise ValueError(f"target is not a permutation of source ({'; '.join(details)})")
    source_indices = {name: index for index, name in enumerate(source)}
    return torch.tensor([source_indices[name] for name in target])


class Actuation(nn.Module):
    """Maps a normalised action to actuator targets. No other code applies the action's scale and offset."""

    order: Tensor
    scale: Tensor
    offset: Tensor

    def __init__(self, simulator_dofs: Sequence[str], clip: float) -> None:
        """Raise `ValueError` if `simulator_dofs` is not a permutation of `DOFS`."""
        super().__init__()
        self.clip = clip
        self.register_buffer("order", compute_permutation(DOFS, simulator_dofs))
        self.register_buffer("scale", torch.tensor(ACTION_SCALE)[self.order])
        self.register_buffer("offset", torch.tensor(ACTION_OFFSET)[self.order])

    def forward(self, action: Tensor) -> Tensor:
        """Return the targets [B, 153] in radians and in the simulator's order, for `action` clipped to ±`clip`."""
        return self.offset + self.scale * action.clamp(-self.clip, self.clip)[..., self.order]
