"""Handles the runner's signals on behalf of its commands, which run in their own sessions and so receive none."""

from __future__ import annotations

import signal
import subprocess
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from ledger.runners.process.process_tree import suspend_runs

_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# These stay ignored if they are: `nohup` ignores the first, and a parent without job control the second.
_IGNORABLE_SIGNALS = (signal.SIGHUP, signal.SIGTSTP)


class SignalMonitor:
    """A context manager that records a termination signal, so that each run can be stopped and sealed.

    Ctrl-Z suspends the commands with the runner. Only the main thread can set signal handlers, so in any other thread
    the program's handlers stay in effect, and `received_signal` stays 0.
    """

    def __init__(self) -> None:
        self.received_signal = 0
        """The number of the first termination signal, or 0."""
        self._previous_handlers: dict[int, Any] = {}
        self._processes_by_run_id: dict[str, subprocess.Popen[Any]] = {}
        self._suspended_seconds = 0.0
        # Held throughout a suspension. It is reentrant, since a handler can interrupt the thread that holds it.
        self._suspension_lock = threading.RLock()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for signal_number in _TERMINATION_SIGNALS:
                self._install_handler(signal_number, self._handle_termination)
            self._install_handler(signal.SIGTSTP, self._handle_suspension)
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            # None denotes a handler that native code installed, which Python cannot restore.
            signal.signal(signal_number, signal.SIG_DFL if handler is None else handler)

    def start_process(self, run_id: str, create_process: Callable[[], subprocess.Popen[Any]]) -> subprocess.Popen[Any]:
        """Return the process from `create_process`, registered under `run_id`. A suspension delays the call."""
        with self._suspension_lock:
            process = self._processes_by_run_id[run_id] = create_process()
        return process

    def get_active_time(self) -> float:
        """Return a monotonic time in seconds that does not advance while the commands are suspended."""
        with self._suspension_lock:
            return time.monotonic() - self._suspended_seconds

    def _install_handler(self, signal_number: int, handler: Callable[[int, object], None]) -> None:
        if signal_number in _IGNORABLE_SIGNALS and signal.getsignal(signal_number) == signal.SIG_IGN:
            return
        self._previous_handlers[signal_number] = signal.signal(signal_number, handler)

    def _handle_termination(self, signal_number: int, _frame: object) -> None:
        self.received_signal = self.received_signal or signal_number

    def _handle_suspension(self, signal_number: int, _frame: object) -> None:
        with self._suspension_lock, suspend_runs(self._get_running_sessions()):
            start_time = time.monotonic()
            # The default action stops this process until it receives SIGCONT.
            signal.signal(signal_number, signal.SIG_DFL)
            signal.raise_signal(signal_number)
            signal.signal(signal_number, self._handle_suspension)
            self._suspended_seconds += time.monotonic() - start_time

    def _get_running_sessions(self) -> dict[str, int]:
        """Return the session id of each running command, by run id. A command is the leader of its session."""
        processes = self._processes_by_run_id
        return {run_id: process.pid for run_id, process in processes.items() if process.returncode is None}
