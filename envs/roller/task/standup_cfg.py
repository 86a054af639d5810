"""The designed recipe of the stand-up task. It derives from the skating task, so both have the same observations."""

import math
from pathlib import Path

from mjlab.envs import ManagerBasedRlEnvCfg
from mjlab.managers.event_manager import EventTermCfg

from envs.roller import robot
from envs.roller.robot import PRONE_HEIGHT_M, STANDING_HEIGHT_M
from envs.roller.task import curricula, standup_rewards, state
from envs.roller.task.curricula import make_staged_term
from envs.roller.task.ground_state import SetRandomGroundState
from envs.roller.task.rollers_cfg import (
    make_floor_contact_sensor,
    make_microduck_velocity_rollers_env_cfg,
    make_reward_term,
    make_twist_command,
)

EPISODE_LENGTH_S = 6.0

# The reward terms that are kept from the skating task.
INHERITED_REWARDS = (
    "action_over_limit",
    "self_collisions",
    "body_ang_vel",
    "angular_momentum",
    "action_rate_l2",
    "neck_action_rate_l2",
    "neck_joint_pos_l2",
    "joint_torques_l2",
)

# The curricula. Each key is the iteration from which its value applies.
# The wheels start nearly locked, so the robot first learns to stand up as if it had feet.
WHEEL_FRICTIONS = {0: 0.05, 1000: 0.02, 2000: 0.008, 3000: 0.003, 4000: robot.REAL_WHEEL_FRICTION}
ACTION_RATE_WEIGHTS = {0: -0.4, 250: -0.8, 500: -1.0}
PUSH_SPEEDS = {0: 0.0, 500: 0.08, 1000: 0.2}
START_POSE_PROBABILITIES = {
    0: {"standing_prob": 0.50, "face_down_prob": 0.50, "face_up_prob": 0.00},
    600: {"standing_prob": 0.35, "face_down_prob": 0.45, "face_up_prob": 0.20},
    1500: {"standing_prob": 0.25, "face_down_prob": 0.40, "face_up_prob": 0.35},
    2500: {"standing_prob": 0.20, "face_down_prob": 0.40, "face_up_prob": 0.40},
}


def make_microduck_roller_standup_env_cfg(play: bool = False, model: Path | None = None) -> ManagerBasedRlEnvCfg:
    """Return the config of the stand-up task. With `play`, every curriculum starts at its last stage.

    Raise `BadInput` if the MJCF file `model` is not a valid robot model.
    """
    cfg = make_microduck_velocity_rollers_env_cfg(model=model)
    cfg.episode_length_s = EPISODE_LENGTH_S
    cfg.commands["twist"] = make_twist_command(
        forward_range=(-0.01, 0.01),
        max_lateral_speed=0.01,
        max_yaw_rate=0.05,
        resampling_range_s=(EPISODE_LENGTH_S, 2 * EPISODE_LENGTH_S),
    )
    del cfg.terminations["fell_over"]
    for group in cfg.observations.values():
        # In rare cases a contact diverges. That environment is reset at the next step, and its NaN observation must
        # not abort training before then.
        group.nan_policy = "sanitize"
        group.nan_check_per_term = False

    head_body = robot.find_head_bodies(model)[-1]
    head_sensor = make_floor_contact_sensor(
        state.HEAD_CONTACT_SENSOR, (head_body,), fields=("force",), history_length=robot.DECIMATION
    )
    cfg.scene.sensors = (*cfg.scene.sensors, head_sensor)
    _configure_rewards(cfg)

    ground_state_params = {
        "model": str(model or ""),
        **START_POSE_PROBABILITIES[0],
        "prone_z_min": 0.076,
        "prone_z_max": 0.09,
        "standing_tilt_max": math.radians(10),
        "face_up_roll": 0.0,
        "crouch_share": 0.0,
        "resting_share": 0.0,
        "in_turn": False,
    }
    # Events run in insertion order, so this one overrides the pose that the skating task's events set.
    cfg.events["set_ground_state"] = EventTermCfg(SetRandomGroundState, ground_state_params, mode="reset")

    cfg.curriculum |= {
        "action_rate_weight": make_staged_term(
            curricula.update_reward_weight, ACTION_RATE_WEIGHTS, reward="action_rate_l2"
        ),
        "wheel_friction": make_staged_term(curricula.update_wheel_friction, WHEEL_FRICTIONS),
        "push_speed": make_staged_term(curricula.update_push_speed, PUSH_SPEEDS),
        "ground_state_mix": make_staged_term(curricula.update_ground_state_mix, START_POSE_PROBABILITIES),
    }
    if play:
        curricula.keep_last_stage(cfg)
    return cfg


def _configure_rewards(cfg: ManagerBasedRlEnvCfg) -> None:
    cfg.rewards = {name: cfg.rewards[name] for name in INHERITED_REWARDS}
    cfg.rewards["action_rate_l2"].weight = ACTION_RATE_WEIGHTS[0]
    cfg.rewards |= {
        "pose_stand_legs": make_reward_term(standup_rewards.pose_target_match, 8.0, std=0.5),
        "pose_stand_l1": make_reward_term(standup_rewards.pose_l1_penalty, 5.0),
        "height_stand": make_reward_term(
            standup_rewards.height_target_gaussian, 4.0, target_height=STANDING_HEIGHT_M, std=0.04
        ),
        "height_stand_sharp": make_reward_term(
            standup_rewards.height_target_gaussian, 4.0, target_height=STANDING_HEIGHT_M, std=0.015
        ),
        "height_stand_l1": make_reward_term(standup_rewards.height_l1_penalty, 30.0, target_height=STANDING_HEIGHT_M),
        "com_upward_velocity": make_reward_term(
            standup_rewards.com_upward_velocity, 3.0, max_height=STANDING_HEIGHT_M + 0.01
        ),
        # The term is negative, so the design's weight of -0.02 would reward acceleration.
        "gentle_rise": make_reward_term(standup_rewards.TrunkVerticalAccelPenalty, 0.02),
        "upright_linear": make_reward_term(standup_rewards.body_upright_linear, 6.0),
        "upright_sharp": make_reward_term(
            standup_rewards.upright_gaussian_at_height,
            6.0,
            std=0.3,
            height_low=PRONE_HEIGHT_M,
            height_high=STANDING_HEIGHT_M,
        ),
        "standing_composite": make_reward_term(
            standup_rewards.standing_composite_score,
            15.0,
            target_height=STANDING_HEIGHT_M,
            height_std=0.04,
            upright_std=0.4,
            pose_std=0.4,
        ),
        "joint_torque_rate_l2": make_reward_term(standup_rewards.JointTorqueRateL2, -2e-3),
    }
