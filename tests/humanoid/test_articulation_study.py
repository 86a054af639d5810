"""The articulation study through its commands, and its gates against injected bugs."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from articulation_data import STUDY, STUDY_DIRECTORY, build_articulation_config, score_trace
from gate_checks import find_failed_metrics
from humanoid_data import copy_study
from PIL import Image
from project import REPO

from envs.articulation import action
from envs.articulation.config import parse_config
from envs.articulation.evaluate import run_policy
from envs.articulation.state import StepState
from envs.articulation.training import OpenCloseTrainer
from envs.common.ppo import GrailPpo
from studies.articulation.gates import contact_identity, ppo_smoke, zero_residual

SMOKE_STUDY = f"{STUDY_DIRECTORY}/smoke.study.toml"
EVIDENCE_DIRECTORY = REPO / STUDY_DIRECTORY / "evidence"
COMMITTED_POLICY = EVIDENCE_DIRECTORY / "R3_seed_0.pt"
GATE_MODULES = {"contact_identity": contact_identity, "ppo_smoke": ppo_smoke, "zero_residual": zero_residual}


@pytest.fixture
def study_project(project):
    """A project with a copy of the study and its code, and with the stand-ins in its ledger."""
    copy_study(project, STUDY_DIRECTORY, "envs/articulation")
    project.run_ledger("pull", REPO / "studies/standin/evidence/standin.zip")
    return project


def test_smoke_study_runs_one_condition_and_leaves_others_incomplete(study_project):
    study_project.run_runner("launch", SMOKE_STUDY, "train", "--condition", "R4", exit_code=3)
    study_project.run_runner("launch", SMOKE_STUDY, "--condition", "R4")
    rows = study_project.get_table("articulation-smoke", "reward")
    assert [row["completed"] for row in rows] == [0, 0, 0, 0, 1, 0]
    assert [row["verdict"] for row in rows].count("incomplete") == 5
    assert any("stand-in" in disclosure for disclosure in rows[0]["disclosures"])
    [baseline_row] = study_project.get_table("articulation-smoke", "controller_alone")
    assert [seed["first_failure"] for seed in baseline_row["seeds"]] == ["complete"]
    assert rows[4]["mean(body_error)"]["mean"] != baseline_row["mean(body_error)"]["mean"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('L1.reward.kernel = "l1"', 'L1 = { reward.kernel = "l1", action.mask = "fullbody" }', "action.mask"),
        ("{ power = 0.01 }", "{ power = 0.01 }\nR5.iterations = 600", "iterations"),
        ('R4 = "L2 kernel"', 'historical-674 = "Before"', "historical-674"),
        ('"mean(valid_share)"', '"mean(proxy_share)"', "proxy_share"),
    ],
    ids=["two factors", "different budget", "diagnostic condition", "proxy metric"],
)
def test_launch_rejects_study_that_would_invalidate_main_table(study_project, old, new, message):
    study_project.edit_file(f"{STUDY_DIRECTORY}/study.toml", old, new)
    result = study_project.run_runner("launch", STUDY_DIRECTORY, exit_code=None)
    assert result.returncode in (2, 3)
    assert message in result.stderr
    assert study_project.query_rows("select * from runs where study = 'articulation'") == []


@pytest.fixture
def run_gate(task_factory, tmp_path, monkeypatch):
    """A function that runs a gate in this process, and returns the metrics whose checks fail."""
    monkeypatch.chdir(tmp_path)

    def run(gate_name, object_name="door", condition="R4"):
        config = parse_config(build_articulation_config(condition))
        metrics = GATE_MODULES[gate_name].collect_metrics(config, task_factory.write_files(object_name))
        placeholders = {"{config.contact.least_force}": config.contact.min_force}
        return find_failed_metrics(STUDY["gates"][gate_name]["checks"], metrics, placeholders)

    return run


def test_zero_residual_gate_detects_bias_and_mask_on_wrong_arm(run_gate, monkeypatch):
    monkeypatch.setattr(torch.nn.init, "zeros_", lambda parameter: torch.nn.init.constant_(parameter, 1e-6))
    get_masked_dofs = action.get_masked_dofs
    monkeypatch.setattr(action, "get_masked_dofs", lambda mask, _: get_masked_dofs(mask, ["L"]))
    assert run_gate("zero_residual") == {"pose_gap", "misplaced_dofs", "rigid/pose_gap"}


@pytest.mark.parametrize("object_name", ["drawer", "cabinet"])
def test_contact_gate_passes_other_objects_and_detects_proxy_contact(run_gate, monkeypatch, object_name):
    assert run_gate("contact_identity", object_name) == set()
    monkeypatch.setattr(StepState, "valid_pairs", property(lambda state: state.proxy_pairs))
    assert run_gate("contact_identity", object_name) == {"decoy/valid_share", "decoy/longest_streak"}


def test_ppo_gate_passes_historical_condition(run_gate):
    assert run_gate("ppo_smoke", condition="historical-518") == set()


def test_ppo_gate_detects_checkpoint_without_normaliser(run_gate, monkeypatch):
    def save_without_normaliser(trainer, path):
        weights = trainer.ppo.actor.state_dict()
        weights["obs_normalizer._mean"] = torch.zeros_like(weights["obs_normalizer._mean"])
        torch.save({"actor_state_dict": weights}, path)

    monkeypatch.setattr(OpenCloseTrainer, "save_checkpoint", save_without_normaliser)
    assert run_gate("ppo_smoke") == {"reload_gap"}


def test_ppo_gate_detects_skipped_optimiser_step(run_gate, monkeypatch):
    monkeypatch.setattr(torch.optim.Adam, "step", lambda _: None)
    assert run_gate("ppo_smoke") == {"actor_change", "residual_size"}


def test_ppo_gate_detects_nan_loss(run_gate, monkeypatch):
    update = GrailPpo.update
    monkeypatch.setattr(GrailPpo, "update", lambda ppo: update(ppo) | {"surrogate": torch.nan})
    assert run_gate("ppo_smoke") == {"surrogate_loss"}


def read_bar_segments(svg_path):
    """Return the width and colour of each bar segment."""
    return re.findall(r'<path d="M[\d.]+,[\d.]+h([\d.]+)v[^>]*fill="(#\w+)"', svg_path.read_text())


def test_docs_and_chart_match_committed_evidence(project):
    project.run_ledger("pull", EVIDENCE_DIRECTORY / "gpu.zip")
    project.run_ledger("pull", EVIDENCE_DIRECTORY / "discount.zip")
    project.run_ledger("verify")
    project.run_ledger("table", "articulation-gpu", "--check", EVIDENCE_DIRECTORY / "tables.md")
    page = (REPO / "docs/articulation.md").read_text()
    gpu_rows = project.get_table("articulation-gpu")
    for row in gpu_rows + project.get_table("articulation-discount"):
        episodes = row["tallies"][0]
        end_error = row["mean(phase0/end_error)"]["mean"]
        counts = f"{row['succeeded']}/{row['planned']} | {row['verdict']} | {episodes['count']}/{episodes['planned']}"
        assert row["completed"] == row["planned"]
        assert f"| {counts} | {end_error:.2f}" in page

    project.run("python", REPO / STUDY_DIRECTORY / "chart.py", "failures.svg", stdin=json.dumps(gpu_rows))
    segments = read_bar_segments(project.root / "failures.svg")
    assert segments == read_bar_segments(REPO / "docs/images/articulation-failures.svg")
    assert len(segments) == 16 * 7


def test_committed_policy_completes_door(task_factory):
    config = parse_config(build_articulation_config(evaluation={"episodes": 1}))
    task, trace = run_policy(config, task_factory.write_files("door"), str(COMMITTED_POLICY))
    assert score_trace(task, trace)["first_failure"] == "none"


@pytest.mark.requires("osmesa")
def test_picture_shows_door_opening_and_closing(task_factory, tmp_path, monkeypatch):
    files = task_factory.write_files("door")
    (tmp_path / "config.json").write_text(json.dumps(build_articulation_config(evaluation={"episodes": 1})))
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.setenv("PYOPENGL_PLATFORM", "osmesa")  # Importing mjlab has set it to "egl" in this process.
    command = [sys.executable, REPO / STUDY_DIRECTORY / "picture.py", "config.json", *files[:3]]
    options = ["--object", files.object, "--policy", COMMITTED_POLICY, "--output", "frames.png"]
    subprocess.run([*command, *options], cwd=tmp_path, check=True)
    images = np.hsplit(np.asarray(Image.open(tmp_path / "frames.png").convert("RGB"), float), 4)
    red_pixel_counts = [(image[..., 0] > 2.5 * image[..., 1]).sum() for image in images]
    before_opening, after_opening, _, after_closing = red_pixel_counts
    assert after_opening < 0.6 * min(before_opening, after_closing)
