"""Another study's checkpoint as an input, and exploratory studies."""

import json

import pytest
from project import STUDY

STUDENT_STUDY = """
name = "student"
seeds = [0, 1]
inputs.teacher = { study = "reach", output = "train.policy" }
[stages.distil]
source = ["evaluate.py"]
run = "cp {inputs.teacher} student.pt"
outputs = { policy = "student.pt" }
"""
STUDENT_FILE = "student.study.toml"


def test_study_input_requires_upstream_output_and_tracks_its_versions(study):
    study.write_files({STUDENT_FILE: STUDENT_STUDY})
    assert "this ledger has no study 'reach'" in study.run_runner("launch", STUDENT_FILE, exit_code=3).stderr
    assert "a launch would be refused" in study.run_runner("status", STUDENT_FILE).stdout
    study.run_runner("launch", ".")
    study.run_runner("launch", STUDENT_FILE)
    assert next(study.root.glob(".ledger-runs/student/*seed-1-*/student.pt")).read_text() == "weights 1 0.001"
    study.edit_file("study.toml", "0.001", "0.002")
    study.run_runner("freeze", ".", "--reason", "another rate")
    study.run_runner("launch", ".")
    refusal = study.run_runner("launch", STUDENT_FILE, exit_code=3).stderr
    assert "inputs.teacher (its study has a newer output)" in refusal
    study.run_runner("freeze", STUDENT_FILE, "--reason", "a new teacher", "--keep", "distil", exit_code=3)
    assert study.run_runner("freeze", STUDENT_FILE, "--reason", "a new teacher").stdout.count("to run") == 2
    study.run_ledger("demote", "reach", "default", "--reason", "superseded")
    assert "it is demoted" in study.run_runner("launch", STUDENT_FILE, exit_code=3).stderr
    study.run_ledger("verify")


def test_launch_rejects_unresolvable_study_input(completed_study):
    cases = [
        ("[0, 1]", "[0, 7]", "output 'train.policy' of study 'reach' has no seed 7 (available: 0, 1, 2)"),
        ("train.policy", "train.polcy", "did you mean 'policy'"),
        ("train.policy", "smoke.policy", "has no stage 'smoke'"),
        ("[stages.distil]", "[stages.distil]\nper = []", "has one file per seed"),
    ]
    for old, new, expected_message in cases:
        completed_study.write_files({STUDENT_FILE: STUDENT_STUDY.replace(old, new)})
        assert expected_message in completed_study.run_runner("launch", STUDENT_FILE, exit_code=3).stderr

    # An explicit seed resolves the input for a seed that the upstream study does not have.
    completed_study.write_files({STUDENT_FILE: STUDENT_STUDY.replace("[0, 1]", "[7]")})
    completed_study.edit_file(STUDENT_FILE, '"train.policy"', '"train.policy", seed = 2')
    completed_study.run_runner("launch", STUDENT_FILE)
    assert next(completed_study.root.glob(".ledger-runs/student/*/student.pt")).read_text() == "weights 2 0.001"


@pytest.fixture
def exploratory_study(project):
    """An exploratory study after a complete launch."""
    project.add_study("exploratory = true\n" + STUDY)
    project.run_runner("launch", ".")
    return project


def test_exploratory_checkpoint_is_diagnostic_and_refused_as_study_input(exploratory_study):
    project = exploratory_study
    project.write_files({STUDENT_FILE: STUDENT_STUDY})
    assert "it is exploratory" in project.run_runner("launch", STUDENT_FILE, exit_code=3).stderr
    result = project.run_ledger("verify", project.get_checkpoint_path(), "--format", "json", exit_code=None)
    [trace] = json.loads(result.stdout)
    assert trace["verdict"] == "diagnostic"


def test_exploratory_runs_do_not_carry_over_to_non_exploratory_version(exploratory_study):
    project = exploratory_study
    project.edit_file("train.py")
    project.run_runner("launch", ".")
    project.edit_file("study.toml", "exploratory = true\n", "")
    assert "exploratory: true → false" in project.run_runner("launch", ".", exit_code=3).stderr
    stdout = project.run_runner("freeze", ".", "--reason", "for the paper").stdout
    assert "carries over" not in stdout
    assert stdout.count("to run:") == 7
    project.run_runner("freeze", ".", "--reason", "keep the best runs", "--keep", "train", exit_code=3)
