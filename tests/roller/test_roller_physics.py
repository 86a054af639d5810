"""Start states, domain randomisation, the success rule, and the agreement of plain MuJoCo with mjlab."""

from math import cos, radians, sin

import numpy as np
import onnxruntime
import pytest
import torch
from project import REPO
from roller_envs import NUM_ENVS, reset_env, set_state, step_with_zero_action

from envs.roller import success
from envs.roller.mujoco_robot import TRUNK_PITCHES, MujocoRobot, make_floor_scene, make_trunk_quat
from envs.roller.start_states import simulate_resting_states
from envs.roller.task import state
from envs.roller.task.episodes import make_evaluation_env, run_episodes
from envs.roller.task.ground_state import StartKind, get_start_kinds

# Slices of the actor's observation.
JOINT_POS = slice(6, 20)
JOINT_VEL = slice(20, 34)


@pytest.fixture(scope="module")
def mujoco_robot():
    return MujocoRobot(make_floor_scene())


def sample_starts(env, reset_count=15):
    """Return the `StartKind` [N] and `qpos` [N, nq] of every robot over `reset_count` resets."""
    kind_batches = []
    qpos_batches = []
    for _ in range(reset_count):
        env.reset()
        assert not env.sim.data.qvel[:].any()
        kind_batches.append(get_start_kinds(env).clone())
        qpos_batches.append(env.sim.data.qpos[:].clone())
    return torch.cat(kind_batches).numpy(), torch.cat(qpos_batches).numpy()


def measure_clearance(mujoco_robot, qpos):
    mujoco_robot.data.qpos = qpos
    return mujoco_robot.measure_clearance()


@pytest.mark.parametrize(
    ("pose", "expected_height"), [("standing", 0.1407), ("face_down", 0.0752), ("face_up", 0.0475)]
)
def test_height_at_first_contact_matches_design(mujoco_robot, pose, expected_height):
    mujoco_robot.reset(make_trunk_quat(TRUNK_PITCHES[pose]))
    assert mujoco_robot.data.qpos[2] == pytest.approx(expected_height, abs=1e-4)


@pytest.mark.parametrize(
    ("recipe", "kind_fractions", "resting_fraction", "min_face_up_z"),
    [
        pytest.param("designed", (0.2, 0.4, 0.4, 0), 0, 0.99, id="designed"),
        pytest.param("improved", (0.12, 0.24, 0.24, 0.4), 0.6, -0.1, id="improved"),
    ],
)
def test_start_states_follow_recipe_and_do_not_penetrate_floor(
    mujoco_robot, recipe, kind_fractions, resting_fraction, min_face_up_z
):
    kinds, qpos_rows = sample_starts(reset_env(recipe, iteration=2500))
    assert np.bincount(kinds, minlength=4) / len(kinds) == pytest.approx(kind_fractions, abs=0.05)

    clearances = np.array([measure_clearance(mujoco_robot, qpos) for qpos in qpos_rows])
    is_lying = np.isin(kinds, (StartKind.FACE_DOWN, StartKind.FACE_UP))
    assert clearances.min() > -2e-5
    assert clearances[~is_lying].max() < 0.0031
    assert (clearances[is_lying] < 1e-4).mean() == pytest.approx(resting_fraction, abs=0.07)

    w, x, y, z = qpos_rows[:, 3:7].T
    forward_axis_z = 2 * (x * z - w * y)
    assert forward_axis_z[kinds == StartKind.FACE_DOWN].max() < -0.99
    assert forward_axis_z[kinds == StartKind.FACE_UP].min() > min_face_up_z


@pytest.mark.parametrize("pose", ["face_down", "face_up"])
def test_resting_start_states_are_stationary(mujoco_robot, pose):
    start_states = simulate_resting_states(None, pose)
    assert start_states.shape == (3, 19)
    for start_state in start_states:
        mujoco_robot.reset(trunk_quat=start_state[1:5], servo_angles=start_state[5:])
        mujoco_robot.settle_at_home_pose()
        assert mujoco_robot.data.qpos[2:7] == pytest.approx(start_state[:5], abs=0.01)


def test_randomised_parameters_span_design_ranges():
    env = reset_env("designed", iteration=1000)
    step_with_zero_action(env)
    model = env.sim.model
    actuator = state.get_robot(env).actuators[0]
    trunk_id = env.sim.mj_model.body("robot/trunk_base").id
    head_id = env.sim.mj_model.body("robot/head").id
    knee_dof = env.sim.mj_model.joint("robot/left_knee").dofadr[0]
    imu_rotations = env.event_manager.get_term_cfg("imu_misalignment").func.rotations
    imu_traces = imu_rotations.diagonal(dim1=1, dim2=2).sum(dim=1)
    imu_angles_deg = ((imu_traces - 1) / 2).clamp(max=1).acos().rad2deg()
    # The literals in the first column are the stand-in's nominal values.
    samples_and_ranges = {
        "trunk mass": (model.body_mass[:, trunk_id] / 0.199224, 0.95, 1.05),
        "trunk centre of mass": (model.body_ipos[:, trunk_id, 0] + 0.022633, -0.01, 0.01),
        "head centre of mass": (model.body_ipos[:, head_id, 0] - 0.032476, -0.01, 0.01),
        "armature": (model.dof_armature[:, knee_dof] / 0.001808, 0.9, 1.1),
        "servo friction": (actuator.friction_scale, 0.9, 1.1),
        "battery voltage": (actuator.vin_tensor, 6.5, 8.2),
        "encoder bias": (state.get_robot(env).data.encoder_bias, -0.015, 0.015),
        "IMU misalignment": (imu_angles_deg, 0, 6),
    }
    for name, (samples, low, high) in samples_and_ranges.items():
        normalised_samples = (samples - low) / (high - low)
        assert -1e-3 <= normalised_samples.min() <= 0.12, name
        assert 0.88 <= normalised_samples.max() <= 1 + 1e-3, name


def test_servo_friction_scale_is_applied_to_solver():
    env = reset_env("designed")
    env.sim.data.ctrl[:] = 0
    set_state(env, height=0.3)
    env.scene.write_data_to_sim()
    knee_dof = env.sim.mj_model.joint("robot/left_knee").dofadr[0]
    friction_scales = state.get_robot(env).actuators[0].friction_scale[:, 0]
    assert friction_scales.std() > 0.03
    unscaled_frictions = (env.sim.model.dof_frictionloss[:, knee_dof] / friction_scales).tolist()
    assert unscaled_frictions == pytest.approx([unscaled_frictions[0]] * NUM_ENVS, rel=1e-3)
    # Coulomb plus Stribeck friction, and a small load-dependent term from the shin's weight.
    assert 1 < unscaled_frictions[0] / (0.004771 + 0.004676) < 1.1


def test_plain_mujoco_observations_match_mjlab(mujoco_robot):
    env = reset_env("designed", iteration=4000)
    set_state(env, height=0.047 + 0.002, pitch_deg=-90.0)
    mujoco_robot.reset(make_trunk_quat(TRUNK_PITCHES["face_up"]), clearance_m=0.0015)
    action = np.linspace(-0.4, 0.4, 14)
    for _ in range(6):
        mjlab_observations, *_ = env.step(torch.tensor(action).float().repeat(NUM_ENVS, 1))
        mujoco_robot.step(action)

    observation = torch.tensor(mujoco_robot.get_observation())
    assert observation[JOINT_POS].abs().max() > 0.2
    assert observation[JOINT_VEL].abs().max() > 2
    errors = (mjlab_observations["actor"].mean(dim=0) - observation).abs()
    # One tolerance per term. mjlab's robots are randomised, and their gyroscopes are delayed by up to one step.
    tolerances = torch.tensor([0.3] * 3 + [0.03] * 3 + [0.02] * 14 + [0.3] * 14 + [1e-6] * 14 + [0.01] * 13)
    assert (errors < tolerances).all(), errors


@pytest.mark.parametrize(
    ("height", "tilt_deg", "expected"),
    [(0.138, 0, True), (0.126, 14, True), (0.124, 0, False), (0.138, 16, False), (0.131, 50, False)],
)
def test_is_standing_requires_height_and_upright_trunk(height, tilt_deg, expected):
    half_tilt = radians(tilt_deg) / 2
    qpos = np.array([0, 0, height, cos(half_tilt), 0.6 * sin(half_tilt), 0.8 * sin(half_tilt), 0])
    assert success.is_standing(qpos) == expected


def test_evaluation_starts_at_rest_and_passes_committed_policy_but_not_zero_action():
    session = onnxruntime.InferenceSession(REPO / "studies/roller_standup/evidence/improved_seed_0.onnx")

    def compute_actions(observations):
        """Return the committed policy's actions for the first three robots, and zeros for the other three."""
        actions = [session.run(None, {"obs": observation[None].numpy()})[0] for observation in observations[:3]]
        return torch.cat([torch.tensor(np.concatenate(actions)), torch.zeros(3, 14)])

    env = make_evaluation_env(episodes_per_pose=2, device="cpu", seed=0)
    results = run_episodes(env, compute_actions, step_count=120)
    assert [success.START_POSES[index] for index in results.pose] == ["standing", "face_down", "face_up"] * 2
    assert results.start_speed.max() < 1e-3
    assert results.success.tolist() == [True] * 3 + [False] * 3
    # The fourth robot stands at the start, so its rise time is 0 although it fails.
    assert results.rise_time.tolist() == pytest.approx([0, 0.4, 1.05, 0, 2.4, 2.4], abs=0.25)
    assert state.get_wheel_frictions(env).unique().tolist() == [pytest.approx(0.0015)]


def test_evaluation_is_deterministic_for_each_seed(monkeypatch):
    monkeypatch.setattr(success, "SETTLE_STEPS", 2)

    def evaluate_seed(seed):
        env = make_evaluation_env(episodes_per_pose=1, device="cpu", seed=seed)
        return run_episodes(env, lambda observations: observations[:, JOINT_POS], step_count=3)

    results = evaluate_seed(0)
    for values, repeated_values in zip(results, evaluate_seed(0), strict=True):
        assert torch.equal(values, repeated_values)
    assert not torch.equal(results.drift, evaluate_seed(1).drift)
