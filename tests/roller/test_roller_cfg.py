"""The task configs compared with Pollen Robotics' design, and the loading of a user's robot model."""

from itertools import pairwise

import pytest
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import load_env_cfg, load_rl_cfg
from roller_envs import (
    MIDWAY_ITERATION,
    NUM_ENVS,
    STEPS_PER_ITERATION,
    make_recipe_configs,
    reset_env,
    set_state,
    step_with_zero_action,
)

import ledger
from envs.roller import robot
from envs.roller.task.improved import compute_penalty_scale
from envs.roller.task.standup_cfg import make_microduck_roller_standup_env_cfg
from envs.roller.task.state import get_wheel_frictions

STANDUP_TASK_ID = "Mjlab-RollerStandUp-Flat-MicroDuck"
SKATING_TASK_ID = "Mjlab-Velocity-Flat-MicroDuck-Rollers"

SHARED_WEIGHTS = {
    "action_over_limit": -0.5,
    "self_collisions": -1,
    "body_ang_vel": -0.05,
    "angular_momentum": -0.02,
    "neck_action_rate_l2": -0.5,
    "neck_joint_pos_l2": -0.5,
    "joint_torques_l2": -1e-3,
}


def get_reward_weights(task_id):
    return {name: term.weight for name, term in load_env_cfg(task_id).rewards.items()}


def get_stage_values(curriculum_name):
    """Return the values of a curriculum of the registered stand-up task, by their first iteration."""
    stages = load_env_cfg(STANDUP_TASK_ID).curriculum[curriculum_name].params["stages"]
    return {stage["step"] / STEPS_PER_ITERATION: stage["value"] for stage in stages}


@pytest.mark.parametrize("env_name", ["skating", "designed", "improved"])
def test_env_builds_and_steps(env_name):
    observations, rewards, *_ = reset_env(env_name).step(torch.randn(NUM_ENVS, 14))
    assert observations["actor"].shape == (NUM_ENVS, 61)
    assert observations["critic"].shape == (NUM_ENVS, 78)
    assert rewards.std() > 0


def test_play_config_starts_at_last_stage_of_every_curriculum():
    env = ManagerBasedRlEnv(load_env_cfg(STANDUP_TASK_ID, play=True), "cpu")
    _, extras = env.reset()
    assert get_wheel_frictions(env).tolist() == [[pytest.approx(0.0015)] * 4]
    expected = {
        "ground_state_mix/face_up_prob": 0.4,
        "push_speed": 0.2,
        "com_range": 0.01,
        "head_com_range": 0.01,
        "action_rate_weight": -1,
    }
    assert {name: extras["log"][f"Curriculum/{name}"] for name in expected} == expected


def test_joint_indices_match_design_and_actions_exclude_wheels():
    env = reset_env("designed")
    joint_names = env.scene["robot"].joint_names
    left_leg = ["left_hip_yaw", "left_hip_roll", "left_hip_pitch", "left_knee", "left_ankle"]
    right_leg = ["right_hip_yaw", "right_hip_roll", "right_hip_pitch", "right_knee", "right_ankle"]
    neck = ["neck_pitch", "head_pitch", "head_yaw", "head_roll"]
    left_wheels = ["passive_LF_wheel", "passive_LR_wheel"]
    right_wheels = ["passive_RF_wheel", "passive_RR_wheel"]
    assert list(joint_names) == left_leg + left_wheels + neck + right_leg + right_wheels
    assert list(robot.LEG_JOINTS) == left_leg + right_leg
    assert list(robot.NECK_JOINTS) == neck
    assert env.action_manager.get_term("joint_pos").target_names == left_leg + neck + right_leg


def test_standup_task_has_exactly_design_rewards():
    assert get_reward_weights(STANDUP_TASK_ID) == SHARED_WEIGHTS | {
        "action_rate_l2": -0.4,
        "joint_torque_rate_l2": -2e-3,
        "pose_stand_legs": 8,
        "pose_stand_l1": 5,
        "height_stand": 4,
        "height_stand_sharp": 4,
        "height_stand_l1": 30,
        "com_upward_velocity": 3,
        "gentle_rise": 0.02,
        "upright_linear": 6,
        "upright_sharp": 6,
        "standing_composite": 15,
    }


def test_skating_task_has_exactly_skating_rewards():
    assert get_reward_weights(SKATING_TASK_ID) == SHARED_WEIGHTS | {
        "action_rate_l2": -1,
        "wheel_speed": 10,
        "braking": 1,
        "skating_air_time": 1.5,
        "glide": 4,
        "single_support": 3,
        "gait_symmetry": -1,
        "forward_lean": 1.5,
        "heading_hold": 1,
        "feet_flat": -2,
        "hip_roll_neutral": -2,
        "com_height_target": 2,
        "upright": 2,
        "pose": 2,
    }


def test_standup_task_does_not_terminate_on_fall():
    assert "fell_over" in reset_env("skating").termination_manager.active_terms
    assert "fell_over" not in reset_env("designed").termination_manager.active_terms


def test_nan_terminates_only_affected_env():
    env = reset_env("designed")
    wheel_dof = env.sim.mj_model.joint("robot/passive_LF_wheel").dofadr[0]
    env.sim.data.qvel[3, wheel_dof] = torch.nan
    observations, rewards, is_terminated, *_ = step_with_zero_action(env)
    assert is_terminated.nonzero().flatten().tolist() == [3]
    for values in (*observations.values(), rewards):
        assert values.isfinite().all()
    _, _, is_terminated, *_ = step_with_zero_action(env)
    assert not is_terminated.any()


def test_wheel_friction_curriculum_decreases_to_real_value():
    assert get_stage_values("wheel_friction") == {0: 0.05, 1000: 0.02, 2000: 0.008, 3000: 0.003, 4000: 0.0015}


@pytest.mark.parametrize(
    ("recipe", "iteration", "expected_friction"),
    [
        ("designed", 0, 0.05),
        ("designed", 999, 0.05),
        ("designed", 1000, 0.02),
        ("designed", 3999, 0.003),
        ("designed", 4000, 0.0015),
        ("improved", 0, 0.0015),
    ],
)
def test_simulator_applies_wheel_friction_of_current_stage(recipe, iteration, expected_friction):
    frictions = get_wheel_frictions(reset_env(recipe, iteration))
    assert frictions.unique().tolist() == [pytest.approx(expected_friction)]


def test_start_pose_probabilities_sum_to_one_and_face_up_increases():
    pose_mixes = get_stage_values("ground_state_mix")
    assert list(pose_mixes) == [0, 600, 1500, 2500]
    for mix in pose_mixes.values():
        assert sum(mix.values()) == pytest.approx(1)
    for previous_mix, mix in pairwise(pose_mixes.values()):
        assert previous_mix["face_up_prob"] < mix["face_up_prob"]


def test_push_and_action_rate_curricula_match_design():
    assert get_stage_values("push_speed") == {0: 0, 500: 0.08, 1000: 0.2}
    assert get_stage_values("action_rate_weight") == {0: -0.4, 250: -0.8, 500: -1}


def test_ppo_config_matches_design():
    cfg = load_rl_cfg(STANDUP_TASK_ID)
    ppo = cfg.algorithm
    assert (cfg.max_iterations, cfg.num_steps_per_env, cfg.save_interval) == (15_000, 24, 250)
    assert (ppo.learning_rate, ppo.desired_kl, ppo.entropy_coef, ppo.gamma, ppo.lam) == (1e-3, 0.01, 0.01, 0.99, 0.95)
    assert (cfg.actor.hidden_dims, cfg.actor.obs_normalization) == ((512, 256, 128), True)
    assert make_recipe_configs("designed").runner.algorithm == ppo


def test_both_tasks_have_observation_layout_of_real_robot():
    skating_manager = reset_env("skating").observation_manager
    standup_manager = reset_env("designed").observation_manager
    assert standup_manager.active_terms == skating_manager.active_terms
    assert standup_manager.group_obs_term_dim == skating_manager.group_obs_term_dim
    # One function builds both layouts, so only these literals detect a change in it.
    actor_layout = zip(standup_manager.active_terms["actor"], standup_manager.group_obs_term_dim["actor"], strict=True)
    assert list(actor_layout) == [
        ("base_ang_vel", (3,)),
        ("projected_gravity", (3,)),
        ("joint_pos", (14,)),
        ("joint_vel", (14,)),
        ("actions", (14,)),
        ("command", (3,)),
        ("head_command", (4,)),
        ("body_command", (6,)),
    ]


def test_standup_command_is_near_zero():
    command = reset_env("designed").command_manager.get_command("twist")
    assert (command.abs() <= torch.tensor([0.01, 0.01, 0.05])).all()


def test_curriculum_speedup_compresses_every_stage():
    curriculum = make_recipe_configs("designed", curriculum_speedup=40).env.curriculum
    friction_stages = curriculum["wheel_friction"].params["stages"]
    assert [stage["step"] / STEPS_PER_ITERATION for stage in friction_stages] == [0, 25, 50, 75, 100]
    for name, term in curriculum.items():
        assert term.params["stages"][-1]["step"] <= 100 * STEPS_PER_ITERATION, name


@pytest.mark.parametrize(
    ("scale", "success_rate", "expected"), [(0, 0.9, 0.1), (0.95, 1, 1), (0.5, 0.7, 0.5), (0.5, 0.5, 0.4), (0, 0, 0)]
)
def test_penalty_scale_follows_success_rate(scale, success_rate, expected):
    elapsed_steps = 3 * STEPS_PER_ITERATION
    assert compute_penalty_scale(scale, success_rate, elapsed_steps) == pytest.approx(expected)


def test_penalty_weights_increase_only_after_midway_while_robot_stands_up():
    env = reset_env("improved")

    def end_episodes(iteration, height):
        """Reset the robots from `height` at `iteration`, and return the resulting weight of `trunk_spin`."""
        set_state(env, height=height)
        env.common_step_counter = iteration * STEPS_PER_ITERATION
        env.reset()
        return env.reward_manager.get_term_cfg("trunk_spin").weight

    assert end_episodes(MIDWAY_ITERATION, height=0.138) == 0
    assert end_episodes(MIDWAY_ITERATION + 15, height=0.138) == pytest.approx(-3)
    assert end_episodes(MIDWAY_ITERATION + 30, height=0.1) == 0


def test_user_model_can_have_different_body_names_and_actuators(tmp_path, monkeypatch):
    mjcf = robot.STAND_IN_PATH.read_text()
    mjcf = mjcf.replace('body name="head"', 'body name="skull"')
    mjcf = mjcf.replace("root_angmom", "unrelated_sensor")
    mjcf = mjcf.replace("</mujoco>", '<actuator><position joint="left_knee"/></actuator></mujoco>')
    model_path = tmp_path / "robot.xml"
    model_path.write_text(mjcf)
    monkeypatch.setenv("MICRODUCK_MJCF", str(model_path))
    env = ManagerBasedRlEnv(make_microduck_roller_standup_env_cfg(), "cpu")
    env.reset()
    step_with_zero_action(env)
    assert "skull" in env.event_manager.get_term_cfg("randomize_head_com").params["asset_cfg"].body_names
    assert env.sim.mj_model.nu == 14


@pytest.mark.parametrize(
    ("replacements", "expected_message"),
    [
        pytest.param({"passive_LF_wheel": "wheel"}, "is missing passive_LF_wheel", id="missing_joint"),
        pytest.param(
            {"left_knee": "temporary", "left_ankle": "left_knee", '"temporary"': '"left_ankle"'},
            "different order",
            id="swapped_joints",
        ),
        pytest.param({"</mujoco>": ""}, "cannot be read as MJCF", id="invalid_xml"),
    ],
)
def test_config_rejects_invalid_model(tmp_path, replacements, expected_message):
    mjcf = robot.STAND_IN_PATH.read_text()
    for old, new in replacements.items():
        mjcf = mjcf.replace(old, new)
    model_path = tmp_path / "robot.xml"
    model_path.write_text(mjcf)
    with pytest.raises(ledger.BadInput, match=expected_message):
        make_microduck_roller_standup_env_cfg(model=model_path)
