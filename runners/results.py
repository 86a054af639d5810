"""What the functions of `ledger.runners.api` return."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from ledger.changes import Change
from ledger.errors import Diagnostic
from ledger.store.kinds import RunStatus, StepKind
from ledger.store.layout import Store
from ledger.study.grid import Cell, KeptStage, format_cell_label


class OutcomeStatus(StrEnum):
    """A cell's status as `runner status` shows it: its effective run's status, or why it has none."""

    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    ABORTED = "aborted"
    INTERRUPTED = "interrupted"
    LOST = "lost"
    MISSING = "missing"
    STALE = "stale"
    BLOCKED = "blocked"
    QUEUED = "queued"


class CellOutcome(Struct, frozen=True):
    """One cell's coordinates and status."""

    key: str
    step: str
    kind: StepKind
    condition: str | None
    task: str | None
    seed: int | None
    status: OutcomeStatus
    reason: str
    """Why the cell has `status`, or "" if that needs no explanation."""
    run_id: str | None
    """The run that determines `status`, if there is one."""
    attempt_count: int
    can_start: bool
    """Whether the cell's upstream cells have completed, and it is neither running nor final."""

    @property
    def label(self) -> str:
        """The name that commands print, such as `train ours seed 0`."""
        return format_cell_label(self.step, {"condition": self.condition, "task": self.task, "seed": self.seed})


class SlurmSubmission(Struct, frozen=True):
    """One submitted job array."""

    step: str
    job_id: str
    cell_keys: list[str]
    log_directory: Path


class LaunchResult(Struct, frozen=True):
    """The result of `launch_study`."""

    ok: bool
    """Whether every selected cell has completed. A dry run or a submission that was not refused is always ok."""
    study: str
    version: int
    cells: list[CellOutcome]
    """Every selected cell, as it is after the launch."""
    outstanding_keys: list[str]
    """The cells that the launch had to run or wait for, or would have had to."""
    diagnostics: list[Diagnostic]
    """Why cells did not complete, and what to run next."""
    submissions: list[SlurmSubmission]
    deviations: list[str]
    """The declared deviations, if the study has no table to show them."""
    has_tables: bool
    store: Store
    partition: str

    @property
    def outstanding_cells(self) -> list[CellOutcome]:
        """The items of `cells` that `outstanding_keys` names."""
        keys = set(self.outstanding_keys)
        return [cell for cell in self.cells if cell.key in keys]


class StudyStatus(Struct, frozen=True):
    """The result of `get_status`."""

    study: str
    version: int
    is_locked: bool
    cells: list[CellOutcome]
    diagnostics: list[Diagnostic]
    """Why a launch would be refused."""
    deviations: list[str]
    """The declared deviations, if the study has no table to show them."""
    has_slurm_jobs: bool

    @property
    def is_complete(self) -> bool:
        """Whether every cell has completed."""
        return all(cell.status == OutcomeStatus.COMPLETED for cell in self.cells)


class FreezeResult(Struct, frozen=True):
    """The result of `freeze_study`. Its sequences are empty unless `is_new_version` is true."""

    study: str
    version: int
    is_new_version: bool
    """Whether `version` was opened or, in a dry run, would be."""
    changes: tuple[Change, ...] = ()
    kept_stages: tuple[KeptStage, ...] = ()
    carried_over_cells: tuple[Cell, ...] = ()
    outstanding_cells: tuple[Cell, ...] = ()


class RetryResult(Struct, frozen=True):
    """The result of `retry_run`: the failed run, and the version in which its cell was reopened."""

    run_id: str
    study: str
    version: int


class AbandonResult(Struct, frozen=True):
    """The result of `abandon_run`: the run that is now lost, and the reason that was recorded."""

    run_id: str
    reason: str


class ExecResult(Struct, frozen=True):
    """The result of `execute_command`."""

    run_id: str
    status: RunStatus
    exit_code: int
    """The command's exit code, which is negative if a signal killed it."""
    reason: str | None

    @property
    def ok(self) -> bool:
        """Whether the run completed."""
        return self.status == RunStatus.COMPLETED


class Interrupted(KeyboardInterrupt):
    """A signal stopped a launch or a command. It is raised after every affected run has been recorded.

    SIGTERM, SIGHUP and SIGQUIT raise it too, so that a loop of launches stops for them as it does for Ctrl-C.
    """

    def __init__(self, signal_number: int, result: LaunchResult | ExecResult) -> None:
        super().__init__(f"received signal {signal_number}")
        self.signal_number = signal_number
        self.result = result
