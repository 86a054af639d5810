"""The `warp_tree` simulator against plain MuJoCo, on Warp's CPU backend."""

import mujoco
import pytest
import torch
import warp as wp
from humanoid_data import HostSyncDetector, build_pick_place_config, compute_max_error

from envs.common import tree_simulator
from envs.common.backends import create_simulator
from envs.common.simulator import INPUT_ARRAYS
from envs.common.skeleton import add_collision_geom, add_contact_sensor, load_humanoid_spec
from envs.humanoid.config import parse_config
from envs.humanoid.scoring import run_episode, score_episode
from envs.humanoid.task import PickPlaceTask
from ledger import BadInput


def create_task(files, simulator, num_envs=1, seed=None):
    return PickPlaceTask(parse_config(build_pick_place_config(simulator=simulator)), files, num_envs, seed=seed)


def build_spec():
    """The humanoid, and a free ball on the floor."""
    spec = load_humanoid_spec()
    ball = spec.worldbody.add_body(name="ball", pos=[1, 0, 0.049])
    ball.add_freejoint()
    add_collision_geom(ball, name="ball", type=mujoco.mjtGeom.mjGEOM_SPHERE, size=[0.05, 0, 0])
    add_contact_sensor(spec, "ball")
    return spec


def step_both_simulators(model, arrays):
    """Step from `arrays`, and return each environment's largest error in `qpos`, in `qvel` and in a sensor."""
    outputs = []
    for backend in ("warp_tree", "mujoco"):
        simulator = create_simulator(model, len(arrays["qpos"]), backend, "cpu")
        for name, values in arrays.items():
            getattr(simulator, name).copy_(values)
        sensor_data = simulator.step()
        assert not simulator.overflow.any()
        outputs.append((simulator.qpos, simulator.qvel, sensor_data.transpose(0, 1).flatten(1)))
    return [(actual - expected).abs().amax(1) for actual, expected in zip(*outputs, strict=True)]


@pytest.fixture(scope="module")
def carry_states(input_files):
    """The model, and the simulator's inputs at each step of a pick-and-place episode in plain MuJoCo."""
    task = create_task(input_files, "mujoco")
    snapshots = []
    for _ in range(task.max_episode_length):
        task.advance(task.create_zero_residual())
        snapshots.append({name: getattr(task.simulator, name).clone() for name in INPUT_ARRAYS})
    return task.model, {name: torch.cat([snapshot[name] for snapshot in snapshots]) for name in INPUT_ARRAYS}


def test_control_step_matches_mujoco_throughout_carry(carry_states):
    position_error, velocity_error, force_error = step_both_simulators(*carry_states)
    assert position_error.median() < 1e-6
    assert position_error.max() < 1e-4
    assert velocity_error.max() < 0.02
    assert force_error.max() < 0.05


def test_control_step_matches_mujoco_with_external_forces_and_cold_start(carry_states):
    model, arrays = carry_states
    wrenches = torch.randn(arrays["xfrc_applied"].shape, generator=torch.Generator().manual_seed(0))
    wrenches *= torch.tensor(model.body_mass[:, None]).float() * torch.tensor([3, 3, 3, 0.03, 0.03, 0.03])
    changes = {"xfrc_applied": wrenches, "qacc_warmstart": torch.zeros_like(arrays["qvel"])}
    position_error, _, force_error = step_both_simulators(model, arrays | changes)
    assert position_error.max() < 1e-4
    assert force_error.max() < 0.05


def test_control_step_matches_mujoco_with_gpu_block_size(carry_states, monkeypatch):
    """Warp's CPU blocks normally have one thread, for which a missing barrier has no effect."""
    launch_tiled = wp.launch_tiled

    def launch_with_cpu_blocks(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(wp.config, "enable_cpu_blocks", True)
            launch_tiled(*arguments, **options)

    monkeypatch.setattr(wp, "launch_tiled", launch_with_cpu_blocks)
    model, arrays = carry_states
    position_error, _, force_error = step_both_simulators(model, {name: arrays[name][::8] for name in arrays})
    assert position_error.max() < 1e-4
    assert force_error.max() < 0.05


@pytest.mark.parametrize(
    "contact_parameters",
    [
        pytest.param({"solref": [-2000, -50]}, id="direct-solref"),
        pytest.param({"solref": [0.002, 0.7]}, id="time-constant-below-limit"),
        pytest.param({"solimp": [0.5, 0.99, 0.003, 0.3, 3]}, id="solimp"),
        pytest.param({"friction": [0.3, 0.005, 0.0001]}, id="sliding"),
        pytest.param({"margin": 0.002}, id="margin"),
    ],
)
def test_contact_parameters_match_mujoco(contact_parameters):
    spec = build_spec()
    spec.body("Pelvis").pos[2] += 1
    spec.geom("ball").priority = 1
    for name, value in contact_parameters.items():
        setattr(spec.geom("ball"), name, value)
    model = spec.compile()
    qpos = torch.tensor(model.qpos0).float().repeat(3, 1)
    qpos[:, -5] = torch.tensor([0.0495, 0.048, 0.045])
    qvel = torch.zeros(3, model.nv)
    qvel[:, -6:-3] = torch.tensor([0.3, 0.1, -0.1])
    _, velocity_error, force_error = step_both_simulators(model, {"qpos": qpos, "qvel": qvel})
    assert velocity_error.max() < 1e-3
    assert force_error.max() < 1e-2


def test_standin_completes_task_as_in_mujoco(input_files):
    tasks = [create_task(input_files, simulator) for simulator in ("warp_tree", "mujoco")]
    actual, expected = (run_episode(task, task.create_zero_policy()) for task in tasks)
    assert score_episode(tasks[0], actual)["full_task"]
    assert compute_max_error(actual[40].after.scene.bodies.pos, expected[40].after.scene.bodies.pos) < 1e-3
    assert compute_max_error(actual[120].after.scene.object_pos, expected[120].after.scene.object_pos) < 0.01


@pytest.mark.parametrize("array_name", ["qpos", "qvel"])
def test_diverged_env_resets_without_host_sync(input_files, array_name):
    task = create_task(input_files, "warp_tree", num_envs=2, seed=0)
    residual = task.create_zero_residual()
    getattr(task.simulator, array_name)[0, 8] = torch.nan
    with HostSyncDetector() as detector:
        results = [task.step(residual) for _ in range(2)]
    assert detector.operations == []
    assert [result.done.tolist() for result in results] == [[True, False], [False, False]]
    assert results[1].observations["policy"].isfinite().all()


@pytest.mark.parametrize(("limit", "expected"), [("MAX_ENV_CONTACTS", [1, 0]), ("MAX_CONTACTS", [1, 1])])
def test_dropped_contact_sets_overflow(monkeypatch, limit, expected):
    monkeypatch.setattr(tree_simulator, limit, 4)
    simulator = create_simulator(build_spec().compile(), 2, "warp_tree", "cpu")
    simulator.qpos[:, 2] = torch.tensor([0.9, 2.0])
    simulator.step()
    assert simulator.overflow.tolist() == expected


@pytest.mark.parametrize(
    ("modify_spec", "feature"),
    [
        (lambda spec: setattr(spec.body("Head").geoms[0], "conaffinity", 1), "self-collision"),
        (lambda spec: setattr(spec.joint("Head"), "type", mujoco.mjtJoint.mjJNT_HINGE), "neither a ball joint"),
        (lambda spec: setattr(spec.joint("Head"), "frictionloss", 0.1), "friction loss"),
        (lambda spec: setattr(spec.geom("ball"), "condim", 4), "condim"),
        (lambda spec: setattr(spec.option, "impratio", 10), "impratio"),
        (lambda spec: spec.actuator("Head_x").set_to_position(kp=1, kv=1), "velocity term"),
        (lambda spec: spec.body("Head").add_body(), "without exactly one joint"),
        (lambda spec: spec.delete(spec.body("ball")), "one free object"),
        (lambda spec: add_contact_sensor(spec, "Head", "ball", wrench=True), "a sensor other than"),
    ],
)
def test_unsupported_model_is_rejected(modify_spec, feature):
    spec = build_spec()
    modify_spec(spec)
    with pytest.raises(BadInput, match=f"(?s)'warp_tree' does not support this model.*{feature}"):
        create_simulator(spec.compile(), 1, "warp_tree", "cpu")
