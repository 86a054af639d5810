"""Computes whole-body poses for hand trajectories by inverse kinematics, with fixed feet and a balanced body.

Every keyframe and constant describes the right side, and is mirrored for the left.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import mujoco
import numpy as np
import torch
from numpy.typing import NDArray

from controllers.rotations import wxyz_to_xyzw
from controllers.smplx import BODIES, BODY_DOFS, DOFS, FINGERS, SIDES, UPRIGHT_QUAT, get_part_name
from envs.common.body import BALL_JOINT_NQ, BALL_JOINT_NV, FREE_JOINT_NQ, FREE_JOINT_NV, ball_qpos_to_dof_pos
from envs.common.reference import Poses
from envs.common.skeleton import CONTROL_HZ

type FloatArray = NDArray[np.float64]
type Vector3 = tuple[float, float, float]

# The flexion of a finger's three joints in a closed hand, in radians.
_FINGER_FLEXION = (0.92, 0.74, 0.5)
_OPEN_THUMB_DIRECTION = (0.53, -1.0, -0.82)
_CLOSED_THUMB_DIRECTION = (-0.26, -1.0, -0.6)
# The rotation vector of each joint that is bent in the rest pose.
_REST_POSE = {
    "Hip": (-0.15, 0, 0),
    "Knee": (0.3, 0, 0),
    "Ankle": (-0.15, 0, 0),
    "Shoulder": (0, 0.2, 1.1),
    "Elbow": (0, 1.2, 0),
}
# The centre of mass is kept this many metres in front of the ankles.
_CENTRE_OF_MASS_OFFSET = 0.05
# The weight of each joint's distance from the rest pose, relative to the hand, foot and balance errors in m or rad.
_REST_WEIGHTS = {"Shoulder": 0.004, "Elbow": 0.004, "Wrist": 0.006, "Toe": 1.0, "Neck": 1.0, "Head": 1.0}
_DEFAULT_REST_WEIGHT = 0.025
_ROOT_REST_WEIGHT = 0.05
# The largest change of one DOF in one iteration, in m or rad.
_MAX_STEP = 0.3
_FIRST_FRAME_ITERATIONS = 30
_ITERATIONS_PER_FRAME = 2


class Keyframe(NamedTuple):
    """The pose of a right hand, at rest, at one time."""

    time: float  # s
    wrist_pos: Vector3  # m, in the world frame
    grip: float = 0.0  # 0 is open and 1 is closed
    rotvec: Vector3 = (0.0, 0.0, 0.0)  # in the world frame, from thumb up and fingers forward


class HandPose(NamedTuple):
    """The pose of a right hand in one frame, with the fields of `Keyframe`."""

    wrist_pos: FloatArray
    grip: float
    rotvec: FloatArray


class HandPath(NamedTuple):
    """The pose of a right hand in each frame, with the fields of `Keyframe`."""

    wrist_pos: FloatArray  # [T, 3]
    grip: FloatArray  # [T]
    rotvec: FloatArray  # [T, 3]

    def get_pose(self, frame: int) -> HandPose:
        """Return the pose in `frame`."""
        return HandPose(self.wrist_pos[frame], self.grip[frame], self.rotvec[frame])


REST_KEYFRAME = Keyframe(0.0, (0.20, -0.27, 1.10))
PALM_DOWN_ROTVEC = (-np.pi / 2, 0.0, 0.0)


def mirror_point(side: str, point: FloatArray | Vector3) -> FloatArray:
    """Return the world-frame `point` [..., 3] reflected in the XZ plane if `side` is "L", and otherwise unchanged."""
    return np.array(np.multiply(point, (1, -1 if side == "L" else 1, 1)), float)


def interpolate_keyframes(keyframes: Sequence[Keyframe], frame_count: int) -> HandPath:
    """Return `frame_count` frames at the control rate, with minimum jerk between consecutive `keyframes`."""
    values = np.array([[*keyframe.wrist_pos, keyframe.grip, *keyframe.rotvec] for keyframe in keyframes])
    values = np.concatenate([values, values[-1:]])
    frame_times = np.arange(frame_count) / CONTROL_HZ
    positions = np.interp(frame_times, [keyframe.time for keyframe in keyframes], np.arange(len(keyframes)))
    indices = positions.astype(int)
    fraction = (positions % 1)[:, None]
    difference = values[indices + 1] - values[indices]
    path = values[indices] + difference * fraction**3 * (10 - 15 * fraction + 6 * fraction**2)
    return HandPath(wrist_pos=path[:, :3], grip=path[:, 3], rotvec=path[:, 4:])


def solve_poses(model: mujoco.MjModel, keyframes_by_side: Mapping[str, Sequence[Keyframe]], frame_count: int) -> Poses:
    """Return `frame_count` poses in which each hand follows its keyframes. A hand without any stays at rest.

    `model` contains only the humanoid.
    """
    solver = _IkSolver(model)
    paths = {side: interpolate_keyframes(keyframes_by_side.get(side, [REST_KEYFRAME]), frame_count) for side in SIDES}
    solutions = []
    for frame in range(frame_count):
        hand_poses = {side: path.get_pose(frame) for side, path in paths.items()}
        for _ in range(_FIRST_FRAME_ITERATIONS if frame == 0 else _ITERATIONS_PER_FRAME):
            solver.run_iteration(hand_poses)
        solutions.append(solver.get_qpos())
    qpos = torch.tensor(np.array(solutions), dtype=torch.float32)
    dof_pos = ball_qpos_to_dof_pos(qpos[:, FREE_JOINT_NQ:])
    for side, path in paths.items():
        closed_dofs = _compute_finger_dofs(model, side, is_closed=True)
        open_dofs = _compute_finger_dofs(model, side, is_closed=False)
        dof_pos += torch.tensor(open_dofs + path.grip[:, None] * (closed_dofs - open_dofs), dtype=torch.float32)
    return Poses(qpos[:, :3], wxyz_to_xyzw(qpos[:, 3:FREE_JOINT_NQ]), dof_pos)


def _mirror_joint_rotvec(side: str, rotvec: FloatArray | Vector3) -> FloatArray:
    return np.array(np.multiply(rotvec, (1, -1, -1) if side == "L" else 1), float)


def _rotvec_to_wxyz(rotvec: FloatArray) -> FloatArray:
    quat = np.array([1.0, 0, 0, 0])
    mujoco.mju_quatIntegrate(quat, rotvec, 1)
    return quat


def _compute_finger_dofs(model: mujoco.MjModel, side: str, *, is_closed: bool) -> FloatArray:
    """Return all 153 DOFs, nonzero only for the hand on `side`. The thumb rotates to oppose the fingers."""
    rotvecs: dict[str, FloatArray | Vector3] = {}
    for finger in FINGERS[:-1]:
        for link_number, flexion in enumerate(_FINGER_FLEXION, 1):
            rotvecs[f"{finger}{link_number}"] = (0.0, 0.0, flexion if is_closed else 0.0)
    thumb_direction = model.body("R_Thumb2").pos + model.body("R_Thumb3").pos
    target_direction = np.array(_CLOSED_THUMB_DIRECTION if is_closed else _OPEN_THUMB_DIRECTION)
    axis = np.cross(thumb_direction, target_direction)
    angle = np.arctan2(np.linalg.norm(axis), thumb_direction @ target_direction)
    rotvecs["Thumb1"] = axis / np.linalg.norm(axis) * angle
    dofs = np.zeros(len(DOFS))
    for link, rotvec in rotvecs.items():
        first_dof = DOFS.index(f"{side}_{link}_x")
        dofs[first_dof : first_dof + 3] = _mirror_joint_rotvec(side, rotvec)
    return dofs


class _Objective(NamedTuple):
    """The weighted rows of one least-squares objective."""

    jacobian: FloatArray
    error: FloatArray


class _IkSolver:
    """Damped least squares, regularised towards the rest pose, so that a solution does not depend on earlier ones."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._data = mujoco.MjData(model)
        self._qpos_columns = list(range(FREE_JOINT_NQ))
        for body in BODIES[1:]:
            address = model.joint(body).qposadr[0]
            self._qpos_columns += range(address, address + BALL_JOINT_NQ)
        # The solver moves the root and every joint except the fingers.
        self._dof_columns = list(range(FREE_JOINT_NV))
        rest_weights = [_ROOT_REST_WEIGHT, _ROOT_REST_WEIGHT]
        for dof_index in BODY_DOFS[::3]:
            body = DOFS[dof_index].removesuffix("_x")
            address = model.joint(body).dofadr[0]
            self._dof_columns += range(address, address + BALL_JOINT_NV)
            rest_weights.append(_REST_WEIGHTS.get(get_part_name(body), _DEFAULT_REST_WEIGHT))
        self._damping = np.repeat(rest_weights, 3) ** 2
        self._set_rest_pose()
        self._rest_qpos = self._data.qpos.copy()
        ankles = [self._data.body(f"{side}_Ankle") for side in SIDES]
        self._ankle_poses = {ankle.name: (ankle.xpos.copy(), ankle.xquat.copy()) for ankle in ankles}
        self._target_com_xy = np.mean([ankle.xpos[:2] for ankle in ankles], 0) + np.array([_CENTRE_OF_MASS_OFFSET, 0])

    def get_qpos(self) -> FloatArray:
        """Return a copy of the current solution, with the joints in the controllers' order."""
        qpos: FloatArray = self._data.qpos[self._qpos_columns]
        return qpos

    def run_iteration(self, hand_poses: Mapping[str, HandPose]) -> None:
        """Take one step towards `hand_poses`, which is keyed by side."""
        model, data = self._model, self._data
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        objectives = [self._build_balance_objective()]
        for ankle, (pos, quat) in self._ankle_poses.items():
            objectives.append(self._build_pose_objective(ankle, pos, quat, weight=3))
        for side, hand_pose in hand_poses.items():
            objectives.append(self._build_hand_objective(side, hand_pose))
        jacobian = np.concatenate([objective.jacobian for objective in objectives])[:, self._dof_columns]
        error = np.concatenate([objective.error for objective in objectives])
        rest_error = np.zeros(model.nv)
        mujoco.mj_differentiatePos(model, rest_error, 1, data.qpos, self._rest_qpos)
        hessian = jacobian.T @ jacobian + np.diag(self._damping)
        delta = np.linalg.solve(hessian, jacobian.T @ error + self._damping * rest_error[self._dof_columns])
        step = np.zeros(model.nv)
        step[self._dof_columns] = delta * min(1, _MAX_STEP / (abs(delta).max() + 1e-12))
        mujoco.mj_integratePos(model, data.qpos, step, 1)

    def _set_rest_pose(self) -> None:
        self._data.qpos[:FREE_JOINT_NQ] = [0, 0, 0, *UPRIGHT_QUAT]
        for side in SIDES:
            for part, rotvec in _REST_POSE.items():
                self._data.joint(f"{side}_{part}").qpos = _rotvec_to_wxyz(_mirror_joint_rotvec(side, rotvec))
        mujoco.mj_kinematics(self._model, self._data)
        self._data.qpos[2] -= self._compute_min_height()
        mujoco.mj_kinematics(self._model, self._data)

    def _compute_min_height(self) -> float:
        """Return the height of the lowest corner of the bounding boxes of the humanoid's geoms."""
        centres = self._model.geom_aabb[:, :3]
        half_sizes = self._model.geom_aabb[:, 3:]
        local_up = self._data.geom_xmat[:, 6:]
        heights = self._data.geom_xpos[:, 2] + (local_up * centres).sum(1) - (abs(local_up) * half_sizes).sum(1)
        return float(heights[self._model.geom_bodyid > 0].min())

    def _build_balance_objective(self) -> _Objective:
        root_id = self._model.body(BODIES[0]).id
        jacobian = np.zeros((3, self._model.nv))
        mujoco.mj_jacSubtreeCom(self._model, self._data, jacobian, root_id)
        return _Objective(jacobian[:2], self._target_com_xy - self._data.subtree_com[root_id, :2])

    def _build_hand_objective(self, side: str, pose: HandPose) -> _Objective:
        thumb_up_quat = np.array([0.0, 0, 0, 1] if side == "R" else [1.0, 0, 0, 0])
        rotvec = pose.rotvec * ((-1, 1, -1) if side == "L" else 1)
        quat = np.zeros(4)
        mujoco.mju_mulQuat(quat, _rotvec_to_wxyz(rotvec), thumb_up_quat)
        return self._build_pose_objective(f"{side}_Wrist", mirror_point(side, pose.wrist_pos), quat, weight=1)

    def _build_pose_objective(self, body_name: str, pos: FloatArray, quat: FloatArray, weight: float) -> _Objective:
        body = self._data.body(body_name)
        jacobian = np.zeros((6, self._model.nv))
        mujoco.mj_jacBody(self._model, self._data, jacobian[:3], jacobian[3:], body.id)
        local_rot_error = np.zeros(3)
        mujoco.mju_subQuat(local_rot_error, quat, body.xquat)
        error = np.concatenate([pos - body.xpos, body.xmat.reshape(3, 3) @ local_rot_error])
        return _Objective(weight * jacobian, weight * error)
