"""Isaac Lab's own trainer as a stage. The runner is in the tests' environment, and `isaaclab` is in its own."""

import os
import shutil
import signal

import psutil
import pytest
from isaac_env import ISAAC_BIN
from project import REPO, wait_until


@pytest.fixture
def hop_project(project):
    shutil.copytree(REPO / "studies/isaaclab_hop", project.root, dirs_exist_ok=True)
    project.env["PATH"] += f"{os.pathsep}{ISAAC_BIN}"
    project.commit()
    return project


def get_status_and_exit_code(hop_project):
    [run] = hop_project.query_rows("select status, exit_code from runs")
    return run["status"], run["exit_code"]


def test_training_completes_in_isaac_lab_environment(hop_project):
    hop_project.run_runner("launch", ".")
    assert get_status_and_exit_code(hop_project) == ("completed", 0)
    assert hop_project.query_column("select step from metrics where name = 'Loss/value' order by step") == [
        0,
        1,
        2,
        3,
        4,
    ]
    [policy_path] = hop_project.query_column("select path from artifacts where name = 'policy'")
    assert policy_path.endswith("/model_4.pt")
    # Neither its own checkpoints nor any file of Isaac Lab's is recorded as a warm start.
    assert hop_project.query_column("select path from artifacts where role = 'input'") == []
    [env_config_path] = hop_project.root.glob(".ledger-runs/*/*/logs/rsl_rl/hop/*/params/env.yaml")
    assert "weight: 2.0" in env_config_path.read_text()
    assert str(ISAAC_BIN / "python") in hop_project.run_ledger("show", hop_project.get_run_id()).stdout
    hop_project.run_ledger("verify")


def test_interrupted_training_fails_despite_exit_code_0(hop_project):
    hop_project.edit_file("study.toml", "iterations = 5\n", "iterations = 5000\n")
    # A shell starts a background job, such as this module in CI, with SIGINT ignored.
    launcher = hop_project.start("env", "--default-signal=INT", "runner", "launch", ".")
    wait_until(
        lambda: launcher.poll() is not None or any(hop_project.root.glob(".ledger-runs/*/*/logs/**/model_0.pt")), 600
    )
    children = psutil.Process(launcher.pid).children(recursive=True)
    [trainer] = [child for child in children if child.name() == "isaaclab"]
    trainer.send_signal(signal.SIGINT)
    launcher.communicate(timeout=120)
    assert launcher.returncode == 1
    assert get_status_and_exit_code(hop_project) == ("failed", 0)
    assert "model_4999.pt" in hop_project.query_column("select reason from runs")[0]
    assert hop_project.query_column("select distinct value from cell_results") == [None]


def test_misspelled_override_fails_run_although_trainer_accepts_it(hop_project):
    hop_project.edit_file("study.toml", "env.rewards.up.weight={config.up_weight}", "env.rewards.up.wieght=-5.0")
    hop_project.edit_file("study.toml", "up_weight = 2.0\n", " ")
    hop_project.run_runner("launch", ".", exit_code=1)
    # The exit code varies, because the runner may stop the trainer before it exits.
    assert get_status_and_exit_code(hop_project)[0] == "failed"
    assert hop_project.query_column("select count(*) from metrics where name = 'Loss/value'")[0] > 0
    [problem] = hop_project.query_column("select problem from checks where not passed")
    assert "env.rewards.up.wieght" in problem
    assert "env.rewards.up.weight" in problem
