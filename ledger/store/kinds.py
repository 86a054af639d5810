"""The enumerations in events. They are separate from `events`, so that using one does not import msgspec."""

from __future__ import annotations

from enum import StrEnum


class EventKind(StrEnum):
    """The `kind` of an event."""

    START = "start"
    CONFIG = "config"
    ARTIFACT = "artifact"
    POINTS = "points"
    CHECK = "check"
    LOG = "log"
    JOURNAL_CORRUPTION = "damage"
    END = "end"
    FREEZE = "freeze"
    RETRY = "retry"
    REFUSAL = "refusal"
    DEMOTE = "demote"
    SCORES = "scores"
    DROPPED = "dropped"
    ATTACH = "attach"


class StreamState(StrEnum):
    """Whether a stream is sealed and, if not, whether any of its processes is alive."""

    SEALED = "sealed"
    RUNNING = "running"
    LOST = "lost"


class RunStatus(StrEnum):
    """The status of a run. `RUNNING` is never stored."""

    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    ABORTED = "aborted"
    INTERRUPTED = "interrupted"
    LOST = "lost"
    IMPORTED = "imported"


class RunOrigin(StrEnum):
    """What started a run: `ledger.start`, `runner exec`, `runner launch` or `ledger import`."""

    PYTHON = "python"
    EXEC = "exec"
    STUDY = "study"
    IMPORT = "import"


class StepKind(StrEnum):
    """Whether a study's step is a gate, which may be repeated, or a stage, whose result is final."""

    GATE = "gate"
    STAGE = "stage"


class ArtifactRole(StrEnum):
    """Whether a run read or wrote a file."""

    INPUT = "input"
    OUTPUT = "output"


class DropKind(StrEnum):
    """Why a store does not have a blob, from the weakest reason to the strongest."""

    ABSENT = "absent"
    FREED = "freed"
    PURGED = "purged"
