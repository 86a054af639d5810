"""Monitors a run for disallowed file access: forbidden code, and checkpoints that it was not passed."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from ledger.formats import AMBIGUOUS_CHECKPOINT_SUFFIXES, is_checkpoint
from ledger.runners.execution.run_context import RunContext
from ledger.runners.planning.warm_starts import ProducerIndex, format_run_reference
from ledger.runners.process.file_access import FileAccessLog, wait_for_clock_tick
from ledger.source.inputs import hash_input
from ledger.store.events import Artifact
from ledger.store.kinds import ArtifactRole, StepKind
from ledger.store.stream import StreamOwner
from ledger.tracking.artifacts import create_input_artifact

_NOT_IN_BASE = "which is not in its `base`"


class AccessMonitor:
    """Checks the files that a run opens. Create it just before the command starts, and give that `environment`."""

    def __init__(self, stream: StreamOwner, context: RunContext) -> None:
        self._stream = stream
        self._context = context
        self._forbidden_names = _get_forbidden_names(context)
        self._access_log = FileAccessLog(
            stream, self._forbidden_names, extra_read_suffixes=AMBIGUOUS_CHECKPOINT_SUFFIXES
        )
        self._start_time_ns = wait_for_clock_tick(stream.directory / "clock")
        self._checked_paths: set[Path] = set()
        self._producers = ProducerIndex(stream.store)
        self._violation: str | None = None
        self.environment = self._access_log.environment

    def poll_violation(self) -> str | None:
        """Check the accesses since the last call, and return the run's first violation, or None.

        An undeclared checkpoint that the run has read is also recorded as its input.
        """
        self._access_log.poll_records()
        for path in self._access_log.forbidden_code_paths:
            self._add_violation(f"it ran {path.name} from {self._get_forbidden_name(path)}, which is forbidden")
        if self._context.step.kind == StepKind.STAGE:
            for path in sorted(self._access_log.read_paths - self._checked_paths):
                self._checked_paths.add(path)
                with suppress(OSError):
                    if cause := self._check_warm_start(path):
                        self._add_violation(f"a warm start: it read {path.name}, {cause}")
        return self._violation

    def _add_violation(self, message: str) -> None:
        if self._violation is None:
            self._violation = message

    def _get_forbidden_name(self, path: Path) -> str:
        for directory, name in self._forbidden_names.items():
            if path.is_relative_to(directory):
                return os.path.basename(name)
        return "?"

    def _check_warm_start(self, path: Path) -> str | None:
        """Return a clause that says why reading `path` is a warm start, or None if it is not."""
        workspace = self._context.workspace
        base = self._context.step.base
        placeholders = self._find_containing_placeholders(path)
        if placeholders or workspace.is_source(path):
            is_allowed = base is None or not is_checkpoint(path) or not placeholders.isdisjoint(base)
            return None if is_allowed else _NOT_IN_BASE
        if path.is_relative_to(os.path.realpath(workspace.path)):
            return None

        is_in_another_run = path.is_relative_to(os.path.realpath(self._stream.store.runs_directory))
        is_written_since_start = path.stat().st_mtime_ns >= self._start_time_ns
        if is_written_since_start and not is_in_another_run:
            return None
        if not is_checkpoint(path) and not self._producers.find_by_path(path):
            return None
        blake3 = self._record_input(path)
        producers = [run for run in self._producers.find_by_hash(blake3) if run.id != self._stream.id]
        if producers:
            return f"which {format_run_reference(producers[0])} produced, and which is not a declared input"
        if is_in_another_run:
            return "from another run's directory"
        return None if base is None else _NOT_IN_BASE

    def _find_containing_placeholders(self, path: Path) -> set[str]:
        """Return the placeholders of the inputs and upstream outputs that are, or contain, `path`."""
        context = self._context
        passed_paths = {f"inputs.{name}": input_path for name, input_path in context.get_input_paths().items()}
        passed_paths |= {name: context.get_upstream_output_path(name) for name in context.upstream_outputs}
        return {name for name, passed in passed_paths.items() if path.is_relative_to(os.path.realpath(passed))}

    def _record_input(self, path: Path) -> str:
        """Record `path` as an input, unless the run already has one with its content. Return its hash."""
        store = self._stream.store
        artifact = create_input_artifact(store, path, self._context.worktree.root, hash_input(store, path))
        recorded = self._stream.read_record().get_payloads(Artifact)
        if not any(other.blake3 == artifact.blake3 and other.role == ArtifactRole.INPUT for other in recorded):
            self._stream.append(artifact)
        return artifact.blake3


def _get_forbidden_names(context: RunContext) -> dict[Path, str]:
    """Return the study file's spelling of each forbidden directory, by its path and by that of its copy."""
    names = {}
    for name, directory in context.worktree.get_forbidden_directories(context.plan).items():
        names[directory] = name
        if directory.is_relative_to(context.worktree.root):
            names[context.workspace.get_copy_path(directory)] = name
    return names
