"""Accessors of the simulated robot's state, for the observation, reward and event terms."""

from functools import cache
from typing import Any, cast

import torch
from mjlab.entity import Entity
from mjlab.envs import ManagerBasedRlEnv as Env
from mjlab.sensor import ContactData
from torch import Tensor

from envs.roller.robot import WHEEL_JOINTS

FOOT_CONTACT_SENSOR = "feet_ground_contact"
SELF_COLLISION_SENSOR = "self_collision"
HEAD_CONTACT_SENSOR = "head_ground_contact"

type Names = tuple[str, ...]


def get_robot(env: Env) -> Entity:
    """Return the robot's entity in the scene."""
    return cast(Entity, env.scene["robot"])


def get_sim_data(env: Env) -> Any:
    """Return MuJoCo's data, in which each field has a leading dimension B."""
    return env.sim.data


def get_contacts(env: Env, sensor_name: str) -> ContactData:
    """Return the data of the contact sensor `sensor_name`."""
    return cast(ContactData, env.scene[sensor_name].data)


def get_trunk_pose(env: Env) -> Tensor:
    """Return the trunk's world position and quaternion [B, 7].

    This is a view of `qpos`. Unlike `root_link_pose_w`, it is not stale during a reset.
    """
    return cast(Tensor, get_sim_data(env).qpos[:, :7])


def get_trunk_height(env: Env) -> Tensor:
    """Return the trunk's height [B] above the floor."""
    return get_trunk_pose(env)[:, 2]


def get_trunk_velocity(env: Env) -> Tensor:
    """Return the trunk's velocity [B, 6]: linear in the world frame, then angular in the trunk frame."""
    return cast(Tensor, get_sim_data(env).qvel[:, :6])


def get_trunk_angular_speed(env: Env) -> Tensor:
    """Return the norm [B] of the trunk's angular velocity."""
    return cast(Tensor, get_trunk_velocity(env)[:, 3:].norm(dim=1))


def get_head_force(env: Env) -> Tensor:
    """Return the maximum force [B] of the floor on the head over the physics steps of the last control step."""
    force_history = cast(Tensor, get_contacts(env, HEAD_CONTACT_SENSOR).force_history)  # [B, 1, DECIMATION, 3]
    return cast(Tensor, force_history.norm(dim=-1).amax(dim=(1, 2)))


@cache
def get_indices(names: Names, all_names: Names, device: str) -> Tensor:
    """Return the index in `all_names` of each of `names`.

    The tensor is cached on `device`, because indexing with a list would stall the GPU at every step.
    """
    return torch.tensor([all_names.index(name) for name in names], device=device)


def get_joint_indices(env: Env, joints: Names) -> Tensor:
    """Return the indices of `joints` among the robot's 18 joints."""
    return get_indices(joints, get_robot(env).joint_names, env.device)


def get_joint_offsets(env: Env, joints: Names) -> Tensor:
    """Return the angles [B, len(joints)] of `joints` relative to the home pose."""
    data = get_robot(env).data
    return (data.joint_pos - data.default_joint_pos)[:, get_joint_indices(env, joints)]


def get_joint_velocities(env: Env, joints: Names) -> Tensor:
    """Return the angular velocities [B, len(joints)] of `joints`."""
    return get_robot(env).data.joint_vel[:, get_joint_indices(env, joints)]


def get_wheel_frictions(env: Env) -> Tensor:
    """Return the friction torques [B, 4] that the simulator applies to the wheels."""
    model: Any = env.sim.model
    dof_indices = get_robot(env).indexing.joint_v_adr[get_joint_indices(env, WHEEL_JOINTS)]
    return cast(Tensor, model.dof_frictionloss[:, dof_indices])


def has_nonfinite_state(env: Env) -> Tensor:
    """Return whether a position or velocity of the trunk, a servo or a wheel is NaN or infinite, as [B]."""
    data = get_sim_data(env)
    return ~torch.cat([data.qpos[:], data.qvel[:]], dim=1).isfinite().all(dim=1)
