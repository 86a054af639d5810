"""The simulated humanoid, its reference trajectories, and motion files."""

import mujoco
import numpy as np
import pytest
import torch
from humanoid_data import compute_max_error, require_reference_file
from scipy.ndimage import gaussian_filter1d

from controllers.rotations import compute_angle_between, rotvec_to_quat
from controllers.smplx import BODIES, DOFS, UPRIGHT_QUAT, compute_permutation
from envs.common.body import Humanoid
from envs.common.mujoco_simulator import MujocoSimulator
from envs.common.reference import Poses, compute_trajectory
from envs.common.skeleton import DEFAULT_HUMANOID_PATH, load_humanoid_spec
from envs.humanoid.motion import load_motion
from ledger import BadInput


def create_random_poses(frame_count):
    """Return smooth poses that are far from any single axis, where Euler angles would equal rotation vectors."""
    generator = torch.Generator().manual_seed(0)
    start, rate = 2 * torch.rand(2, 159, generator=generator) - 1
    values = start + 0.004 * rate * torch.arange(frame_count)[:, None]
    return Poses(values[:, :3] + torch.tensor([0, 0, 3]), rotvec_to_quat(values[:, 3:6]), values[:, 6:])


@pytest.mark.parametrize("humanoid_source", ["default", "third party"])
def test_simulated_state_matches_reference_trajectory(humanoid_source):
    path = DEFAULT_HUMANOID_PATH if humanoid_source == "default" else require_reference_file("data/smplx_humanoid.xml")
    model = load_humanoid_spec(path).compile()
    assert (model.nbody - 1, model.nu, model.nv) == (52, 153, 159)
    assert model.body_mass.sum() == pytest.approx(73.5, abs=0.2)
    expected = compute_trajectory(model, create_random_poses(41)).select_frames(torch.tensor([20]))
    simulator = MujocoSimulator(model, 1)
    humanoid = Humanoid(simulator)
    humanoid.reset_to_frames(torch.tensor([True]), expected)
    simulator.update_kinematics()
    bodies = humanoid.read_bodies()
    assert compute_max_error(bodies.pos, expected.bodies.pos) < 1e-5
    assert compute_angle_between(bodies.rot, expected.bodies.rot).max() < 1e-5
    assert compute_max_error(bodies.vel, expected.bodies.vel) < 0.01 < expected.bodies.vel.abs().mean()
    assert compute_max_error(bodies.ang_vel, expected.bodies.ang_vel) < 0.01 < expected.bodies.ang_vel.abs().mean()
    assert compute_max_error(humanoid.read_dof_pos(), expected.dof_pos) < 1e-5

    data = mujoco.MjData(model)
    data.qpos[:] = simulator.qpos[0]
    mujoco.mj_forward(model, data)
    assert humanoid.actuator_names != list(DOFS)
    expected_lengths = expected.dof_pos[0, compute_permutation(DOFS, humanoid.actuator_names)]
    assert compute_max_error(torch.tensor(data.actuator_length), expected_lengths) < 1e-5


def test_forward_kinematics_reproduce_captured_clip():
    clip_path = require_reference_file("data/clip_largetable.npz")
    clip = {name: torch.tensor(array) for name, array in np.load(clip_path).items()}
    model = load_humanoid_spec().compile()
    for body, offset in zip(BODIES, clip["offsets"], strict=True):
        model.body(body).pos = offset
    trajectory = compute_trajectory(model, Poses(clip["body_pos"][:, 0], clip["body_rot"][:, 0], clip["dof_pos"]))
    assert compute_max_error(trajectory.bodies.pos, clip["body_pos"]) < 1e-5
    expected_vel = gaussian_filter1d(50 * np.gradient(clip["body_pos"].numpy(), axis=0), 2, axis=0, mode="nearest")
    assert compute_max_error(trajectory.bodies.vel, torch.tensor(expected_vel)) < 1e-3


def test_humanoid_stands_with_zero_targets(humanoid_model):
    simulator = MujocoSimulator(humanoid_model, 1)
    for _ in range(150):
        simulator.step()
    simulator.update_kinematics()
    bodies = Humanoid(simulator).read_bodies()
    assert bodies.pos[0, 0, 2].item() == pytest.approx(0.95, abs=0.01)
    assert compute_angle_between(bodies.rot[0, 0], torch.tensor(UPRIGHT_QUAT)) < 0.1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"L_Ring2"', '"L_Ring_2"', "L_Ring2, L_Ring3, L_Ring_2"), ("</mujoco>", "", "as MJCF")],
)
def test_loader_rejects_invalid_humanoid(tmp_path, old, new, message):
    (tmp_path / "body.xml").write_text(DEFAULT_HUMANOID_PATH.read_text().replace(old, new))
    with pytest.raises(BadInput, match=message):
        load_humanoid_spec(tmp_path / "body.xml")


def get_mirrored_body(body):
    prefix = {"L_": "R_", "R_": "L_"}.get(body[:2], body[:2])
    return prefix + body[2:]


def test_left_motion_mirrors_right_motion(humanoid_model, motions):
    left_pos = compute_trajectory(humanoid_model, motions["left"].poses).bodies.pos
    right_pos = compute_trajectory(humanoid_model, motions["right"].poses).bodies.pos
    mirrored_indices = [BODIES.index(get_mirrored_body(body)) for body in BODIES]
    assert compute_max_error(left_pos[:, mirrored_indices] * torch.tensor([1, -1, 1]), right_pos) < 1e-4
    assert (right_pos[:, BODIES.index("R_Wrist")].std(0) > 0.02).all()
    assert right_pos[:, BODIES.index("L_Ankle")].std(0).max() < 1e-3
    assert motions["left"].active_hand_index == 0
    assert motions["right"].active_hand_index == 1


@pytest.fixture
def write_motion(tmp_path, motions):
    """A function that writes the right-handed motion. An override is a value, a function of the array, or None."""

    def write(**overrides):
        path = tmp_path / "motion.npz"
        motions["right"].save(path)
        arrays = dict(np.load(path))
        for name, override in overrides.items():
            arrays[name] = override(arrays[name]) if callable(override) else override
        np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
        return path

    return write


def test_motion_at_control_rate_loads_unchanged(write_motion, motions):
    assert torch.equal(load_motion(write_motion()).dof_pos, motions["right"].dof_pos)


def test_motion_at_other_rate_is_resampled(write_motion, motions):
    original = motions["right"]
    per_frame_names = [name for name, values in vars(original).items() if len(values) == len(original.dof_pos)]
    overrides = dict.fromkeys(per_frame_names, lambda array: array[::2].astype(np.float64))
    # Every other quaternion is negated, which is the same rotation.
    overrides["root_rot"] = lambda array: array[::2] * (-1) ** np.arange(120)[:, None]
    resampled = load_motion(write_motion(fps=25, active_hand=b"Right", **overrides))
    assert len(resampled.dof_pos) == 239
    assert compute_max_error(resampled.dof_pos, original.dof_pos[:239]) < 0.01
    assert compute_max_error(resampled.object_pos, original.object_pos[:239]) < 0.001
    assert compute_angle_between(resampled.root_rot, original.root_rot[:239]).max() < 0.001
    assert (resampled.contact != original.contact[:239]).sum() <= 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"contact": None, "fps": None}, "missing the arrays fps, contact"),
        ({"dof_pos": lambda array: array[:, :69]}, r"dof_pos is float32 of shape \[240, 69\]"),
        ({"object_pos": lambda array: array * np.nan}, "object_pos contains NaN"),
        ({"root_rot": lambda array: 2 * array}, "root_rot contains a quaternion whose norm"),
        ({"support_half_size": lambda array: -array}, "support_half_size must be greater than 0"),
        ({"active_support": lambda array: array + 1}, "active_support may contain only 0 and 1"),
        ({"active_hand": "left"}, "contact is 0 for that hand"),
        ({"active_hand": "both"}, "not 'left' or 'right'"),
        ({"active_hand": np.array({}, dtype=object)}, "Object arrays cannot be loaded"),
        ({"fps": 0}, "fps must be greater than 0"),
        ({"fps": 1e-6}, "expected 3 to 100000"),
    ],
)
def test_loader_rejects_invalid_motion(write_motion, overrides, message):
    with pytest.raises(BadInput, match=message):
        load_motion(write_motion(**overrides))
