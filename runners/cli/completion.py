"""Tab completion from a study file, which need not be frozen. Its `config_from` command is never run."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ledger.cli.completion import Candidate, Completer, FirstArgument, create_completer

if TYPE_CHECKING:
    from ledger.runners.studyfile.toml_reader import Section


def create_step_completer(*kinds: str) -> Completer:
    """Return a completer for the names of the study's steps that have one of `kinds`."""

    def iter_steps(study_path: FirstArgument) -> Iterator[Candidate]:
        root = _read_study_file(study_path)
        for kind in kinds:
            yield from ((name, kind) for name in root.get_section(f"{kind}s").values)

    return create_completer(iter_steps)


def _iter_study_paths(_: FirstArgument) -> Iterator[Candidate]:
    """Yield the studies in or below the working directory that git does not ignore."""
    import subprocess

    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*study.toml"]
    output = subprocess.run(command, capture_output=True).stdout
    for path in sorted(os.fsdecode(output).split("\0")):
        if os.path.isfile(path):
            yield path.removesuffix("/study.toml")


def _read_study_file(study_path: FirstArgument) -> Section:
    from ledger.runners.studyfile.toml_reader import Document, resolve_study_path

    file_path = resolve_study_path(os.path.expanduser(study_path or "."))
    return Document(Path(file_path), file_path).root


def _list_conditions(study_path: FirstArgument) -> list[str]:
    from ledger.runners.studyfile.config_file import read_conditions

    return list(read_conditions(_read_study_file(study_path)))


def _list_tasks(study_path: FirstArgument) -> list[str]:
    from ledger.runners.studyfile.study_file import read_tasks

    return list(read_tasks(_read_study_file(study_path)))


def _list_seeds(study_path: FirstArgument) -> list[str]:
    return [str(seed) for seed in _read_study_file(study_path).get_list("seeds", int)]


STUDY_FILES = create_completer(_iter_study_paths, include_files=True)
CONDITIONS = create_completer(_list_conditions)
TASKS = create_completer(_list_tasks)
SEEDS = create_completer(_list_seeds)
