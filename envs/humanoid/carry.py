"""The built-in reference motion: one hand picks a box from a shelf, carries it, and places it on a higher shelf."""

from __future__ import annotations

import mujoco
import numpy as np
import torch
from torch import Tensor

from controllers.smplx import SIDES
from envs.common.gestures import (
    PALM_DOWN_ROTVEC,
    REST_KEYFRAME,
    Keyframe,
    Vector3,
    interpolate_keyframes,
    mirror_point,
    solve_poses,
)
from envs.common.skeleton import CONTROL_HZ
from envs.humanoid.motion import SIDE_BY_HAND, Motion

FRAME_COUNT = 240
# The centre of the box before and after the motion, for the right hand, in metres in the world frame.
SOURCE_POS = (0.44, -0.26, 0.96)
DESTINATION_POS = (0.44, -0.04, 1.00)
_BOX_HALF_SIZE = (0.025, 0.04, 0.03)
_SHELF_HALF_SIZE = (0.10, 0.10, 0.02)
# The vector from the wrist to the centre of the grasped box.
_GRASP_OFFSET = (0.085, 0.005, -0.071)
# In seconds.
_CONTACT_START_TIME = 1.3
_GRASP_TIME = 1.5
_LIFT_END_TIME = 2.0
_CARRY_END_TIME = 2.8
_RELEASE_TIME = 3.4
_CONTACT_END_TIME = 3.6


def build_carry_keyframes(source: Vector3 = SOURCE_POS, destination: Vector3 = DESTINATION_POS) -> list[Keyframe]:
    """Return the keyframes of a right hand that moves the centre of the box from `source` to `destination`."""
    carry_height = max(source[2], destination[2]) + 0.08
    return [
        REST_KEYFRAME,
        _build_keyframe(0.6, source, clearance=0.08),
        _build_keyframe(1.1, source),
        _build_keyframe(_GRASP_TIME, source, grip=1),
        _build_keyframe(_LIFT_END_TIME, source, clearance=carry_height - source[2], grip=1),
        _build_keyframe(_CARRY_END_TIME, destination, clearance=carry_height - destination[2], grip=1),
        _build_keyframe(3.3, destination, grip=1),
        _build_keyframe(_RELEASE_TIME, destination, grip=1),
        _build_keyframe(3.8, destination),
        _build_keyframe(4.3, destination, clearance=0.1),
    ]


def build_carry_motion(model: mujoco.MjModel, active_hand: str) -> Motion:
    """Return the motion for `active_hand`, "left" or "right". `model` contains only the humanoid."""
    side = SIDE_BY_HAND[active_hand]
    keyframes = build_carry_keyframes()
    grasp_keyframes = [keyframe for keyframe in keyframes if _GRASP_TIME <= keyframe.time <= _RELEASE_TIME]
    box_path = interpolate_keyframes(grasp_keyframes, FRAME_COUNT).wrist_pos + _GRASP_OFFSET
    shelf_positions = np.array([SOURCE_POS, DESTINATION_POS]) - (0, 0, _BOX_HALF_SIZE[2] + _SHELF_HALF_SIZE[2])
    times = torch.arange(FRAME_COUNT) / CONTROL_HZ
    contact = torch.zeros(FRAME_COUNT, len(SIDES), dtype=torch.long)
    contact[:, SIDES.index(side)] = (times >= _CONTACT_START_TIME) & (times < _CONTACT_END_TIME)
    identity_quat = torch.tensor([0.0, 0, 0, 1])
    return Motion(
        active_hand,
        *solve_poses(model, {side: keyframes}, FRAME_COUNT),
        object_pos=_to_float_tensor(mirror_point(side, box_path)),
        object_rot=identity_quat.repeat(FRAME_COUNT, 1),
        contact=contact,
        contact_centre=torch.zeros(FRAME_COUNT, len(SIDES), 3),
        active_support=(times >= (_LIFT_END_TIME + _CARRY_END_TIME) / 2).long(),
        object_half_size=_to_float_tensor(_BOX_HALF_SIZE),
        support_pos=_to_float_tensor(mirror_point(side, shelf_positions)),
        support_rot=identity_quat.repeat(2, 1),
        support_half_size=_to_float_tensor([_SHELF_HALF_SIZE] * 2),
    )


def _build_keyframe(time: float, box_pos: Vector3, clearance: float = 0, grip: float = 0) -> Keyframe:
    """Return a palm-down keyframe `clearance` metres above the pose that grasps a box at `box_pos`."""
    x, y, z = np.array(box_pos) - _GRASP_OFFSET
    return Keyframe(time, (x, y, z + clearance), grip, PALM_DOWN_ROTVEC)


def _to_float_tensor(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
