"""The articulation task in simulation, on the PHC-X stand-in."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from articulation_data import (
    STUDY,
    TaskFactory,
    build_articulation_config,
    get_demonstration,
    read_mjcf,
    run_zero_episode,
    run_zero_steps,
    score_trace,
)
from humanoid_data import HostSyncDetector, compute_max_error

from controllers.smplx import DOFS
from envs.articulation import rewards
from envs.articulation.asset import compute_object_kinematics, load_object_spec
from envs.articulation.choreography import build_demonstration
from envs.articulation.config import parse_config
from envs.articulation.phases import find_phases
from envs.articulation.task import OpenCloseTask
from envs.articulation.trace import Trace, record_episodes
from ledger import BadInput

# With half of the study's spring stiffness, the controller opens and closes the door without a residual.
LIGHT_DOOR = read_mjcf("door", stiffness=20)


class Episode(NamedTuple):
    task: OpenCloseTask
    trace: Trace
    metrics: dict


@pytest.fixture(scope="module")
def light_door_episode(standin_directory, tmp_path_factory):
    factory = TaskFactory(tmp_path_factory.mktemp("door"), standin_directory / "phcx.pth")
    task = factory.create_task("door", LIGHT_DOOR)
    return Episode(task, *run_zero_episode(task))


def test_zero_residual_completes_light_door_but_not_study_door(task_factory, light_door_episode):
    assert light_door_episode.metrics["first_failure"] == "none"
    _, metrics = run_zero_episode(task_factory.create_task("door"))
    assert metrics["first_failure"] == "complete"
    assert metrics["phase0/end_error"] > 0.3
    assert metrics["phase1/complete"]


def test_left_hand_opens_mirrored_door(task_factory, humanoid_model, light_door_episode):
    mjcf = read_mjcf("door", stiffness=20, axis="0 0 -1")
    mirrored_coordinates = {
        " 0.45 ": " -0.45 ",
        '0.25 0"': '-0.25 0"',
        "-0.62": "0.62",
        "0.01 0.53": "0.01 -0.53",
        "0.01 -0.03": "0.01 0.03",
    }
    for old, new in mirrored_coordinates.items():
        mjcf = mjcf.replace(old, new)
    object_model = load_object_spec(task_factory.write_files("door", mjcf).object).compile()
    task = task_factory.create_task("door", mjcf, build_demonstration(humanoid_model, object_model, "L"))
    assert task.masked_residual.dof_indices.tolist() == list(range(39, 96))
    trace, _ = run_zero_episode(task)
    assert compute_max_error(trace.q, light_door_episode.trace.q) < 0.06


def test_cabinet_joints_are_moved_and_rewarded_in_sequence(task_factory):
    task = task_factory.create_task("cabinet")
    trace, metrics = run_zero_episode(task)
    phases = task.reference.phases
    assert [(phase.joint_index, phase.travel > 0) for phase in phases] == [(0, False), (0, True), (1, True), (1, False)]
    for index, phase in enumerate(phases):
        contact_fractions = trace.has_valid_contact[phase.frames, 0].float().mean(0)
        assert contact_fractions.round().tolist() == [phase.joint_index == 0, phase.joint_index == 1]
        assert metrics[f"phase{index}/travel_in_contact"] > 0.5
        mean_progress = trace.step_metrics["term/progress"][phase.frames].mean()
        assert mean_progress == pytest.approx(metrics[f"phase{index}/travel"], abs=0.05)


def test_rigid_object_has_no_joint_observations_or_rewards(task_factory):
    task = task_factory.create_task("rail")
    assert task.get_observations()["policy"].shape == (1, 459 + 30 + 36)
    _, metrics = run_zero_episode(task)
    assert metrics["first_failure"] == "none"
    assert metrics["valid_share"] == 1
    assert [metrics[f"term/{name}"] for name in ("q", "qvel", "progress", "power")] == [0, 0, 0, 0]


def get_expected_reward_terms(condition):
    if condition.startswith("historical"):
        return ["product", "progress"]
    ladder_level = int(condition[1]) if condition.startswith("R") else 4
    return ["tracking", "q", "qvel", "contact", "progress", "power"][: ladder_level + 1]


@pytest.mark.parametrize("condition", STUDY["conditions"])
def test_condition_has_expected_dims_and_terms_without_host_sync(task_factory, condition, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs the NaN to a file in the working directory.
    task = task_factory.create_task("door", condition=condition, num_envs=2)
    assert task.num_actions == {"fullbody": 153, "historical-518": 114}.get(condition, 57)
    task.reset(70)
    task.simulator.qpos[0, 8] = torch.nan
    residual = task.create_zero_residual()
    with HostSyncDetector() as detector:
        observations, reward, done, extras = task.step(residual)
    # This one wraps plain MuJoCo's array of sensor data.
    assert detector.operations == ["lift_fresh"]
    policy_dims = {"O0": 459, "O1": 462, "O2": 492, "O3": 528, "historical-674": 674, "historical-518": 518}
    assert observations["policy"].shape == (2, policy_dims.get(condition, 532))
    assert observations["critic"].shape == (2, 533)
    assert all(values.isfinite().all() for values in observations.values())
    assert done.tolist() == [True, False]
    assert reward[0] == 0 < reward[1]
    expected_terms = {*get_expected_reward_terms(condition), "feet_slide", "dof_limit", "action_rate"}
    assert extras["transition"].rewards.keys() == expected_terms


def test_action_is_clipped_sum_on_masked_dofs(task_factory):
    task = task_factory.create_task("door")
    generator = torch.Generator().manual_seed(0)
    base_action = 2 * torch.randn(5, 153, generator=generator)
    residual = 5 * torch.randn(5, 57, generator=generator)
    padded_residual = torch.cat([torch.zeros(5, DOFS.index("R_Thorax_x")), residual], 1)
    expected = (base_action.clamp(-1, 1) + 0.1 * padded_residual).clamp(-1, 1)
    assert compute_max_error(task.masked_residual.apply(base_action, residual), expected) < 1e-6


def test_region_follows_link_and_joint_effort_balances_spring(task_factory):
    task = task_factory.create_task("door", LIGHT_DOOR)
    task.reset(40)
    steps = run_zero_steps(task, 76)
    open_state = steps[-1].after
    q = open_state.scene.q.item()
    assert q > 0.3
    handle_pos = torch.tensor(compute_object_kinematics(task.reference.object_model, [q]).site_xpos[0])
    assert compute_max_error(open_state.region_points[0, 0].mean(0), handle_pos) < 1e-4
    assert open_state.joint_effort.item() == pytest.approx(20 * (q + 0.25), rel=0.15)
    # The hand pulls with the opening phase, and resists the spring in the closing phase.
    assert all(rewards.compute_opposing_power(step, task.cfg.reward) == 0 for step in steps[30:])
    assert rewards.compute_opposing_power(run_zero_steps(task, 30)[-1], task.cfg.reward) < -1


def test_historical_observation_has_prototype_layout(task_factory):
    task = task_factory.create_task("door", LIGHT_DOOR, observation={"layout": "historical_674"})
    task.reset(40)
    state = run_zero_steps(task, 106)[-1].after
    blocks = task.get_observations()["policy"][0].split([153, 153, 1, 153, 153, 30, 1, 30])
    dof_pos, dof_vel, q, base_action, target_dof_pos, fingertip_vectors, target_q, forces = blocks
    assert torch.equal(dof_pos, state.scene.dof_pos[0])
    assert torch.equal(dof_vel, state.scene.dof_vel[0])
    assert q == state.scene.q
    assert torch.equal(base_action, task.get_base_action()[0])
    assert torch.equal(target_dof_pos, task.reference.trajectory.dof_pos[state.frame][0])
    assert fingertip_vectors.view(2, 5, 3).norm(dim=-1).amin(1).tolist() == pytest.approx([0.35, 0.02], abs=0.15)
    assert target_q == task.reference.q[state.frame]
    assert not forces.any()


def test_first_failure_is_first_failed_stage_of_first_failed_phase(light_door_episode):
    task, trace, _ = light_door_episode
    first_frame = task.reference.phases[0].first_frame
    end_frame = task.reference.phases[0].last_frame + 1
    reference_q = task.reference.q[:, None]

    def find_first_failure(field, frames, value):
        values = getattr(trace, field).clone()
        values[frames] = value
        return score_trace(task, trace._replace(**{field: values}))["first_failure"]

    assert find_first_failure("fingertip_distance", slice(end_frame), 0.051) == "reach"
    assert find_first_failure("has_valid_contact", slice(first_frame, end_frame, 5), False) == "establish"
    assert find_first_failure("has_valid_contact", slice(first_frame, end_frame, 6), False) == "none"
    assert find_first_failure("has_valid_contact", slice(first_frame + 1, first_frame + 16), False) == "sustain"
    assert find_first_failure("q", slice(None), 0.49 * reference_q) == "actuate"
    assert find_first_failure("q", slice(None), 0.84 * reference_q) == "complete"
    assert find_first_failure("q", slice(None), 0.86 * reference_q) == "none"
    fallen_trace = trace._replace(failures=trace.failures | {"fall": torch.tensor([True])})
    assert score_trace(task, fallen_trace)["first_failure"] == "complete"


def test_frames_after_early_termination_count_with_zero_reward(task_factory):
    task = task_factory.create_task("door", condition="fullbody")
    metrics = score_trace(task, record_episodes(task, lambda _: torch.ones(1, 153)))
    assert metrics["drift"]
    assert metrics["played_frames"] < 60
    assert metrics["valid_frames"] == 0
    assert not metrics["complete"]
    assert metrics["term/tracking"] < metrics["played_frames"] / 194
    assert all(np.isfinite(value) for value in metrics.values() if not isinstance(value, str))


def test_phases_exclude_short_and_slow_movements():
    segments = [(5, 0), (10, 0.02), (4, 0), (3, 0.01), (8, -0.03), (30, 1e-4)]
    increments = [torch.full((frame_count,), increment) for frame_count, increment in segments]
    q = torch.cat([torch.zeros(1), *increments]).cumsum(0)
    config = parse_config(build_articulation_config()).phases
    phases = find_phases(torch.stack([q, -100 * q], 1), torch.tensor([1.0, 100]), config)
    intervals = [(phase.joint_index, phase.first_frame, phase.last_frame) for phase in phases]
    assert intervals == [(0, 5, 15), (1, 5, 15), (0, 22, 30), (1, 22, 30)]


@pytest.mark.parametrize(
    ("mjcf", "message"),
    [
        pytest.param("<mujoco", "not a valid object", id="malformed"),
        pytest.param(read_mjcf("door").replace(' range="0 0.6"', ""), "needs a name, and a range", id="no range"),
        pytest.param(
            read_mjcf("door").replace('type="hinge"', 'type="ball"'), "neither a hinge nor a slide", id="ball joint"
        ),
        pytest.param(read_mjcf("door", range="0 0.2"), "out of its range", id="small range"),
        pytest.param(read_mjcf("drawer"), "for another object", id="other joints"),
        pytest.param(read_mjcf("door").replace('body name="door"', 'body name="lid"'), "no link 'door'", id="no link"),
    ],
)
def test_task_rejects_invalid_object(task_factory, mjcf, message):
    with pytest.raises(BadInput, match=message):
        task_factory.create_task("door", mjcf)


@pytest.mark.parametrize(
    ("object_name", "overrides", "message"),
    [
        ("cabinet", {"observation": {"layout": "historical_674"}}, "requires one joint"),
        ("rail", {"reward": {"form": "historical_product"}}, "needs an object with a joint"),
        ("door", {"action": {"mask": "legs"}}, "action.mask"),
    ],
)
def test_task_rejects_unsupported_config(task_factory, object_name, overrides, message):
    with pytest.raises(BadInput, match=message):
        task_factory.create_task(object_name, **overrides).get_observations()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda arrays: arrays.pop("point_link_names"), "missing the arrays point_link_names"),
        (lambda arrays: arrays.update(fps=30), "fps is 30"),
        (lambda arrays: arrays["object_q"].fill(np.nan), "object_q contains NaN"),
        (lambda arrays: arrays.update(object_q=arrays["object_q"][1:]), r"object_q is float32 of shape \[194, 1\]"),
        (lambda arrays: arrays["root_rot"].fill(1), "root_rot contains a quaternion whose norm"),
        (lambda arrays: arrays["point_link_names"].fill("lid"), "'door', which is not in point_link_names"),
        (lambda arrays: arrays["contact_fingers"].fill(0), "contact_fingers must contain a 1"),
        (lambda arrays: arrays["contact_fingers"].fill(2), "contact_fingers may contain only 0 and 1"),
        (lambda arrays: arrays["contact_link_names"].fill(""), "names no link"),
        (lambda arrays: arrays.update(object_q=np.roll(arrays["object_q"], -60, 0)), "without a contact label"),
        (lambda arrays: arrays.update(joint_names=np.array([print], object)), "allow_pickle"),
    ],
)
def test_task_rejects_invalid_reference(task_factory, corrupt, message):
    files = task_factory.write_files("door")
    arrays = dict(np.load(files.reference))
    corrupt(arrays)
    np.savez(files.reference, **arrays)
    with pytest.raises(BadInput, match=message):
        OpenCloseTask(parse_config(build_articulation_config()), files, seed=0)


def test_reference_joints_are_matched_by_name(task_factory):
    cabinet = get_demonstration("cabinet")
    reordered = cabinet._replace(joint_names=cabinet.joint_names[::-1], object_q=cabinet.object_q.flip(1))
    task = task_factory.create_task("cabinet", demonstration=reordered)
    assert torch.equal(task.reference.q, cabinet.object_q)
