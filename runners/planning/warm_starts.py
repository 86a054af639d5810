"""Detects warm starts before a launch. `execution/access_monitor.py` detects them while a run executes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from pathlib import Path

from ledger.config import flatten_config
from ledger.errors import Diagnostic
from ledger.formats import is_checkpoint, is_possible_checkpoint
from ledger.runners.planning.study import load_frozen_plan
from ledger.runners.planning.worktree import Worktree
from ledger.source.inputs import hash_input
from ledger.store.events import Artifact
from ledger.store.kinds import ArtifactRole, StepKind
from ledger.store.layout import Store
from ledger.store.reader import StreamReader
from ledger.store.record import StreamRecord
from ledger.study.history import History
from ledger.study.keys import get_received_config
from ledger.study.placeholders import find_placeholders, list_command_placeholders
from ledger.study.plan import Plan, Step, get_input_placeholder
from ledger.study.resolved_plan import ResolvedPlan

_HINT = "start from the study's base; or declare the file in [inputs] of a new study, with that as its base"


class ProducerIndex:
    """Finds the runs that produced a file. It reads the whole ledger, but not before the first lookup."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def find_by_hash(self, blake3: str) -> list[StreamRecord]:
        """Return the runs that have an output whose hash is `blake3`."""
        candidates = (run for run in self._runs if blake3.encode() in run.lines)
        return [run for run in candidates if blake3 in _get_artifact_hashes(run, ArtifactRole.OUTPUT)]

    def find_by_path(self, path: Path) -> list[StreamRecord]:
        """Return the runs that produced the file at `path`, which is hashed only if some output has its size."""
        if path.stat().st_size not in self._output_sizes:
            return []
        return self.find_by_hash(hash_input(self._store, path).blake3)

    def iter_ancestors(self, blake3: str) -> Iterator[StreamRecord]:
        """Yield the runs that produced `blake3`, then those that produced their inputs, and so on."""
        pending_hashes = [blake3]
        visited_hashes = {blake3}
        while pending_hashes:
            for run in self.find_by_hash(pending_hashes.pop(0)):
                yield run
                new_hashes = _get_artifact_hashes(run, ArtifactRole.INPUT) - visited_hashes
                pending_hashes += new_hashes
                visited_hashes |= new_hashes

    @cached_property
    def _runs(self) -> list[StreamRecord]:
        return [stream for stream in StreamReader(self._store).read() if stream.is_run]

    @cached_property
    def _output_sizes(self) -> set[int]:
        sizes: set[int] = set()
        for run in self._runs:
            sizes.update(item.size for item in run.get_payloads(Artifact) if item.role == ArtifactRole.OUTPUT)
        return sizes


def format_run_reference(run: StreamRecord) -> str:
    """Return the run's short id and name, for a message."""
    return f"run {run.id[:8]} ({run.start.name})"


def find_warm_start_errors(worktree: Worktree, history: History, resolved_plan: ResolvedPlan) -> Iterator[Diagnostic]:
    """Yield an error for each checkpoint that a stage of `resolved_plan` would be passed, and may not start from."""
    producers = ProducerIndex(worktree.store)
    for stage_name, step in resolved_plan.plan.steps.items():
        if step.kind != StepKind.STAGE:
            continue
        causes = [
            *_check_placeholders(resolved_plan, step),
            *_check_literal_paths(worktree, resolved_plan, stage_name, producers),
            *_check_input_ancestry(history, resolved_plan, stage_name, producers),
        ]
        for cause in dict.fromkeys(causes):
            yield Diagnostic(f"{stage_name} would be a warm start", cause, _HINT)


def _check_placeholders(resolved_plan: ResolvedPlan, step: Step) -> Iterator[str]:
    """Describe each placeholder of `step` that is a checkpoint, and is not in its `base`."""
    if step.base is None:
        return
    checkpoint_placeholders = _get_checkpoint_placeholders(resolved_plan)
    for placeholder in list_command_placeholders(step):
        if placeholder in checkpoint_placeholders and placeholder not in step.base:
            yield f"it is passed {{{placeholder}}}, which is not in its `base`"


def _get_checkpoint_placeholders(resolved_plan: ResolvedPlan) -> set[str]:
    plan = resolved_plan.plan
    placeholders = {get_input_placeholder(key) for key, declared in plan.inputs.items() if is_checkpoint(declared.path)}
    for name, files in (resolved_plan.study_inputs or {}).items():
        if any(is_possible_checkpoint(file.path) for file in files):
            placeholders.add(get_input_placeholder(name))
    for step_name, step in plan.steps.items():
        for output_name, pattern in step.outputs.items():
            if is_possible_checkpoint(pattern):
                placeholders.add(f"{step_name}.{output_name}")
    return placeholders


def _check_literal_paths(
    worktree: Worktree, resolved_plan: ResolvedPlan, stage_name: str, producers: ProducerIndex
) -> Iterator[str]:
    """Describe each disallowed checkpoint whose path is spelled out in an argument or a config value."""
    plan = resolved_plan.plan
    base = plan.steps[stage_name].base
    for literal in _list_checkpoint_literals(plan, stage_name):
        path = worktree.get_absolute_path(literal)
        if not os.path.isfile(path):
            continue
        input_keys = [key for key in plan.inputs if path.is_relative_to(worktree.get_input_path(plan, key))]
        is_source = any(worktree.root / entry.path == path for entry in worktree.manifests.load(resolved_plan.snapshot))
        is_hashed = bool(input_keys) or is_source
        # Any other relative path in the worktree resolves into the run's directory, and is most likely an output.
        is_external = not is_hashed and (literal.startswith(("/", "~")) or not path.is_relative_to(worktree.root))
        if not is_hashed and not is_external:
            continue
        is_outside_base = base is not None and not any(get_input_placeholder(key) in base for key in input_keys)
        if is_outside_base and is_checkpoint(literal):
            yield f"it is passed {literal}, which is not in its `base`"
        elif is_external and (runs := producers.find_by_path(path)):
            producer = format_run_reference(runs[0])
            yield f"it is passed {literal}, which {producer} produced, and which is not a declared input"


def _list_checkpoint_literals(plan: Plan, stage_name: str) -> list[str]:
    """Return the stage's arguments, variables and config values that may be the path of a checkpoint."""
    step = plan.steps[stage_name]
    texts = {text for text in (*step.run, *step.env.values()) if not find_placeholders(text)}
    conditions = plan.get_step_axis_values(stage_name, "condition")
    tasks = plan.get_step_axis_values(stage_name, "task") if plan.task_configs else [None]
    for condition, task in product(conditions, tasks):
        config = flatten_config(get_received_config(plan, stage_name, condition, task))
        texts.update(value for value in config.values() if isinstance(value, str))
    return sorted({text.rpartition("=")[2] for text in texts if is_possible_checkpoint(text)})


def _check_input_ancestry(
    history: History, resolved_plan: ResolvedPlan, stage_name: str, producers: ProducerIndex
) -> Iterator[str]:
    """Describe each input that descends from a run of this same stage. Inputs that are frozen were checked then."""
    freeze = history.current_freeze
    if freeze is None or not history.attempts or not history.store.blobs.has(freeze.blobs["basis"]):
        return
    if not resolved_plan.plan.steps[stage_name].outputs:
        return
    new_inputs = _get_passed_inputs(resolved_plan, stage_name)
    frozen_plan = load_frozen_plan(history, freeze)
    if stage_name in frozen_plan.plan.steps:
        new_inputs -= _get_passed_inputs(frozen_plan, stage_name)
    for placeholder, blake3 in sorted(new_inputs):
        for run in producers.iter_ancestors(blake3):
            if run.partition == history.partition and run.cell_start and run.cell_start.step == stage_name:
                yield f"{placeholder} descends from {format_run_reference(run)}, an earlier run of this stage"
                break


def _get_passed_inputs(resolved_plan: ResolvedPlan, stage_name: str) -> set[tuple[str, str]]:
    """Return the placeholder and the hash of each input in the stage's command or `base`."""
    step = resolved_plan.plan.steps[stage_name]
    inputs = {(get_input_placeholder(key), blake3) for key, blake3 in resolved_plan.input_hashes.items()}
    for name, files in (resolved_plan.study_inputs or {}).items():
        inputs.update((get_input_placeholder(name), file.blake3) for file in files)
    passed_placeholders = {*list_command_placeholders(step), *(step.base or [])}
    return {(placeholder, blake3) for placeholder, blake3 in inputs if placeholder in passed_placeholders}


def _get_artifact_hashes(run: StreamRecord, role: ArtifactRole) -> set[str]:
    # All empty files have one hash, which would link unrelated runs.
    return {artifact.blake3 for artifact in run.get_payloads(Artifact) if artifact.role == role and artifact.size}
