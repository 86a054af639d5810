"""Starts background processes that no command waits for."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from typing import IO

# They are kept so that a later call can reap those that have exited.
_detached_processes: list[subprocess.Popen[bytes]] = []


def start_detached_process(
    command: list[str], log_file: IO[bytes] | None = None, descriptors: Sequence[int] = ()
) -> None:
    """Start `command` in a new session. It inherits `descriptors`, and its output goes to `log_file` or is discarded.

    The process belongs to no run, so terminating a run's processes does not affect it.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LEDGER_RUN")}
    output = log_file or subprocess.DEVNULL
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env=environment,
        pass_fds=descriptors,
        start_new_session=True,
    )
    running_processes = [earlier for earlier in _detached_processes if earlier.poll() is None]
    _detached_processes[:] = [*running_processes, process]
