"""The pick-and-place task in simulation, on the stand-in controllers."""

import pytest
import torch
from humanoid_data import HostSyncDetector, build_pick_place_config, compute_max_error

from controllers.residuals import LEGACY_TRANSFORM
from envs.humanoid.config import parse_config
from envs.humanoid.scoring import build_trace, run_episode, score_episode, score_trace
from envs.humanoid.state import HandRole
from envs.humanoid.task import PickPlaceTask
from envs.humanoid.training import create_trainer
from ledger import BadInput


def create_task(files, num_envs=1, seed=None, **overrides):
    return PickPlaceTask(parse_config(build_pick_place_config(**overrides)), files, num_envs, seed=seed)


def score_zero_residual(task):
    return score_episode(task, run_episode(task, task.create_zero_policy()))


@pytest.fixture(scope="module")
def left_handed_episode(input_files):
    """The task with the left-handed motion, and the transitions of its episode with a zero residual."""
    task = create_task(input_files._replace(motion=input_files.motion.with_name("left.npz")))
    return task, run_episode(task, task.create_zero_policy())


def test_standin_carries_box_with_left_hand(left_handed_episode):
    task, transitions = left_handed_episode
    metrics = score_episode(task, transitions)
    assert (metrics["end"], metrics["full_task"], metrics["played_frames"]) == ("time_out", True, 239)
    assert metrics["body_error_mean"] < 0.01
    assert metrics["contact_f1"] > 0.9

    def sum_reward(name):
        return sum(transition.rewards[name].item() for transition in transitions)

    assert sum_reward("grasp_reward_primary") > 60
    assert sum_reward("grasp_reward_assist") == sum_reward("hand_table_contact_penalty") == 0
    assert not any(transition.after.scene.hand_on_object[0, 1].any() for transition in transitions)
    box_weight = 300 * 8 * task.reference.motion.object_half_size.prod() * 9.81
    expected_forces = torch.tensor([[0, 0, -box_weight], [0, 0, 0]])
    assert compute_max_error(transitions[20].after.scene.object_on_support[0], expected_forces) < 0.01


def test_zero_residual_fails_when_box_is_offset(input_files):
    assert score_zero_residual(create_task(input_files))["full_task"]
    metrics = score_zero_residual(create_task(input_files, scene={"object_offset": [0, 0.04, 0]}))
    assert (metrics["end"], metrics["full_task"], metrics["carry"]) == ("grasp_failure_after_contact", False, 0)
    assert (metrics["planned_frames"], metrics["played_frames"]) == (239, 65 + 51)


@pytest.mark.parametrize(
    ("field", "frames", "value", "expected_failures"),
    [
        ("has_contact", slice(120, 124), False, set()),
        ("has_contact", slice(120, 125), False, {"carry"}),
        ("has_contact", slice(None), False, {"pick", "carry"}),
        ("has_contact", slice(-1, None), True, {"place"}),
        ("supported_fraction", slice(120, 121), 1.0, {"carry"}),
        ("supported_fraction", slice(200, None), (1.0, 0.0), {"place"}),
        ("object_speed", slice(-3, None), 0.1, {"place"}),
        ("object_rot", slice(-1, None), (0.6, 0, 0, 0.8), {"place"}),
        ("object_rot", slice(-1, None), (0, 0, 0.6, 0.8), set()),
        ("object_pos", slice(None), 0.96, {"pick", "carry"}),
        ("is_simulated", slice(130, None), False, {"carry", "place"}),
    ],
)
def test_modified_trace_fails_expected_stages(left_handed_episode, field, frames, value, expected_failures):
    task, transitions = left_handed_episode
    trace = build_trace(task.reference, transitions, object_weight=0.7)
    getattr(trace, field)[frames] = torch.tensor(value)
    metrics = score_trace(task.reference, trace)
    assert {stage for stage in ("pick", "carry", "place") if not metrics[stage]} == expected_failures


def test_frames_after_early_termination_count_in_errors(left_handed_episode):
    task, transitions = left_handed_episode
    complete_metrics = score_episode(task, transitions)
    truncated_metrics = score_episode(task, transitions[:100])
    assert truncated_metrics["body_error_mean"] > 5 * complete_metrics["body_error_mean"]
    assert truncated_metrics["object_error_final"] > 0.2
    assert truncated_metrics["contact_f1"] < 0.5


def test_step_resets_only_terminated_envs(input_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs the divergence to a file in the working directory.
    task = create_task(input_files, 4, seed=0)
    start_frame_limit = task.reference.first_contact_frame - 10
    assert len(task.state.frame.unique()) > 1
    assert task.state.frame.max() < start_frame_limit
    # Environment 0 loses its box, 1 diverges, 2 times out, and 3 continues.
    task.simulator.qpos[0, task.scene.object.qpos_columns[0]] += 1
    task.simulator.qpos[1, 8] = torch.nan
    task.state.frame[2] = 238
    task.state.peak_grasp_forces[2] = 1
    task.scene.reset(torch.tensor([False, False, True, False]), task.state.frame)

    observations, reward, done, extras = task.step(task.create_zero_residual())
    assert done.tolist() == [True, True, True, False]
    assert extras["time_outs"].tolist() == [False, False, True, False]
    assert extras["transition"].terminations["diverged"].tolist() == [False, True, False, False]
    assert all(values.isfinite().all() for values in (reward, *observations.values()))
    assert task.state.frame[:3].max() < start_frame_limit
    assert compute_max_error(task.state.scene.bodies.pos[:3], task.state.target.bodies.pos[:3]) < 1e-5
    assert task.state.last_action.any(1).tolist() == [False, False, False, True]
    assert not task.state.peak_grasp_forces[2].any()
    unmodified_result = create_task(input_files, 4, seed=0).step(task.create_zero_residual())
    assert torch.equal(observations["critic"][3], unmodified_result.observations["critic"][3])


def test_training_creates_every_tensor_on_task_device(input_files):
    config = parse_config(build_pick_place_config(num_envs=4, ppo={"hidden_dims": [8], "num_steps_per_env": 2}))
    trainer = create_trainer(config, input_files, seed=0, micro_batch_size=1)
    trainer.run_iteration()
    # With another default device, a tensor that is created without an explicit device causes an error.
    with torch.device("meta"):
        assert trainer.run_iteration()["Loss/value"] > 0


@pytest.mark.parametrize(
    ("checkpoint_name", "overrides", "peak_reward"),
    [
        ("phcx.pth", {"controller": {"action_transform_type": LEGACY_TRANSFORM, "meta_action_dim": 65}}, 11),
        ("pulsex.pth", {"human_tracking": {"mode": "phcx_global"}}, 1),
    ],
    ids=["legacy residual", "phcx reward"],
)
def test_diagnostic_config_tracks_reference(input_files, checkpoint_name, overrides, peak_reward):
    files = input_files._replace(controller=input_files.controller.with_name(checkpoint_name))
    task = create_task(files, **overrides)
    transitions = [task.advance(task.create_zero_residual()) for _ in range(20)]
    assert 50 * transitions[-1].rewards["human_tracking"].item() == pytest.approx(peak_reward, rel=0.05)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"controller": {"meta_action_dim": 65}}, "pulsex expects a residual of size 48"),
        ({"controller": {"action_transform_type": "sonic"}}, "unknown action transform"),
        ({"controller": {"use_finger_primitive": True}}, "unknown field `use_finger_primitive`"),
        ({"human_tracking": {"mode": "phcx"}}, "Invalid enum value 'phcx'"),
        ({"observations": {"policy": ["joint_poss"]}}, "did you mean 'joint_pos'"),
        ({"rewards": {"hand_table_contact_penalty": {"wieght": -1}}}, "unexpected keyword argument 'wieght'"),
        ({"rewards": {"hand_table_contact_penalty": {}}}, "has no weight"),
        ({"terminations": {"anchor_pos": {}}}, "missing a required.* 'threshold'"),
        ({"simulator": "isaaclab"}, "supports only the B3 smoke gate and training"),
    ],
)
def test_task_rejects_invalid_config(input_files, overrides, message):
    with pytest.raises(BadInput, match=message):
        create_task(input_files, **overrides)


def test_host_sync_detector_records_synchronising_operations():
    values = torch.arange(3)
    with HostSyncDetector() as detector:
        values[values > 0].sum().item()
        values.unique()
    assert detector.operations == ["index", "_local_scalar_dense", "_unique2"]


def assert_mjlab_episode_matches_mujoco(files):
    """Return the position at which the box rests on the source in mjlab."""
    mujoco_task = create_task(files)
    mjlab_task = create_task(files, simulator="mjlab")
    mujoco_transitions = run_episode(mujoco_task, mujoco_task.create_zero_policy())
    mjlab_transitions = run_episode(mjlab_task, mjlab_task.create_zero_policy())
    assert score_episode(mjlab_task, mjlab_transitions)["full_task"]
    assert mjlab_task.count_overflowed_envs() == 0
    actual = [transition.after for transition in mjlab_transitions]
    expected = [transition.after for transition in mujoco_transitions]
    assert compute_max_error(actual[40].scene.bodies.pos, expected[40].scene.bodies.pos) < 1e-3
    assert compute_max_error(actual[40].scene.bodies.vel, expected[40].scene.bodies.vel) < 0.02
    assert compute_max_error(actual[20].scene.object_on_support, expected[20].scene.object_on_support) < 0.02
    assert compute_max_error(actual[120].scene.object_pos, expected[120].scene.object_pos) < 0.01
    thumb_force = actual[120].get_grasp_forces(HandRole.PRIMARY)[0, 0]
    expected_thumb_force = expected[120].get_grasp_forces(HandRole.PRIMARY)[0, 0]
    assert torch.cosine_similarity(thumb_force, expected_thumb_force, dim=0) > 0.8
    return actual[20].scene.object_pos


def assert_mjlab_box_rests_at_any_yaw(files, resting_pos):
    task = create_task(files, 64, simulator="mjlab")
    generator = torch.Generator().manual_seed(0)
    half_yaw = torch.pi * torch.rand(64, 1, generator=generator)
    tilt = 1e-8 * torch.randn(64, 2, generator=generator)
    box_qpos = torch.cat([resting_pos.expand(64, 3), half_yaw.cos(), tilt, half_yaw.sin()], 1)
    task.simulator.qpos[:, task.scene.object.qpos_columns] = box_qpos
    assert task.scene.step(task.simulator.ctrl).object_vel.abs().max() < 0.02, "a spurious contact ejected the box"


def assert_mjlab_resets_without_host_sync(files):
    task = create_task(files, 2, seed=0, simulator="mjlab")
    residual = task.create_zero_residual()
    task.simulator.qpos[0, 8] = torch.nan
    with HostSyncDetector() as detector:
        done_masks = [task.step(residual).done for _ in range(2)]
    assert detector.operations == []
    assert torch.stack(done_masks).tolist() == [[True, False], [False, False]]


def test_mjlab_matches_mujoco_without_spurious_contacts_or_host_sync(input_files, monkeypatch):
    """This is a single test, so that only one process compiles Warp's kernels."""
    monkeypatch.setenv("WANDB_MODE", "disabled")
    resting_pos = assert_mjlab_episode_matches_mujoco(input_files)
    assert_mjlab_box_rests_at_any_yaw(input_files, resting_pos)
    assert_mjlab_resets_without_host_sync(input_files)
