"""Precomputes, in plain MuJoCo, the start states that have no closed form.

A start state is a row of 19 values: the trunk's height, its quaternion, and the 14 servo angles.
"""

import itertools
from pathlib import Path

import numpy as np

from envs.roller import robot
from envs.roller.mujoco_robot import TRUNK_PITCHES, FloatArray, MujocoRobot, make_floor_scene, make_trunk_quat

CROUCH_CLEARANCE_M = 0.002
# The maximum distance of the centre of mass ahead of the front wheels.
MAX_CROUCH_OVERHANG_M = 0.05

DROP_HEIGHTS_M = (0.002, 0.01, 0.03)
SPINE_ROLL_COUNT = 7


def sample_crouch_states(model_path: Path | None, count: int = 8192) -> FloatArray:
    """Return start states [count, 19] between lying face down and standing, with mirrored legs.

    No state has a contact, and the centre of mass is above or just ahead of the wheels. The seed is fixed.
    """
    mujoco_robot = MujocoRobot(make_floor_scene(model_path))
    rng = np.random.default_rng(0)
    states: list[FloatArray] = []
    while len(states) < count:
        trunk_pitch = rng.uniform(0, np.radians(85))
        servo_angles = _sample_crouch_angles(trunk_pitch, rng)
        mujoco_robot.reset(make_trunk_quat(trunk_pitch), servo_angles, CROUCH_CLEARANCE_M)
        wheel_x = mujoco_robot.get_joint_anchors(robot.WHEEL_JOINTS)[:, 0]
        com_x = mujoco_robot.data.body(robot.TRUNK_BODY).subtree_com[0]
        is_supported = wheel_x.min() <= com_x <= wheel_x.max() + MAX_CROUCH_OVERHANG_M
        if is_supported and mujoco_robot.data.ncon == 0:
            states.append(_get_start_state(mujoco_robot))
    return np.array(states)


def simulate_resting_states(model_path: Path | None, pose: str, max_spine_roll: float = 0.0) -> FloatArray:
    """Return the start states [N, 19] in which the robot comes to rest after a drop in the lying pose `pose`.

    It is dropped from each of `DROP_HEIGHTS_M` at spine rolls up to ±`max_spine_roll`, and applies the zero action.
    """
    mujoco_robot = MujocoRobot(make_floor_scene(model_path))
    spine_rolls = np.unique(np.linspace(-max_spine_roll, max_spine_roll, SPINE_ROLL_COUNT))
    states = []
    for spine_roll, drop_height_m in itertools.product(spine_rolls, DROP_HEIGHTS_M):
        mujoco_robot.reset(make_trunk_quat(TRUNK_PITCHES[pose], spine_roll), clearance_m=drop_height_m)
        mujoco_robot.settle_at_home_pose()
        # The reset removes the contacts' penetration of the floor.
        mujoco_robot.reset(mujoco_robot.data.qpos[3:7].copy(), mujoco_robot.servo_angles)
        states.append(_get_start_state(mujoco_robot))
    return np.array(states)


def _sample_crouch_angles(trunk_pitch: float, rng: np.random.Generator) -> FloatArray:
    hip_pitch = rng.uniform(-1.5, -0.46)
    knee = rng.uniform(0, 1.5)
    # The skates are level or tilted forwards.
    skate_pitch = 0.75 * rng.uniform() ** 2
    ankle = np.clip(skate_pitch - (trunk_pitch + hip_pitch - knee), -1.5, 1.5)

    angles = dict(robot.HOME_POSE)
    angles["neck_pitch"] = rng.uniform(-1.5, 0.35)
    angles["head_pitch"] = rng.uniform(-0.5, 0.6)
    for joint, angle in (("hip_pitch", hip_pitch), ("knee", knee), ("ankle", ankle)):
        angles[f"left_{joint}"] = angle
        angles[f"right_{joint}"] = -angle
    return np.array(list(angles.values()))


def _get_start_state(mujoco_robot: MujocoRobot) -> FloatArray:
    return np.concatenate([mujoco_robot.data.qpos[2:7], mujoco_robot.servo_angles])
