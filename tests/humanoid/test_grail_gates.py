"""Each gate's metrics against its checks in the study file, with correct code and with an injected bug."""

import importlib
import json
import tomllib
from pathlib import Path

import pytest
import torch
import yaml
from gate_checks import find_failed_metrics
from humanoid_data import build_pick_place_config, require_reference_file
from project import REPO

from controllers.frozen import FrozenController
from controllers.pulsex import FrozenPulseXController
from controllers.residuals import LatentResidual
from controllers.smplx import HAND_DOFS, Actuation
from envs.common import body, ppo
from envs.humanoid import task
from envs.humanoid.inputs import RunInputs
from envs.humanoid.scene import Scene
from envs.humanoid.state import ReferenceData, StepState
from envs.humanoid.train import train_policy
from ledger import Refused
from studies.grail_pulsex.gates.audit import extract_released_constants

STUDY_DIRECTORY = REPO / "studies/grail_pulsex"
GATES = tomllib.loads((STUDY_DIRECTORY / "study.toml").read_text())["gates"]
DEFAULT_OPTIONS = {"audit": {"recipe": STUDY_DIRECTORY / "released.json", "allow": []}, "b4_update": {"micro_batch": 1}}
FULL_BUDGET = {"simulator": "mjlab", "device": "cuda:0"}


@pytest.fixture
def run_gate(input_files, tmp_path, monkeypatch):
    """A function that runs a gate in this process, and returns the metrics whose checks fail."""
    monkeypatch.chdir(tmp_path)

    def run(gate_name, overrides=None, motion_name="right.npz", **options):
        config = build_pick_place_config(**overrides or {})
        inputs = RunInputs(config, input_files._replace(motion=input_files.motion.with_name(motion_name)))
        module_name = GATES[gate_name]["run"].split()[2]
        module = importlib.import_module(f"studies.grail_pulsex.{module_name}")
        metrics = module.collect_metrics(inputs, **DEFAULT_OPTIONS.get(gate_name, {}) | options)
        metrics["hash"] = inputs.compute_hashes()
        return find_failed_metrics(GATES[gate_name]["checks"], metrics, {"{config.num_envs}": config["num_envs"]})

    return run


def patch_result(monkeypatch, owner, name, modify):
    """Make `owner.name` return `modify(first_argument, original_result)`."""
    original = getattr(owner, name)

    def wrapper(first_argument, *args, **kwargs):
        return modify(first_argument, original(first_argument, *args, **kwargs))

    monkeypatch.setattr(owner, name, wrapper)


def scale_action_twice(monkeypatch):
    patch_result(monkeypatch, Actuation, "forward", lambda self, targets: self.offset + self.scale * targets)


def overwrite_hand_actions(monkeypatch):
    def zero_hand_actions(_, output):
        return output._replace(action=output.action.index_fill(1, torch.tensor(HAND_DOFS), 0))

    patch_result(monkeypatch, LatentResidual, "forward", zero_hand_actions)


def skip_permutation(monkeypatch):
    monkeypatch.setattr("controllers.smplx.compute_permutation", lambda *_: torch.arange(153))


def swap_two_fingers(monkeypatch):
    def swap_name(name):
        return name.replace("L_Index", "L_Ring") if "L_Index" in name else name.replace("L_Ring", "L_Index")

    monkeypatch.setattr(task, "Actuation", lambda names, clip: Actuation(list(map(swap_name, names)), clip))


def unfreeze_decoder(monkeypatch):
    def enable_gradients(_, residual_controller):
        residual_controller.controller.decoder.requires_grad_()
        return residual_controller

    patch_result(monkeypatch, task, "load_residual_controller", enable_gradients)


def allow_training_mode(monkeypatch):
    monkeypatch.setattr(FrozenController, "train", torch.nn.Module.train)


def update_observation_statistics(monkeypatch):
    def shift_mean(controller, output):
        controller.running_mean.add_(1e-3)
        return output

    patch_result(monkeypatch, FrozenPulseXController, "forward", shift_mean)


def squash_latent(monkeypatch):
    def apply_tanh(_, output):
        z_base, z_exec, action = output
        return z_base, z_exec.tanh(), action

    patch_result(monkeypatch, FrozenPulseXController, "forward", apply_tanh)


def add_import_side_effects(monkeypatch):
    """Shadow the controller's module, for new interpreters, with one that imports `ledger` and sets a default."""
    package_directory = Path("shadow/controllers")
    package_directory.mkdir(parents=True)
    (package_directory / "pulsex.py").write_text(
        "import ledger.errors, torch\ntorch.set_default_dtype(torch.float64)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(package_directory.parent.resolve()))


def shift_reference_by_one_frame(monkeypatch):
    next_frames = (torch.arange(240) + 1).clamp(max=239)
    patch_result(monkeypatch, task, "compute_trajectory", lambda _, trajectory: trajectory.select_frames(next_frames))


def skip_quaternion_reordering(monkeypatch):
    monkeypatch.setattr(body, "wxyz_to_xyzw", lambda quat: quat)


def hardcode_right_hand(monkeypatch):
    patch_result(monkeypatch, ReferenceData, "__init__", lambda self, _: setattr(self, "hand_indices", (1, 0)))


def hardcode_source_support(monkeypatch):
    monkeypatch.setattr(StepState, "active_support", property(lambda state: torch.zeros_like(state.frame)))


def diverge_physics(monkeypatch):
    patch_result(monkeypatch, Scene, "step", lambda _, scene: scene._replace(dof_vel=scene.dof_vel * torch.inf))


def reload_untrained_actor(monkeypatch):
    monkeypatch.setattr("studies.grail_pulsex.gates.smoke.load_actor", lambda _, *args: ppo.create_actor(*args))


def zero_actor_gradients(monkeypatch):
    def register_hooks(_, actor):
        for parameter in actor.mlp.parameters():
            parameter.register_hook(torch.zeros_like)
        return actor

    patch_result(monkeypatch, ppo, "create_actor", register_hooks)


def clear_gradients_between_micro_batches(monkeypatch):
    accumulate_gradient = ppo.GrailPpo._accumulate_gradient

    def overwrite_gradient(self, *args):
        self.optimizer.zero_grad()
        return accumulate_gradient(self, *args)

    monkeypatch.setattr(ppo.GrailPpo, "_accumulate_gradient", overwrite_gradient)


def sample_in_each_micro_batch(monkeypatch):
    patch_result(monkeypatch, ppo.GrailPpo, "_accumulate_gradient", lambda _, losses: losses + 0 * torch.rand(()))


TARGET_ERRORS = {"body_target_error", "hand_target_error"}
# The bug, the gate, and the metrics whose checks must fail.
INJECTED_BUGS = [
    (scale_action_twice, "a5_a6_task", TARGET_ERRORS),
    (scale_action_twice, "b1_rollout", TARGET_ERRORS),
    (overwrite_hand_actions, "a5_a6_task", {"hand_target_error"}),
    (skip_permutation, "a5_a6_task", TARGET_ERRORS | {"lost_in_round_trip"}),
    (swap_two_fingers, "a5_a6_task", {"hand_target_error", "lost_in_round_trip"}),
    (hardcode_right_hand, "a5_a6_task", {"primary_grasp_reward", "side_leak"}),
    (hardcode_source_support, "a5_a6_task", {"active_support_penalty", "inactive_support_penalty"}),
    (unfreeze_decoder, "a1_a3_controller", {"trainable_parameters", "parameters_with_gradient"}),
    (unfreeze_decoder, "b3_smoke", {"trainable_parameters"}),
    (allow_training_mode, "a1_a3_controller", {"modules_training"}),
    (squash_latent, "a1_a3_controller", {"zero_residual_gap", "sum_gap"}),
    (add_import_side_effects, "a1_a3_controller", {"forbidden_imports", "defaults_changed"}),
    (update_observation_statistics, "b3_smoke", {"digest_after"}),
    (shift_reference_by_one_frame, "b1_rollout", {"reference_lead", "observation_error"}),
    (skip_quaternion_reordering, "b1_rollout", {"start_rotation_error"}),
    (diverge_physics, "b1_rollout", {"diverged"}),
    (diverge_physics, "b2_scale", {"diverged"}),
    (reload_untrained_actor, "b3_smoke", {"reload_share_of_tolerance"}),
    (zero_actor_gradients, "b3_smoke", {"actor_gradient_norm", "actor_change"}),
    (clear_gradients_between_micro_batches, "b4_update", {"first_gradient_gap"}),
    (sample_in_each_micro_batch, "b4_update", {"update_gap"}),
]


def get_small_budget(gate_name):
    # The B3 gate checks the rollout's length.
    step_count = 24 if gate_name == "b3_smoke" else 2
    return {"num_envs": 32, "ppo": {"hidden_dims": [8], "num_steps_per_env": step_count}}


@pytest.mark.parametrize("gate_name", sorted({gate_name for _, gate_name, _ in INJECTED_BUGS}))
def test_gate_passes_correct_code_on_left_handed_motion(run_gate, gate_name):
    assert run_gate(gate_name, get_small_budget(gate_name), "left.npz") == set()


@pytest.mark.parametrize(("inject_bug", "gate_name", "expected_failures"), INJECTED_BUGS)
def test_gate_detects_injected_bug(run_gate, monkeypatch, inject_bug, gate_name, expected_failures):
    inject_bug(monkeypatch)
    assert run_gate(gate_name, get_small_budget(gate_name), "left.npz") >= expected_failures


def test_parity_gate_detects_controller_modified_during_rollout(run_gate, monkeypatch):
    with monkeypatch.context() as rollout_patch:
        update_observation_statistics(rollout_patch)
        run_gate("b1_rollout", {"scene": {"object_offset": [0, 0.1, 0]}})
    assert run_gate("a4_parity", trace=Path("trace.npz")) == {"z_base_share_of_tolerance", "action_share_of_tolerance"}


def test_released_constants_match_upstream_recipe(run_gate):
    recipe_path = require_reference_file("data/advanced_manip_table.resolved.yaml")
    constants = extract_released_constants(yaml.safe_load(recipe_path.read_bytes()))
    assert constants == json.loads((STUDY_DIRECTORY / "released.json").read_text())
    assert run_gate("audit", recipe=recipe_path) == set()


@pytest.mark.parametrize(
    "overrides",
    [
        {"rewards": {"hand_table_contact_penalty": {"weight": -0.4}}},
        {"rewards": {"stay_alive": {"weight": 1}}},
        {"terminations": {"ee_body_pos": {}}},
        {"observations": {"policy": build_pick_place_config()["observations"]["policy"][::-1]}},
        {"human_tracking": {"mode": "phcx_global"}},
        {"scene": {"object_mass": 0.5}},
        {"scene": {"object_offset": [0, 0.04, 0]}},
        {"controller": {"latent_residual_scale": 1.0}},
        {"ppo": {"num_mini_batches": 32}},
    ],
)
def test_audit_gate_detects_modified_recipe(run_gate, overrides):
    assert run_gate("audit") == set()
    assert run_gate("audit", overrides) == {"differences"}


@pytest.fixture
def report_path(input_files, tmp_path):
    """A gate's report of the full budget and the right-handed motion."""
    hashes = RunInputs(build_pick_place_config(**FULL_BUDGET), input_files).compute_hashes()
    (tmp_path / "report.json").write_text(json.dumps({"hash": hashes}))
    return tmp_path / "report.json"


def test_preflight_gate_detects_report_of_other_motion(run_gate, report_path):
    assert run_gate("preflight", FULL_BUDGET, reports=[report_path]) == set()
    assert run_gate("preflight", FULL_BUDGET, "left.npz", reports=[report_path]) == {"stale_reports"}


def test_freeze_gate_detects_other_budget(run_gate, report_path):
    failures = run_gate("freeze", FULL_BUDGET | {"iterations": 20}, seed=0, after=report_path)
    assert failures == {"stale_reports", "iterations"}


def test_training_rejects_run_that_differs_from_frozen_run(run_gate, report_path, input_files):
    assert run_gate("freeze", FULL_BUDGET, seed=0, after=report_path) == set()
    inputs = RunInputs(build_pick_place_config(), input_files)
    with pytest.raises(Refused, match="it differs in: config, seed"):
        train_policy(inputs, seed=1, micro_batch=128, frozen=Path("frozen.json"))
