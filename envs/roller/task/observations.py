"""The observations of both tasks: 61 values for the actor and 78 for the critic."""

from typing import cast

import torch
from mjlab.envs import ManagerBasedRlEnv as Env
from mjlab.envs.mdp import observations as mjlab_observations
from mjlab.managers.event_manager import EventTermCfg
from mjlab.managers.observation_manager import ObservationGroupCfg
from mjlab.managers.observation_manager import ObservationTermCfg as Term
from mjlab.tasks.velocity.mdp.observations import foot_air_time, foot_contact, foot_contact_forces
from mjlab.utils.lab_api.math import matrix_from_quat, quat_from_angle_axis
from mjlab.utils.noise import UniformNoiseCfg
from torch import Tensor

from envs.roller import robot
from envs.roller.task import state

IMU_EVENT = "imu_misalignment"


class ImuMisalignment:
    """A startup event that samples one IMU rotation per environment, for both its gyroscope and gravity readings."""

    def __init__(self, cfg: EventTermCfg, env: Env) -> None:
        self.rotations = torch.eye(3, device=env.device).repeat(env.num_envs, 1, 1)  # [B, 3, 3]

    def __call__(self, env: Env, env_ids: None, max_angle: float) -> None:
        """Sample rotations by up to `max_angle` about random axes."""
        angles = torch.rand(env.num_envs, device=env.device) * max_angle
        axes = torch.randn_like(self.rotations[:, 0])
        self.rotations = matrix_from_quat(quat_from_angle_axis(angles, axes))


def read_imu_angular_velocity(env: Env) -> Tensor:
    """Return the trunk's angular velocity [B, 3] in the misaligned IMU frame."""
    return _rotate_to_imu_frame(env, mjlab_observations.base_ang_vel(env))


def read_imu_gravity(env: Env) -> Tensor:
    """Return the unit gravity vector [B, 3] in the misaligned IMU frame."""
    return _rotate_to_imu_frame(env, mjlab_observations.projected_gravity(env))


def read_encoders(env: Env) -> Tensor:
    """Return the servo angles [B, 14] relative to the home pose, including the encoder bias."""
    servo_indices = state.get_joint_indices(env, robot.SERVO_JOINTS)
    encoder_bias = state.get_robot(env).data.encoder_bias[:, servo_indices]
    return state.get_joint_offsets(env, robot.SERVO_JOINTS) + encoder_bias


def make_zero_command(env: Env, size: int) -> Tensor:
    """Return zeros [B, size]."""
    return torch.zeros(env.num_envs, size, device=env.device)


def make_observation_groups() -> dict[str, ObservationGroupCfg]:
    """Return the `actor` group, which has noise, delays and sensor errors, and the exact `critic` group."""
    actor_terms = {
        "base_ang_vel": Term(
            read_imu_angular_velocity, noise=_make_noise(0.03), delay_max_lag=1, delay_update_period=64
        ),
        "projected_gravity": Term(read_imu_gravity, noise=_make_noise(0.01), delay_max_lag=1, delay_update_period=64),
        "joint_pos": Term(read_encoders, noise=_make_noise(0.001)),
        "joint_vel": Term(
            state.get_joint_velocities,
            {"joints": robot.SERVO_JOINTS},
            noise=_make_noise(0.25),
            delay_min_lag=1,
            delay_max_lag=1,
        ),
        **_make_action_and_command_terms(),
        **_make_padding_terms(),
    }
    critic_terms = {
        "base_lin_vel": Term(mjlab_observations.base_lin_vel),
        "base_ang_vel": Term(mjlab_observations.base_ang_vel),
        "projected_gravity": Term(mjlab_observations.projected_gravity),
        "joint_pos": Term(state.get_joint_offsets, {"joints": robot.SERVO_JOINTS}),
        "joint_vel": Term(state.get_joint_velocities, {"joints": robot.SERVO_JOINTS}),
        **_make_action_and_command_terms(),
        "foot_air_time": Term(foot_air_time, {"sensor_name": state.FOOT_CONTACT_SENSOR}),
        "foot_contact": Term(foot_contact, {"sensor_name": state.FOOT_CONTACT_SENSOR}),
        "foot_contact_forces": Term(foot_contact_forces, {"sensor_name": state.FOOT_CONTACT_SENSOR}),
        "wheel_vel": Term(state.get_joint_velocities, {"joints": robot.WHEEL_JOINTS}),
        **_make_padding_terms(),
    }
    return {
        "actor": ObservationGroupCfg(actor_terms, enable_corruption=True),
        "critic": ObservationGroupCfg(critic_terms),
    }


def _make_action_and_command_terms() -> dict[str, Term]:
    return {
        "actions": Term(mjlab_observations.last_action),
        "command": Term(mjlab_observations.generated_commands, {"command_name": "twist"}),
    }


def _make_padding_terms() -> dict[str, Term]:
    """Return zero-valued terms for the commands that only the robot's other policies use."""
    return {
        name: Term(make_zero_command, {"size": robot.ACTOR_OBSERVATION_SIZES[name]})
        for name in ("head_command", "body_command")
    }


def _make_noise(amplitude: float) -> UniformNoiseCfg:
    return UniformNoiseCfg(n_min=-amplitude, n_max=amplitude)


def _rotate_to_imu_frame(env: Env, trunk_vectors: Tensor) -> Tensor:
    misalignment = cast(ImuMisalignment, env.event_manager.get_term_cfg(IMU_EVENT).func)
    return (misalignment.rotations * trunk_vectors[:, None]).sum(dim=2)
