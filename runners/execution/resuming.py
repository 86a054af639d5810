"""Resumes a cell from the last checkpoint of one of its earlier attempts."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from ledger.formats import is_possible_checkpoint
from ledger.formats.checkpoint_files import get_checkpoint_iteration, is_complete_checkpoint
from ledger.runners.execution.points import open_live_points, read_parquet_points, read_sealed_points
from ledger.runners.execution.run_context import ResumePoint, RunContext
from ledger.store.events import Artifact
from ledger.store.files import hash_file, join_contained
from ledger.store.kinds import ArtifactRole, RunStatus
from ledger.store.point_writer import PointWriter
from ledger.store.record import StreamRecord
from ledger.store.stream import StreamOwner
from ledger.study.checks import CheckResult
from ledger.study.decision import CellState
from ledger.study.history import History
from ledger.study.placeholders import find_placeholders
from ledger.tracking.artifacts import create_output_artifact

# Not a message: this is the stored identifier of a check, and `queries/study_disclosures.sql` selects by it.
RESUME_CHECK_EXPRESSION = "its steps go on from the checkpoint"

# The second newest is a fallback, in case the newest turns out to be truncated.
_STORED_CHECKPOINT_COUNT = 2

_ITERATION_PLACEHOLDERS = frozenset(("resume.iteration", "resume.remaining"))

type _Rows = dict[tuple[int, int], dict[str, float]]
"""Metric values by name, for each pair of a step and a time in microseconds."""


def find_resume_point(history: History, context: RunContext, state: CellState) -> ResumePoint | None:
    """Return the newest usable checkpoint of the attempts in `state`, or None if the run must start afresh."""
    resume = context.step.resume
    if resume is None:
        return None
    needs_iteration = any(
        _ITERATION_PLACEHOLDERS.intersection(find_placeholders(text)) for text in resume.extra_arguments
    )
    unloadable_hashes = set()
    for attempt in reversed(state.attempts):
        resumed_from = history.get_start(attempt.run_id).resumed
        if attempt.status == RunStatus.ABORTED and resumed_from:
            unloadable_hashes.add(resumed_from.blake3)
        for resume_point in _iter_resume_points(history, context, history.streams[attempt.run_id]):
            has_needed_iteration = resume_point.iteration is not None or not needs_iteration
            if has_needed_iteration and resume_point.blake3 not in unloadable_hashes:
                return resume_point
    return None


def store_resumable_checkpoints(context: RunContext, written_paths: list[str]) -> list[Artifact]:
    """Store an unfinished run's newest checkpoints, and those that match a declared output. Return their events."""
    root = context.workspace.path
    resumable_paths = _list_checkpoints(context, root, written_paths)[:_STORED_CHECKPOINT_COUNT]
    output_names_by_path = {}
    for output_name in context.step.outputs:
        if path := _find_output_checkpoint(context, output_name, root, written_paths):
            output_names_by_path[path] = output_name
    artifacts = []
    for path in dict.fromkeys([*resumable_paths, *output_names_by_path]):
        artifact = create_output_artifact(context.worktree.store, root / path, root)
        artifacts.append(
            replace(artifact, is_resumable=path in resumable_paths, for_output=output_names_by_path.get(path))
        )
    return artifacts


def find_inherited_output(history: History, context: RunContext, output_name: str) -> Artifact | None:
    """Return the declared checkpoint `output_name`, such as the best so far, if a resumed attempt wrote it."""
    if context.resume_point is None:
        return None
    store = history.store
    for run in _iter_resume_chain(history, context.resume_point.run):
        for artifact in run.get_payloads(Artifact):
            if artifact.for_output == output_name and store.blobs.has(artifact.blake3):
                return replace(artifact, name=output_name, is_resumable=False, for_output=None)
        root, unstored_paths = _list_unstored_files(history, context, run)
        if path := _find_output_checkpoint(context, output_name, root, unstored_paths):
            return create_output_artifact(store, root / path, root, output_name)
    return None


def inherit_points(stream: StreamOwner, history: History, resume_point: ResumePoint) -> CheckResult | None:
    """Add to each metric in `stream` the resumed attempts' points from before the metric's first step.

    Return whether the steps continue from the checkpoint, or None if the attempts have no curve to compare.
    Raise `Damaged` if an earlier attempt's points are missing or modified.
    """
    first_steps = _read_first_steps(stream)
    rows: _Rows = defaultdict(dict)
    has_curve = False
    lowest_steps = dict(first_steps)
    # A lost attempt never inherited its predecessor's points, so the whole chain is read.
    for run in _iter_resume_chain(history, resume_point.run):
        step_limits = dict(lowest_steps)
        for name, step, value, time in read_sealed_points(stream.store, run, first_steps):
            has_curve |= step > 0
            if step < step_limits[name]:
                rows[step, time][name] = value
                lowest_steps[name] = min(step, lowest_steps[name])
    _prepend_points(stream, rows)
    if not has_curve or not resume_point.iteration:
        return None
    error = None if rows else f"it was passed iteration {resume_point.iteration}, and its steps restarted"
    return CheckResult(bool(rows), max(first_steps.values()), resume_point.iteration, error)


def _prepend_points(stream: StreamOwner, rows: _Rows) -> None:
    """Write `rows` to a journal of `stream` that is read before all others."""
    temporary_directory = stream.store.generate_temporary_path()
    temporary_directory.mkdir()
    writer = PointWriter(temporary_directory, stream.store.redactor)
    # A metric's last value is its latest, and the earlier host's clock may have been ahead, so the times are capped.
    start_time = stream.read_record().start_time
    for step, time in sorted(rows):
        writer.log_at(rows[step, time], step, min(time, start_time) * 1000)
    writer.close()
    for journal_path in temporary_directory.iterdir():
        # Journals are read in the order of their names.
        journal_path.rename(stream.directory / f"{0:020}.points")
    shutil.rmtree(temporary_directory)


def _read_first_steps(stream: StreamOwner) -> dict[str, int]:
    """Return the lowest step of each numeric metric in `stream`."""
    first_steps: dict[str, int] = {}
    with open_live_points(stream) as (summary, parquet_path):
        names = [name for name, metric in summary.metrics.items() if not metric.text_hash]
        if names:
            for name, step, _, _ in read_parquet_points(parquet_path, names):
                first_steps[name] = min(step, first_steps.get(name, step))
    return first_steps


def _iter_resume_chain(history: History, run: StreamRecord) -> Iterator[StreamRecord]:
    """Yield `run`, the run that it resumed, and so on. Attempt numbers must decrease, so the chain is finite."""
    yield run
    start = history.get_start(run.id)
    earlier_run = history.streams.get(start.resumed.run_id) if start.resumed else None
    if earlier_run and history.get_start(earlier_run.id).attempt < start.attempt:
        yield from _iter_resume_chain(history, earlier_run)


def _iter_resume_points(history: History, context: RunContext, run: StreamRecord) -> Iterator[ResumePoint]:
    """Yield the checkpoints that `run` stored, or left in its directory, newest first."""
    for artifact in run.get_payloads(Artifact):
        blob_path = Path(history.store.blobs.get_path(artifact.blake3))
        if artifact.is_resumable and blob_path.exists():
            iteration = get_checkpoint_iteration(artifact.path, blob_path)
            yield ResumePoint(
                run, artifact.path, artifact.blake3, artifact.size, iteration, blob_path, is_recorded=True
            )
    root, unstored_paths = _list_unstored_files(history, context, run)
    for relative_path in _list_checkpoints(context, root, unstored_paths):
        path = root / relative_path
        iteration = get_checkpoint_iteration(relative_path, path)
        yield ResumePoint(run, relative_path, hash_file(path), path.stat().st_size, iteration, path, is_recorded=False)


def _list_unstored_files(history: History, context: RunContext, run: StreamRecord) -> tuple[Path, list[str]]:
    """Return the directory of `run` and, if it was lost, the files that it wrote. Any other run stored its own."""
    root = join_contained(history.store.runs_directory, history.get_start(run.id).run_directory)
    if run.end.status != RunStatus.LOST:
        return root, []
    input_paths = {artifact.path for artifact in run.get_payloads(Artifact) if artifact.role == ArtifactRole.INPUT}
    paths = (path.relative_to(root) for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    return root, [str(path) for path in paths if context.workspace.is_result(path) and str(path) not in input_paths]


def _find_output_checkpoint(context: RunContext, output_name: str, root: Path, paths: list[str]) -> str | None:
    """Return the only one of `paths` that matches the output's pattern, if that is a complete checkpoint."""
    matches = context.filter_paths(context.step.outputs[output_name], paths)
    if len(matches) == 1 and is_possible_checkpoint(matches[0]) and is_complete_checkpoint(root / matches[0]):
        return matches[0]
    return None


def _list_checkpoints(context: RunContext, root: Path, paths: Iterable[str]) -> list[str]:
    """Return the complete checkpoints among `paths` that match the step's `resume` pattern, newest first."""

    def get_age_key(path: str) -> tuple[int, int]:
        return -(get_checkpoint_iteration(path, root / path) or 0), -(root / path).stat().st_mtime_ns

    assert context.step.resume
    matches = context.filter_paths(context.step.resume.checkpoint_pattern, paths)
    return sorted((path for path in matches if is_complete_checkpoint(root / path)), key=get_age_key)
