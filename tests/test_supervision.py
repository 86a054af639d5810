"""Timeouts, signals and liveness of a command and of its descendant processes."""

import os
import signal
import subprocess

import psutil
import pytest
from project import wait_until

# Starts three descendants, which each append their pid to $CALLS. The first may ignore SIGINT and SIGTERM,
# the second daemonizes, and the third has an empty environment.
PROCESS_TREE_SCRIPT = """
    import json, os, subprocess, sys, time
    json.dump({"done": 1}, open("metrics.json", "w"))
    calls_path = os.environ["CALLS"]

    def start_child(setup="pass", env=None):
        record_pid = f"open({calls_path!r}, 'a').write(str(os.getpid()) + os.linesep)"
        source = f"import os, signal, time; {setup}; {record_pid}; time.sleep(600)"
        subprocess.Popen([sys.executable, "-c", source], env=env)

    open(calls_path, "a").close()
    ignore_signals = "signal.signal(signal.SIGINT, signal.SIG_IGN); signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    start_child(ignore_signals if os.environ.get("IGNORE_SIGNALS") else "pass")
    start_child("os.fork() and os._exit(0); os.setsid()")
    start_child(env={})
    while len(open(calls_path).readlines()) < 3:
        time.sleep(0.01)
    print("started")
    time.sleep(float(os.environ.get("SLEEP_SECONDS", 600)))
"""
MANUAL_CLOCK_RUNNER_SCRIPT = """
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from ledger.runners.cli.main import main
from ledger.runners.process import signals

clock_path = Path(sys.argv[1])
with mock.patch.object(signals, "time", SimpleNamespace(monotonic=lambda: float(clock_path.read_text()))):
    main(sys.argv[2:])
"""


class ManualClock:
    """The clock by which a runner measures timeouts, so that none expires while a slow machine starts a command."""

    def __init__(self, path):
        self._path = path
        # A replacement for the `runner` command that uses this clock.
        self.runner_command = ["python", "-c", MANUAL_CLOCK_RUNNER_SCRIPT, str(path)]
        self.set_time(0)

    def set_time(self, seconds):
        temporary_path = self._path.with_suffix(".tmp")
        temporary_path.write_text(str(seconds))
        temporary_path.replace(self._path)


@pytest.fixture
def clock(tmp_path):
    return ManualClock(tmp_path / "clock")


def write_process_tree_study(project, stage_settings=""):
    study_text = f'name = "t"\nseeds = [0]\n[stages.work]\nrun = "python tree.py"\n{stage_settings}'
    project.write_files({"tree.py": PROCESS_TREE_SCRIPT, "study.toml": study_text})


def wait_for_descendants(project):
    wait_until(lambda: len(project.read_calls()) == 3)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def get_live_descendant_pids(project):
    """Return the pids that `PROCESS_TREE_SCRIPT` recorded and that are still alive."""
    pids = [int(pid) for pid in project.read_calls()]
    assert len(pids) >= 3
    return [pid for pid in pids if is_alive(pid)]


def test_timeout_terminates_process_tree_and_fails_run_despite_report(project, clock):
    write_process_tree_study(project, 'timeout = "3s"\nchecks = ["done == 1"]')
    launcher = project.start(*clock.runner_command, "launch", ".", env={"IGNORE_SIGNALS": "1"})
    wait_for_descendants(project)
    clock.set_time(4)
    assert launcher.wait(timeout=120) == 1
    assert get_live_descendant_pids(project) == []
    [run] = project.query_rows("from runs")
    assert run["status"] == "failed"
    assert run["reason"].startswith("timeout")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_to_runner_terminates_process_tree_and_leaves_cell_open(project, signal_number):
    write_process_tree_study(project)
    launcher = project.start("runner", "launch", ".")
    wait_for_descendants(project)
    launcher.send_signal(signal_number)
    assert launcher.wait() == 128 + signal_number
    assert get_live_descendant_pids(project) == []
    assert project.query_column("select status from cells") == ["interrupted"]
    project.run_runner("launch", ".", env={"SLEEP_SECONDS": "0"})
    assert project.query_column("select status from runs") == ["interrupted", "completed"]


def test_ctrl_z_suspends_process_tree_and_timeout(project, clock):
    write_process_tree_study(project, 'timeout = "3s"')
    command = [*clock.runner_command, "launch", ".", "work"]
    # A shell gives each job its own process group.
    launcher = subprocess.Popen(command, cwd=project.root, env=project.env, stdout=subprocess.DEVNULL, process_group=0)
    try:
        wait_for_descendants(project)
        runner = psutil.Process(launcher.pid)
        descendants = [psutil.Process(pid) for pid in get_live_descendant_pids(project)]
        processes = [runner, *runner.children(), *descendants]
        launcher.send_signal(signal.SIGTSTP)
        wait_until(lambda: {process.status() for process in processes} == {psutil.STATUS_STOPPED})
        clock.set_time(100)
        launcher.send_signal(signal.SIGCONT)
        wait_until(lambda: psutil.STATUS_STOPPED not in {process.status() for process in processes})
        clock.set_time(104)
        assert launcher.wait(timeout=120) == 1
    finally:
        launcher.send_signal(signal.SIGCONT)
        launcher.terminate()
        launcher.wait()
    assert get_live_descendant_pids(project) == []
    assert project.query_column("select reason from runs") == ["timeout: it was terminated after 4.0 s"]


def test_descendants_are_terminated_when_command_exits(project):
    write_process_tree_study(project)
    project.run_runner("launch", ".", env={"SLEEP_SECONDS": "0"})
    assert get_live_descendant_pids(project) == []


def start_hanging_launch(study, runner_command=("runner",)):
    """Launch seed 0. Return the launcher and the train.py process, once that has written its report and hangs."""
    launcher = study.start(*runner_command, "launch", ".", "--seed", "0", env={"HANG": "0"})
    wait_until(study.read_calls)
    [trainer] = [child for child in psutil.Process(launcher.pid).children() if "train.py" in child.cmdline()]
    report_path = f"{trainer.cwd()}/metrics.json"
    wait_until(lambda: os.path.exists(report_path) and os.path.getsize(report_path))
    return launcher, trainer


def get_train_status(study):
    return study.query_column("select status from cells where stage = 'train'")[0]


def test_signal_to_command_alone_fails_run(study):
    launcher, trainer = start_hanging_launch(study)
    trainer.kill()
    assert launcher.wait() == 1
    assert get_train_status(study) == "failed"


def test_run_is_lost_only_after_last_process_releases_lock(study):
    launcher, trainer = start_hanging_launch(study)
    wait_until(lambda: "seed 0" in study.run_ledger("show", "reach/train seed 0", "--log").stdout)
    launcher.kill()
    launcher.wait()
    assert get_train_status(study) == "running"
    trainer.kill()
    wait_until(lambda: get_train_status(study) == "lost")
    assert "lost" in study.run_runner("status", ".").stdout
    study.run_runner("launch", ".")
    disclosure = study.get_table()[0]["disclosures"][0]
    assert "attempt 1" in disclosure
    assert "was lost" in disclosure
    assert study.run_ledger("show", study.get_run_id("status = 'lost'"), "--log").stdout == "training seed 0\n"
    study.run_ledger("verify")


def test_next_launch_enforces_timeout_of_orphaned_run(study, clock):
    # `clock` never advances, so only the orphan's timeout, which is measured in wall-clock time, can expire.
    study.edit_file("study.toml", 'needs = ["smoke"]', 'needs = ["smoke"]\ntimeout = "4s"')
    launcher, _ = start_hanging_launch(study, clock.runner_command)
    launcher.kill()
    launcher.wait()
    study.run(*clock.runner_command, "launch", ".", "--seed", "0")
    assert study.query_column("select status from runs where stage = 'train'") == ["lost", "completed"]


def test_run_of_other_host_is_lost_only_after_abandon(study):
    launcher, trainer = start_hanging_launch(study)
    run_id = study.get_run_id("stage = 'train'")
    assert "is alive" in study.run_runner("abandon", run_id, "--reason", "too slow", exit_code=3).stderr
    next(study.store.glob(f"live/*.{run_id}/lock")).write_text("other-host")
    launcher.kill()
    trainer.kill()
    launcher.wait()
    wait_until(lambda: not is_alive(trainer.pid))
    study.run_ledger("refresh")
    assert get_train_status(study) == "running"
    study.run_runner("abandon", run_id, "--reason", "the node was retired")
    assert get_train_status(study) == "lost"


def test_command_that_cannot_start_is_aborted(project):
    project.write_files({"study.toml": 'name = "t"\nseeds = [0]\nstages.work.run = "no-such-program"'})
    assert "cannot start no-such-program" in project.run_runner("launch", ".", exit_code=1).stderr
    assert project.query_rows("select status, exit_code from runs") == [{"status": "aborted", "exit_code": 127}]


def test_log_preserves_output_bytes(project):
    project.run_runner("exec", "--", "sh", "-c", r"printf 'one\r\377two\n' >&2; head -c 3000000 /dev/zero | tr '\0' x")
    [log_hash] = project.query_column("select payload ->> '$.blobs.log' from events where kind = 'log'")
    assert project.get_blob_path(log_hash).read_bytes() == b"one\r\xfftwo\n" + b"x" * 3_000_000
