"""The reward terms of the stand-up task. Each returns unweighted values [B].

The designed recipe's terms have the function names of Pollen Robotics' design. Those named "penalty" are negative,
and take a positive weight. The `compute_*` terms belong to the improved recipe.
"""

import torch
from mjlab.envs import ManagerBasedRlEnv as Env
from mjlab.managers.reward_manager import RewardTermCfg
from torch import Tensor

from envs.roller import robot
from envs.roller.success import compute_tilt_error
from envs.roller.task import state
from envs.roller.task.skating_rewards import compute_neck_joint_pos_l2


def pose_target_match(env: Env, std: float) -> Tensor:
    """Return the mean over the leg joints of a Gaussian of the offset from the home pose."""
    return torch.exp(-(_get_leg_offsets(env) / std).square()).mean(dim=1)


def pose_l1_penalty(env: Env) -> Tensor:
    """Return minus the mean absolute offset of the leg joints from the home pose."""
    return -_get_leg_offsets(env).abs().mean(dim=1)


def height_target_gaussian(env: Env, target_height: float, std: float) -> Tensor:
    """Return a Gaussian of the trunk's height around `target_height`."""
    return torch.exp(-((state.get_trunk_height(env) - target_height) / std).square())


def height_l1_penalty(env: Env, target_height: float) -> Tensor:
    """Return minus the distance of the trunk's height from `target_height`."""
    return -(state.get_trunk_height(env) - target_height).abs()


def com_upward_velocity(env: Env, max_height: float) -> Tensor:
    """Return the trunk's upward speed while it is below `max_height`, or else 0."""
    upward_speed = state.get_trunk_velocity(env)[:, 2].relu()
    return upward_speed * (state.get_trunk_height(env) < max_height)


def body_upright_linear(env: Env) -> Tensor:
    """Return the cosine of the trunk's tilt."""
    return 1 - compute_tilt_error(state.get_trunk_pose(env))


def upright_gaussian_at_height(env: Env, std: float, height_low: float, height_high: float) -> Tensor:
    """Return the uprightness times a smoothstep of the trunk's height, from 0 at `height_low` to 1 at `height_high`."""
    height_fraction = ((state.get_trunk_height(env) - height_low) / (height_high - height_low)).clamp(0, 1)
    return _compute_uprightness(env, std) * height_fraction.square() * (3 - 2 * height_fraction)


def standing_composite_score(
    env: Env, target_height: float, height_std: float, upright_std: float, pose_std: float
) -> Tensor:
    """Return the product of the scores for the trunk's height, its uprightness and the leg pose, each from 0 to 1."""
    height_score = height_target_gaussian(env, target_height, height_std)
    pose_score = torch.exp(-_get_leg_offsets(env).square().mean(dim=1) / pose_std**2)
    return height_score * _compute_uprightness(env, upright_std) * pose_score


class TrunkVerticalAccelPenalty:
    """Penalises the trunk's vertical acceleration."""

    def __init__(self, cfg: RewardTermCfg, env: Env) -> None:
        self._previous_velocity = torch.zeros(env.num_envs, device=env.device)

    def __call__(self, env: Env) -> Tensor:
        """Return minus the absolute acceleration in m/s², or 0 on the first step of an episode."""
        velocity = state.get_trunk_velocity(env)[:, 2].clone()
        velocity_change = velocity - self._previous_velocity
        self._previous_velocity = velocity
        return torch.where(env.episode_length_buf > 1, -velocity_change.abs() / env.step_dt, 0.0)


class JointTorqueRateL2:
    """Measures the change of the servo torques between control steps."""

    def __init__(self, cfg: RewardTermCfg, env: Env) -> None:
        self._previous_torques = torch.zeros(env.num_envs, len(robot.SERVO_JOINTS), device=env.device)

    def reset(self, env_ids: Tensor | slice) -> None:
        """Clear the previous torques of `env_ids`."""
        self._previous_torques[env_ids] = 0.0

    def __call__(self, env: Env) -> Tensor:
        """Return the summed squared change of the torques since the previous call."""
        torques = state.get_robot(env).data.actuator_force
        torque_change = torques - self._previous_torques
        self._previous_torques.copy_(torques)
        return torque_change.square().sum(dim=1)


def compute_gated_pose_match(env: Env, std: float, gate: dict[str, float]) -> Tensor:
    """Return `pose_target_match` times `upright_gaussian_at_height` with the parameters `gate`.

    Without that factor, a robot that lies still gets nearly the full reward.
    """
    return pose_target_match(env, std) * upright_gaussian_at_height(env, **gate)


def compute_gated_pose_l1(env: Env, gate: dict[str, float]) -> Tensor:
    """Return `pose_l1_penalty` times `upright_gaussian_at_height` with the parameters `gate`."""
    return pose_l1_penalty(env) * upright_gaussian_at_height(env, **gate)


def compute_gated_neck_l2(env: Env, gate: dict[str, float]) -> Tensor:
    """Return `compute_neck_joint_pos_l2` times `upright_gaussian_at_height` with the parameters `gate`."""
    return compute_neck_joint_pos_l2(env) * upright_gaussian_at_height(env, **gate)


def compute_excess_spin(env: Env, free_speed: float) -> Tensor:
    """Return the square of the trunk's angular speed in excess of `free_speed`."""
    return (state.get_trunk_angular_speed(env) - free_speed).relu().square()


def compute_excess_head_force(env: Env, free_force: float) -> Tensor:
    """Return the floor's force on the head in excess of `free_force`.

    The robot pivots on its head to leave the floor, so leaning on the head must not be penalised.
    """
    return (state.get_head_force(env) - free_force).relu()


def _compute_uprightness(env: Env, std: float) -> Tensor:
    """Return exp(-(1 - cos(tilt)) / `std`²)."""
    return torch.exp(-compute_tilt_error(state.get_trunk_pose(env)) / std**2)


def _get_leg_offsets(env: Env) -> Tensor:
    return state.get_joint_offsets(env, robot.LEG_JOINTS)
