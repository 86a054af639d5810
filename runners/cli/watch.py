"""`runner status --watch`: shows a study's status as it changes, until nothing is left to run."""

from __future__ import annotations

import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import groupby
from typing import NamedTuple

from ledger.cli.common import write_stdout
from ledger.errors import escape_control_characters, logger
from ledger.plots.metric_order import get_metric_priority
from ledger.query.rendering import format_text_grid
from ledger.query.results import read_run_last_values
from ledger.runners.cli.output import LAUNCH_REFUSAL_LABEL, format_status_counts, format_status_heading, print_status
from ledger.runners.planning.freeze_resolution import FreezeResolution
from ledger.runners.planning.study import LoadedStudy, load_study
from ledger.runners.process.slurm import seal_lost_jobs
from ledger.runners.results import CellOutcome, OutcomeStatus, StudyStatus
from ledger.runners.scheduling.status import compute_status, preview_freeze

_POLL_SECONDS = 1.0
# Each poll queries the Slurm controller, which the whole cluster shares.
_SLURM_POLL_SECONDS = 10.0
# Reading long runs takes CPU time from their training, so a pause is at least this many times as long as a redraw.
_MIN_PAUSE_FACTOR = 10
_PROGRESS_INTERVAL_SECONDS = 60
# Without a terminal there may be nobody to press Ctrl-C, so the watch must end by itself if its launch has died.
_IDLE_TIMEOUT_SECONDS = 60
_MAX_DISPLAYED_METRICS = 4

_ACTIVE_STATUSES = (OutcomeStatus.RUNNING, OutcomeStatus.QUEUED)
_NOT_STARTED_STATUSES = (OutcomeStatus.MISSING, OutcomeStatus.BLOCKED)
_NORMAL_STATUSES = (OutcomeStatus.COMPLETED, *_ACTIVE_STATUSES, *_NOT_STARTED_STATUSES)

# The terminal's alternate screen, with line wrapping disabled.
_ENTER_SCREEN = "\x1b[?1049h\x1b[?7l"
_LEAVE_SCREEN = "\x1b[?7h\x1b[?1049l"
_CURSOR_HOME = "\x1b[H"
_CLEAR_LINE = "\x1b[2K"
_CLEAR_BELOW = "\x1b[J"


class _Progress(NamedTuple):
    """A running cell's progress, as text. `step` and `metrics` are empty until it logs a metric."""

    elapsed: str
    step: str
    metrics: str


def watch_study(study_path: str, output_format: str) -> None:
    """Show the study's changes until it is finished or a signal arrives, and then print its status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    poller = _StatusPoller(load_study(study_path))
    with suppress(KeyboardInterrupt):
        if output_format != "table":
            _report_changes(poller, logger.info)
        elif sys.stdout.isatty():
            _redraw_screen(poller)
        else:
            _report_changes(poller, lambda line: write_stdout(f"{escape_control_characters(line)}\n"))
    print_status(poller.status, output_format)


class _StatusPoller:
    """Polls the ledger for a study's status. The worktree is hashed only once."""

    def __init__(self, study: LoadedStudy) -> None:
        self._study_file = study.file
        self._history = study.history
        self._resolution = preview_freeze(study)
        self.status = compute_status(self._study_file, self._history, self._resolution)

    def iter_statuses(self) -> Iterator[StudyStatus]:
        """Yield `status` after each poll, until no cell is active or ready to be launched."""
        while True:
            start_time = time.monotonic()
            yield self.status
            if not _has_active_cells(self.status) and not any(map(_is_awaiting_launch, self.status.cells)):
                return
            interval = _SLURM_POLL_SECONDS if self.status.has_slurm_jobs else _POLL_SECONDS
            time.sleep(max(interval, _MIN_PAUSE_FACTOR * (time.monotonic() - start_time)))
            self._update_status()

    def read_progress(self, cell: CellOutcome) -> _Progress:
        """Return the progress of the running `cell`."""
        assert cell.run_id
        run = self._history.streams[cell.run_id]
        elapsed = str(timedelta(seconds=max(0, int(time.time() - run.start_time / 1e6))))
        rows = []
        with suppress(FileNotFoundError):  # The run has just ended.
            rows = [row for row in read_run_last_values(self._history.store, run) if row["value"] is not None]
        rows = sorted(rows, key=lambda row: get_metric_priority(row["name"]))[:_MAX_DISPLAYED_METRICS]
        metrics = "  ".join(f"{row['name']} {row['value']:.4g}" for row in rows)
        return _Progress(elapsed, str(rows[0]["step"]) if rows else "", metrics)

    def _update_status(self) -> None:
        history = self._history
        previous_freeze = history.current_freeze
        seal_lost_jobs(history.store)
        history.refresh()
        if history.current_freeze and history.current_freeze != previous_freeze:
            self._resolution = FreezeResolution(history.current_freeze, [])
        self.status = compute_status(self._study_file, history, self._resolution)


def _has_active_cells(status: StudyStatus) -> bool:
    return any(cell.status in _ACTIVE_STATUSES for cell in status.cells)


def _is_awaiting_launch(cell: CellOutcome) -> bool:
    return cell.can_start and cell.status not in (OutcomeStatus.COMPLETED, OutcomeStatus.FAILED)


def _redraw_screen(poller: _StatusPoller) -> None:
    try:
        write_stdout(_ENTER_SCREEN)
        for _ in poller.iter_statuses():
            lines = _format_screen(poller).splitlines()
            height = shutil.get_terminal_size().lines - 1
            if len(lines) > height:
                lines[height - 1 :] = [f"… and {len(lines) - height + 1} more lines"]
            write_stdout(_CURSOR_HOME + "".join(f"{_CLEAR_LINE}{line}\n" for line in lines) + _CLEAR_BELOW)
    finally:
        write_stdout(_LEAVE_SCREEN)


def _format_screen(poller: _StatusPoller) -> str:
    status = poller.status
    step_rows = [(step, format_status_counts(cells)) for step, cells in groupby(status.cells, lambda cell: cell.step)]
    sections = [f"{format_status_heading(status)}\n", format_text_grid(("step", "cells"), step_rows)]

    running_cells = [cell for cell in status.cells if cell.status == OutcomeStatus.RUNNING]
    if running_cells:
        running_rows = [(cell.label, *poller.read_progress(cell)) for cell in running_cells]
        sections.append(format_text_grid(("running", "for", "step", "latest"), running_rows))
    else:
        sections.append("Nothing is running. Ctrl-C ends.\n")

    abnormal_cells = [cell for cell in status.cells if cell.status not in _NORMAL_STATUSES]
    if abnormal_cells:
        abnormal_rows = [(cell.label, str(cell.status), cell.reason) for cell in abnormal_cells]
        sections.append(format_text_grid(("cell", "status", "why"), abnormal_rows))
    sections += (f"{diagnostic.render(LAUNCH_REFUSAL_LABEL)}\n" for diagnostic in status.diagnostics)
    return "\n".join(sections)


def _report_changes(poller: _StatusPoller, write_line: Callable[[str], None]) -> None:
    """Write a line for each change of status and, periodically, for each running cell."""
    write_line(format_status_heading(poller.status))
    reported_statuses = {cell.key: cell.status for cell in poller.status.cells}
    next_progress_times: dict[str, float] = {}
    last_activity_time = time.monotonic()
    for status in poller.iter_statuses():
        now = time.monotonic()
        for cell in status.cells:
            if reported_statuses.get(cell.key) != cell.status and cell.status not in _NOT_STARTED_STATUSES:
                reason_suffix = f": {cell.reason}" if cell.reason else ""
                write_line(f"{cell.label}: {cell.status}{reason_suffix}")
                reported_statuses[cell.key] = cell.status
                last_activity_time = now
            if cell.status == OutcomeStatus.RUNNING and now >= next_progress_times.get(cell.key, now):
                progress = poller.read_progress(cell)
                if progress.step:
                    write_line(f"{cell.label}: step {progress.step} after {progress.elapsed}: {progress.metrics}")
                    next_progress_times[cell.key] = now + _PROGRESS_INTERVAL_SECONDS
        if _has_active_cells(status):
            last_activity_time = now
        elif now - last_activity_time > _IDLE_TIMEOUT_SECONDS:
            logger.info(f"nothing has run for {_IDLE_TIMEOUT_SECONDS} s, so the watch ends")
            return
