"""Each reward term in an mjlab environment, compared with values calculated from its formula."""

from math import exp, radians, sin, tanh

import mujoco
import pytest
import torch
from roller_envs import NUM_ENVS, compute_reward_term, reset_env, set_action, set_state, step_with_zero_action

from envs.roller import robot
from envs.roller.mujoco_robot import MujocoRobot, make_floor_scene
from envs.roller.task import state

HALF_RISEN_STATE = {
    "height": 0.11,
    "pitch_deg": 30.0,
    "velocity": (0.1, 0, 0.25, 1, 2, 6),
    "joint_offsets": {
        "left_knee": 0.4,
        "right_hip_pitch": -0.2,
        "neck_pitch": 0.3,
        "head_yaw": -0.1,
        # A wheel's angle must not affect any term.
        "passive_LR_wheel": 5.0,
    },
}


def assert_reward_terms(env, expected):
    """Assert that the first robot's unweighted terms have the values in `expected`."""
    actual = {name: compute_reward_term(env, name) for name in expected}
    assert actual == pytest.approx(expected, rel=2e-4, abs=1e-6)


def reset_skating_env(forward_command, **robot_state):
    """Return the skating environment with the given command. `robot_state` is passed to `set_state`."""
    env = reset_env("skating")
    env.command_manager.get_command("twist")[:] = torch.tensor([forward_command, 0, 0])
    set_state(env, **robot_state)
    return env


def test_designed_terms_match_formulas_when_half_risen():
    env = reset_env("designed")
    set_state(env, **HALF_RISEN_STATE)
    # 1 - cos 30° is 0.133975, and the height is 5/9 of the way from 0.075 to 0.138.
    expected = {
        "pose_stand_legs": 0.937944,
        "pose_stand_l1": -0.06,
        "height_stand": 0.612626,
        "height_stand_sharp": 0.030671,
        "height_stand_l1": -0.028,
        "com_upward_velocity": 0.25,
        "upright_linear": 0.866025,
        "upright_sharp": 0.225687 * 0.582990,
        "standing_composite": 0.612626 * 0.432860 * 0.882497,
        "neck_joint_pos_l2": 0.1,
        "body_ang_vel": 3.866025**2 + 2**2,
    }
    assert_reward_terms(env, expected)


def test_improved_terms_match_formulas_when_half_risen_and_are_zero_when_lying():
    env = reset_env("improved")
    set_state(env, **HALF_RISEN_STATE)
    upright_sharp = 0.131573
    expected = {
        "pose_stand_legs": 0.937944 * upright_sharp,
        "pose_stand_l1": -0.06 * upright_sharp,
        "head_droop": 0.1 * upright_sharp,
        "trunk_spin": (41**0.5 - 4) ** 2,
    }
    assert_reward_terms(env, expected)
    set_state(env, height=0.075, pitch_deg=90.0, velocity=(0, 0, 0, 0, 3.9, 0))
    assert_reward_terms(env, {"pose_stand_legs": 0, "trunk_spin": 0})


def test_standing_maximises_scores_and_velocity_is_rewarded_only_upwards_below_limit():
    env = reset_env("designed")
    set_state(env, height=0.138, velocity=(0, 0, -0.3, 0, 0, 0))
    expected = {"standing_composite": 1, "upright_sharp": 1, "height_stand_sharp": 1, "com_upward_velocity": 0}
    assert_reward_terms(env, expected)
    set_state(env, height=0.149, velocity=(0, 0, 0.3, 0, 0, 0))
    assert_reward_terms(env, {"upright_sharp": 1, "com_upward_velocity": 0})


def test_vertical_acceleration_is_penalised_except_on_first_step():
    env = reset_env("designed")
    weight = env.reward_manager.get_term_cfg("gentle_rise").weight
    rewards = []
    for step, vertical_velocity in ((1, 0.5), (2, 0.2), (3, 0.3)):
        env.episode_length_buf[:] = step
        set_state(env, height=0.3, velocity=(0, 0, vertical_velocity, 0, 0, 0))
        rewards.append(weight * compute_reward_term(env, "gentle_rise"))
    assert rewards == pytest.approx([0, -0.3, -0.1], rel=2e-4)


def test_action_terms_index_joints_in_servo_order():
    env = reset_env("designed")
    set_action(env, neck_pitch=0.2, left_ankle=0.1)
    set_action(env, neck_pitch=0.5, head_roll=1.0, right_hip_yaw=-1.0, left_ankle=0.1)
    head_roll_excess = 1.0 - 0.43633 - 0.3
    hip_yaw_excess = 1.0 - 0.5236 - 0.3
    expected = {
        "action_rate_l2": 0.09 + 1 + 1,
        "neck_action_rate_l2": 0.09 + 1,
        "action_over_limit": head_roll_excess + hip_yaw_excess,
    }
    assert_reward_terms(env, expected)


def test_torque_terms_match_formulas_and_reset_clears_previous_torques():
    env = reset_env("designed")
    for torques, torque_l2, torque_rate_l2 in (((0.3, -0.4), 0.25, 0.25), ((0.1, 0.2), 0.05, 0.4)):
        env.sim.data.ctrl[:] = torch.tensor([*torques] + [0.0] * 12)
        set_state(env, height=0.3)
        assert_reward_terms(env, {"joint_torques_l2": torque_l2, "joint_torque_rate_l2": torque_rate_l2})
    env.reward_manager.reset(torch.arange(NUM_ENVS))
    assert_reward_terms(env, {"joint_torque_rate_l2": 0.05})


def test_self_collisions_and_angular_momentum_match_plain_mujoco():
    env = reset_env("designed")
    set_state(env, height=0.3, velocity=(0, 0, 0, 0, 5, 0))
    assert_reward_terms(env, {"self_collisions": 0})
    crossed_legs = {"left_hip_roll": -0.29, "right_hip_roll": 0.29, "left_hip_yaw": 0.5, "right_hip_yaw": -0.5}
    folded_neck = {"neck_pitch": -1.9, "head_pitch": 1.2}
    set_state(env, height=0.3, velocity=(0, 0, 0, 0, 5, 0), joint_offsets=crossed_legs | folded_neck)

    # Copy the first robot's state and randomised inertia. Body 0 is the world.
    mujoco_robot = MujocoRobot(make_floor_scene())
    model = mujoco_robot.model
    data = mujoco_robot.data
    data.qpos = env.sim.data.qpos[0].numpy()
    data.qvel = env.sim.data.qvel[0].numpy()
    robot_body_count = model.nbody - 1
    for field in ("body_mass", "body_inertia", "body_ipos", "body_iquat"):
        getattr(model, field)[1:] = getattr(env.sim.model, field)[0, -robot_body_count:].numpy()
    model.body_subtreemass[:2] = model.body_mass.sum()
    mujoco.mj_forward(model, data)

    assert compute_reward_term(env, "self_collisions") == data.ncon > 0
    expected_momentum_l2 = (data.sensor("root_angmom").data ** 2).sum()
    assert compute_reward_term(env, "angular_momentum") == pytest.approx(expected_momentum_l2, rel=0.02)


def test_head_impact_is_penalised_but_resting_on_head_is_not():
    env = reset_env("improved")
    set_state(env, height=0.076, pitch_deg=90.0, velocity=(0, 0, -1, 0, 0, 0))
    step_with_zero_action(env)
    impact_force = state.get_head_force(env)[0].item()
    assert impact_force > 20
    assert_reward_terms(env, {"head_impact": impact_force - 7.2})
    for _ in range(25):
        step_with_zero_action(env)
    assert 0.2 * 9.81 < state.get_head_force(env)[0] < 0.74 * 9.81
    assert_reward_terms(env, {"head_impact": 0})


def test_skating_terms_match_formulas_in_double_support():
    env = reset_skating_env(
        forward_command=0.5,
        height=0.14,
        velocity=(0.1, 0, 0, 0, 0, 0),
        joint_offsets={"head_yaw": 0.1},
        joint_velocities=dict(zip(robot.WHEEL_JOINTS, (8, 12, 10, 10), strict=True)),
    )
    expected = {
        "wheel_speed": 0.5 * tanh(0.175 / 0.3),
        "braking": 0,
        "glide": 0,
        "single_support": 0.5 * -0.25,
        "forward_lean": 0.5 * exp(-(2.62**2)),
        "feet_flat": 2 * sin(0.0873) ** 2,
        "com_height_target": -(0.0165**2),
        "upright": 1,
        "pose": exp(-4 / 18),
    }
    assert_reward_terms(env, expected)


def test_skating_terms_match_formulas_in_single_support():
    level_left_leg = {"left_hip_roll": 0.0873}
    lifted_right_leg = {"right_hip_roll": -0.0373, "right_hip_pitch": 0.7, "right_knee": -0.8, "right_ankle": -1.0}
    env = reset_skating_env(
        forward_command=0.4,
        height=0.1375,
        velocity=(0.1, 0, 0, 0, 0, 0),
        joint_offsets=level_left_leg | lifted_right_leg,
        joint_velocities={"left_knee": 3, "head_yaw": 9},
    )
    assert (state.get_contacts(env, state.FOOT_CONTACT_SENSOR).found[0] > 0).tolist() == [True, False]
    expected = {
        "glide": 0.5 * exp(-9 / 25),
        "single_support": 0.4 * 0.5,
        "skating_air_time": 0,
        "feet_flat": 0,
        "hip_roll_neutral": 0.1246,
        "gait_symmetry": 0.02 / 0.021,
    }
    assert_reward_terms(env, expected)
    env.scene.update(dt=0.2)
    assert_reward_terms(env, {"skating_air_time": 0.4 * 0.5})
    env.scene.update(dt=0.3)
    assert_reward_terms(env, {"skating_air_time": 0})


def test_skating_terms_match_formulas_when_braking_and_leaning():
    env = reset_skating_env(
        forward_command=-0.4,
        height=0.12,
        pitch_deg=15.0,
        velocity=(0.15, 0, 0, 0, 0, 0),
        joint_velocities=dict.fromkeys(robot.WHEEL_JOINTS, 10),
    )
    forward_speed = 0.15 * 0.965926
    gravity_x = sin(radians(15))
    expected = {
        "braking": 0.4 * exp(-((forward_speed / 0.3) ** 2)),
        "wheel_speed": 0,
        "forward_lean": 0,
        "com_height_target": 1,
        "upright": exp(-(gravity_x**2) / 0.2),
    }
    assert_reward_terms(env, expected)
    env = reset_skating_env(forward_command=0.6, height=0.12, pitch_deg=15.0)
    assert_reward_terms(env, {"forward_lean": 0.6 * exp(-(((gravity_x - 0.262) / 0.1) ** 2))})


def test_heading_error_wraps_at_180_degrees():
    env = reset_skating_env(forward_command=0.3, height=0.14, yaw_deg=170.0)
    env.reward_manager.reset(torch.arange(NUM_ENVS))
    set_state(env, height=0.14, yaw_deg=-170.0)
    assert_reward_terms(env, {"heading_hold": exp(-((radians(20) / 0.4) ** 2))})
