"""The motion file of a pick-and-place task: the humanoid's poses, the object's path, contact labels and supports."""

from __future__ import annotations

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from controllers.rotations import invert_quat, multiply_quats, quat_to_rotvec, rotvec_to_quat
from controllers.smplx import DOFS, SIDES
from envs.common.npz_files import (
    MAX_FRAMES,
    MIN_FRAMES,
    NPZ_ERRORS,
    Arrays,
    check_positive,
    check_unit_quats,
    convert_array,
    count_rows,
    read_arrays,
    read_fps,
)
from envs.common.reference import Poses
from envs.common.skeleton import CONTROL_HZ
from ledger.errors import BadInput, Diagnostic

SIDE_BY_HAND = {"left": "L", "right": "R"}
# The shape of one row of each array that has a row per frame.
_FRAME_SHAPES: dict[str, tuple[int, ...]] = {
    "root_pos": (3,),
    "root_rot": (4,),
    "dof_pos": (len(DOFS),),
    "object_pos": (3,),
    "object_rot": (4,),
    "contact_centre": (2, 3),
    "contact": (2,),
    "active_support": (),
}
_STATIC_SHAPES = {"object_half_size": (3,), "support_pos": (2, 3), "support_rot": (2, 4), "support_half_size": (2, 3)}
_LABEL_ARRAYS = ("contact", "active_support")
_QUAT_ARRAYS = ("root_rot", "object_rot", "support_rot")
_SIZE_ARRAYS = ("object_half_size", "support_half_size")


@dataclass(frozen=True)
class Motion:
    """A motion at the control rate, in metres in the world frame, with xyzw quaternions.

    Hands are ordered left, right. Supports are ordered source, destination.
    """

    active_hand: str  # "left" or "right"
    root_pos: Tensor  # [T, 3]
    root_rot: Tensor  # [T, 4]
    dof_pos: Tensor  # [T, 153]
    object_pos: Tensor  # [T, 3]
    object_rot: Tensor  # [T, 4]
    contact: Tensor  # [T, hand]: 1 while the hand should touch the object
    contact_centre: Tensor  # [T, hand, 3]: the contact point, in the object's frame
    active_support: Tensor  # [T]: a support index
    object_half_size: Tensor  # [3]
    support_pos: Tensor  # [support, 3]
    support_rot: Tensor  # [support, 4]
    support_half_size: Tensor  # [support, 3]

    @property
    def poses(self) -> Poses:
        """The humanoid's part of the motion."""
        return Poses(self.root_pos, self.root_rot, self.dof_pos)

    @property
    def active_hand_index(self) -> int:
        """0 if `active_hand` is the left hand, and 1 if it is the right."""
        return SIDES.index(SIDE_BY_HAND[self.active_hand])

    def to(self, device: str) -> Motion:
        """Return the motion on `device`."""
        return Motion(self.active_hand, *(getattr(self, field.name).to(device) for field in fields(self)[1:]))

    def save(self, path: Path) -> None:
        """Write the motion to `path` in the format that `load_motion` reads."""
        arrays: dict[str, Any] = {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}
        np.savez_compressed(path, fps=CONTROL_HZ, **arrays)


def load_motion(path: Path) -> Motion:
    """Return the motion in `path`, resampled to the control rate. Raise `BadInput` if any array is not valid."""
    try:
        return _parse_motion(read_arrays(path, ("fps", "active_hand", *_FRAME_SHAPES, *_STATIC_SHAPES)))
    except NPZ_ERRORS as error:
        raise BadInput(Diagnostic(f"{path} is not a valid motion file", str(error), "see docs/humanoid.md")) from error


def _parse_motion(arrays: Arrays) -> Motion:
    active_hand = str(arrays["active_hand"].astype(str)).lower()
    if active_hand not in SIDE_BY_HAND:
        raise ValueError(f"active_hand is '{active_hand}', not 'left' or 'right'")
    tensors = _convert_arrays(arrays)
    motion = Motion(active_hand, **tensors | _resample_frames(tensors, read_fps(arrays)))
    if not motion.contact[:, motion.active_hand_index].any():
        raise ValueError(f"active_hand is '{active_hand}', but contact is 0 for that hand in every frame")
    return motion


def _convert_arrays(arrays: Arrays) -> dict[str, Tensor]:
    frame_count = count_rows(arrays["root_pos"])
    shapes = {name: (frame_count, *row_shape) for name, row_shape in _FRAME_SHAPES.items()} | _STATIC_SHAPES
    tensors = {name: convert_array(arrays, name, shape) for name, shape in shapes.items()}
    for name in _QUAT_ARRAYS:
        check_unit_quats(name, tensors[name])
    for name in _SIZE_ARRAYS:
        check_positive(name, tensors[name])
    for name in _LABEL_ARRAYS:
        if ((tensors[name] != 0) & (tensors[name] != 1)).any():
            raise ValueError(f"{name} may contain only 0 and 1")
        tensors[name] = tensors[name].long()
    return tensors


def _resample_frames(tensors: dict[str, Tensor], fps: float) -> dict[str, Tensor]:
    """Return the per-frame arrays among `tensors`, converted from `fps` to the control rate."""
    frame_count = int((len(tensors["root_pos"]) - 1) * CONTROL_HZ / fps + 1e-6) + 1
    if not MIN_FRAMES <= frame_count <= MAX_FRAMES:
        raise ValueError(f"it has {frame_count} frames at {CONTROL_HZ} fps, expected {MIN_FRAMES} to {MAX_FRAMES}")
    if fps == CONTROL_HZ:
        return {name: tensors[name] for name in _FRAME_SHAPES}
    source_frames = torch.arange(frame_count, dtype=torch.float64) * fps / CONTROL_HZ
    nearest_frames = source_frames.round().long()
    resampled = {name: tensors[name][nearest_frames] for name in (*_LABEL_ARRAYS, "contact_centre")}
    for name in ("root_pos", "object_pos"):
        start, end, fraction = _get_adjacent_frames(tensors[name], source_frames)
        resampled[name] = start.lerp(end, fraction)
    for name in ("root_rot", "object_rot"):
        resampled[name] = _interpolate_quats(tensors[name], source_frames)
    joint_quats = rotvec_to_quat(torch.unflatten(tensors["dof_pos"], 1, (-1, 3)))
    resampled["dof_pos"] = quat_to_rotvec(_interpolate_quats(joint_quats, source_frames)).flatten(1)
    return resampled


def _get_adjacent_frames(values: Tensor, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rows of `values` before and after each of the fractional `frames`, and the fraction between them."""
    previous_frames = frames.long().clamp(max=len(values) - 2)
    broadcast_shape = (-1,) + (1,) * (values.ndim - 1)
    fraction = (frames - previous_frames).float().view(broadcast_shape)
    return values[previous_frames], values[previous_frames + 1], fraction


def _interpolate_quats(quats: Tensor, frames: Tensor) -> Tensor:
    """Return `quats` at the fractional `frames`, by spherical interpolation along the shorter arc."""
    start, end, fraction = _get_adjacent_frames(quats, frames)
    rotvec = quat_to_rotvec(multiply_quats(invert_quat(start), end))
    return multiply_quats(start, rotvec_to_quat(fraction * rotvec))
