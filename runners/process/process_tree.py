"""Finds, suspends and terminates all processes of a run on this host, including those that left its session."""

from __future__ import annotations

import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil

from ledger.store.stream import RUN_VARIABLE

SUPERVISOR_VARIABLE = "LEDGER_RUN_SUPERVISOR"
"""Contains the process id of the runner that started a command."""

_GRACE_PERIOD_SECONDS = 5.0


def find_run_processes(run_id: str, session_id: int | None = None) -> set[psutil.Process]:
    """Return the live processes that have `run_id` in their environment or are in `session_id`, with descendants."""
    all_processes = _list_other_processes()
    run_processes = []
    for process in all_processes:
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session_id or process.environ().get(RUN_VARIABLE) == run_id:
                run_processes.append(process)
    if not run_processes:
        return set()
    children_by_pid = defaultdict(list)
    for process in all_processes:
        with suppress(psutil.Error):
            children_by_pid[process.ppid()].append(process)
    # The list grows during the loop, which makes this a breadth-first search.
    for process in run_processes:
        run_processes += children_by_pid.pop(process.pid, [])
    return set(filter(_is_alive, run_processes))


def is_orphan(run_id: str) -> bool:
    """Return whether the run has processes on this host, although the runner that started them has exited."""
    for process in find_run_processes(run_id):
        with suppress(psutil.Error, KeyError):
            supervisor_pid = int(process.environ()[SUPERVISOR_VARIABLE])
            return not psutil.pid_exists(supervisor_pid) or not _is_alive(psutil.Process(supervisor_pid))
    return False


def terminate_process_tree(run_id: str, session_id: int | None = None, first_signal: int = signal.SIGTERM) -> None:
    """Send `first_signal` to the run's processes, and SIGKILL to those that outlive the grace period."""
    remaining = find_run_processes(run_id, session_id)
    kill_time = time.monotonic() + _GRACE_PERIOD_SECONDS
    deadline = kill_time + _GRACE_PERIOD_SECONDS
    _send_signal(remaining, first_signal)
    _send_signal(remaining, signal.SIGCONT)  # A suspended process could not handle the first signal.
    while remaining and time.monotonic() < deadline:
        time.sleep(0.02)
        # A process may have started another one before it exited.
        remaining = set(filter(_is_alive, remaining)) or find_run_processes(run_id, session_id)
        if time.monotonic() > kill_time:
            remaining |= find_run_processes(run_id, session_id)
            _send_signal(remaining, signal.SIGKILL)


@contextmanager
def suspend_runs(session_ids: Mapping[str, int]) -> Iterator[None]:
    """Suspend the processes of the runs in `session_ids`, which is keyed by run id, and resume them on exit."""
    suspended: set[psutil.Process] = set()
    try:
        # A process may start another one just before it is suspended, so the search repeats.
        while True:
            running: set[psutil.Process] = set()
            for run_id, session_id in session_ids.items():
                running |= find_run_processes(run_id, session_id) - suspended
            if not running:
                break
            suspended |= running
            _send_signal(running, signal.SIGSTOP)
        yield
    finally:
        _send_signal(suspended, signal.SIGCONT)


def _list_other_processes() -> list[psutil.Process]:
    # `psutil.process_iter` is not used, since it shares its cached objects between threads.
    processes = []
    for pid in psutil.pids():
        if pid != os.getpid():
            with suppress(psutil.Error):
                processes.append(psutil.Process(pid))
    return processes


def _send_signal(processes: set[psutil.Process], signal_number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signal_number)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
