"""The payload of each kind of event. All payloads are written and read through these structs.

A field's position and stored name are part of the format, which `tests/test_format_golden.py` pins.
"""

from __future__ import annotations

import math
import time
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct, field

from ledger.store.chain import RawEvent
from ledger.store.kinds import ArtifactRole, DropKind, EventKind, RunOrigin, RunStatus, StepKind
from ledger.store.layout import FORMAT

Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Number = float | Literal["NaN", "Infinity", "-Infinity"]
"""A float as JSON stores it. `float(number)` decodes it, and `encode_number` encodes it."""

LOST_REASON = "its processes exited before they recorded a status"

EXTERNAL_PATH_BLOB = "place"
"""The key in `Artifact.blobs` for the absolute path of a file outside the run's root."""


class Payload(Struct, frozen=True, kw_only=True):
    """The base class of all payloads."""

    KIND: ClassVar[EventKind]
    TRAILING_KEYS: ClassVar[tuple[str, ...]] = ()
    """Inherited fields that are stored after the subclass's fields."""


class Opening(Payload, frozen=True, kw_only=True):
    """The first event of a stream. The stream's owner fills in `format` and `store_id`."""

    TRAILING_KEYS: ClassVar[tuple[str, ...]] = ("format", "store")

    format: Annotated[int, Meta(ge=1, le=FORMAT)] = 0
    store_id: Id = field(default="", name="store")


class RunStart(Opening, frozen=True, kw_only=True):
    """The first event of a run."""

    KIND = EventKind.START

    name: str
    origin: RunOrigin
    source_hash: Hash | None
    environment_hashes: dict[str, str] = field(name="facets")
    blobs: dict[str, Hash] = {}
    seed: Int64 | None


class ImportedStart(RunStart, frozen=True, kw_only=True, omit_defaults=True):
    """The first event of a run that `ledger import` read from another tool's files."""

    TRAILING_KEYS = ("blobs", "format", "store")

    launch_key: str = field(name="launch")
    """Identifies the launch across imports, while its files grow."""
    parts: list[str]
    """The hashes of the launch's files."""
    supersedes: Id | None
    notes: list[str]
    base_unknown: str | None = None
    """Why the run's base checkpoint is uncertain, if it is. The next two fields are alike."""
    config_unknown: str | None = None
    seed_unknown: str | None = None


class ResumedFrom(Struct, frozen=True):
    """The checkpoint of an earlier attempt that a cell's run resumed from."""

    run_id: Id = field(name="run")
    blake3: Hash
    iteration: Int64 | None
    is_recorded: bool = field(name="recorded")


class CellStart(RunStart, frozen=True, kw_only=True, omit_defaults=True):
    """The first event of one attempt at a study's cell."""

    partition: Id = field(name="shelf")
    study: str
    version: Count
    freeze_id: str = field(name="freeze")
    step: str = field(name="stage")
    step_kind: StepKind = field(name="kind")
    condition: str | None
    task: str | None
    denominator: Count = 0
    key: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
    attempt: Count
    timeout: float | None
    run_directory: Annotated[str, Meta(pattern=r"^\w[\w.-]*/\w[\w.-]*\Z")] = field(name="folder")
    """Relative to the store's `runs_directory`."""
    upstream_hashes: dict[str, Hash] = field(name="took")
    """The hash of each upstream output that was passed to the run, by placeholder."""
    evidence: dict[Id, Hash]
    """The head of each stream that the launch decision read, by stream id."""
    is_exploratory: bool = field(default=False, name="exploratory")
    execution: dict[str, str] = {}
    resumed: ResumedFrom | None = None


class Freeze(Opening, frozen=True, kw_only=True):
    """One frozen state of a study."""

    KIND = EventKind.FREEZE
    TRAILING_KEYS = ("store", "format")

    freeze_id: str = field(name="freeze")
    """A hash of the parents and the content, so that identical freezes have one id."""
    partition: Id = field(name="shelf")
    study: str
    path: str
    version: Count
    depth: Count
    parents: list[str]
    reason: str | None
    commands: str | None
    blobs: dict[str, Hash]


class Retry(Opening, frozen=True, kw_only=True):
    """Reopens the cell of a failed run."""

    KIND = EventKind.RETRY

    run_id: Id = field(name="run")
    reason: str
    study: str
    version: Count


class Refusal(Opening, frozen=True, kw_only=True):
    """A launch that was refused. The `reasons` blob has the diagnostics."""

    KIND = EventKind.REFUSAL

    study: str
    version: Count | None
    step: str | None
    blobs: dict[str, Hash]


class Demotion(Opening, frozen=True, kw_only=True):
    """Marks a study's condition as diagnostic."""

    KIND = EventKind.DEMOTE

    partition: Id = field(name="shelf")
    condition: str
    reason: str


class ImportedScores(Opening, frozen=True, kw_only=True):
    """An imported file of scores."""

    KIND = EventKind.SCORES

    name: str
    file_name: str = field(name="file")
    blake3: Hash
    supersedes: list[Id]
    blobs: dict[str, Hash]


class DroppedBlobs(Opening, frozen=True, kw_only=True):
    """Blobs that the store deliberately does not have."""

    KIND = EventKind.DROPPED

    drop_kind: DropKind = field(name="how")
    hashes: list[Hash]
    reason: str


class Attachment(Opening, frozen=True, kw_only=True, omit_defaults=True):
    """A link of a run's lineage that was supplied after the run. `link` determines which optional fields are set."""

    KIND = EventKind.ATTACH

    run_id: Id = field(name="run")
    link: str
    reason: str
    blobs: dict[str, Hash]
    detail: str
    path: str | None = None
    blake3: Hash | None = None
    size: Int64 | None = None
    seed: Int64 | None = None


class ReportedConfig(Payload, frozen=True, kw_only=True):
    """The config and seed that a run's command reported."""

    KIND = EventKind.CONFIG

    seed: Int64 | None
    blobs: dict[str, Hash]


class Artifact(Payload, frozen=True, kw_only=True, omit_defaults=True):
    """A file or directory that a run read or wrote. `name` is set if the study declares it."""

    KIND = EventKind.ARTIFACT

    role: ArtifactRole
    name: str | None
    path: str
    blake3: Hash
    size: Int64
    blobs: dict[str, Hash]
    written_time: Int64 = field(default=0, name="written")
    """When a declared output was last modified, in microseconds since 1970."""
    is_resumable: bool = field(default=False, name="resumable")
    for_output: str | None = None
    """The declared output that this checkpoint of an unfinished attempt matches."""
    named_iteration: int | None = None
    """The iteration in an imported checkpoint's file name."""
    stored_iteration: int | None = None
    """The iteration in an imported checkpoint's content."""


class ImportedCheckpoint(Artifact, frozen=True, kw_only=True):
    """An artifact whose iterations are stored even if they are null. It is read back as an `Artifact`."""

    named_iteration: int | None
    stored_iteration: int | None


class SummaryColumns(Struct, frozen=True):
    """The summary of a run's metrics. Each list has one item per metric."""

    name: list[str]
    step: list[Int64]
    count: list[Int64]
    text_hash: list[Hash | None] = field(name="text")
    last: list[Number]
    mean: list[Number]
    min: list[Number]
    max: list[Number]

    def __post_init__(self) -> None:
        if len({len(column) for column in msgspec.structs.astuple(self)}) > 1:
            raise ValueError("its columns differ in length")


class Points(Payload, frozen=True, kw_only=True):
    """A run's metric points: the hash of their Parquet file, and their summary."""

    KIND = EventKind.POINTS

    parquet_hash: Hash = field(name="parquet")
    summary: SummaryColumns
    blobs: dict[str, Hash]


class RecordedCheck(Payload, frozen=True, kw_only=True):
    """The result of one check on a run."""

    KIND = EventKind.CHECK

    expression: str
    passed: bool
    value: Number | None
    bound: Number | None
    error: str | None = field(name="problem")


class CommandLog(Payload, frozen=True, kw_only=True):
    """The output of a run's command, in the `log` blob."""

    KIND = EventKind.LOG

    blobs: dict[str, Hash]


class JournalCorruption(Payload, frozen=True, kw_only=True):
    """A journal had an invalid record. The `journal` blob preserves the whole file."""

    KIND = EventKind.JOURNAL_CORRUPTION

    message: str = field(name="fault")
    blobs: dict[str, Hash]


class RunEnd(Payload, frozen=True):
    """The last event of a run."""

    KIND = EventKind.END

    status: RunStatus
    exit_code: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] | None = None
    reason: str | None = None


class BlobFields(Struct, frozen=True):
    """The fields that name blobs, in a payload of any kind."""

    blobs: dict[str, Hash] = {}
    path: str | None = None


class Event[P](Struct, frozen=True):
    """One line of a stream, without its position in the hash chain."""

    time: Annotated[int, Meta(ge=0, le=253402300799 * 10**6)]
    kind: str
    payload: P


def encode_event(payload: Payload, time_us: int | None = None) -> RawEvent:
    """Return `payload` in its stored form, with the time `time_us` or else the current time."""
    fields: dict[str, Any] = msgspec.to_builtins(payload)
    for key in payload.TRAILING_KEYS:
        fields[key] = fields.pop(key)
    return RawEvent(payload.KIND, fields, time.time_ns() // 1000 if time_us is None else time_us)


def encode_number(value: float) -> Number:
    """Return `value` for JSON, which has no NaN or infinity. DuckDB and `float` both parse the strings."""
    if math.isfinite(value):
        return value
    if math.isnan(value):
        return "NaN"
    return "Infinity" if value > 0 else "-Infinity"
