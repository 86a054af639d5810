"""The reference file: the humanoid's poses, the object's joints, contact regions on its links, and contact labels."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from controllers.smplx import DOFS, FINGERS, SIDES
from envs.common.npz_files import (
    MAX_FRAMES,
    MIN_FRAMES,
    NPZ_ERRORS,
    Arrays,
    check_unit_quats,
    convert_array,
    count_rows,
    read_arrays,
    read_fps,
)
from envs.common.reference import Poses
from envs.common.skeleton import CONTROL_HZ
from ledger.errors import BadInput, Diagnostic

MAX_POINTS = 4096
_STRING_ARRAYS = ("joint_names", "point_link_names", "contact_link_names")


class Demonstration(NamedTuple):
    """The content of a reference file, at the control rate. Hands are ordered left, right."""

    root_pos: Tensor  # [T, 3], m in the world frame
    root_rot: Tensor  # [T, 4], xyzw
    dof_pos: Tensor  # [T, 153]
    joint_names: list[str]  # [K]
    object_q: Tensor  # [T, K], rad or m
    points: Tensor  # [point, 3]: the points of all regions, each in the frame of its link
    point_link_names: list[str]  # [point]
    contact_link_names: list[list[str]]  # [T, hand]: the link that the hand should grasp, or ""
    contact_fingers: Tensor  # [T, hand, finger]: 1 for each finger that should touch that link

    @property
    def poses(self) -> Poses:
        """The humanoid's part of the demonstration."""
        return Poses(self.root_pos, self.root_rot, self.dof_pos)

    @property
    def link_names(self) -> list[str]:
        """The L links that have a contact region."""
        return list(dict.fromkeys(self.point_link_names))

    def save(self, path: Path) -> None:
        """Write the demonstration to `path` in the format that `load_demonstration` reads."""
        arrays: dict[str, Any] = {}
        for name, value in self._asdict().items():
            arrays[name] = np.asarray(value, dtype=str if name in _STRING_ARRAYS else None)
        # With a file object, NumPy does not append ".npz" to the name.
        with path.open("wb") as file:
            np.savez_compressed(file, fps=CONTROL_HZ, **arrays)


def load_demonstration(path: Path) -> Demonstration:
    """Return the demonstration in `path`. Raise `BadInput` if any array is not valid."""
    try:
        return _parse_demonstration(read_arrays(path, ("fps", *Demonstration._fields)))
    except NPZ_ERRORS as error:
        message = f"{path} is not a valid reference file"
        raise BadInput(Diagnostic(message, str(error), "see docs/articulation.md")) from error


def _parse_demonstration(arrays: Arrays) -> Demonstration:
    fps = read_fps(arrays)
    if fps != CONTROL_HZ:
        raise ValueError(f"fps is {fps:g}, but the task runs at {CONTROL_HZ} Hz")
    frame_count = count_rows(arrays["root_pos"])
    joint_count = count_rows(arrays["joint_names"])
    point_count = count_rows(arrays["points"])
    if not MIN_FRAMES <= frame_count <= MAX_FRAMES:
        raise ValueError(f"it has {frame_count} frames, expected {MIN_FRAMES} to {MAX_FRAMES}")
    if not 1 <= point_count <= MAX_POINTS:
        raise ValueError(f"it has {point_count} points, expected 1 to {MAX_POINTS}")
    demonstration = Demonstration(
        root_pos=convert_array(arrays, "root_pos", (frame_count, 3)),
        root_rot=convert_array(arrays, "root_rot", (frame_count, 4)),
        dof_pos=convert_array(arrays, "dof_pos", (frame_count, len(DOFS))),
        joint_names=_convert_strings(arrays, "joint_names", (joint_count,)),
        object_q=convert_array(arrays, "object_q", (frame_count, joint_count)),
        points=convert_array(arrays, "points", (point_count, 3)),
        point_link_names=_convert_strings(arrays, "point_link_names", (point_count,)),
        contact_link_names=_convert_strings(arrays, "contact_link_names", (frame_count, len(SIDES))),
        contact_fingers=convert_array(arrays, "contact_fingers", (frame_count, len(SIDES), len(FINGERS))),
    )
    check_unit_quats("root_rot", demonstration.root_rot)
    _check_contact_labels(demonstration)
    return demonstration


def _convert_strings(arrays: Arrays, name: str, shape: tuple[int, ...]) -> Any:
    """Return `arrays[name]` as nested lists of `str`. An empty array may have any dtype."""
    array = arrays[name]
    if array.shape != shape or (array.size and array.dtype.kind not in "US"):
        raise ValueError(f"{name} is not an array of strings of shape {list(shape)}")
    return array.astype(str).tolist()


def _check_contact_labels(demonstration: Demonstration) -> None:
    contact_links = np.array(demonstration.contact_link_names)
    if unknown_links := set(contact_links.flat) - {"", *demonstration.point_link_names}:
        raise ValueError(f"contact_link_names contains '{min(unknown_links)}', which is not in point_link_names")
    fingers = demonstration.contact_fingers.numpy()
    has_link = contact_links != ""
    if not np.isin(fingers, (0, 1)).all():
        raise ValueError("contact_fingers may contain only 0 and 1")
    if not has_link.any():
        raise ValueError("contact_link_names names no link in any frame")
    if (fingers.any(-1) != has_link).any():
        raise ValueError("contact_fingers must contain a 1 for exactly the hands that have a contact_link_names entry")
