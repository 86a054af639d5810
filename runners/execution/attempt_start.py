"""Begins an attempt at a cell: builds its context and writes its start event."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from ledger.config import MISSING, get_config_value
from ledger.runners.execution.check_results import create_recorded_check
from ledger.runners.execution.requirements import evaluate_requirements
from ledger.runners.execution.resuming import find_resume_point
from ledger.runners.execution.run_context import RunContext
from ledger.runners.execution.workspace import Workspace
from ledger.runners.planning.external_code import find_shadowed_packages
from ledger.runners.planning.freezing import get_plan_blobs
from ledger.runners.planning.study import LoadedStudy, load_cell_plan
from ledger.runners.process.interpreter import build_command_environment, find_python
from ledger.runners.process.slurm import write_job_marker
from ledger.source.environment import describe_environment
from ledger.store.events import CellStart, Freeze, ResumedFrom
from ledger.store.files import hash_bytes
from ledger.store.kinds import RunOrigin
from ledger.store.stream import StreamOwner
from ledger.study.decision import CellState, list_upstream_states
from ledger.study.grid import Cell
from ledger.study.history import History
from ledger.study.keys import get_received_config
from ledger.study.placeholders import format_argument, list_command_placeholders, list_step_placeholders
from ledger.study.plan import Plan
from ledger.tracking.start import record_start

_MAX_SLUG_LENGTH = 50
_PATH_OR_ADDRESS_PATTERN = r"[/:@]|\.\D|\..*\."


def build_run_context(
    study: LoadedStudy,
    freeze: Freeze,
    cell: Cell,
    cell_states: Mapping[str, CellState],
    run_id: str,
    gpu_environment: Mapping[str, str],
) -> RunContext:
    """Return the context of the run `run_id` of `cell`, with the checkpoint that it resumes from, if any."""
    study_file, worktree, history = study
    resolved_plan = load_cell_plan(history, freeze, cell)
    study_runs_directory = worktree.store.create_runs_subdirectory() / _slugify(freeze.study)
    run_directory = study_runs_directory / f"{_slugify(cell.label)}-{run_id[:8]}"
    entries = worktree.manifests.load(resolved_plan.snapshot)
    context = RunContext(
        worktree=worktree,
        resolved_plan=resolved_plan,
        plan=_apply_execution_settings(resolved_plan.plan, study_file.plan.execution or {}),
        cell=cell,
        workspace=Workspace(worktree.store, worktree.root, run_directory, entries),
        upstream_outputs=history.get_upstream_outputs(cell, cell_states),
        gpu_environment=gpu_environment,
    )
    return context._replace(resume_point=find_resume_point(history, context, cell_states[cell.key]))


def record_attempt_start(
    stream: StreamOwner,
    history: History,
    freeze: Freeze,
    context: RunContext,
    cell_states: Mapping[str, CellState],
    attempt_number: int,
) -> None:
    """Write the run's start event and its requirements' results. `stream` must hold the claim on `attempt_number`."""
    write_job_marker(stream)
    arguments = context.build_arguments()
    environment = _describe_run_environment(context, arguments)
    start = _build_start(history, freeze, context, cell_states, attempt_number)
    record_start(stream, start, command=arguments, config=context.build_config(), environment=environment)
    for requirement in evaluate_requirements(history, context.plan, context.cell, cell_states):
        expression = f"{requirement.expression} at {requirement.placeholder}"
        stream.append(create_recorded_check(expression, requirement.result))


def _build_start(
    history: History, freeze: Freeze, context: RunContext, cell_states: Mapping[str, CellState], attempt_number: int
) -> CellStart:
    cell = context.cell
    grid = history.load_grid(freeze)
    version_plan = history.load_resolved_plan(grid.plan_blobs[0]).plan
    upstream_hashes = {
        placeholder: context.upstream_outputs[placeholder].blake3
        for placeholder in list_step_placeholders(context.step)
        if placeholder.partition(".")[0] in cell.upstream_outputs
    }
    resumed_from = None
    if point := context.resume_point:
        resumed_from = ResumedFrom(point.run.id, point.blake3, point.iteration, point.is_recorded)
    return CellStart(
        name=f"{freeze.study}/{cell.label}",
        origin=RunOrigin.STUDY,
        source_hash=context.resolved_plan.source_hashes[cell.step],
        environment_hashes={},
        blobs=get_plan_blobs(grid.plan_blobs[cell.plan_index], context.resolved_plan),
        seed=cell.seed,
        partition=freeze.partition,
        study=freeze.study,
        version=freeze.version,
        freeze_id=freeze.freeze_id,
        step=cell.step,
        step_kind=cell.kind,
        condition=cell.condition,
        task=cell.task,
        denominator=len(version_plan.get_step_axis_values(cell.step, "seed")),
        key=cell.key,
        attempt=attempt_number,
        timeout=context.step.timeout,
        run_directory=str(context.workspace.path.relative_to(history.store.runs_directory)),
        upstream_hashes=upstream_hashes,
        evidence=_collect_evidence(history, [cell_states[cell.key], *list_upstream_states(cell, cell_states)]),
        is_exploratory=grid.exploratory,
        execution=_describe_execution_settings(context),
        resumed=resumed_from,
    )


def _collect_evidence(history: History, states: Iterable[CellState]) -> dict[str, str]:
    """Return the head of each sealed attempt in `states`, and of each retry of one, by stream id."""
    runs = []
    for state in states:
        runs += [history.streams[attempt.run_id] for attempt in state.attempts]
    sealed_runs = [run for run in runs if run.is_sealed]
    retries = [history.retries[run.id] for run in sealed_runs if run.id in history.retries]
    return {stream.id: stream.head for stream in (*sealed_runs, *retries)}


def _describe_run_environment(context: RunContext, arguments: list[str]) -> dict[str, Any]:
    """Return the content of the run's `environment` blob."""
    worktree = context.worktree
    variables = build_command_environment(worktree.study_directory, worktree.root) | context.build_step_environment()
    python = find_python(arguments, variables, worktree.study_directory)
    # Each run has its own directory, whose path would otherwise look like a difference between runs.
    run_directory = str(context.workspace.path)
    stable_variables = {name: value.replace(run_directory, "{run}") for name, value in variables.items()}
    description = describe_environment(
        python.interpreter if python else None, stable_variables, worktree.store.redactor
    )
    description["namesakes"] = find_shadowed_packages(worktree.manifests.load(context.resolved_plan.snapshot), python)
    description["step"] = {name: stable_variables[name] for name in context.step.env}
    return description


def _apply_execution_settings(frozen_plan: Plan, current_settings: Mapping[str, Any]) -> Plan:
    """Return `frozen_plan` with the current value of each execution setting that it has."""
    settings = {name: current_settings.get(name, value) for name, value in (frozen_plan.execution or {}).items()}
    return replace(frozen_plan, execution=settings or None)


def _describe_execution_settings(context: RunContext) -> dict[str, str]:
    """Return the execution settings that the run receives, as text.

    An event contains no path or address, so a value that could be one is replaced by its hash.
    """
    cell = context.cell
    received_config = get_received_config(context.plan, cell.step, cell.condition, cell.task)
    settings = {}
    for name, value in (context.plan.execution or {}).items():
        is_placeholder = f"execution.{name}" in list_command_placeholders(context.step)
        if is_placeholder or get_config_value(received_config, f"config.{name}") is not MISSING:
            text = format_argument(value)
            settings[name] = hash_bytes(text.encode())[:8] if re.search(_PATH_OR_ADDRESS_PATTERN, text) else text
    return settings


def _slugify(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-")[:_MAX_SLUG_LENGTH] or "study"
