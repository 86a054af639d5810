"""Simulates one robot on a floor in plain MuJoCo, with the servo model at its nominal parameters."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import mujoco
import numpy as np
from bam.model import load_model
from bam.mujoco import MujocoController
from numpy.typing import ArrayLike, NDArray

from envs.roller import robot
from envs.roller.success import SETTLE_STEPS

type FloatArray = NDArray[np.float64]

HOME_ANGLES = np.array(list(robot.HOME_POSE.values()))
TRUNK_PITCHES = {"standing": 0.0, "face_down": np.pi / 2, "face_up": -np.pi / 2}
# `mj_geomDistance` reports no distance above this limit.
MAX_CLEARANCE_M = 2.0


def make_trunk_quat(pitch: float, spine_roll: float = 0.0) -> FloatArray:
    """Return the quaternion [4] of a trunk that is rotated by `pitch`, then by `spine_roll` about its own z axis."""
    quat = np.empty(4)
    mujoco.mju_euler2Quat(quat, np.array([0.0, pitch, spine_roll]), "xyz")
    return quat


def make_floor_scene(model_path: Path | None = None) -> mujoco.MjSpec:
    """Return the robot on a plane, with a motor on each servo joint and the real wheel friction.

    Raise `BadInput` if `model_path` is not a valid robot model.
    """
    spec = robot.load_spec(model_path)
    spec.option.timestep = robot.PHYSICS_DT
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    for name in robot.SERVO_JOINTS:
        spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        # The same stiff constraint as in training. With MuJoCo's soft default, a joint creeps under static friction.
        spec.joint(name).solref_friction = (-5e4, -2e2)
        spec.joint(name).solimp_friction = (0.99, 0.9999, 0.001, 0.5, 2.0)
    for name in robot.WHEEL_JOINTS:
        spec.joint(name).frictionloss = robot.REAL_WHEEL_FRICTION
    return spec


class MujocoRobot:
    """A simulation of a scene from `make_floor_scene`. The robot starts upright, in the home pose."""

    def __init__(self, scene: mujoco.MjSpec) -> None:
        self.model = scene.compile()
        self.data = mujoco.MjData(self.model)

        motor = load_model(motor_name=robot.MOTOR_NAME, model=robot.FRICTION_MODEL)
        motor.actuator.kp = robot.FIRMWARE_GAIN
        motor.actuator.vin = mean(robot.BATTERY_VOLTAGE_RANGE)
        supply_resistance = mean(robot.SUPPLY_RESISTANCE_RANGE)
        self._controller = MujocoController(
            motor, robot.SERVO_JOINTS, self.model, self.data, supply_resistance, robot.MIN_VOLTAGE
        )
        # BAM 1.0.2 looks up friction constraints by joint index, but MuJoCo indexes them by degree of freedom.
        self._controller.joint_indexes = self._controller.dof_indexes

        self._floor_id = self.model.geom("floor").id
        collision_geom_ids = np.flatnonzero(self.model.geom_contype)
        self._robot_geom_ids = [geom_id for geom_id in collision_geom_ids if geom_id != self._floor_id]
        self.reset(make_trunk_quat(0.0))

    @property
    def servo_angles(self) -> FloatArray:
        """[14]: a copy of the servo joints' angles."""
        return np.array(self.data.qpos[self._controller.qpos_indexes])

    def reset(self, trunk_quat: ArrayLike, servo_angles: FloatArray = HOME_ANGLES, clearance_m: float = 0.0) -> None:
        """Reset the robot to rest above the origin, with its lowest point `clearance_m` above the floor."""
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:3] = (0.0, 0.0, 1.0)
        self.data.qpos[3:7] = trunk_quat
        self.data.qpos[self._controller.qpos_indexes] = servo_angles
        self.data.qpos[2] += clearance_m - self.measure_clearance()
        mujoco.mj_forward(self.model, self.data)

        queue_length = int(mean(robot.COMMAND_DELAY_RANGE)) + 1
        self._target_queue = deque([servo_angles] * queue_length, maxlen=queue_length)
        self._previous_action = np.zeros_like(HOME_ANGLES)
        self._previous_velocities = np.zeros_like(HOME_ANGLES)

    def measure_clearance(self) -> float:
        """Return the height in metres of the lowest collision geom above the floor. Penetration is negative."""
        mujoco.mj_kinematics(self.model, self.data)
        distances = [
            mujoco.mj_geomDistance(self.model, self.data, self._floor_id, geom_id, MAX_CLEARANCE_M, None)
            for geom_id in self._robot_geom_ids
        ]
        return float(min(distances))

    def get_joint_anchors(self, joint_names: Sequence[str]) -> FloatArray:
        """Return the world positions [len(joint_names), 3] of the joints' anchors."""
        return np.array([self.data.joint(name).xanchor for name in joint_names])

    def step(self, action: FloatArray) -> None:
        """Advance by one control step. `action` [14] is the servo targets' offset from the home pose."""
        self._previous_action = action
        self._previous_velocities = np.array(self.data.qvel[self._controller.dof_indexes])
        for _ in range(robot.DECIMATION):
            self._target_queue.append(HOME_ANGLES + action)
            self._controller.q_target = self._target_queue[0]
            self._controller.update()
            mujoco.mj_step(self.model, self.data)

    def settle_at_home_pose(self) -> None:
        """Apply the zero action for `SETTLE_STEPS` control steps, so that a lying robot comes to rest."""
        for _ in range(SETTLE_STEPS):
            self.step(np.zeros_like(HOME_ANGLES))

    def get_observation(self) -> NDArray[np.float32]:
        """Return the actor's observation [61], without noise and with zero commands.

        The servo velocities are delayed by one control step, as on the real robot.
        """
        trunk_rotation = np.empty(9)
        mujoco.mju_quat2Mat(trunk_rotation, self.data.qpos[3:7])
        readings = {
            "base_ang_vel": self.data.qvel[3:6],
            "projected_gravity": -trunk_rotation[6:],
            "joint_pos": self.servo_angles - HOME_ANGLES,
            "joint_vel": self._previous_velocities,
            "actions": self._previous_action,
        }
        terms = [readings.get(name, np.zeros(size)) for name, size in robot.ACTOR_OBSERVATION_SIZES.items()]
        return np.concatenate(terms, dtype=np.float32)
