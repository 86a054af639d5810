"""What the ledger contains about one study: its freezes, attempts and retries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from ledger.store.events import Artifact, CellStart, Freeze, Retry
from ledger.store.files import hash_bytes
from ledger.store.kinds import ArtifactRole, RunStatus, StepKind
from ledger.store.layout import Store
from ledger.store.reader import StreamReader
from ledger.store.record import StreamRecord
from ledger.study.decision import Attempt, CellState, compute_cell_states
from ledger.study.freezes import find_study_partition, rank_freezes, read_freezes
from ledger.study.grid import Cell, Grid
from ledger.study.plan import Plan
from ledger.study.resolved_plan import ResolvedPlan, get_document


class UpstreamOutput(NamedTuple):
    """A declared output of a completed run."""

    blake3: str
    size: int
    path: str
    run_directory: str
    run_id: str
    written_time: int = 0


class _ParsedStream(NamedTuple):
    stream: StreamRecord
    attempt: Attempt | None
    retried_run_id: str | None


def get_declared_outputs(run: StreamRecord) -> dict[str, Artifact]:
    """Return the outputs of `run` that its study declares, by name."""
    artifacts = run.get_payloads(Artifact)
    return {artifact.name: artifact for artifact in artifacts if artifact.role == ArtifactRole.OUTPUT and artifact.name}


def read_attempt(run: StreamRecord) -> Attempt:
    """Return the attempt that `run`, which must be a run of a cell, records. `is_retried` is always false."""
    start = run.cell_start
    assert start
    output_hashes = {}
    if run.end.status == RunStatus.COMPLETED:
        output_hashes = {name: artifact.blake3 for name, artifact in get_declared_outputs(run).items()}
    return Attempt(run.id, start.key, start.attempt, run.end.status, False, output_hashes, start.upstream_hashes)


class History:
    """The events of the study that has this `name` or else this `path`, as of the last call of `refresh`."""

    streams: dict[str, StreamRecord]
    """The streams in the study's partition, by id."""
    retries: dict[str, StreamRecord]
    """The stream of each retry, by the id of the retried run."""
    attempts: list[Attempt]
    freezes: list[Freeze]
    """The current freeze comes first."""
    tip_freezes: list[Freeze]
    """The freezes that are not superseded. More than one is a fork: two sites froze the study differently."""

    def __init__(self, store: Store, name: str | None, path: str | None) -> None:
        self.store = store
        self.reader = StreamReader(store)
        existing_partition = find_study_partition(read_freezes(self.reader), name, path)
        self.partition = existing_partition or hash_bytes((name or "").encode())[:16]
        self._parsed_streams: dict[str, _ParsedStream] = {}
        self._grids: dict[str, Grid] = {}
        self._resolved_plans: dict[str, ResolvedPlan] = {}
        self.refresh()

    def refresh(self) -> None:
        """Read the events that were recorded since the last call."""
        freezes = [freeze for freeze in read_freezes(self.reader) if freeze.partition == self.partition]
        self._parsed_streams = {stream.id: self._parse_stream(stream) for stream in self.reader.read([self.partition])}
        parsed_streams = self._parsed_streams.values()
        self.streams = {parsed.stream.id: parsed.stream for parsed in parsed_streams}
        self.retries = {parsed.retried_run_id: parsed.stream for parsed in parsed_streams if parsed.retried_run_id}
        attempts = (parsed.attempt for parsed in parsed_streams if parsed.attempt)
        self.attempts = [
            attempt._replace(is_retried=True) if attempt.run_id in self.retries else attempt for attempt in attempts
        ]
        superseded_ids = self._find_superseded_freeze_ids(freezes)
        self.freezes = rank_freezes(freezes, superseded_ids, self.store)
        self.tip_freezes = [freeze for freeze in self.freezes if freeze.freeze_id not in superseded_ids]

    @property
    def current_freeze(self) -> Freeze | None:
        """The freeze that launches and tables use, or None if the study has never been frozen."""
        return self.freezes[0] if self.freezes else None

    @property
    def has_stage_run(self) -> bool:
        """Whether a stage has run under the current version, or an earlier run has carried over into it."""
        freeze = self.current_freeze
        if freeze is None:
            return False
        keys = {cell.key for cell in self.load_grid(freeze).cells}
        return any(start.key in keys or start.version == freeze.version for start in self._iter_stage_starts())

    @property
    def is_locked(self) -> bool:
        """Whether a stage has run, in a study that is not exploratory."""
        freeze = self.current_freeze
        return freeze is not None and not self.load_grid(freeze).exploratory and self.has_stage_run

    def requires_new_version(self, plan: Plan) -> bool:
        """Return whether changing the study to `plan` needs a new version.

        An exploratory study never locks, but after a stage has run it needs a new version to stop being exploratory.
        """
        return self.is_locked or (not plan.exploratory and self.has_stage_run)

    def get_start(self, run_id: str) -> CellStart:
        """Return the first event of the study's run `run_id`."""
        start = self.streams[run_id].cell_start
        assert start
        return start

    def load_grid(self, freeze: Freeze) -> Grid:
        """Return the grid of `freeze`. Raise `Damaged` if its blob is missing or corrupted."""
        blob = freeze.blobs["grid"]
        if blob not in self._grids:
            self._grids[blob] = msgspec.json.decode(self.store.blobs.get(blob), type=Grid)
        return self._grids[blob]

    def load_resolved_plan(self, blob: str) -> ResolvedPlan:
        """Return the resolved plan in `blob`. Raise `Damaged` if it is missing, corrupted or malformed."""
        if blob not in self._resolved_plans:
            self._resolved_plans[blob] = get_document(self.store.blobs, blob, ResolvedPlan)
        return self._resolved_plans[blob]

    def get_cell_states(self, grid: Grid) -> dict[str, CellState]:
        """Return the state of each cell of `grid`, by key."""
        return compute_cell_states(grid.cells, self.attempts)

    def get_upstream_outputs(self, cell: Cell, states: Mapping[str, CellState]) -> dict[str, UpstreamOutput]:
        """Return the outputs that are passed to `cell` from other studies and from completed steps, by placeholder."""
        outputs = {
            f"inputs.{name}": UpstreamOutput(file.blake3, file.size, file.path, file.run_directory, file.run_id)
            for name, file in cell.study_inputs.items()
        }
        for step, key in cell.upstream_outputs.items():
            attempt = states[key].effective_attempt
            if attempt and attempt.status == RunStatus.COMPLETED:
                outputs |= {f"{step}.{name}": output for name, output in self.get_run_outputs(attempt.run_id).items()}
        return outputs

    def get_run_outputs(self, run_id: str) -> dict[str, UpstreamOutput]:
        """Return the declared outputs of the study's run `run_id`, by name."""
        run_directory = self.get_start(run_id).run_directory
        return {
            name: UpstreamOutput(output.blake3, output.size, output.path, run_directory, run_id, output.written_time)
            for name, output in get_declared_outputs(self.streams[run_id]).items()
        }

    def _iter_stage_starts(self) -> Iterator[CellStart]:
        """Yield the first event of each attempt at a stage that did not abort."""
        for attempt in self.attempts:
            if attempt.status != RunStatus.ABORTED:
                start = self.get_start(attempt.run_id)
                if start.step_kind == StepKind.STAGE:
                    yield start

    def _find_superseded_freeze_ids(self, freezes: list[Freeze]) -> set[str]:
        """Return the ids of the freezes that a child replaces. `queries/versions.sql` applies the same rule.

        Only a new version supersedes a locked freeze: another site may have edited it without knowing of its runs.
        """
        locked_ids = {start.freeze_id for start in self._iter_stage_starts() if not start.is_exploratory}
        versions = {freeze.freeze_id: freeze.version for freeze in freezes}
        superseded_ids = set()
        for child in freezes:
            for parent_id in child.parents:
                if parent_id not in locked_ids or child.version != versions.get(parent_id):
                    superseded_ids.add(parent_id)
        return superseded_ids

    def _parse_stream(self, stream: StreamRecord) -> _ParsedStream:
        # The reader returns the same object for a sealed stream each time.
        cached = self._parsed_streams.get(stream.id)
        if cached and cached.stream is stream:
            return cached
        attempt = read_attempt(stream) if stream.cell_start else None
        retry = stream.get_opening(Retry)
        return _ParsedStream(stream, attempt, retry.run_id if retry else None)
