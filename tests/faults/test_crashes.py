"""Commands that are killed, or whose disk fails, lose nothing that they acknowledged.

The default is a sample. FAULTS=long injects a fault at every write, sync and rename, and makes 1,000 random kills.
"""

import math
import shutil
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from fault_settings import IS_LONG_RUN, create_rng
from fork_server import ForkServer
from scenarios import SCENARIOS, LoggingScenario, assert_store_valid, query_tuples

from ledger.runners.process.process_tree import terminate_process_tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="faults are injected through LD_PRELOAD and /proc")

KILLS_PER_SCENARIO = math.ceil(1000 / len(SCENARIOS)) if IS_LONG_RUN else 3
UNREACHED_OPERATION = 10**9


@pytest.fixture(scope="session")
def injector_library(tmp_path_factory):
    library_path = tmp_path_factory.mktemp("inject") / "inject.so"
    source_path = Path(__file__).with_name("inject.c")
    subprocess.run(["cc", "-shared", "-fPIC", source_path, "-o", library_path, "-ldl"], check=True)
    return library_path


@pytest.fixture(scope="session")
def fork_server(injector_library, tmp_path_factory):
    """A server with the injector preloaded, which does nothing until a command's environment defines a fault."""
    with closing(ForkServer(tmp_path_factory.mktemp("fork_server"), LD_PRELOAD=str(injector_library))) as server:
        yield server


def configure_fault(counter_path, path_prefix, kind, operation):
    """Reset the counter at `counter_path`, and return the environment variables that inject.c reads."""
    counter_path.unlink(missing_ok=True)
    counter_path.write_bytes(bytes(8))
    return {
        "FAULT_COUNTER": str(counter_path),
        "FAULT_PATH_PREFIX": path_prefix,
        "FAULT_KIND": kind,
        "FAULT_OPERATION": str(operation),
    }


class CrashHarness:
    """A project that is prepared for a scenario, and is reset to that state for each trial."""

    def __init__(self, project, fork_server, scenario_name, step_count):
        project.env["STEPS"] = str(step_count)
        self.project = project
        self.scenario = SCENARIOS[scenario_name]()
        self.scenario.prepare(project)
        assert not self.scenario.is_complete(project)
        self._run_command = partial(fork_server.run, project)
        self._backup_directory = shutil.copytree(project.root, project.root.with_name("backup"))
        self._initial_acknowledgements = project.read_calls()

    def reset_project(self):
        shutil.rmtree(self.project.root)
        shutil.copytree(self._backup_directory, self.project.root)
        Path(self.project.env["CALLS"]).write_text("".join(f"{line}\n" for line in self._initial_acknowledgements))

    def assert_recoverable(self, exit_code):
        """Assert that a command that ended with `exit_code` left a valid store, and that its work can be finished."""
        for (run_id,) in query_tuples(self.project, "select run_id from runs where status = 'running'"):
            terminate_process_tree(run_id)
        if exit_code == 0:
            assert self.scenario.is_complete(self.project), "the command exited with 0, but its work is incomplete"
        assert_store_valid(self.project)
        self.scenario.recover(self.project, self._run_command)
        assert self.scenario.is_complete(self.project)
        assert_store_valid(self.project)


def assert_failure_diagnosed(result):
    """Assert that a failed `ledger` or `runner` command printed an error, and had no uncaught exception.

    A traceback from the user's script is allowed, since `run.log` raises there if it cannot write.
    """
    if result.returncode <= 0:
        return
    assert result.stderr.strip(), "the command failed with no message"
    assert not result.tracebacks, f"uncaught exception:\n{result.tracebacks}"
    # This also finds an exception in a thread that the library started in the user's script.
    assert "Exception in thread" not in result.stderr, result.stderr


@pytest.mark.parametrize(
    "source",
    [
        "raise KeyError('a bug')",
        "import sys, threading\nthreading.Thread(target={}.pop, args=['a bug']).start()\nsys.exit('error: failed')",
    ],
    ids=["main thread", "other thread"],
)
@pytest.mark.requires("cc")
def test_harness_detects_uncaught_exception_only_in_command_process(project, fork_server, source):
    project.write_files({"script.py": source})
    result = fork_server.run(project, "python", "script.py", exit_code=1)
    with pytest.raises(AssertionError, match=r"(?s)uncaught exception.*KeyError: 'a bug'"):
        assert_failure_diagnosed(result)

    result = fork_server.run(project, "runner", "exec", "python", "script.py", exit_code=1)
    assert "KeyError: 'a bug'" in result.stderr
    assert result.tracebacks == ""


@pytest.mark.parametrize("kind", ["kill", "error", "full", "readonly"])
@pytest.mark.parametrize("scenario_name", SCENARIOS)
@pytest.mark.requires("cc")
def test_fault_at_write_sync_or_rename_is_reported_and_loses_nothing(project, fork_server, scenario_name, kind):
    harness = CrashHarness(project, fork_server, scenario_name, step_count=3)
    command = harness.scenario.command
    counter_path = project.root.with_name("counter")

    def run_with_fault(operation):
        harness.reset_project()
        # The prefix matches .ledger, .ledger-runs and .git.
        environment = configure_fault(counter_path, f"{project.root}/.", kind, operation)
        return fork_server.run(project, *command, env=environment, exit_code=None)

    assert run_with_fault(UNREACHED_OPERATION).returncode == 0
    operation_count = int.from_bytes(counter_path.read_bytes(), sys.byteorder)
    assert operation_count > 5
    operations = range(1, operation_count + 1)
    if not IS_LONG_RUN:
        operations = create_rng(scenario_name, kind).sample(operations, 3)
    for operation in operations:
        result = run_with_fault(operation)
        print(f"fault at operation {operation} of {operation_count}: exit {result.returncode}")
        if command[0] != "python":
            assert_failure_diagnosed(result)
        harness.assert_recoverable(result.returncode)


@pytest.mark.parametrize("scenario_name", SCENARIOS)
@pytest.mark.requires("cc")
def test_sigkill_at_random_time_loses_nothing(project, fork_server, scenario_name):
    harness = CrashHarness(project, fork_server, scenario_name, step_count=5000)
    rng = create_rng(scenario_name)
    fork_server.start(project, *harness.scenario.command)
    start_time = time.monotonic()
    assert fork_server.wait().returncode == 0
    estimated_duration = time.monotonic() - start_time
    kill_count = 0
    while kill_count < KILLS_PER_SCENARIO:
        harness.reset_project()
        fork_server.start(project, *harness.scenario.command)
        time.sleep(estimated_duration * rng.random())
        fork_server.kill()
        exit_code = fork_server.wait().returncode
        # The estimate follows the machine's load, so that kills cover the whole command and few come too late.
        if exit_code < 0:
            kill_count += 1
            estimated_duration *= 1.02
        else:
            estimated_duration *= 0.85
        harness.assert_recoverable(exit_code)


@pytest.mark.requires("mount")
def test_store_survives_full_and_read_only_file_system(project, tmp_path):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    if project.run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", mount_point, exit_code=None).returncode != 0:
        pytest.skip("mounting a tmpfs requires root")
    try:
        project.store = mount_point / "store"
        project.env |= {"LEDGER_DIR": str(project.store), "STEPS": "1000000"}
        LoggingScenario().prepare(project)
        assert "No space left" in project.run("python", "writer.py", exit_code=1).stderr
        assert "No space left" in project.run_runner("launch", ".", exit_code=1).stderr

        project.run("mount", "-o", "remount,ro,size=50m", mount_point)
        assert project.query_column("select count(*) from metrics") == [2 * len(project.read_calls())]
        assert project.query_column("select status from runs") == ["lost"]
        project.run_ledger("verify")
        project.run_ledger("export", tmp_path / "out.zip")
        assert "Read-only file system" in project.run_runner("launch", ".", exit_code=1).stderr

        project.run("mount", "-o", "remount,rw", mount_point)
        assert_store_valid(project)
    finally:
        project.run("umount", "--lazy", mount_point)


@pytest.mark.requires("cc")
def test_launch_rejects_file_system_without_locks(study, injector_library, tmp_path):
    environment = configure_fault(tmp_path / "counter", path_prefix="none", kind="nolocks", operation=0)
    environment["LD_PRELOAD"] = str(injector_library)
    assert "has no locks" in study.run_runner("launch", ".", env=environment, exit_code=2).stderr
    assert study.query_rows("from runs") == []
