"""Populates a run's directory with everything that it is passed, and builds the command to start there."""

from __future__ import annotations

import os
import posixpath
import shutil
from pathlib import Path

from ledger.runners.execution.run_context import ResumePoint, RunContext
from ledger.runners.execution.workspace import Workspace, find_output_in_run_directory
from ledger.runners.process.interpreter import build_command_environment
from ledger.runners.process.supervise import Command
from ledger.runners.studyfile.plan_secrets import PlanSecrets
from ledger.source.inputs import ContentDigest, hash_input
from ledger.source.worktree import is_python_environment
from ledger.store.layout import Store
from ledger.store.stream import StreamOwner
from ledger.tracking.artifacts import create_input_artifact


def prepare_run(stream: StreamOwner, redacted_context: RunContext, secrets: PlanSecrets) -> Command:
    """Populate the run's workspace, record its inputs in `stream`, and return its command with `secrets` restored.

    Raise `Damaged` if a stored file is missing or corrupted, and `OSError` if the directory cannot be written.
    """
    context = redacted_context._replace(plan=secrets.restore_secrets(redacted_context.plan))
    store = stream.store
    input_paths = context.get_input_paths()
    context.workspace.populate(input_paths.values(), _read_commit(store, context.resolved_plan.git))
    working_directory = context.workspace.path / posixpath.dirname(context.plan.path)
    working_directory.mkdir(parents=True, exist_ok=True)
    context.config_path.write_text(context.format_config())
    for name, path in input_paths.items():
        digest = hash_input(store, path)
        stream.append(create_input_artifact(store, path, context.worktree.root, digest, f"inputs.{name}"))
    _copy_upstream_outputs(stream, context)
    if context.resume_point:
        _restore_resume_checkpoint(stream, context.workspace, context.resume_point)
    return _build_command(context, working_directory)


def _read_commit(store: Store, git_blob: str | None) -> str | None:
    if git_blob is None or not store.blobs.has(git_blob):
        return None
    commit: str | None = store.blobs.get_json(git_blob)["commit"]
    return commit


def _copy_upstream_outputs(stream: StreamOwner, context: RunContext) -> None:
    store = stream.store
    root = context.workspace.path
    for placeholder, output in context.upstream_outputs.items():
        destination = context.get_upstream_output_path(placeholder)
        destination.parent.mkdir(parents=True, exist_ok=True)
        fallback_path = None if store.blobs.has(output.blake3) else find_output_in_run_directory(store, output)
        if fallback_path:
            shutil.copyfile(fallback_path, destination)
        else:
            store.blobs.copy_to(output.blake3, destination)
        digest = ContentDigest(output.blake3, output.size)
        stream.append(create_input_artifact(store, root / output.path, root, digest, placeholder))


def _restore_resume_checkpoint(stream: StreamOwner, workspace: Workspace, resume_point: ResumePoint) -> None:
    path = workspace.restore_checkpoint(resume_point.source_path, resume_point.relative_path, resume_point.blake3)
    digest = ContentDigest(resume_point.blake3, resume_point.size)
    stream.append(create_input_artifact(stream.store, path, workspace.path, digest, "resume.checkpoint"))


def _build_command(context: RunContext, working_directory: Path) -> Command:
    workspace = context.workspace
    study_directory = context.worktree.study_directory
    program, *arguments = map(workspace.redirect_path, context.build_arguments())
    # A virtual environment is in no snapshot, so a program such as `.venv/bin/python` runs from the worktree.
    if "/" in program and is_python_environment((study_directory / program).parent.parent):
        program = os.path.normpath(study_directory / program)
    environment = build_command_environment(study_directory, context.worktree.root)
    for name, value in context.build_step_environment().items():
        environment[name] = workspace.redirect_path(value)
    return Command(
        [program, *arguments], working_directory, workspace.redirect_environment(environment), context.step.timeout
    )
