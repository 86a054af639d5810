"""The pick-and-place task in Isaac Lab's manager-based environment against the same task in mjlab, on the stand-ins."""

import sys
from pathlib import Path

import pytest
import torch
from humanoid.conftest import input_files, standin_directory  # noqa: F401
from humanoid.humanoid_data import build_pick_place_config, compute_max_error, copy_study
from isaac_env import ISAAC_BIN
from probe import flatten_state
from project import REPO, Project

from envs.humanoid.config import parse_config
from envs.humanoid.observations import OBSERVATION_TERMS
from envs.humanoid.task import PickPlaceTask

STUDY_DIRECTORY = "studies/grail_pulsex"
# Each environment gets one state: the median of the recorded transitions that match its predicate.
STATE_PREDICATES = {
    "reaching": lambda step: step.after.frame == 30,
    "carrying": lambda step: (step.after.frame == 120) & (step.rewards["object_tracking_reward"] > 0),
    "hand on shelf": lambda step: step.rewards["hand_table_contact_penalty"] < 0,
    "fallen": lambda step: step.terminations["anchor_pos"] & (step.rewards["undesired_contacts_no_ankle_hand"] < 0),
    "box lost": lambda step: step.terminations["object_pos_deviation"],
    "last frame": lambda step: (step.after.frame == 238) & ~step.terminations["grasp_failure_after_contact"],
    "diverged": lambda step: step.after.frame == 1,
}
ALL_ENVS = slice(None)
FINITE_ENVS = slice(0, -1)
TERMINATED_ENVS = slice(2, None)
# In the third state the box lies tipped over on its shelf, where the simulators use different box colliders.
UPRIGHT_BOX_ENVS = [0, 1, 3, 4, 5]
BOX_FIELDS = ("object_rot", "object_vel", "object_on_support")
FORCE_FIELDS = ("hand_on_object", "hand_on_support", "body_force")


def select_states(files):
    """Return a row for each of `STATE_PREDICATES`, from plain MuJoCo rollouts with residuals of increasing size."""
    residual_scales = torch.tensor([0, 1, 2, 4, 8, 16])[:, None]
    residual = torch.randn(6, 48, generator=torch.Generator().manual_seed(0)) * residual_scales
    task = PickPlaceTask(parse_config(build_pick_place_config()), files, len(residual), seed=None)
    transitions = [task.advance(residual) for _ in range(238)]
    rows = []
    for predicate in STATE_PREDICATES.values():
        matches = torch.stack([predicate(transition) for transition in transitions]).nonzero()
        step_index, env_index = matches[len(matches) // 2]
        state = transitions[step_index].after
        fields = flatten_state(state) | {"peak_grasp_forces": state.peak_grasp_forces, "residual": residual}
        rows.append({name: values[env_index] for name, values in fields.items()})
    states = {}
    for name in rows[0]:
        states[name] = torch.stack([row[name] for row in rows])
    states["dof_vel"][-1, 0] = torch.nan
    return states


@pytest.fixture(scope="module")
def results(input_files, tmp_path_factory):  # noqa: F811
    """The output of probe.py, by simulator."""
    project = Project(tmp_path_factory.mktemp("parity") / "project", git=False)
    project.env |= {"ISAACSIM_ASSET_ROOT": "no-assets", "WANDB_MODE": "disabled"}
    inputs = {
        "config": build_pick_place_config(),
        "files": list(map(str, input_files)),
        "states": select_states(input_files),
    }
    torch.save(inputs, project.root / "inputs.pt")
    outputs = {}
    for simulator, python in {"isaaclab": ISAAC_BIN / "python", "mjlab": sys.executable}.items():
        project.run(python, Path(__file__).with_name("probe.py"), "inputs.pt", simulator, f"{simulator}.pt")
        outputs[simulator] = torch.load(project.root / f"{simulator}.pt")
    return outputs


def find_mismatches(results, section, tolerance, envs=FINITE_ENVS, exclude=()):
    """Return the error of each field of `section` that differs between the simulators by more than `tolerance`."""
    actual = results["isaaclab"][section]
    expected = results["mjlab"][section]
    assert list(actual) == list(expected)
    mismatches = {}
    for name in actual.keys() - exclude:
        error = compute_max_error(actual[name][envs].float(), expected[name][envs].float())
        # The comparison is negated so that NaN is a mismatch.
        if not error <= tolerance:
            mismatches[name] = error
    return mismatches


def test_same_state_gives_same_bodies_and_observation_terms(results):
    assert find_mismatches(results, "initial_state", 1e-5) == {}
    assert find_mismatches(results, "observation_terms", 1e-5) == {}
    assert list(results["isaaclab"]["observation_terms"]) == list(OBSERVATION_TERMS)


def test_step_gives_same_motion_and_contact_forces(results):
    assert find_mismatches(results, "state_after_step", 1e-4, exclude=(*FORCE_FIELDS, *BOX_FIELDS)) == {}
    assert find_mismatches(results, "state_after_step", 0.02, exclude=BOX_FIELDS) == {}
    assert find_mismatches(results, "state_after_step", 1e-4, UPRIGHT_BOX_ENVS, exclude=FORCE_FIELDS) == {}
    for name in (*FORCE_FIELDS, "object_on_support"):
        assert results["isaaclab"]["state_after_step"][name][FINITE_ENVS].abs().max() > 0.5


def test_overflow_count_includes_only_lost_contacts_and_survives_reset(results):
    assert results["isaaclab"]["overflow_counts"] == (0, 1)


def test_managers_give_same_rewards_and_terminations(results):
    assert find_mismatches(results, "rewards", 1e-4, ALL_ENVS) == {}
    assert find_mismatches(results, "terminations", 0) == {}
    rewards = results["isaaclab"]["rewards"]
    terminations = results["isaaclab"]["terminations"]
    assert [name for name, values in rewards.items() if not values.any() and not name.endswith("_assist")] == []
    assert [name for name, mask in terminations.items() if not mask.any()] == ["object_z_pos_deviation"]
    assert terminations["diverged"].tolist() == [name == "diverged" for name in STATE_PREDICATES]
    assert terminations["time_outs"].tolist() == [name == "last frame" for name in STATE_PREDICATES]


def test_terminated_envs_reset_identically_and_others_continue(results):
    expected_done = [name not in ("reaching", "carrying") for name in STATE_PREDICATES]
    assert results["isaaclab"]["terminations"]["done"].tolist() == expected_done
    force_dependent_fields = (*FORCE_FIELDS, "policy", "critic")
    assert find_mismatches(results, "state_after_reset", 0.02, ALL_ENVS) == {}
    assert find_mismatches(results, "state_after_reset", 1e-4, ALL_ENVS, exclude=force_dependent_fields) == {}
    assert find_mismatches(results, "state_after_reset", 1e-5, TERMINATED_ENVS) == {}


def test_b3_smoke_gate_passes(project):
    copy_study(project, STUDY_DIRECTORY)
    project.run_ledger("pull", REPO / "studies/standin/evidence/standin.zip")
    project.run(REPO / "run", "--isaaclab", "runner", "launch", f"{STUDY_DIRECTORY}/isaaclab.study.toml")
    run_id = project.get_run_id("stage = 'b3_smoke'")
    assert project.query_column(f"select passed from checks where run_id = '{run_id}'") == [True] * 15
    assert "Active Reward Terms" in project.run_ledger("show", run_id, "--log").stdout
