"""`runner exec` on scripts that do not import Gatebook."""

import signal

import pytest
from import_helpers import (
    EVENT_FILE,
    LATER_EVENT_FILE,
    START_TIME,
    build_event_file,
    count_points_by_run,
    get_run_details,
    trace_checkpoint,
)
from project import wait_until

# Writes events through Python's `open`. Like `torch.save`, it writes checkpoints without raising an audit event.
TRAINER_SCRIPT = """
    import argparse, os, subprocess, time
    parser = argparse.ArgumentParser()
    for name in ("run_directory", "events", "--seed", "--dump", "--load"):
        parser.add_argument(name)
    args = parser.parse_args()
    if args.load:
        open(args.load).read()
    os.makedirs(f"{args.run_directory}/params", exist_ok=True)
    if args.dump:
        open(f"{args.run_directory}/params/agent.yaml", "w").write(args.dump)
    with open(f"{args.run_directory}/{args.events}.{os.getpid()}", "wb") as events:
        events.write(open(f"curves/{args.events}", "rb").read())
    subprocess.run(["sh", "-c", f"echo {os.getpid()} > {args.run_directory}/model_{args.seed}.pt"])
    open(os.environ["CALLS"], "a").write("logged\\n")
    while os.environ.get("HANG") and not os.path.exists(os.environ["CALLS"] + ".go"):
        time.sleep(0.02)
"""


@pytest.fixture(autouse=True)
def write_trainer(project):
    """Write train.py, and the two event files that it can copy, which have 10 and 4 points."""
    project.write_files(
        {
            "train.py": TRAINER_SCRIPT,
            ".gitignore": "logs\ncurves",
            f"curves/{EVENT_FILE}": build_event_file(range(10)),
            f"curves/{LATER_EVENT_FILE}": build_event_file(range(4), 2, START_TIME + 9000),
        }
    )


def build_exec_command(run_name, *arguments):
    return "runner", "exec", "--name", run_name, "--", "python", "train.py", *arguments


def run_trainer(project, run_name, *arguments):
    """Run train.py under `runner exec`, and return the `CompletedProcess`."""
    return project.run(*build_exec_command(run_name, *arguments))


def start_hanging_trainer(project, run_name, *arguments):
    """Start train.py under `runner exec`, and return the `Popen`. It hangs until `Project.release_hang`."""
    return project.start(*build_exec_command(run_name, *arguments), env={"HANG": "1"})


def get_artifacts(project, run_name):
    """Return the role and path of each artifact of the run `run_name`."""
    return [(artifact["role"], artifact["path"]) for artifact in get_run_details(project, run_name)["artifacts"]]


def test_metrics_config_and_input_are_recorded_while_command_runs(project):
    project.write_files({"logs/old/model_9.pt": "weights"})
    arguments = ("logs/new", EVENT_FILE, "--dump", "seed: 3\ntoken: hunter22", "--load", "logs/old/model_9.pt")
    process = start_hanging_trainer(project, "walk", *arguments)
    wait_until(project.read_calls)
    wait_until(lambda: project.query_column("select seed from runs where status = 'running'") == [3])
    # One poll may record the config before the trainer has written its events.
    wait_until(lambda: count_points_by_run(project) == {"walk": 10})
    assert get_artifacts(project, "walk") == [("input", "logs/old/model_9.pt")]
    project.release_hang()
    assert process.wait() == 0

    assert count_points_by_run(project) == {"walk": 10}
    assert get_run_details(project, "walk")["config"] == {"agent": {"seed": 3, "token": "[redacted]"}}
    assert get_artifacts(project, "walk") == [("input", "logs/old/model_9.pt"), ("output", "logs/new/model_None.pt")]
    assert trace_checkpoint(project, "logs/new/model_None.pt")["verdict"] == "diagnostic"
    project.run_ledger("verify")


@pytest.mark.parametrize(
    ("arguments", "expected_seed", "expected_warning"),
    [
        pytest.param(["--seed", "0"], 0, None, id="no config"),
        pytest.param(["--seed=5", "--dump", "lr: 1"], 5, None, id="config without seed"),
        pytest.param(["--seed", "3", "--dump", "seed: 42"], 42, "asked for seed 3", id="config overrides argument"),
        pytest.param(["--seed", "-1", "--dump", "seed: 8121"], 8121, None, id="random seed in config"),
        pytest.param(["--seed", "-1"], None, None, id="random seed without config"),
    ],
)
def test_recorded_seed_is_effective_seed_or_null(project, arguments, expected_seed, expected_warning):
    stderr = run_trainer(project, "walk", "logs/a", EVENT_FILE, *arguments).stderr
    assert project.query_column("select seed from runs") == [expected_seed]
    if expected_warning is None:
        assert "warning" not in stderr
    else:
        assert any("warning" in line and expected_warning in line for line in stderr.splitlines()), stderr


def test_second_run_in_same_directory_records_no_file_of_first_run(project):
    run_trainer(project, "first", "logs/a", EVENT_FILE, "--seed", "1", "--dump", "lr: 1")
    run_trainer(project, "second", "logs/a", LATER_EVENT_FILE, "--seed", "2")
    assert count_points_by_run(project) == {"first": 10, "second": 4}
    assert get_artifacts(project, "second") == [("output", "logs/a/model_2.pt")]
    assert get_run_details(project, "second")["config"] is None


def test_concurrent_runs_each_record_only_their_files(project):
    project.write_files({"logs/b/existing.txt": "this directory exists before the run starts"})
    processes = [
        start_hanging_trainer(project, "a", "logs/a", EVENT_FILE, "--seed", "1", "--dump", "lr: 1"),
        start_hanging_trainer(project, "b", "logs/b", LATER_EVENT_FILE, "--seed", "2", "--dump", "lr: 2"),
    ]
    wait_until(lambda: len(project.read_calls()) == len(processes))
    project.release_hang()
    for process in processes:
        _, stderr = process.communicate()
        assert process.returncode == 0
        assert "warning" not in stderr
    assert count_points_by_run(project) == {"a": 10, "b": 4}
    for run_name, number in (("a", 1), ("b", 2)):
        assert get_artifacts(project, run_name) == [("output", f"logs/{run_name}/model_{number}.pt")]
        assert get_run_details(project, run_name)["config"] == {"agent": {"lr": number}}


def test_files_of_unrecorded_process_are_not_attributed_to_run(project):
    process = start_hanging_trainer(project, "a", "logs/a", EVENT_FILE, "--seed", "1")
    wait_until(project.read_calls)
    project.run("python", "train.py", "logs/b", LATER_EVENT_FILE, "--seed", "2")
    project.release_hang()
    assert process.wait() == 0
    assert count_points_by_run(project) == {"a": 10}
    assert get_artifacts(project, "a") == [("output", "logs/a/model_1.pt")]


def test_runs_sharing_directory_record_points_but_no_ambiguous_checkpoint(project):
    first_process = start_hanging_trainer(project, "a", "logs/a", EVENT_FILE, "--seed", "1")
    wait_until(project.read_calls)
    run_trainer(project, "b", "logs/a", LATER_EVENT_FILE, "--seed", "2")
    project.release_hang()
    _, stderr = first_process.communicate()
    assert "another run may have written them" in stderr
    assert count_points_by_run(project) == {"a": 10, "b": 4}
    assert get_artifacts(project, "a") == []


def test_non_python_command_is_recorded_and_exit_code_is_propagated(project):
    script = (
        f"mkdir -p logs/a; cp curves/{EVENT_FILE} logs/a; echo 'seed: 6' > logs/a/config.yaml; echo w > logs/a/w.pt"
    )
    project.run_runner("exec", "--name", "a", "--", "sh", "-c", f"{script}; exit 7", exit_code=7)
    run = get_run_details(project, "a")
    assert (run["status"], run["seed"], run["results"]) == ("failed", 6, {"reward": 1})
    assert get_artifacts(project, "a") == [("output", "logs/a/w.pt")]


def test_interrupted_run_records_its_checkpoints(project):
    process = start_hanging_trainer(project, "a", "logs/a", EVENT_FILE, "--seed", "1")
    wait_until(project.read_calls)
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert get_run_details(project, "a")["status"] == "interrupted"
    assert get_artifacts(project, "a") == [("output", "logs/a/model_1.pt")]
