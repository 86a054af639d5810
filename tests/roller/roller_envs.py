"""Small mjlab environments, each built once per process, and functions that set their state."""

from functools import cache

import torch
from mjlab.envs import ManagerBasedRlEnv

from envs.roller import robot
from envs.roller.task.recipes import TrainingConfig, make_configs
from envs.roller.task.rollers_cfg import make_microduck_velocity_rollers_env_cfg

NUM_ENVS = 60
STEPS_PER_ITERATION = 24
MIDWAY_ITERATION = 100


def make_recipe_configs(recipe, curriculum_speedup=1):
    """Return the mjlab configs of `recipe` at the design's full budget."""
    config = TrainingConfig(recipe, "cpu", NUM_ENVS, 15_000, curriculum_speedup, midway=MIDWAY_ITERATION)
    return make_configs(config, seed=0, model_path=None)


@cache
def _build_env(name):
    cfg = make_microduck_velocity_rollers_env_cfg() if name == "skating" else make_recipe_configs(name).env
    cfg.scene.num_envs = NUM_ENVS
    return ManagerBasedRlEnv(cfg, "cpu")


def reset_env(name, iteration=0):
    """Return the shared "skating", "designed" or "improved" environment, reset at `iteration` of training."""
    env = _build_env(name)
    env.common_step_counter = STEPS_PER_ITERATION * iteration
    env.reset(seed=0)
    return env


def set_state(env, height, pitch_deg=0.0, yaw_deg=0.0, velocity=(0,) * 6, joint_offsets=None, joint_velocities=None):
    """Give every robot the same state. `joint_offsets` are relative to the home pose, by joint name.

    `velocity` is the trunk's: linear in the world frame, then angular in the trunk frame.
    """
    joint_offsets = joint_offsets or {}
    joint_velocities = joint_velocities or {}
    half_angles = torch.tensor([pitch_deg, yaw_deg]).deg2rad() / 2
    cos_pitch, cos_yaw = half_angles.cos()
    sin_pitch, sin_yaw = half_angles.sin()
    trunk_quat = [cos_yaw * cos_pitch, -sin_yaw * sin_pitch, cos_yaw * sin_pitch, sin_yaw * cos_pitch]
    joint_names = env.scene["robot"].joint_names
    joint_qpos = [robot.HOME_POSE.get(name, 0.0) + joint_offsets.get(name, 0.0) for name in joint_names]
    joint_qvel = [joint_velocities.get(name, 0.0) for name in joint_names]
    env.sim.data.qpos[:] = torch.tensor([0, 0, height, *trunk_quat, *joint_qpos])
    env.sim.data.qvel[:] = torch.tensor([*velocity, *joint_qvel])
    env.sim.forward()
    env.scene.update(dt=robot.PHYSICS_DT)


def set_action(env, **joint_offsets):
    """Give every robot the action `joint_offsets`, without stepping the simulation."""
    action = torch.tensor([joint_offsets.get(name, 0.0) for name in robot.SERVO_JOINTS])
    env.action_manager.process_action(action.repeat(NUM_ENVS, 1))


def step_with_zero_action(env):
    """Advance `env` by one control step, and return the result of `env.step`."""
    return env.step(torch.zeros(env.num_envs, 14))


def compute_reward_term(env, name):
    """Return the unweighted reward term `name` of the first robot."""
    cfg = env.reward_manager.get_term_cfg(name)
    return cfg.func(env, **cfg.params)[0].item()
