"""Traces a checkpoint: finds the run that wrote it by its hash, and checks that run's lineage."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ledger.audit.attachments import find_attachments, list_import_chain
from ledger.audit.chains import audit_chains
from ledger.audit.links import LineageLink, LinkChecker, LinkName
from ledger.audit.replay import DecisionReplayer
from ledger.errors import Damaged, join_truncated
from ledger.source.inputs import is_lfs_pointer
from ledger.store.events import EXTERNAL_PATH_BLOB, Artifact, Points
from ledger.store.files import hash_file
from ledger.store.kinds import ArtifactRole, RunStatus, StepKind
from ledger.store.layout import Store
from ledger.store.record import StreamRecord


class Verdict(StrEnum):
    """How far a checkpoint can be trusted, from best to worst."""

    CANONICAL = "canonical"
    """A declared output of a completed stage, whose evidence is not corrupted."""
    DIAGNOSTIC = "diagnostic"
    """Any other file that has all of its links."""
    UNTRACEABLE = "untraceable"


class CheckpointTrace(NamedTuple):
    """The lineage of one file."""

    path: str
    blake3: str
    verdict: Verdict
    explanation: str
    run_id: str | None = None
    """The run that wrote the file, or None if there is none."""
    links: Mapping[str, LineageLink] = {}
    """By `LinkName`. Empty if no run wrote the file."""
    evidence: tuple[str, ...] = ()
    """A description of each gate and stage run that the launch decision cited."""
    errors: tuple[str, ...] = ()
    """A description of each corruption in the run or its evidence."""

    @property
    def ok(self) -> bool:
        """Whether the verdict is `canonical` or `diagnostic`."""
        return self.verdict != Verdict.UNTRACEABLE

    @property
    def missing_links(self) -> list[str]:
        """The names of the links that were not found."""
        return [name.value for name in LinkName if name not in self.links or not self.links[name].is_found]

    def to_json(self) -> dict[str, Any]:
        """Return the object that `ledger verify CHECKPOINT --format json` prints for the file."""
        return {
            "path": self.path,
            "blake3": self.blake3,
            "verdict": self.verdict.value,
            "why": self.explanation,
            "run_id": self.run_id,
            "links": {str(name): {"found": link.is_found, "detail": link.detail} for name, link in self.links.items()},
            "evidence": list(self.evidence),
            "faults": list(self.errors),
            "missing": self.missing_links,
        }


def trace_checkpoints(store: Store, paths: Iterable[str], anchor_paths: Sequence[Path] = ()) -> list[CheckpointTrace]:
    """Return the trace of each file in `paths`. Raise `BadInput` if an anchor is invalid."""
    tracer = _CheckpointTracer(store, anchor_paths)
    return [tracer.trace_file(path) for path in paths]


def get_recorded_links(store: Store, run: StreamRecord) -> dict[str, LineageLink]:
    """Return the links that `run` itself recorded, which are the same for all of its checkpoints, by `LinkName`."""
    return LinkChecker(store).check_recorded_links(run)


class _ArtifactUse(NamedTuple):
    """A run, and a file that it read or wrote."""

    run: StreamRecord
    artifact: Artifact


class _CheckpointTracer:
    def __init__(self, store: Store, anchor_paths: Sequence[Path]) -> None:
        self._store = store
        chain_audit = audit_chains(store, anchor_paths)
        self._streams = chain_audit.streams
        self._chain_errors = chain_audit.errors
        self._link_checker = LinkChecker(store)
        self._replayer = DecisionReplayer(store.blobs, self._streams)
        self._uses_by_hash: dict[str, list[_ArtifactUse]] = {}
        for stream in self._streams.values():
            for artifact in stream.get_payloads(Artifact):
                self._uses_by_hash.setdefault(artifact.blake3, []).append(_ArtifactUse(stream, artifact))

    def trace_file(self, path: str) -> CheckpointTrace:
        """Return the trace of the file `path`. If several runs wrote the same content, return the best trace."""
        blake3 = hash_file(path)
        if is_lfs_pointer(Path(path)):
            explanation = "it is a Git LFS pointer, not the checkpoint: git lfs pull"
            return CheckpointTrace(path, blake3, Verdict.UNTRACEABLE, explanation)
        writes = self._drop_superseded_imports(self._find_uses(blake3, ArtifactRole.OUTPUT))
        if not writes:
            return CheckpointTrace(path, blake3, Verdict.UNTRACEABLE, self._explain_unknown_file(path, blake3))
        trace = min((self._trace_output(path, run, artifact) for run, artifact in writes), key=_rank_trace)
        other_run_ids = sorted({run.id[:8] for run, _ in writes if run.id != trace.run_id})
        if not other_run_ids:
            return trace
        explanation = f"{trace.explanation}; the same content was also written by {join_truncated(other_run_ids)}"
        return trace._replace(explanation=explanation)

    def _find_uses(self, blake3: str, role: ArtifactRole) -> list[_ArtifactUse]:
        return [use for use in self._uses_by_hash.get(blake3, []) if use.artifact.role == role]

    def _drop_superseded_imports(self, uses: list[_ArtifactUse]) -> list[_ArtifactUse]:
        """Return `uses` without the runs that another of them supersedes, unless that would leave none."""
        superseded_ids: set[str] = set()
        for use in uses:
            superseded_ids.update(list_import_chain(self._streams, use.run)[1:])
        return [use for use in uses if use.run.id not in superseded_ids] or uses

    def _explain_unknown_file(self, path: str, blake3: str) -> str:
        if reads := self._find_uses(blake3, ArtifactRole.INPUT):
            return f"no run wrote this file; it was an input of {_join_run_ids(use.run for use in reads)}"
        resolved_path = Path(path).resolve()
        for run, artifact in chain.from_iterable(self._uses_by_hash.values()):
            # Comparing the file name first avoids reading a blob for every run.
            has_same_name = artifact.role == ArtifactRole.OUTPUT and artifact.path.endswith(resolved_path.name)
            if has_same_name and self._get_artifact_root(run) / artifact.path == resolved_path:
                return f"run {run.id[:8]} wrote a different file at this path, so it has been changed or swapped"
        explanation = "no run in the ledger wrote this file"
        if self._chain_errors:
            explanation += "; the store is corrupted, which may hide such a run: ledger verify"
        return explanation

    def _get_artifact_root(self, run: StreamRecord) -> Path:
        """Return the directory that the paths of the artifacts of `run` are relative to."""
        with suppress(KeyError, Damaged):
            return Path(self._store.blobs.get_json(run.start.blobs[EXTERNAL_PATH_BLOB]))
        if run.cell_start:
            return self._store.runs_directory / run.cell_start.run_directory
        return self._store.project_root

    def _trace_output(self, path: str, run: StreamRecord, artifact: Artifact) -> CheckpointTrace:
        cited_ids = run.cell_start.evidence if run.cell_start else {}
        evidence = [self._streams[cited_id] for cited_id in cited_ids if cited_id in self._streams]
        links = self._check_links(run, artifact)
        # A blob that was dropped deliberately is a missing link, but not an error.
        errors = self._describe_stream_errors([run, *evidence])
        errors += [link.detail for link in links.values() if link.is_corrupted]

        if errors:
            verdict = Verdict.UNTRACEABLE
        elif _is_stage_result(run, artifact):
            verdict = Verdict.CANONICAL
        elif all(link.is_found for link in links.values()):
            verdict = Verdict.DIAGNOSTIC
        else:
            verdict = Verdict.UNTRACEABLE
        cited_runs = (stream for stream in evidence if stream.is_run)
        return CheckpointTrace(
            path=path,
            blake3=artifact.blake3,
            verdict=verdict,
            explanation=_describe_output(run, artifact),
            run_id=run.id,
            links=links,
            evidence=tuple(f"{cited.start.name} ({cited.id[:8]}, {cited.end.status})" for cited in cited_runs),
            errors=tuple(errors),
        )

    def _describe_stream_errors(self, streams: list[StreamRecord]) -> list[str]:
        stream_ids = {stream.id for stream in streams}
        errors = [error for error in self._chain_errors if error.stream_id in stream_ids]
        for stream in streams:
            errors += self._replayer.check_stream(stream)
        return [f"{error.stream_id[:8]}: {error.location}: {error.message}" for error in errors]

    def _check_links(self, run: StreamRecord, artifact: Artifact) -> dict[str, LineageLink]:
        """Return the links that `run` recorded, completed by the evaluations of `artifact` and by attachments."""
        links = self._link_checker.check_recorded_links(run)
        readers = (use.run for use in self._find_uses(artifact.blake3, ArtifactRole.INPUT))
        evaluations = [
            reader for reader in readers if reader.end.status == RunStatus.COMPLETED and reader.get_payloads(Points)
        ]
        if evaluations:
            links[LinkName.ROLLOUT] = LineageLink(True, f"loaded, and reported on, by {_join_run_ids(evaluations)}")
        elif not links[LinkName.ROLLOUT].is_found and _is_stage_result(run, artifact):
            links[LinkName.ROLLOUT] = LineageLink(True, "none yet; a stage's output needs none")
        for name, link in links.items():
            if not link.is_found and (attachments := find_attachments(self._streams, run, name)):
                links[name] = self._link_checker.check_attached_link(attachments)
        return links


def _is_stage_result(run: StreamRecord, artifact: Artifact) -> bool:
    """Return whether `artifact` is a declared output of a completed stage, in a study that is not exploratory."""
    start = run.cell_start
    if start is None or start.is_exploratory or start.step_kind != StepKind.STAGE:
        return False
    return run.end.status == RunStatus.COMPLETED and artifact.name is not None


def _rank_trace(trace: CheckpointTrace) -> tuple[int, int, str | None]:
    return list(Verdict).index(trace.verdict), len(trace.missing_links), trace.run_id


def _describe_output(run: StreamRecord, artifact: Artifact) -> str:
    subject = f"output {artifact.name}" if artifact.name else artifact.path
    version = f", version {run.cell_start.version}" if run.cell_start else ""
    description = f"{subject} of run {run.id[:8]} ({run.start.name}{version}, {run.end.status})"
    if artifact.stored_iteration is not None:
        description += f"; it stores iteration {artifact.stored_iteration}"
        if artifact.named_iteration not in (None, artifact.stored_iteration):
            description += f", although its name says {artifact.named_iteration}"
    return description


def _join_run_ids(runs: Iterable[StreamRecord]) -> str:
    return join_truncated(dict.fromkeys(run.id[:8] for run in runs))
