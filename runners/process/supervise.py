"""Runs one command to completion, enforces its timeout, and terminates every process that it leaves behind."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from ledger.errors import logger
from ledger.runners.process.output import OutputRecorder
from ledger.runners.process.process_tree import SUPERVISOR_VARIABLE, terminate_process_tree
from ledger.runners.process.signals import SignalMonitor
from ledger.runners.process.slurm import get_current_job
from ledger.store import live
from ledger.store.stream import RUN_VARIABLE, StreamOwner

_MIN_POLL_INTERVAL_SECONDS = 1.0
# Polling a large directory must not take more than this fraction of a core from the command.
_MAX_POLL_CPU_FRACTION = 0.05

# The exit codes that a shell reports for a command that it cannot start.
_NOT_EXECUTABLE_EXIT_CODE = 126
_NOT_FOUND_EXIT_CODE = 127


class Command(NamedTuple):
    """A command to supervise."""

    arguments: list[str]
    working_directory: Path
    environment: Mapping[str, str]
    timeout: float | None = None
    """In seconds. Time during which the command is suspended does not count."""
    has_stdin: bool = False
    """Whether the command inherits the runner's stdin."""
    output_prefix: str = ""
    """Precedes each line of the command's output on stderr."""


class ProcessResult(NamedTuple):
    """How a supervised command ended."""

    exit_code: int
    """The negated signal number if a signal killed the command."""
    duration_seconds: float
    interrupted: bool = False
    timed_out: bool = False
    error: str | None = None
    """Why the command could not be started, or its log could not be written."""
    violation: str | None = None
    """A rule that the command broke. It was stopped for that if it was still running."""

    @property
    def reason(self) -> str | None:
        """Why the command did not succeed, or None if it did."""
        if self.violation:
            return self.violation
        if self.interrupted:
            return "the runner received a signal"
        if self.timed_out:
            return f"timeout: it was terminated after {self.duration_seconds:.1f} s"
        if self.exit_code < 0:
            return f"killed by signal {-self.exit_code} ({signal.strsignal(-self.exit_code)})"
        if self.error:
            return self.error
        return f"exit code {self.exit_code}" if self.exit_code else None


def supervise_command(
    stream: StreamOwner, command: Command, signal_monitor: SignalMonitor, poll: Callable[[], object]
) -> ProcessResult:
    """Run `command` as the run of `stream`, and return its result once all of its processes have exited.

    `poll` is called about once a second, and stops the command by returning a true value.
    """
    read_descriptor, write_descriptor = os.pipe()
    log_path = stream.directory / live.LOG_NAME
    recorder = OutputRecorder(read_descriptor, log_path, stream.store.redactor, command.output_prefix)
    recorder.start()
    start_time = signal_monitor.get_active_time()
    try:
        process = signal_monitor.start_process(stream.id, lambda: _spawn_process(stream, command, write_descriptor))
    except OSError as error:
        exit_code = _NOT_FOUND_EXIT_CODE if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE_EXIT_CODE
        program_name = os.path.basename(command.arguments[0])
        return ProcessResult(exit_code, 0.0, error=f"cannot start {program_name}: {error.strerror}")
    finally:
        os.close(write_descriptor)

    # Joining this thread returns as soon as the process exits, whereas `Popen.wait(timeout)` sleeps between polls.
    wait_thread = threading.Thread(target=process.wait, daemon=True)
    wait_thread.start()
    next_poll_time = start_time + _MIN_POLL_INTERVAL_SECONDS
    interrupted = False
    timed_out = False
    try:
        while not interrupted and not timed_out:
            wait_thread.join(0.05)
            now = signal_monitor.get_active_time()
            if not wait_thread.is_alive():
                break
            interrupted = bool(signal_monitor.received_signal)
            timed_out = command.timeout is not None and now - start_time > command.timeout
            if now > next_poll_time:
                if poll():
                    break
                poll_seconds = signal_monitor.get_active_time() - now
                next_poll_time = now + max(_MIN_POLL_INTERVAL_SECONDS, poll_seconds / _MAX_POLL_CPU_FRACTION)
    finally:
        duration_seconds = signal_monitor.get_active_time() - start_time
        if interrupted:
            logger.info(f"{command.output_prefix}stopping run {stream.id[:8]}")
        first_signal = signal.SIGINT if signal_monitor.received_signal == signal.SIGINT else signal.SIGTERM
        terminate_process_tree(stream.id, process.pid, first_signal)
        wait_thread.join()
        recorder.finish()

    # A scheduler signals the runner and the command together. The command may exit first, even with exit code 0.
    if signal_monitor.received_signal and (process.returncode or get_current_job()):
        interrupted = True
    log_error = f"cannot write its log: {recorder.error.strerror}" if recorder.error else None
    return ProcessResult(process.returncode, duration_seconds, interrupted, timed_out, log_error)


def _spawn_process(stream: StreamOwner, command: Command, output_descriptor: int) -> subprocess.Popen[bytes]:
    environment = {
        "PYTHONUNBUFFERED": "1",
        **command.environment,
        "LEDGER_DIR": str(stream.store.path),
        RUN_VARIABLE: stream.id,
        SUPERVISOR_VARIABLE: str(os.getpid()),
        "LEDGER_RUNS_DIR": str(stream.store.runs_directory),
        "PWD": str(command.working_directory),
    }
    return subprocess.Popen(
        command.arguments,
        cwd=command.working_directory,
        env=environment,
        stdin=None if command.has_stdin else subprocess.DEVNULL,
        stdout=output_descriptor,
        stderr=output_descriptor,
        pass_fds=[stream.lock_descriptor],  # The run counts as alive while any of its processes has the lock.
        start_new_session=True,
    )
