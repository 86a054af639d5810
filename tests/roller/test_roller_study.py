"""The study and the task through their commands: the smoke budget end to end, the gates, and mjlab's `train`."""

import json
import shutil

import pytest
from project import REPO

STUDY_DIRECTORY = "studies/roller_standup"
SMOKE_STUDY = f"{STUDY_DIRECTORY}/smoke.study.toml"
# Importing MuJoCo in the pytest process sets PYOPENGL_PLATFORM, which a subprocess inherits. Both must agree.
OSMESA_ENVIRONMENT = {"MUJOCO_GL": "osmesa", "PYOPENGL_PLATFORM": "osmesa"}


@pytest.fixture
def roller_project(project):
    """A project with a committed copy of the study and its source."""
    project.env |= {"PYTHONPATH": str(project.root), "OMP_NUM_THREADS": "1", "WANDB_MODE": "disabled"}
    ignore = shutil.ignore_patterns("__pycache__", "evidence")
    for directory in (STUDY_DIRECTORY, "envs/common", "envs/roller"):
        shutil.copytree(REPO / directory, project.root / directory, ignore=ignore)
    project.commit()
    return project


def run_roller_command(project, *arguments, **options):
    return project.run("python", "-m", "envs.roller", *arguments, **options)


@pytest.mark.requires("egl")
def test_smoke_study_runs_every_step_and_refuses_to_export_early_checkpoint(roller_project):
    project = roller_project
    assert "ppo" in project.run_runner("launch", SMOKE_STUDY, "train", exit_code=3).stderr
    project.run_runner("launch", SMOKE_STUDY)
    rows = project.get_table("roller_standup_smoke", "main")
    outcomes = [(row["completed"], row["verdict"], row["mean(face_up/success)"]["max"]) for row in rows]
    assert outcomes == [(1, "fail", 0), (1, "fail", 0)]

    [video_path] = project.root.glob(".ledger-runs/*/replay-improved-*/studies/*/replay.mp4")
    assert video_path.read_bytes()[4:8] == b"ftyp"
    [policy_path] = project.root.glob(".ledger-runs/*/export-improved-*/studies/*/policy.onnx")
    assert project.run_ledger("verify", policy_path).stdout.startswith("canonical")

    [early_checkpoint] = project.root.glob(".ledger-runs/*/train-designed-*/studies/*/logs/*/model_2.pt")
    result = run_roller_command(project, "export", early_checkpoint, "early.onnx", exit_code=3)
    assert "wheel friction of 0.008" in result.stderr
    assert not (project.root / "early.onnx").exists()

    project.edit_file(f"{STUDY_DIRECTORY}/study.toml", "export {train.policy}", "export {train.midway}")
    project.edit_file(f"{STUDY_DIRECTORY}/study.toml", '"train.policy" =', '"train.midway" =')
    project.run_runner("freeze", SMOKE_STUDY, "--reason", "export the earlier checkpoint")
    result = project.run_runner("launch", SMOKE_STUDY, "export", "--condition", "designed", exit_code=3)
    assert "wheel_friction" in result.stderr


def test_recipe_gate_fails_if_standup_task_inherits_skating_rewards(roller_project):
    # Inherit every term of the skating task, of which the design removes 13.
    roller_project.edit_file(
        "envs/roller/task/standup_cfg.py",
        "INHERITED_REWARDS = (",
        "INHERITED_REWARDS = (*make_microduck_velocity_rollers_env_cfg().rewards,",
    )
    result = roller_project.run_runner("launch", SMOKE_STUDY, "recipe", "--condition", "designed", exit_code=1)
    assert "skating_rewards == 0" in result.stdout + result.stderr
    [metrics_path] = roller_project.root.glob(".ledger-runs/*/recipe-designed-*/studies/*/metrics.json")
    assert json.loads(metrics_path.read_text())["skating_rewards"] == 13


def test_mjlab_train_finds_task_and_stores_wheel_friction_in_checkpoint(roller_project):
    options = ["--gpu-ids", "None", "--env.scene.num-envs", "4"]
    options += ["--agent.max-iterations", "1", "--agent.num-steps-per-env", "4"]
    roller_project.run("train", "Mjlab-RollerStandUp-Flat-MicroDuck", *options)
    [checkpoint_path] = roller_project.root.glob("logs/rsl_rl/roller_standup/*/model_0.pt")
    result = run_roller_command(roller_project, "export", checkpoint_path, "out.onnx", exit_code=3)
    assert "wheel friction of 0.05" in result.stderr


def test_user_envs_package_shadows_tasks_without_warning(project):
    project.write_files({"envs/__init__.py": "is_user_package = True"})
    result = project.run_python(
        """
        from mjlab.tasks.registry import list_tasks
        import envs
        print(envs.is_user_package, any("MicroDuck" in task_id for task_id in list_tasks()))
        """
    )
    assert result.stdout == "True False\n"
    assert "Failed to load" not in result.stderr


def test_export_and_replay_reject_pickle_without_executing_it(roller_project):
    # Unpickling this file calls os.mkdir("executed").
    roller_project.write_files({"invalid.pt": b"cos\nmkdir\n(S'executed'\ntR."})
    result = run_roller_command(roller_project, "export", "invalid.pt", "out.onnx", exit_code=2)
    assert "invalid.pt is not a roller checkpoint" in result.stderr
    result = run_roller_command(roller_project, "replay", "invalid.pt", exit_code=2)
    assert "invalid.pt cannot be read as ONNX" in result.stderr
    assert not (roller_project.root / "executed").exists()


@pytest.mark.requires("osmesa")
def test_committed_policy_stands_up_in_plain_mujoco(roller_project):
    policy_path = REPO / STUDY_DIRECTORY / "evidence/improved_seed_0.onnx"
    options = ["--video", "rise.gif", "--seconds", "0.2"]
    result = run_roller_command(roller_project, "replay", policy_path, *options, env=OSMESA_ENVIRONMENT)
    assert result.stdout.splitlines() == ["standing: stands", "face_down: stands", "face_up: stands"]
    assert (roller_project.root / "rise.gif").read_bytes().startswith(b"GIF89a")
