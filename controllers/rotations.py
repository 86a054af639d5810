"""Operations on unit quaternions [..., 4], in xyzw order, that rotate from the body frame to the world frame.

Leading dimensions broadcast. A quaternion and its negation give the same rotation in every result.
"""

from __future__ import annotations

import torch
from torch import Tensor


def multiply_quats(left: Tensor, right: Tensor) -> Tensor:
    """Return the Hamilton product: the rotation `right` followed by the rotation `left`."""
    left, right = torch.broadcast_tensors(left, right)  # type: ignore[no-untyped-call]
    left_xyz, left_w = left[..., :3], left[..., 3:]
    right_xyz, right_w = right[..., :3], right[..., 3:]
    xyz = left_w * right_xyz + right_w * left_xyz + torch.cross(left_xyz, right_xyz, dim=-1)
    w = left_w * right_w - (left_xyz * right_xyz).sum(-1, keepdim=True)
    return torch.cat([xyz, w], -1)


def invert_quat(quat: Tensor) -> Tensor:
    """Return the inverse rotation of `quat`."""
    return torch.cat([-quat[..., :3], quat[..., 3:]], -1)


def rotate_vector(quat: Tensor, vector: Tensor) -> Tensor:
    """Return `vector` [..., 3] rotated by `quat`."""
    xyz, vector = torch.broadcast_tensors(quat[..., :3], vector)  # type: ignore[no-untyped-call]
    double_cross = 2 * torch.cross(xyz, vector, dim=-1)
    return vector + quat[..., 3:] * double_cross + torch.cross(xyz, double_cross, dim=-1)


def rotate_axis(quat: Tensor, axis: int) -> Tensor:
    """Return the unit vector along `axis` (0, 1 or 2) rotated by `quat`: that column of the rotation matrix."""
    # This is the formula of the first column. A cyclic shift of the components gives the other two.
    x, y, z = (quat[..., (axis + shift) % 3] for shift in range(3))
    w = quat[..., 3]
    entries = [1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)]
    return torch.stack([entries[(row - axis) % 3] for row in range(3)], -1)


def compute_angle_between(first: Tensor, second: Tensor) -> Tensor:
    """Return the angle between the rotations `first` and `second`, in radians in [0, π]."""
    difference = multiply_quats(first, invert_quat(second))
    angle: Tensor = 2 * torch.atan2(difference[..., :3].norm(dim=-1), difference[..., 3].abs())
    return angle


def rotvec_to_quat(rotvec: Tensor) -> Tensor:
    """Return the quaternion of the rotation vector `rotvec` [..., 3], whose length is the angle in radians."""
    half_angle = rotvec.norm(dim=-1, keepdim=True) / 2
    return torch.cat([rotvec * torch.sinc(half_angle / torch.pi) / 2, half_angle.cos()], -1)


def quat_to_rotvec(quat: Tensor) -> Tensor:
    """Return the rotation vector [..., 3] of `quat`, with an angle of at most π."""
    quat = torch.where(quat[..., 3:] < 0, -quat, quat)
    half_angle = torch.atan2(quat[..., :3].norm(dim=-1, keepdim=True), quat[..., 3:])
    return 2 * quat[..., :3] / torch.sinc(half_angle / torch.pi)


def wxyz_to_xyzw(quat: Tensor) -> Tensor:
    """Return `quat`, given in MuJoCo's order, in this module's order."""
    return quat.roll(-1, -1)


def xyzw_to_wxyz(quat: Tensor) -> Tensor:
    """Return `quat` in MuJoCo's order."""
    return quat.roll(1, -1)
