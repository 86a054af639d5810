"""The frozen controllers, their checkpoint loader, and the SMPL-X conventions."""

import hashlib
import json
import os
import random
import zipfile

import numpy as np
import pytest
import torch
from humanoid_data import (
    compute_max_error,
    create_random_checkpoint,
    load_golden,
    load_golden_bodies,
    require_reference_file,
)
from scipy.spatial.transform import Rotation

from controllers.checkpoint import InvalidCheckpointError
from controllers.observation import Bodies, observe
from controllers.phcx import FrozenPhcXController
from controllers.pulsex import FrozenPulseXController
from controllers.residuals import LEGACY_TRANSFORM, load_residual_controller
from controllers.rotations import (
    compute_angle_between,
    multiply_quats,
    quat_to_rotvec,
    rotate_axis,
    rotate_vector,
    rotvec_to_quat,
)
from controllers.smplx import BODIES, BODY_DOFS, DOFS, HAND_DOFS, PARENTS, Actuation, compute_permutation

UPSTREAM_TOLERANCE = 5e-5


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


@pytest.fixture
def save_checkpoint(tmp_path):
    """A function that writes a checkpoint and returns its path."""

    def save(checkpoint):
        torch.save(checkpoint, tmp_path / "Humanoid.pth")
        return tmp_path / "Humanoid.pth"

    return save


@pytest.fixture
def pulsex(save_checkpoint):
    return load_pulsex(save_checkpoint(create_random_checkpoint("pulsex")))


def load_pulsex(path, sha256=None):
    return FrozenPulseXController.from_checkpoint(path, device="cpu", sha256=sha256)


def test_body_and_dof_names_match_upstream():
    names = json.loads(require_reference_file("names.json").read_text())
    assert list(BODIES) == names["bodies"]
    assert list(DOFS) == names["dofs"]
    assert [BODIES.index(parent) if parent else -1 for parent in PARENTS.values()] == names["parents"]


def test_observation_matches_upstream():
    assert compute_max_error(observe(*load_golden_bodies()), load_golden("observation")["obs"]) <= UPSTREAM_TOLERANCE


def test_pulsex_matches_upstream():
    golden = load_golden("pulsex")
    path = require_reference_file("golden/pulsex_tiny.pth")
    controller = load_residual_controller("pulsex", path, scale=0.1, device="cpu")
    output = controller(golden["obs"], golden["residual_raw"])
    actual = {
        "z_base": output.base,
        "z_exec": output.executed,
        "action": output.action,
        "action_zero": controller(golden["obs"], torch.zeros(16, 48)).action,
        "pd_target": Actuation(DOFS, clip=20)(golden["action"]),
    }
    for name, values in actual.items():
        assert compute_max_error(values, golden[name]) <= UPSTREAM_TOLERANCE, name


def test_phcx_matches_upstream():
    golden = load_golden("phcx")
    controller = FrozenPhcXController.from_checkpoint(require_reference_file("golden/phcx_tiny.pth"), device="cpu")
    action = controller(golden["obs"])
    assert compute_max_error(action, golden["action"]) <= UPSTREAM_TOLERANCE
    assert compute_max_error(Actuation(DOFS, clip=1)(action), golden["pd_target"]) <= UPSTREAM_TOLERANCE


def test_body_and_hand_dofs_interleave():
    assert len(BODIES) == 52
    assert len(set(DOFS)) == 153
    assert list(HAND_DOFS) == [*range(51, 96), *range(108, 153)]
    assert list(BODY_DOFS) == [*range(51), *range(96, 108)]


def test_actuation_maps_each_dof_to_actuator_of_same_name():
    actuator_names = random.Random(0).sample(DOFS, len(DOFS))
    action = torch.linspace(-2, 2, 153)[None]
    targets = dict(zip(actuator_names, Actuation(actuator_names, clip=1)(action)[0].tolist(), strict=True))
    for dof, value in zip(DOFS, action[0].clamp(-1, 1).tolist(), strict=True):
        assert targets[dof] == pytest.approx(value * (5 if dof in ("L_Knee_y", "R_Knee_y") else np.pi))
    reordered = action[:, compute_permutation(DOFS, actuator_names)]
    assert torch.equal(reordered[:, compute_permutation(actuator_names, DOFS)], action)


def test_permutation_rejects_mismatched_names():
    with pytest.raises(ValueError, match="missing: L_Hip_x; unknown: Tail_x; repeated: L_Hip_y"):
        compute_permutation(DOFS, ["Tail_x", "L_Hip_y", *DOFS[1:]])


def test_rotations_match_scipy():
    first = Rotation.random(200, random_state=0)
    second = Rotation.random(200, random_state=1)
    first_quat = torch.tensor(first.as_quat())
    second_quat = torch.tensor(second.as_quat())
    vectors = np.random.default_rng(0).normal(size=(200, 3))
    matrix = torch.stack([rotate_axis(first_quat, axis) for axis in range(3)], -1)
    assert compute_max_error(matrix, torch.tensor(first.as_matrix())) < 1e-12
    product_rotvec = quat_to_rotvec(multiply_quats(first_quat, -second_quat))
    assert compute_max_error(product_rotvec, torch.tensor((first * second).as_rotvec())) < 1e-9
    rotated_vectors = rotate_vector(first_quat, torch.tensor(vectors))
    assert compute_max_error(rotated_vectors, torch.tensor(first.apply(vectors))) < 1e-12
    angles = compute_angle_between(first_quat, second_quat)
    assert compute_max_error(angles, torch.tensor((first * second.inv()).magnitude())) < 1e-9
    assert compute_angle_between(rotvec_to_quat(torch.tensor(first.as_rotvec())), first_quat).max() < 1e-9
    assert quat_to_rotvec(rotvec_to_quat(torch.zeros(3))).tolist() == [0, 0, 0]


def test_observation_is_invariant_to_horizontal_translation_and_yaw():
    yaw = rotvec_to_quat(torch.tensor([0, 0, 2.0], dtype=torch.float64))

    def create_random_bodies():
        pos, rotvec, vel, ang_vel = torch.randn(4, 8, 52, 3, dtype=torch.float64)
        return Bodies(pos, rotvec_to_quat(rotvec), vel, ang_vel)

    def transform_bodies(bodies):
        return Bodies(
            pos=rotate_vector(yaw, bodies.pos) + torch.tensor([3, -1, 0]),
            rot=-multiply_quats(yaw, bodies.rot),
            vel=rotate_vector(yaw, bodies.vel),
            ang_vel=rotate_vector(yaw, bodies.ang_vel),
        )

    state = create_random_bodies()
    reference = create_random_bodies()
    expected = observe(state, reference)
    assert expected.shape == (8, 2026)
    assert compute_max_error(observe(transform_bodies(state), transform_bodies(reference)), expected) < 1e-9


@pytest.mark.parametrize("hidden_dims", [(3, 4, 5), (64, 8, 33)])
def test_layers_load_in_numeric_order_at_any_size(save_checkpoint, hidden_dims):
    checkpoint = create_random_checkpoint("phcx", hidden_dims)
    observation = 3 * torch.randn(4, 2026)
    statistics = checkpoint["running_mean_std"]
    expected = (observation - statistics["running_mean"]) / (statistics["running_var"] + 1e-5).sqrt()
    expected = expected.clamp(-5, 5).float()
    for index in range(0, 13, 2):
        layer_name = f"a2c_network.pnn.actors.0.{index}"
        expected = expected @ checkpoint["model"][f"{layer_name}.weight"].T + checkpoint["model"][f"{layer_name}.bias"]
        if index < 12:
            expected = expected * expected.sigmoid()
    controller = FrozenPhcXController.from_checkpoint(save_checkpoint(checkpoint), device="cpu")
    assert compute_max_error(controller(observation), expected) < 1e-5


def test_residual_is_added_to_latent_unmodified(pulsex):
    observation = torch.randn(3, 2026)
    residual = 50 * torch.randn(3, 48)
    z_base, z_exec, action = pulsex(observation, residual)
    assert torch.equal(z_exec, z_base + residual)
    _, zero_z_exec, zero_action = pulsex(observation, torch.zeros(3, 48))
    assert torch.equal(zero_z_exec, z_base)
    assert compute_max_error(zero_action, action) > 0.01


def test_encoder_loads_under_task_mlp_name(save_checkpoint, pulsex):
    checkpoint = create_random_checkpoint("pulsex")
    checkpoint["model"] = {key.replace("z_mlp", "_task_mlp"): value for key, value in checkpoint["model"].items()}
    assert load_pulsex(save_checkpoint(checkpoint)).compute_state_digest() == pulsex.compute_state_digest()


def test_controller_stays_frozen_inside_training_module(pulsex):
    initial_digest = pulsex.compute_state_digest()
    policy = torch.nn.Linear(2026, 48)
    parent = torch.nn.ModuleList([pulsex, policy]).train()
    observation = torch.randn(3, 2026)
    _, _, action = pulsex(observation, policy(observation))
    action.sum().backward()
    torch.optim.SGD(parent.parameters(), lr=1).step()
    assert policy.weight.grad.abs().max() > 0
    assert not any(module.training for module in pulsex.modules())
    assert pulsex.compute_state_digest() == initial_digest


def test_state_digest_covers_observation_statistics(pulsex):
    initial_digest = pulsex.compute_state_digest()
    pulsex.running_var[0] += 1
    assert pulsex.compute_state_digest() != initial_digest


@pytest.mark.parametrize(
    ("observation", "residual", "message"),
    [
        (torch.zeros(2, 2025), torch.zeros(2, 48), r"observation_2026 of shape \[2, 2025\]"),
        (torch.zeros(2026), torch.zeros(2, 48), r"observation_2026 of shape \[2026\]"),
        (torch.zeros(2, 2026), torch.zeros(1, 48), r"scaled_latent_residual_48 of shape \[1, 48\] .* \[2, 48\]"),
        (torch.zeros(2, 2026).double(), torch.zeros(2, 48), "observation_2026 .* torch.float64"),
        (torch.zeros(2, 2026), torch.zeros(2, 48, device="meta"), "scaled_latent_residual_48 .* on meta"),
        (torch.full((2, 2026), torch.nan), torch.zeros(2, 48), "observation_2026 .* NaN"),
        (torch.zeros(2, 2026), torch.full((2, 48), torch.inf), "scaled_latent_residual_48 .* infinity"),
        (np.zeros((2, 2026)), torch.zeros(2, 48), "observation_2026 must be a tensor"),
    ],
)
def test_invalid_argument_error_names_argument(pulsex, observation, residual, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pulsex(observation, residual)


@pytest.mark.parametrize("numpy_module", [b"numpy.core", b"numpy._core"])
def test_checkpoint_loads_numpy_1_and_numpy_2_pickles(save_checkpoint, pulsex, numpy_module):
    numpy_values = {"last_mean_rewards": np.float32(3.5), "frames": np.arange(3)}
    path = save_checkpoint(create_random_checkpoint("pulsex") | numpy_values)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    [pickle_name] = [name for name in members if name.endswith(".pkl")]
    members[pickle_name] = members[pickle_name].replace(b"numpy._core", numpy_module)
    assert numpy_module in members[pickle_name]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    assert load_pulsex(path).compute_state_digest() == pulsex.compute_state_digest()


def test_checkpoint_with_pickled_code_is_rejected_unexecuted(save_checkpoint, tmp_path):
    marker_directory = tmp_path / "executed"

    class DirectoryCreator:
        def __reduce__(self):
            return os.makedirs, (str(marker_directory),)

    path = save_checkpoint(create_random_checkpoint("pulsex") | {"payload": DirectoryCreator()})
    with pytest.raises(InvalidCheckpointError, match=r"would execute os\.makedirs"):
        load_pulsex(path)
    assert not marker_directory.exists()


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("model", "a2c_network.z_mlp.2.weight", None, "no floating-point tensor 'z_mlp.2.weight'"),
        ("model", "a2c_network.z_mu.weight", torch.zeros(32, 240), r"'z_mu.weight' has shape \[32, 240\]"),
        ("model", "a2c_network.mu.bias", torch.full((153,), torch.nan), "'mu.bias' contains NaN"),
        ("running_mean_std", "running_mean", torch.zeros(934), r"'running_mean' has shape \[934\], expected \[2026\]"),
        ("running_mean_std", "running_var", -torch.ones(2026), "'running_var' contains a negative value"),
    ],
)
def test_invalid_tensor_error_names_tensor(save_checkpoint, section, key, value, message):
    checkpoint = create_random_checkpoint("pulsex")
    checkpoint[section][key] = value
    with pytest.raises(InvalidCheckpointError, match=message):
        load_pulsex(save_checkpoint(checkpoint))


def test_checkpoint_must_match_pinned_hash(save_checkpoint):
    path = save_checkpoint(create_random_checkpoint("pulsex"))
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    assert load_pulsex(path, sha256.upper()).checkpoint_sha256 == sha256
    with pytest.raises(InvalidCheckpointError, match="is pinned"):
        load_pulsex(path, "0" * 64)


def test_checkpoint_of_other_layout_is_rejected(save_checkpoint):
    with pytest.raises(InvalidCheckpointError, match=r"pnn\.actors\.0\.0\.weight"):
        FrozenPhcXController.from_checkpoint(save_checkpoint(create_random_checkpoint("pulsex")), device="cpu")
    with pytest.raises(InvalidCheckpointError, match="no 'model'"):
        load_pulsex(save_checkpoint([1]))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        pytest.param(lambda content: content[:999], "it is truncated", id="truncated"),
        pytest.param(lambda _: b"", "it is truncated", id="empty"),
        pytest.param(lambda _: b"version https://git-lfs", "Git LFS pointer", id="lfs pointer"),
    ],
)
def test_corrupted_checkpoint_error_names_cause(save_checkpoint, corrupt, message):
    path = save_checkpoint(create_random_checkpoint("pulsex"))
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InvalidCheckpointError, match=message):
        load_pulsex(path)


@pytest.mark.parametrize(
    ("transform_type", "message"),
    [("pulsex", "z_mlp"), ("phcx", "unknown action transform 'phcx'"), ("", "unknown action transform ''")],
)
def test_phcx_checkpoint_does_not_fall_back_to_legacy_residual(save_checkpoint, transform_type, message):
    path = save_checkpoint(create_random_checkpoint("phcx"))
    with pytest.raises(ValueError, match=message):
        load_residual_controller(transform_type, path, scale=0.1, device="cpu")


def test_legacy_residual_offsets_body_and_closes_selected_hand(save_checkpoint):
    path = save_checkpoint(create_random_checkpoint("phcx"))
    controller = load_residual_controller(LEGACY_TRANSFORM, path, scale=0.1, device="cpu")
    residual = torch.cat([torch.ones(1, 63), torch.tensor([[-1.0, 1.0]])], 1)
    output = controller(torch.randn(1, 2026), residual)
    assert compute_max_error(output.action[:, BODY_DOFS], (output.base[:, BODY_DOFS] + 0.1).clamp(-1, 1)) < 1e-6
    assert not output.action[0, 51:96].any()
    assert output.action[0, DOFS.index("R_Index2_z")].item() == pytest.approx(1 / np.pi)
