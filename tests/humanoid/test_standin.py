"""The stand-in study: its committed evidence and checkpoints, and its distillation."""

import importlib

import pytest
import torch
from humanoid_data import compute_max_error
from project import REPO

from controllers.phcx import FrozenPhcXController
from controllers.pulsex import FrozenPulseXController

STUDY_DIRECTORY = REPO / "studies/standin"


@pytest.fixture
def import_script(monkeypatch):
    """A function that imports one of the study's scripts, which import each other by their bare names."""
    monkeypatch.syspath_prepend(STUDY_DIRECTORY)
    return importlib.import_module


def test_committed_evidence_verifies_and_tables_pass(project):
    project.run_ledger("pull", STUDY_DIRECTORY / "evidence/standin.zip")
    project.run_ledger("verify")
    rows = project.get_table("standin")
    assert [(row["table"], row["verdict"]) for row in rows] == [("pulsex", "pass"), ("phcx", "pass")]
    for row in rows:
        assert any("stand-in" in disclosure for disclosure in row["disclosures"])


def test_committed_standins_track_clips_and_recover_from_push(import_script, standin_directory):
    env = import_script("tracking").TrackingEnv(clip_count=4, seed=7)
    phcx = FrozenPhcXController.from_checkpoint(standin_directory / "phcx.pth", device="cpu")
    pulsex = import_script("assess").load_pulsex(standin_directory / "pulsex.pth", torch.zeros(4, 48))
    assert phcx.is_standin
    for controller in (phcx, pulsex):
        metrics = env.evaluate_tracking(controller, push_newtons=100)
        assert metrics["finished"] == 4
        assert metrics["body_error"] < 0.015
    assert env.evaluate_tracking(phcx, push_newtons=400)["finished"] == 0


def test_students_learn_and_export_equivalent_controllers(import_script, tmp_path):
    distil = import_script("distil")
    students = import_script("students")
    torch.manual_seed(0)
    pulsex_student = students.PulseXStudent(16, latent_noise=0.1, latent_gain=20)
    phcx_student = students.PhcXStudent(16)
    env = import_script("tracking").TrackingEnv(clip_count=1, seed=0)
    observations, actions, _ = distil.collect_demonstrations(env, pulsex_student, expert_fraction=1)
    for file_name, student in {"pulsex.pth": pulsex_student, "phcx.pth": phcx_student}.items():
        student.fit_statistics(observations, actions)
        initial_error = (student.compute_action(observations) - actions).abs().mean()
        distil.train_student(student, student.normalise_observation(observations), actions, step_count=150)
        assert (student.compute_action(observations) - actions).abs().mean() < 0.8 * initial_error
        torch.save(student.export_checkpoint(), tmp_path / file_name)

    pulsex = FrozenPulseXController.from_checkpoint(tmp_path / "pulsex.pth", device="cpu")
    _, _, pulsex_actions = pulsex(observations, torch.zeros(len(actions), 48))
    assert compute_max_error(pulsex_actions, pulsex_student.compute_action(observations)) < 1e-5
    phcx = FrozenPhcXController.from_checkpoint(tmp_path / "phcx.pth", device="cpu")
    assert compute_max_error(phcx(observations), phcx_student.compute_action(observations)) < 1e-5
