"""The base task, derived from mjlab's velocity task: skate forwards and brake on command."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bam.mjlab import bam_init
from mjlab.entity import EntityArticulationInfoCfg, EntityCfg
from mjlab.envs import ManagerBasedRlEnvCfg
from mjlab.envs.mdp import dr
from mjlab.envs.mdp.actions import JointPositionActionCfg
from mjlab.envs.mdp.rewards import joint_torques_l2
from mjlab.managers.event_manager import EventTermCfg
from mjlab.managers.reward_manager import RewardTermCfg
from mjlab.managers.scene_entity_config import SceneEntityCfg
from mjlab.managers.termination_manager import TerminationTermCfg
from mjlab.sensor import ContactMatch, ContactSensorCfg
from mjlab.tasks.velocity.mdp.rewards import self_collision_cost
from mjlab.tasks.velocity.mdp.velocity_command import UniformVelocityCommandCfg
from mjlab.tasks.velocity.velocity_env_cfg import make_velocity_env_cfg
from mjlab.terrains import TerrainEntityCfg

from envs.roller import robot
from envs.roller.task import curricula, skating_rewards, state
from envs.roller.task.curricula import make_staged_term
from envs.roller.task.observations import IMU_EVENT, ImuMisalignment, make_observation_groups
from envs.roller.task.servos import make_servo_cfg, randomize_servo_friction

# The curricula. Each key is the iteration from which its value applies.
ACTION_RATE_WEIGHTS = {0: -1.0, 250: -1.5, 500: -2.0}
WHEEL_FRICTIONS = {0: 0.0, 2000: 0.0005, 3500: 0.001, 5000: robot.REAL_WHEEL_FRICTION}
MAX_COM_OFFSETS_M = {0: 0.003, 500: 0.005, 1000: 0.01}

# The reward terms that are kept from mjlab's velocity task, with their weights in this one.
INHERITED_REWARD_WEIGHTS = {
    "upright": 2.0,
    "pose": 2.0,
    "body_ang_vel": -0.05,
    "angular_momentum": -0.02,
    "action_rate_l2": ACTION_RATE_WEIGHTS[0],
}


def make_microduck_velocity_rollers_env_cfg(play: bool = False, model: Path | None = None) -> ManagerBasedRlEnvCfg:
    """Return the config of the skating task. With `play`, every curriculum starts at its last stage.

    Raise `BadInput` if the MJCF file `model` is not a valid robot model.
    """
    cfg = make_velocity_env_cfg()
    _configure_scene(cfg, model)
    cfg.observations = make_observation_groups()
    cfg.actions["joint_pos"] = JointPositionActionCfg(entity_name="robot", actuator_names=robot.SERVO_JOINTS, scale=1.0)
    cfg.commands["twist"] = make_twist_command(
        forward_range=(-0.5, 0.6), max_lateral_speed=0.0, max_yaw_rate=0.0, resampling_range_s=(3.0, 8.0)
    )
    cfg.terminations["nan_state"] = TerminationTermCfg(func=state.has_nonfinite_state)
    _configure_events(cfg, model)
    _configure_rewards(cfg)
    cfg.curriculum = {
        "action_rate_weight": make_staged_term(
            curricula.update_reward_weight, ACTION_RATE_WEIGHTS, reward="action_rate_l2"
        ),
        "wheel_friction": make_staged_term(curricula.update_wheel_friction, WHEEL_FRICTIONS),
        "com_range": make_staged_term(curricula.update_com_range, MAX_COM_OFFSETS_M, event="randomize_com"),
        "head_com_range": make_staged_term(curricula.update_com_range, MAX_COM_OFFSETS_M, event="randomize_head_com"),
    }
    if play:
        curricula.keep_last_stage(cfg)
    return cfg


def make_twist_command(
    forward_range: tuple[float, float],
    max_lateral_speed: float,
    max_yaw_rate: float,
    resampling_range_s: tuple[float, float],
) -> UniformVelocityCommandCfg:
    """Return a velocity command that every environment samples uniformly from the given ranges, in m/s and rad/s."""
    return UniformVelocityCommandCfg(
        entity_name="robot",
        resampling_time_range=resampling_range_s,
        rel_standing_envs=0.0,
        rel_heading_envs=0.0,
        # The velocity task's 0.2 gives a fifth of the environments a forward command, regardless of `forward_range`.
        rel_forward_envs=0.0,
        ranges=UniformVelocityCommandCfg.Ranges(
            lin_vel_x=forward_range,
            lin_vel_y=(-max_lateral_speed, max_lateral_speed),
            ang_vel_z=(-max_yaw_rate, max_yaw_rate),
        ),
    )


def make_floor_contact_sensor(name: str, body_names: tuple[str, ...], **options: Any) -> ContactSensorCfg:
    """Return a sensor of the net force between the floor and the subtree of each of `body_names`."""
    return ContactSensorCfg(
        name=name,
        primary=ContactMatch("subtree", body_names, "robot"),
        secondary=ContactMatch("body", "terrain"),
        reduce="netforce",
        **options,
    )


def make_reward_term(function: Callable[..., Any], weight: float, **params: object) -> RewardTermCfg:
    """Return a reward term that calls `function` with `params`."""
    return RewardTermCfg(func=function, weight=weight, params=params)


def _configure_scene(cfg: ManagerBasedRlEnvCfg, model_path: Path | None) -> None:
    cfg.scene.terrain = TerrainEntityCfg(terrain_type="plane")
    cfg.scene.entities = {
        "robot": EntityCfg(
            spec_fn=partial(robot.load_spec, model_path),
            init_state=EntityCfg.InitialStateCfg(joint_pos=dict(robot.HOME_POSE)),
            articulation=EntityArticulationInfoCfg(actuators=(make_servo_cfg(),), soft_joint_pos_limit_factor=0.9),
        )
    }
    all_bodies = ContactMatch("subtree", robot.TRUNK_BODY, "robot")
    cfg.scene.sensors = (
        make_floor_contact_sensor(state.FOOT_CONTACT_SENSOR, robot.FOOT_BODIES, track_air_time=True),
        ContactSensorCfg(
            name=state.SELF_COLLISION_SENSOR, primary=all_bodies, secondary=all_bodies, fields=("found",), reduce="none"
        ),
    )
    # Enough constraint rows for 35 contacts, 18 joint frictions and 14 joint limits. The limit is kept low because
    # BAM scans every row at every physics step.
    cfg.sim.njmax = 200
    cfg.viewer.body_name = robot.TRUNK_BODY
    cfg.viewer.distance = 0.8


def _configure_events(cfg: ManagerBasedRlEnvCfg, model_path: Path | None) -> None:
    events = cfg.events
    del events["foot_friction"]
    del events["base_com"]
    events["reset_base"].params["pose_range"]["z"] = (0.1335, 0.1435)
    events["push_robot"].interval_range_s = (3.0, 6.0)
    events["push_robot"].params["velocity_range"] = {"x": (-0.2, 0.2), "y": (-0.2, 0.2)}

    # The mass scales by exp(2 * alpha), so this range is ±5%.
    mass_params = {"alpha_range": (math.log(0.95) / 2, math.log(1.05) / 2), "asset_cfg": _select_trunk()}
    com_range = (-MAX_COM_OFFSETS_M[0], MAX_COM_OFFSETS_M[0])
    head_bodies = robot.find_head_bodies(model_path)
    events |= {
        "bam_init": EventTermCfg(bam_init, mode="startup"),
        IMU_EVENT: EventTermCfg(ImuMisalignment, {"max_angle": math.radians(6)}, mode="startup"),
        "randomize_mass_inertia": EventTermCfg(dr.pseudo_inertia, mass_params, mode="startup"),
        "randomize_wheel_friction": _make_randomization_event(
            dr.dof_frictionloss, (0.0, 0.0), "abs", joint_names=robot.WHEEL_JOINTS
        ),
        "randomize_com": _make_randomization_event(dr.body_ipos, com_range, "add", body_names=(robot.TRUNK_BODY,)),
        "randomize_head_com": _make_randomization_event(dr.body_ipos, com_range, "add", body_names=head_bodies),
        "randomize_joint_friction": EventTermCfg(randomize_servo_friction, {"scale_range": (0.9, 1.1)}, mode="reset"),
        "randomize_armature": _make_randomization_event(
            dr.joint_armature, (0.9, 1.1), "scale", joint_names=robot.SERVO_JOINTS
        ),
    }


def _make_randomization_event(
    function: Callable[..., None], value_range: tuple[float, float], operation: str, **selection: Any
) -> EventTermCfg:
    """Return a reset event that applies `function` to the robot's joints or bodies that `selection` names."""
    params = {"ranges": value_range, "operation": operation, "asset_cfg": SceneEntityCfg("robot", **selection)}
    return EventTermCfg(function, params, mode="reset")


def _configure_rewards(cfg: ManagerBasedRlEnvCfg) -> None:
    cfg.rewards = {name: cfg.rewards[name] for name in INHERITED_REWARD_WEIGHTS}
    for name, weight in INHERITED_REWARD_WEIGHTS.items():
        cfg.rewards[name].weight = weight
    for name in ("upright", "body_ang_vel"):
        cfg.rewards[name].params["asset_cfg"] = _select_trunk()
    cfg.rewards["pose"].params |= {
        "walking_threshold": 0.01,
        "running_threshold": 0.5,
        "std_standing": _make_pose_stds(hip_yaw=0.05, hip_roll=0.05, hip_pitch_and_knee=0.05, ankle=0.05),
        "std_walking": _make_pose_stds(hip_yaw=0.3, hip_roll=0.6, hip_pitch_and_knee=0.4, ankle=0.25),
        "std_running": _make_pose_stds(hip_yaw=0.5, hip_roll=0.8, hip_pitch_and_knee=0.8, ankle=0.5),
    }

    cfg.rewards |= {
        "action_over_limit": make_reward_term(skating_rewards.compute_action_over_limit, -0.5, margin=0.3),
        "self_collisions": make_reward_term(self_collision_cost, -1.0, sensor_name=state.SELF_COLLISION_SENSOR),
        "neck_action_rate_l2": make_reward_term(skating_rewards.compute_neck_action_rate_l2, -0.5),
        "neck_joint_pos_l2": make_reward_term(skating_rewards.compute_neck_joint_pos_l2, -0.5),
        "joint_torques_l2": make_reward_term(joint_torques_l2, -1e-3),
        "wheel_speed": make_reward_term(skating_rewards.compute_wheel_speed, 10.0, speed_scale=0.3),
        "braking": make_reward_term(skating_rewards.compute_braking, 1.0, std=0.3),
        "skating_air_time": make_reward_term(skating_rewards.compute_air_time, 1.5, shortest=0.15, longest=0.45),
        "glide": make_reward_term(skating_rewards.compute_glide, 4.0, std=5.0),
        "single_support": make_reward_term(skating_rewards.compute_single_support, 3.0, double_cost=0.25),
        "gait_symmetry": make_reward_term(skating_rewards.GaitSymmetry, -1.0),
        "forward_lean": make_reward_term(skating_rewards.compute_forward_lean, 1.5, target=0.262, std=0.1),
        "heading_hold": make_reward_term(skating_rewards.HeadingHold, 1.0, std=0.4),
        "feet_flat": make_reward_term(skating_rewards.compute_foot_tilt, -2.0),
        "hip_roll_neutral": make_reward_term(skating_rewards.compute_hip_roll_l1, -2.0),
        "com_height_target": make_reward_term(skating_rewards.compute_height_band, 2.0, lowest=0.0935, highest=0.1235),
    }


def _make_pose_stds(hip_yaw: float, hip_roll: float, hip_pitch_and_knee: float, ankle: float) -> dict[str, float]:
    """Return the standard deviations of the `pose` reward by joint pattern. The wheels' is large, to ignore them."""
    return {
        ".*hip_yaw": hip_yaw,
        ".*hip_roll": hip_roll,
        ".*(hip_pitch|knee)": hip_pitch_and_knee,
        ".*ankle": ankle,
        "(neck|head).*": 0.05,
        "passive_.*": 999.0,
    }


def _select_trunk() -> SceneEntityCfg:
    return SceneEntityCfg("robot", body_names=(robot.TRUNK_BODY,))
