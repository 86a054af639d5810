"""The real rsl_rl: unmodified under `runner exec`, configured with the ledger's writer, and imported afterwards.

CI runs this module with both the latest rsl_rl and the version that mjlab pins.
"""

import json
from importlib.metadata import version

import pytest

pytestmark = pytest.mark.requires("rsl_rl")

TRAINER = """
    import json, os, sys, torch, yaml
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    class Env:
        num_envs = 4
        num_actions = 1
        device = "cpu"
        cfg = {"gravity": (0, -9.8)}
        step_count = 0

        def get_observations(self):
            return TensorDict({"policy": torch.randn(4, 2)}, [4])

        def step(self, actions):
            self.step_count += 1
            assert self.step_count != int(os.environ.get("CRASH_AT_STEP", 0))
            extras = {"log": {"effort": actions.abs().mean()}}
            return self.get_observations(), -actions[:, 0].abs(), torch.ones(4), extras

    log_dir, logger, *base_checkpoints = sys.argv[1:]
    gaussian = {"class_name": "GaussianDistribution"}
    cfg = {
        "seed": 7, "resume": bool(base_checkpoints), "num_steps_per_env": 2, "save_interval": 2,
        "logger": json.loads(logger),
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": {"class_name": "MLPModel", "hidden_dims": (4,), "distribution_cfg": gaussian},
        "critic": {"class_name": "MLPModel", "hidden_dims": (4,)},
        "algorithm": {"class_name": "PPO", "num_learning_epochs": 1, "num_mini_batches": 1},
    }
    os.makedirs(f"{log_dir}/params")
    with open(f"{log_dir}/params/agent.yaml", "w") as file:
        yaml.dump(cfg, file)
    runner = OnPolicyRunner(Env(), cfg, log_dir)
    for path in base_checkpoints:
        runner.load(path)
    runner.learn(4)
    runner.save(f"{log_dir}/final.pt")
"""
WRITER_CONFIG = {"class_name": "ledger.rsl_rl:LedgerWriter"}


@pytest.fixture
def trainer_project(project):
    project.write_files({"train.py": TRAINER, ".gitignore": "logs"})
    return project


def build_train_command(log_dir, logger_config, *base_checkpoints):
    return ["python", "train.py", log_dir, json.dumps(logger_config), *base_checkpoints]


def get_run(project, name):
    return json.loads(project.run_ledger("show", name, "--format", "json").stdout)


def list_artifacts(run):
    return sorted((artifact["role"], artifact["path"].removeprefix("logs/")) for artifact in run["artifacts"])


def list_logged_steps(project, run):
    return project.query_column(
        f"select step from metrics where name = 'Episode/effort' and run_id = '{run['run_id']}'"
    )


def test_writer_records_run_and_exec_records_unmodified_script_that_resumes_it(trainer_project):
    project = trainer_project
    result = project.run(*build_train_command("logs/a", WRITER_CONFIG))
    assert "final.pt was saved after its run had ended" in result.stderr
    first_run = get_run(project, "a")
    assert (first_run["status"], first_run["seed"]) == ("completed", 7)
    assert first_run["config"]["env"] == {"gravity": [0, -9.8]}
    assert list_artifacts(first_run) == [("output", f"a/model_{iteration}.pt") for iteration in (0, 2, 3)]
    assert list_logged_steps(project, first_run) == [0, 1, 2, 3]

    project.run_runner("exec", "--", *build_train_command("logs/b", "tensorboard", "logs/a/model_3.pt"))
    resumed_run = get_run(project, "train.py")
    assert resumed_run["seed"] == 7
    assert resumed_run["config"]["agent"]["actor"]["hidden_dims"] == [4]
    # rsl_rl 5 repeats the iteration of the loaded checkpoint, and rsl_rl 6 continues after it.
    if version("rsl-rl-lib").startswith("5."):
        expected_steps = [3, 4, 5, 6]
        expected_names = ["final", "model_4", "model_6"]
    else:
        expected_steps = [4, 5, 6, 7]
        expected_names = ["final", "model_4", "model_6", "model_7"]
    expected_outputs = [("output", f"b/{name}.pt") for name in expected_names]
    assert list_artifacts(resumed_run) == [("input", "a/model_3.pt"), *expected_outputs]
    assert list_logged_steps(project, resumed_run) == expected_steps
    [lineage] = json.loads(project.run_ledger("verify", "logs/b/final.pt", "--format", "json", exit_code=None).stdout)
    assert lineage["verdict"] == "diagnostic"

    project.run_ledger("import", "logs/b")
    assert get_run(project, "b")["results"] == resumed_run["results"]
    project.run_ledger("verify")

    result = project.run(*build_train_command("logs/c", WRITER_CONFIG, "logs/b/final.pt"))
    assert "training begins at iteration" in result.stderr


def test_crash_fails_run_and_keeps_points_and_base_checkpoint(trainer_project):
    trainer_project.write_files({"base.pt": "weights"})
    command = build_train_command("logs/a", WRITER_CONFIG | {"name": "crash", "base": "base.pt"})
    trainer_project.run(*command, env={"CRASH_AT_STEP": "5"}, exit_code=1)
    run = get_run(trainer_project, "crash")
    assert run["status"] == "failed"
    assert list_logged_steps(trainer_project, run) == [0, 1]
    assert list_artifacts(run) == [("input", "base.pt"), ("output", "a/model_0.pt")]


def test_writer_joins_exec_run_without_duplicates(trainer_project):
    trainer_project.run_runner("exec", "--", *build_train_command("logs/a", WRITER_CONFIG))
    assert trainer_project.query_column("select name from runs") == ["train.py"]
    run = get_run(trainer_project, "train.py")
    assert list_logged_steps(trainer_project, run) == [0, 1, 2, 3]
    assert list_artifacts(run) == [("output", f"a/{name}.pt") for name in ("final", "model_0", "model_2", "model_3")]
