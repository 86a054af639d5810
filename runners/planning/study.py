"""Loads a study: its parsed file, its worktree and its history in the ledger."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ledger.errors import BadInput, Diagnostic, logger
from ledger.runners.planning.worktree import ManifestCache, Worktree
from ledger.runners.studyfile.plan_secrets import PlanSecrets
from ledger.runners.studyfile.resources import Resources, read_resources
from ledger.runners.studyfile.study_file import read_plan
from ledger.runners.studyfile.toml_reader import MAX_FILE_BYTES, Document, resolve_study_path
from ledger.source.written import register_redirected_output
from ledger.store.events import Freeze
from ledger.store.layout import Store, find_git_root
from ledger.store.reader import StreamReader
from ledger.study.freezes import read_freezes
from ledger.study.grid import Cell
from ledger.study.history import History
from ledger.study.plan import Plan
from ledger.study.resolved_plan import ResolvedPlan


class StudyFile(Struct, frozen=True):
    """A study file as it was when it was loaded."""

    shell_argument: str
    """The path that the user gave, quoted for the commands that hints suggest."""
    plan: Plan
    """The plan, with its secrets redacted."""
    secrets: PlanSecrets
    resources: Mapping[str, Resources]
    """What each step requests of a machine."""
    document: Document | None
    """The parsed file, or None if `plan` comes from a freeze because the file is invalid or was not read."""


class LoadedStudy(NamedTuple):
    """The three parts of a study. A function that needs fewer of them takes those alone."""

    file: StudyFile
    worktree: Worktree
    history: History


def load_study(argument: str, *, allow_invalid: bool = False) -> LoadedStudy:
    """Load the study whose file, or whose directory, is `argument`.

    With `allow_invalid`, a study that has been frozen falls back to its frozen plan if the file has errors.
    Raise `BadInput` if the file is missing or invalid.
    """
    file_path = resolve_study_path(argument)
    if not os.path.isfile(file_path):
        raise _create_missing_study_error(argument, file_path)
    study_directory = Path(file_path).absolute().parent.resolve()
    store = Store.find(study_directory)
    root = find_git_root(study_directory) or _find_root_without_git(Path(file_path), study_directory, store)
    worktree = Worktree(store, root, study_directory, ManifestCache(store))
    register_redirected_output(store)
    study = _read_study_file(argument, worktree, allow_invalid=allow_invalid)
    _register_secrets(study)
    return study


def load_frozen_study(file_path: str, freeze_id: str) -> LoadedStudy:
    """Load the study with the plan of the freeze `freeze_id`. `file_path` is read only if the plan has secrets."""
    study_directory = Path(file_path).absolute().parent.resolve()
    store = Store.find(study_directory)
    freeze = next(freeze for freeze in read_freezes(StreamReader(store)) if freeze.freeze_id == freeze_id)
    root = (study_directory / Path(file_path).name).parents[freeze.path.count("/")]
    worktree = Worktree(store, root, study_directory, ManifestCache(store))
    register_redirected_output(store)
    history = History(store, freeze.study, freeze.path)
    plan = load_frozen_plan(history, freeze).plan
    secrets = PlanSecrets()
    if not secrets.can_restore_secrets(plan) and os.path.isfile(file_path):
        study = _read_study_file(file_path, worktree, allow_invalid=True)
    else:
        study = LoadedStudy(StudyFile(shlex.quote(file_path), plan, secrets, {}, None), worktree, history)
    _register_secrets(study)
    return study


def load_frozen_plan(history: History, freeze: Freeze) -> ResolvedPlan:
    """Return the resolved plan of `freeze`. Raise `Damaged` if the store does not have it."""
    return history.load_resolved_plan(freeze.blobs["basis"])


def load_cell_plan(history: History, freeze: Freeze, cell: Cell) -> ResolvedPlan:
    """Return the resolved plan that `cell` runs on under `freeze`, which is an earlier version's if it is kept."""
    return history.load_resolved_plan(history.load_grid(freeze).plan_blobs[cell.plan_index])


def _read_study_file(argument: str, worktree: Worktree, *, allow_invalid: bool) -> LoadedStudy:
    file_path = resolve_study_path(argument)
    relative_path = (worktree.study_directory / Path(file_path).name).relative_to(worktree.root).as_posix()
    secrets = PlanSecrets()
    resources: dict[str, Resources] = {}
    document: Document | None
    try:
        document = Document(Path(file_path), os.path.normpath(file_path))
        resources = read_resources(document.root)
        plan = secrets.redact_plan(read_plan(document, relative_path))
        history = History(worktree.store, plan.name, relative_path)
    except BadInput:
        if not allow_invalid:
            raise
        history = History(worktree.store, None, relative_path)
        if history.current_freeze is None:
            raise
        logger.info(f"note: {file_path} has errors, and is ignored")
        document = None
        plan = load_frozen_plan(history, history.current_freeze).plan
    return LoadedStudy(StudyFile(shlex.quote(argument), plan, secrets, resources, document), worktree, history)


def _register_secrets(study: LoadedStudy) -> None:
    redactor = study.worktree.store.redactor
    redactor.register_secrets(study.file.secrets.secrets_by_marker.values())
    redactor.register_dotenv(study.worktree.study_directory)


def _create_missing_study_error(argument: str, file_path: str) -> BadInput:
    paths = [freeze.path for freeze in read_freezes(StreamReader(Store.find())) if freeze.study == argument]
    hint = f"the study of that name is {paths[0]}" if paths else "runner init -- COMMAND  (writes one)"
    cause = "STUDY is a study file, or a directory that contains study.toml"
    return BadInput(Diagnostic(f"there is no study file {file_path}", cause, hint))


def _find_root_without_git(file_path: Path, study_directory: Path, store: Store) -> Path:
    """Return the working directory if there is a sign that it is the project, or else `study_directory`.

    The working directory could be a home directory, which must not be snapshotted.
    """
    working_directory = store.project_root
    is_project = any((working_directory / name).exists() for name in ("pyproject.toml", "setup.py"))
    with file_path.open("rb") as file:
        has_parent_reference = b"../" in file.read(MAX_FILE_BYTES)
    if study_directory.is_relative_to(working_directory) and (is_project or has_parent_reference):
        return working_directory
    return study_directory
