"""Imports other programs' runs and scores, and attaches missing links to a run.

Each function imports its implementation when it is called, so that the others' dependencies are not loaded.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ledger.api.normalization import (
    StrPath,
    check_string_arguments,
    normalize_names,
    normalize_path,
    normalize_paths,
    require_integer,
)
from ledger.errors import BadInput, Diagnostic
from ledger.store.layout import Store

if TYPE_CHECKING:
    from ledger.importers.attach import AttachResult, LinkValue
    from ledger.importers.runs import RunImportResult
    from ledger.importers.scores import ScoreImportResult

_PATH_PREDICATES: dict[str, Callable[[Path], bool]] = {
    "file": os.path.isfile,
    "directory": os.path.isdir,
    "file or directory": os.path.exists,
}


def import_runs(paths: StrPath | Iterable[StrPath], *, store_checkpoints: bool = False) -> RunImportResult:
    """Import each run directory at or under `paths`, and return the runs and any errors.

    Importing again adds only what has changed. Checkpoints are hashed, and with `store_checkpoints` also copied into
    the store. An unreadable directory does not stop the others: check the result's `ok` and `errors`.

    Raise `BadInput` if none of `paths` has a run directory.
    """
    from ledger.importers.runs import import_run_directories

    search_paths = normalize_paths("paths", paths)
    if not search_paths:
        raise BadInput(Diagnostic("paths is empty", hint="name a run directory, or a parent of one"))
    return import_run_directories(Store.find(), search_paths, store_checkpoints=store_checkpoints)


@check_string_arguments
def import_scores(
    path: StrPath,
    *,
    name: str | None = None,
    condition_column: str | None = None,
    task_column: str | None = None,
    seed_column: str | None = None,
    lower_is_better: str | Iterable[str] = (),
) -> ScoreImportResult:
    """Import the CSV file at `path`, which has one row of scores per run, and return a summary of it.

    `name` is what tables call the scores, and defaults to the file's stem. Each `*_column` overrides the column names
    that are recognized by default. `lower_is_better` names the score columns in which a lower value is better.

    Raise `BadInput` if the file is missing, invalid or ambiguous, or if a study has `name`.
    """
    from ledger.importers.scores import import_score_file

    score_path = _require_readable_path("path", path, "file")
    columns_by_axis = {"condition": condition_column, "task": task_column, "seed": seed_column}
    return import_score_file(
        Store.find(),
        score_path,
        name or score_path.stem,
        axis_columns={axis: column for axis, column in columns_by_axis.items() if column},
        lower_is_better=normalize_names("lower_is_better", lower_is_better),
    )


@check_string_arguments
def attach_links(
    run: str,
    *,
    reason: str,
    config: StrPath | None = None,
    source: StrPath | None = None,
    base: StrPath | None = None,
    no_base: bool = False,
    seed: int | None = None,
    rollout: StrPath | None = None,
) -> AttachResult:
    """Supply links that are missing from the lineage of `run`, a name or an id, and return their descriptions.

    `config` is a YAML or JSON file, `source` a directory, `base` the checkpoint that the run started from, and
    `rollout` a record of its policy. `no_base` states that it started from scratch. `reason` says how you know.

    Raise `BadInput`, and record nothing, if the run is unknown or already has a link, or if an argument is invalid.
    """
    from ledger.importers.attach import record_attachments

    if no_base and base is not None:
        raise BadInput(Diagnostic("--base and --no-base contradict each other", hint="give one of them"))
    values: dict[str, LinkValue] = {}
    if config is not None:
        values["config"] = _require_readable_path("config", config, "file")
    if source is not None:
        values["source"] = _require_readable_path("source", source, "directory")
    if base is not None:
        values["base"] = _require_readable_path("base", base, "file or directory")
    elif no_base:
        values["base"] = None
    if seed is not None:
        values["seed"] = require_integer("seed", seed, 0, 2**63 - 1)
    if rollout is not None:
        values["rollout"] = _require_readable_path("rollout", rollout, "file")
    if not values:
        hint = "give --config, --source, --base, --no-base, --seed or --rollout"
        raise BadInput(Diagnostic("there is nothing to attach", hint=hint))
    return record_attachments(Store.find(), run, values, reason)


def _require_readable_path(parameter: str, value: StrPath, expected_kind: str) -> Path:
    """Return `value` as a `Path`. Raise `BadInput` unless it is readable and of `expected_kind`."""
    path = normalize_path(parameter, value)
    if not _PATH_PREDICATES[expected_kind](path):
        cause = f"it is not a {expected_kind}" if os.path.exists(path) else f"there is no such {expected_kind}"
    elif not os.access(path, os.R_OK):
        cause = "it is not readable"
    else:
        return path
    raise BadInput(Diagnostic(f"cannot read {parameter} '{path}'", cause))
