"""The checks that a study must pass before it can be frozen or launched."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from ledger.errors import BadInput, Diagnostic, find_close_match
from ledger.runners.planning.external_code import find_step_pythons
from ledger.runners.planning.hashing import HashedWorktree
from ledger.runners.planning.study import LoadedStudy
from ledger.runners.planning.warm_starts import find_warm_start_errors
from ledger.runners.planning.worktree import Worktree
from ledger.runners.studyfile.config_rules import find_audit_errors, find_ladder_errors
from ledger.runners.studyfile.plan_secrets import PlanSecrets
from ledger.source.inputs import compute_sha256
from ledger.store.files import list_directory
from ledger.study.plan import Plan
from ledger.study.resolved_plan import ResolvedPlan


def find_preflight_errors(study: LoadedStudy, hashed: HashedWorktree) -> list[Diagnostic]:
    """Return every reason to refuse a freeze or a launch of `hashed`.

    Raise `BadInput` if a `forbid` item is misspelled, or the audit's source cannot be read.
    """
    worktree = study.worktree
    plan = hashed.resolved_plan.plan
    for name, directory in worktree.get_forbidden_directories(plan).items():
        _reject_misspelled_directory(name, directory)
    errors = [
        *_find_pin_errors(worktree, hashed.resolved_plan),
        *hashed.study_input_errors,
        *find_ladder_errors(plan),
        *_find_config_audit_errors(worktree, plan, study.file.secrets),
    ]
    for step_name in plan.steps:
        errors += find_forbidden_import_errors(worktree, plan, step_name)
    errors += find_warm_start_errors(worktree, study.history, hashed.resolved_plan)
    return errors


def find_forbidden_import_errors(worktree: Worktree, plan: Plan, step_name: str) -> Iterator[Diagnostic]:
    """Yield an error for each entry of the import path of `step_name` that is in a forbidden directory."""
    for name, directory in worktree.get_forbidden_directories(plan).items():
        for python in find_step_pythons(worktree, plan, step_name):
            import_paths = [worktree.study_directory / path for path in python.interpreter.import_paths]
            import_paths += python.editable_roots.values()
            for path in map(Path.resolve, import_paths):
                if path.is_relative_to(directory):
                    yield Diagnostic(
                        f"{name} is forbidden, and is on the import path",
                        f"Python would import from {path}",
                        "remove it from PYTHONPATH, or uninstall its editable install",
                    )


def _reject_misspelled_directory(name: str, directory: Path) -> None:
    """A forbidden directory may be absent from this machine, unless its name is close to one that exists."""
    if directory.exists():
        return
    if match := find_close_match(directory.name, list_directory(directory.parent)):
        raise BadInput(Diagnostic(f"forbid: there is no directory {name}", hint=f"did you mean '{match}'?"))


def _find_pin_errors(worktree: Worktree, resolved_plan: ResolvedPlan) -> Iterator[Diagnostic]:
    plan = resolved_plan.plan
    for key, declared in plan.inputs.items():
        pins = []
        if declared.sha256:
            pins.append(("sha256", declared.sha256, compute_sha256(worktree.store, worktree.get_input_path(plan, key))))
        if declared.blake3:
            pins.append(("blake3", declared.blake3, resolved_plan.input_hashes[key]))
        for algorithm, expected_hash, actual_hash in pins:
            if actual_hash != expected_hash:
                yield Diagnostic(
                    f"inputs.{key} ({declared.path}) is not the pinned file",
                    f"its {algorithm} is {actual_hash}\nand the study pins {expected_hash}",
                    declared.hint or "restore the pinned file, or change the pin",
                )


def _find_config_audit_errors(worktree: Worktree, plan: Plan, secrets: PlanSecrets) -> Iterator[Diagnostic]:
    if plan.audit is None:
        return
    from ledger.runners.studyfile.config_sources import read_config_file

    try:
        source_config = read_config_file(worktree.study_directory / os.path.expanduser(plan.audit.source))
    except ValueError as error:
        raise BadInput(Diagnostic(f"audit: {error}")) from None
    yield from find_audit_errors(plan, plan.audit, secrets.redact_data(source_config))
