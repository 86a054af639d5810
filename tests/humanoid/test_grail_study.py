"""The GRAIL–PULSE-X studies through their commands, and their committed evidence."""

import json
import subprocess
import sys

import numpy as np
import pytest
from humanoid_data import build_pick_place_config, copy_study
from PIL import Image
from project import REPO

STUDY_DIRECTORY = "studies/grail_pulsex"


@pytest.fixture
def study_project(project):
    """A project with a copy of the study and its code."""
    copy_study(project, STUDY_DIRECTORY)
    return project


def test_canonical_study_lists_missing_inputs_and_rejects_standin(study_project, input_files):
    stderr = study_project.run_runner("launch", STUDY_DIRECTORY, exit_code=2).stderr
    for hint in ("Omnigrasp", "SMPL-X MJCF", "pick-and-place reference"):
        assert hint in stderr
    for name, path in zip(("Humanoid.pth", "smplx_humanoid.xml", "pick_place.npz"), input_files, strict=True):
        study_project.write_files({f"{STUDY_DIRECTORY}/real/{name}": path.read_bytes()})
    assert "185ba564" in study_project.run_runner("launch", STUDY_DIRECTORY, exit_code=3).stderr
    assert study_project.query_rows("select * from runs") == []


def test_smoke_study_fails_on_double_scaling_and_completes_after_fix(study_project):
    smoke_study = f"{STUDY_DIRECTORY}/smoke.study.toml"
    study_project.run_ledger("pull", REPO / "studies/standin/evidence/standin.zip")
    assert "train" in study_project.run_runner("launch", f"{STUDY_DIRECTORY}/gpu.study.toml", "--dry-run").stdout

    correct_line = "self.humanoid.set_targets(targets)"
    buggy_line = "self.humanoid.set_targets(targets * torch.pi)"
    study_project.edit_file("envs/humanoid/scene.py", correct_line, buggy_line)
    assert "body_target_error <= 1e-5" in study_project.run_runner("launch", smoke_study, exit_code=1).stderr
    study_project.run_runner("launch", smoke_study, "train", exit_code=3)

    study_project.edit_file("envs/humanoid/scene.py", buggy_line, correct_line)
    study_project.run_runner("launch", smoke_study)
    assert study_project.query_column("select distinct status from cells where study = 'grail_pulsex-smoke'") == [
        "completed"
    ]
    trained_row, zero_row = study_project.get_table("grail_pulsex-smoke")
    assert trained_row["completed"] == zero_row["completed"] == 1
    assert zero_row["verdict"] == "fail"
    assert trained_row["return"]["mean"] != zero_row["return"]["mean"]
    assert any("stand-in" in disclosure for disclosure in trained_row["disclosures"])
    [policy_path] = study_project.root.glob(f".ledger-runs/*/train-*/{STUDY_DIRECTORY}/model_1.pt")
    assert study_project.run_ledger("verify", policy_path).stdout.startswith("canonical")


def test_source_hash_covers_every_package_of_task(study_project, input_files):
    script = f"""
        from pathlib import Path
        from envs.humanoid.inputs import InputFiles, RunInputs
        print(RunInputs({{}}, InputFiles(*map(Path, {list(map(str, input_files))}))).compute_hashes()["source"])
    """
    source_hashes = [study_project.run_python(script).stdout]
    for path in ("controllers/pulsex.py", "envs/common/ppo.py", "envs/humanoid/rewards.py"):
        study_project.edit_file(path)
        source_hashes.append(study_project.run_python(script).stdout)
    assert len(set(source_hashes)) == 4


def test_docs_match_committed_evidence(project):
    for budget, expected in {"cpu": (3, "pass", "fail"), "gpu": (1, "fail", "fail")}.items():
        project.run_ledger("pull", REPO / STUDY_DIRECTORY / f"evidence/{budget}.zip")
        trained_row, zero_row = project.get_table(f"grail_pulsex-{budget}")
        assert (trained_row["succeeded"], trained_row["verdict"], zero_row["verdict"]) == expected
    project.run_ledger("verify")

    page = (REPO / "docs/humanoid.md").read_text()
    condition = "study = 'grail_pulsex-gpu' and stage = 'b2_scale' and name like '%per_second'"
    physics_rate, task_rate = project.query_column(
        f"select value from cell_results where {condition} order by name desc"
    )
    assert f"| {physics_rate:,.0f} |" in page
    assert f"| {task_rate:,.0f} |" in page
    decimals_by_metric = {
        "return": 1,
        "played_frames": 0,
        "body_error_mean": 3,
        "body_error_p95": 3,
        "object_error_mean": 3,
        "object_error_final": 3,
        "contact_f1": 3,
    }
    for row in project.get_table("grail_pulsex-gpu"):
        for index in range(row["planned"]):
            cells = [f"{row[name]['per_seed'][index]:.{decimals}f}" for name, decimals in decimals_by_metric.items()]
            assert " | ".join(cells) in page


def find_box_column(image):
    """Return the mean column of the red pixels."""
    _, columns = np.nonzero(image[..., 0] > 2.5 * image[..., 1] + 30)
    return columns.mean()


@pytest.mark.requires("osmesa")
def test_picture_shows_box_moving(input_files, monkeypatch, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(build_pick_place_config()))
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.setenv("PYOPENGL_PLATFORM", "osmesa")  # Importing mjlab has set it to "egl" in this process.
    command = [sys.executable, REPO / STUDY_DIRECTORY / "picture.py", "config.json", *input_files]
    subprocess.run([*command, "--policy", "zero", "--output", "frames.png"], cwd=tmp_path, check=True)
    images = np.hsplit(np.asarray(Image.open(tmp_path / "frames.png").convert("RGB")), 5)
    assert find_box_column(images[-1]) - find_box_column(images[0]) > 20
