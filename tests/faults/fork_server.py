"""Runs each command in a new process, forked from a server that has already imported Gatebook and its libraries.

Imports take most of a short command's time, and the fault tests run thousands of commands. Run as a script, this
file is the server.
"""

import ctypes
import json
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
import threading
import traceback
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

_PRELOADED_LIBRARIES = ("duckdb", "git", "numpy", "pyarrow.parquet")
_MODULES_WITH_OPTIONAL_DEPENDENCIES = ("rsl_rl", "s3", "submit")


class CommandResult(NamedTuple):
    returncode: int
    stdout: str
    stderr: str
    tracebacks: str
    """Those of the uncaught exceptions in the command's own process. `stderr` also has those of its children."""


class _Request(NamedTuple):
    command: list[str]
    working_directory: str
    environment: dict[str, str]
    stdout_path: str
    stderr_path: str
    tracebacks_path: str


class ForkServer:
    """Runs one command at a time. The server and each command get the variables in `environment`."""

    def __init__(self, output_directory, **environment):
        self._output_paths = [output_directory / name for name in ("stdout", "stderr", "tracebacks")]
        self._environment = environment
        self._command_pid = None
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )

    def start(self, project, *command, env=None):
        """Start `command` in `project`. It is `ledger …`, `runner …` or `python SCRIPT …`."""
        for path in self._output_paths:
            path.unlink(missing_ok=True)
        environment = project.env | self._environment | (env or {})
        request = _Request(list(map(str, command)), str(project.root), environment, *map(str, self._output_paths))
        self._command_pid = self._send_request(request)

    def kill(self):
        """Send SIGKILL to the command that was started last."""
        os.kill(self._command_pid, signal.SIGKILL)

    def wait(self):
        """Return the `CommandResult` of the command that was started last."""
        exit_code = self._send_request("wait")
        outputs = [path.read_text(errors="replace") if path.exists() else "" for path in self._output_paths]
        return CommandResult(exit_code, *outputs)

    def run(self, project, *command, exit_code=0, env=None):
        """Run `command` and return its `CommandResult`. Assert its `exit_code`, unless that is None."""
        self.start(project, *command, env=env)
        result = self.wait()
        assert exit_code in (None, result.returncode), f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result

    def close(self):
        self._process.communicate()

    def _send_request(self, request):
        print(json.dumps(request), file=self._process.stdin)
        return int(self._process.stdout.readline())


def _preload_modules():
    for name in _PRELOADED_LIBRARIES:
        import_module(name)
    for module in pkgutil.walk_packages(import_module("ledger").__path__, "ledger."):
        if module.name.rpartition(".")[2] not in _MODULES_WITH_OPTIONAL_DEPENDENCIES:
            import_module(module.name)


def _serve_requests():
    """Fork for each request on stdin, and return the request in the child. The server exits at the end of stdin."""
    for line in sys.stdin:
        pid = os.fork()
        if pid == 0:
            return _Request(*json.loads(line))
        print(pid, flush=True)
        # The child is reaped only on request, so that its pid cannot be reused before `ForkServer.kill`.
        sys.stdin.readline()
        _, wait_status = os.waitpid(pid, 0)
        print(os.waitstatus_to_exitcode(wait_status), flush=True)
    sys.exit()


def _record_uncaught_exceptions(path):
    """Append the traceback of each uncaught exception in any thread to `path`, and also print it as usual."""

    def append_traceback(error):
        with open(path, "a") as file:
            traceback.print_exception(error, file=file)

    def handle_main_thread_exception(error_type, error, error_traceback):
        append_traceback(error)
        sys.__excepthook__(error_type, error, error_traceback)

    def handle_thread_exception(arguments):
        append_traceback(arguments.exc_value)
        threading.__excepthook__(arguments)

    sys.excepthook = handle_main_thread_exception
    threading.excepthook = handle_thread_exception


def _execute_request(request):
    for standard_descriptor, path in enumerate([os.devnull, request.stdout_path, request.stderr_path]):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT)
        os.dup2(descriptor, standard_descriptor)
        os.close(descriptor)
    _record_uncaught_exceptions(request.tracebacks_path)
    os.chdir(request.working_directory)
    os.environ.clear()
    os.environ.update(request.environment)
    if "FAULT_COUNTER" in request.environment:
        ctypes.CDLL(None).load_fault_config()
    program, *arguments = request.command
    if program == "python":
        sys.argv = arguments
    else:
        sys.argv = [str(Path(sys.executable).with_name(program)), *arguments]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _preload_modules()
    _execute_request(_serve_requests())
