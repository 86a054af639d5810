"""The reward terms of the skating task. Each returns unweighted values [B].

The forward command requests a push if it is positive, and braking if it is negative.
"""

from typing import cast

import torch
from mjlab.envs import ManagerBasedRlEnv as Env
from mjlab.managers.reward_manager import RewardTermCfg
from mjlab.utils.lab_api.math import wrap_to_pi
from torch import Tensor

from envs.roller import robot
from envs.roller.task import state

# The rewards were tuned with this radius, although the model's wheels are smaller.
TUNED_WHEEL_RADIUS_M = 0.0175
# In m/s. The gait rewards scale linearly with the forward speed up to this value.
FULL_GAIT_REWARD_SPEED = 0.2


def compute_action_over_limit(env: Env, margin: float) -> Tensor:
    """Return the summed angle by which the servo targets exceed their joint limits plus `margin`."""
    data = state.get_robot(env).data
    servo_indices = state.get_joint_indices(env, robot.SERVO_JOINTS)
    targets = data.default_joint_pos[:, servo_indices] + env.action_manager.action
    lower_limits, upper_limits = data.joint_pos_limits[:, servo_indices].unbind(dim=2)
    upper_excess = (targets - upper_limits - margin).relu()
    lower_excess = (lower_limits - margin - targets).relu()
    return (upper_excess + lower_excess).sum(dim=1)


def compute_neck_action_rate_l2(env: Env) -> Tensor:
    """Return the summed squared change of the neck's actions since the previous step."""
    action_change = env.action_manager.action - env.action_manager.prev_action
    neck_indices = state.get_indices(robot.NECK_JOINTS, robot.SERVO_JOINTS, env.device)
    return action_change[:, neck_indices].square().sum(dim=1)


def compute_neck_joint_pos_l2(env: Env) -> Tensor:
    """Return the summed squared offset of the neck joints from the home pose."""
    return state.get_joint_offsets(env, robot.NECK_JOINTS).square().sum(dim=1)


def compute_hip_roll_l1(env: Env) -> Tensor:
    """Return the summed absolute offset of the hip roll joints from the home pose."""
    return state.get_joint_offsets(env, ("left_hip_roll", "right_hip_roll")).abs().sum(dim=1)


def compute_wheel_speed(env: Env, speed_scale: float) -> Tensor:
    """Return the push command times tanh(forward rolling speed / `speed_scale`)."""
    rolling_speed = state.get_joint_velocities(env, robot.WHEEL_JOINTS).mean(dim=1).relu() * TUNED_WHEEL_RADIUS_M
    return _get_forward_command(env).relu() * torch.tanh(rolling_speed / speed_scale)


def compute_braking(env: Env, std: float) -> Tensor:
    """Return the brake command times a Gaussian of the forward speed."""
    brake_command = (-_get_forward_command(env)).relu()
    return brake_command * torch.exp(-(_get_forward_velocity(env).relu() / std).square())


def compute_air_time(env: Env, shortest: float, longest: float) -> Tensor:
    """Return the number of feet airborne for `shortest` to `longest` seconds, scaled by push command and speed."""
    air_time = cast(Tensor, state.get_contacts(env, state.FOOT_CONTACT_SENSOR).current_air_time)
    foot_count = ((air_time > shortest) & (air_time < longest)).sum(dim=1)
    return _get_forward_command(env).relu() * _compute_speed_factor(env) * foot_count


def compute_glide(env: Env, std: float) -> Tensor:
    """Return a Gaussian of the leg joint velocities, scaled by speed, while on one foot and not braking."""
    leg_stillness = torch.exp(-state.get_joint_velocities(env, robot.LEG_JOINTS).square().sum(dim=1) / std**2)
    is_single_support = _get_foot_contact_mask(env).sum(dim=1) == 1
    is_gliding = is_single_support & (_get_forward_command(env) >= 0)
    return is_gliding * _compute_speed_factor(env) * leg_stillness


def compute_single_support(env: Env, double_cost: float) -> Tensor:
    """Return the push command times the speed factor on one foot, or times `-double_cost` on both feet."""
    contact_count = _get_foot_contact_mask(env).sum(dim=1)
    single_support_reward = _compute_speed_factor(env) * (contact_count == 1)
    double_support_penalty = double_cost * (contact_count == 2)
    return _get_forward_command(env).relu() * (single_support_reward - double_support_penalty)


def compute_forward_lean(env: Env, target: float, std: float) -> Tensor:
    """Return the push command times a Gaussian around `target` of unit gravity's x component in the trunk frame."""
    gravity_x = state.get_robot(env).data.projected_gravity_b[:, 0]
    return _get_forward_command(env).relu() * torch.exp(-((gravity_x - target) / std).square())


def compute_foot_tilt(env: Env) -> Tensor:
    """Return the sum of sin(tilt)² over the feet that touch the floor."""
    entity = state.get_robot(env)
    site_ids = entity.indexing.site_ids[state.get_indices(robot.FOOT_SITES, entity.site_names, env.device)]
    # The last row of a site's rotation matrix is the world's z axis in the site frame.
    world_z_axis: Tensor = state.get_sim_data(env).site_xmat[:, site_ids][:, :, 2]  # [B, 2, 3]
    squared_tilt_sine = world_z_axis[..., :2].square().sum(dim=2)
    return (squared_tilt_sine * _get_foot_contact_mask(env)).sum(dim=1)


def compute_height_band(env: Env, lowest: float, highest: float) -> Tensor:
    """Return 1 if the trunk's height is in [`lowest`, `highest`], or else minus its squared distance from there."""
    height = state.get_trunk_height(env)
    distance = height - height.clamp(lowest, highest)
    return torch.where(distance == 0, 1.0, -distance.square())


class GaitSymmetry:
    """Measures the imbalance between the two feet's total air times in the episode."""

    def __init__(self, cfg: RewardTermCfg, env: Env) -> None:
        self._total_air_time = torch.zeros(env.num_envs, 2, device=env.device)

    def reset(self, env_ids: Tensor | slice) -> None:
        """Clear the air times of `env_ids`."""
        self._total_air_time[env_ids] = 0.0

    def __call__(self, env: Env) -> Tensor:
        """Accumulate this step, and return the air times' absolute difference divided by their sum."""
        self._total_air_time += ~_get_foot_contact_mask(env) * env.step_dt
        left_time, right_time = self._total_air_time.unbind(dim=1)
        return (left_time - right_time).abs() / (left_time + right_time + 0.001)


class HeadingHold:
    """Rewards keeping the heading with which the episode started."""

    def __init__(self, cfg: RewardTermCfg, env: Env) -> None:
        self._env = env
        self._initial_heading = torch.zeros(env.num_envs, device=env.device)

    def reset(self, env_ids: Tensor | slice) -> None:
        """Store the current heading of `env_ids`."""
        self._initial_heading[env_ids] = _compute_heading(self._env)[env_ids]

    def __call__(self, env: Env, std: float) -> Tensor:
        """Return a Gaussian of the heading's change since the reset."""
        heading_error = wrap_to_pi(_compute_heading(env) - self._initial_heading)
        return torch.exp(-(heading_error / std).square())


def _compute_heading(env: Env) -> Tensor:
    w, x, y, z = state.get_trunk_pose(env)[:, 3:].unbind(dim=1)
    return torch.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def _get_forward_command(env: Env) -> Tensor:
    return env.command_manager.get_command("twist")[:, 0]


def _get_forward_velocity(env: Env) -> Tensor:
    return state.get_robot(env).data.root_link_lin_vel_b[:, 0]


def _compute_speed_factor(env: Env) -> Tensor:
    return (_get_forward_velocity(env) / FULL_GAIT_REWARD_SPEED).clamp(0, 1)


def _get_foot_contact_mask(env: Env) -> Tensor:
    """Return whether the left and the right foot touch the floor, as [B, 2]."""
    return cast(Tensor, state.get_contacts(env, state.FOOT_CONTACT_SENSOR).found) > 0
