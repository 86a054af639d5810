"""`runner status --watch`, in a terminal and in a pipe."""

import json
import os
import pty
import select
import signal
import subprocess

import pytest
from project import SCRIPTS, wait_until

LIVE_STUDY = """
name = "reach"
seeds = [0, 1]
gates.smoke = { run = "python smoke.py", checks = ["reload_error <= 1e-5"] }
stages.train = { run = "python live.py {seed}", needs = ["smoke"] }
"""
# Logs a metric whose name contains `CLEAR_SCREEN`, waits for `Project.release_hang`, and exits with its seed.
LIVE_SCRIPT = """
    import os, sys, time, ledger
    with ledger.start() as run:
        run.log({"a\\x1b[2Jb": 1, "Train/mean_reward": 2.5}, 41)
        while not os.path.exists(os.environ["CALLS"] + ".go"):
            time.sleep(0.05)
        sys.exit(int(sys.argv[1]))
"""
CLEAR_SCREEN = b"\x1b[2J"
CURSOR_HOME = b"\x1b[H"
LEAVE_ALTERNATE_SCREEN = b"\x1b[?1049l"


@pytest.fixture
def live_study(project):
    project.write_files({"study.toml": LIVE_STUDY, "live.py": LIVE_SCRIPT, "smoke.py": SCRIPTS["smoke.py"]})
    project.commit()
    return project


@pytest.fixture
def terminal():
    """The controller and terminal descriptors of a pseudo-terminal."""
    descriptors = pty.openpty()
    yield descriptors
    for descriptor in descriptors:
        os.close(descriptor)


def test_piped_watch_prints_each_change_and_exits_when_study_finishes(live_study):
    watcher = live_study.start("runner", "status", ".", "--watch")
    assert "1 missing, 2 blocked" in watcher.stdout.readline()
    live_study.start("runner", "launch", ".")
    progress_line = next(line for line in watcher.stdout if line.startswith("train seed 0: step"))
    assert progress_line.startswith("train seed 0: step 41 after 0:00:")
    assert progress_line.endswith("Train/mean_reward 2.5  a\\x1b[2Jb 1\n")
    live_study.release_hang()
    remaining_output = watcher.stdout.read()
    assert watcher.wait(timeout=60) == 0
    assert "\x1b" not in remaining_output
    assert remaining_output.count("train seed 0: completed\n") == 1
    assert remaining_output.count("train seed 1: failed: exit code 1\n") == 1
    status_output = live_study.run_runner("status", ".").stdout
    assert "1 failed" in status_output
    assert remaining_output.endswith(status_output)


def test_terminal_watch_fits_height_and_restores_screen_on_ctrl_c(live_study, terminal):
    controller_descriptor, terminal_descriptor = terminal
    terminal_height = 10
    launcher = live_study.start("runner", "launch", ".")
    env = live_study.env | {"LINES": str(terminal_height)}
    command = ["runner", "status", ".", "--watch"]
    # If pytest runs as a shell's background job, it ignores SIGINT, and the watcher would inherit that.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    watcher = subprocess.Popen(command, cwd=live_study.root, env=env, stdout=terminal_descriptor)
    signal.signal(signal.SIGINT, previous_handler)
    output = bytearray()

    def has_printed(text):
        while select.select([controller_descriptor], [], [], 0)[0]:
            output.extend(os.read(controller_descriptor, 65536))
        return text in output

    try:
        wait_until(lambda: has_printed(b"41    Train/mean_reward 2.5") and output.count(CURSOR_HOME) > 1)
    finally:
        watcher.send_signal(signal.SIGINT)
    assert watcher.wait(timeout=60) == 0
    assert has_printed(LEAVE_ALTERNATE_SCREEN)
    assert launcher.poll() is None
    frames, _, final_status = output.partition(LEAVE_ALTERNATE_SCREEN)
    assert max(frame.count(b"\n") for frame in frames.split(CURSOR_HOME)) < terminal_height
    assert CLEAR_SCREEN not in output
    assert b"1 running" in final_status


def test_watch_exits_after_failed_gate_and_prints_valid_json(live_study):
    live_study.run_runner("launch", ".", env={"RELOAD_ERROR": "1"}, exit_code=1)
    result = live_study.run_runner("status", ".", "--watch", "--format", "json")
    assert [row["status"] for row in json.loads(result.stdout)] == ["failed", "blocked", "blocked"]
    assert "so the watch ends" not in result.stderr, "the watch waited for its idle timeout"


def test_piped_watch_exits_after_idle_timeout(live_study):
    result = live_study.run_python("""
        from ledger.runners.cli import main, watch
        watch._IDLE_TIMEOUT_SECONDS = 0.5
        main.main(["status", ".", "--watch"])
    """)
    assert "nothing has run for 0.5 s, so the watch ends" in result.stderr
    assert not live_study.store.exists()
