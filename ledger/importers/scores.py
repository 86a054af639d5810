"""Imports a file of scores. Its tables always say that they are imported."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ledger.errors import BadInput, Diagnostic, join_truncated, logger, suggest_choice
from ledger.formats.score_file import ScoreFile, read_score_file
from ledger.store.events import ImportedScores
from ledger.store.files import hash_file
from ledger.store.layout import MAINTENANCE_PARTITION, Store
from ledger.store.reader import StreamReader
from ledger.store.record import iter_openings
from ledger.store.stream import record_event
from ledger.study.freezes import find_study_partition, read_freezes


class ScoreImportResult(NamedTuple):
    """The result of importing a score file."""

    name: str
    """The name by which tables and reports refer to the scores."""
    is_new: bool
    """False if identical scores were already the current import of `name`."""
    replaces_earlier_import: bool
    run_count: int
    conditions: list[str]
    tasks: list[str]
    metrics: list[str]
    ignored_columns: list[str]
    """The columns that contain no numbers."""


def import_score_file(
    store: Store, path: Path, name: str, axis_columns: Mapping[str, str], lower_is_better: Collection[str]
) -> ScoreImportResult:
    """Record the scores in `path` under `name`, superseding any earlier import of that name, and return the result.

    Raise `BadInput` if the file is invalid, a study has `name`, or `lower_is_better` has an unknown metric.
    """
    scores = read_score_file(path, axis_columns)
    name = store.redactor.redact_text(name)
    reader = StreamReader(store)
    if find_study_partition(read_freezes(reader), name, None):
        cause = "imported scores are never part of a study's tables"
        raise BadInput(Diagnostic(f"there is a study called '{name}'", cause, "give them another --name"))
    for metric in lower_is_better:
        if metric not in scores.metrics:
            raise BadInput(Diagnostic(f"{path} has no score column '{metric}'", suggest_choice(metric, scores.metrics)))

    document = _build_scores_document(store, scores, lower_is_better)
    store.create()
    scores_blob = store.blobs.put_json(document)
    openings = iter_openings(reader.read([MAINTENANCE_PARTITION]), ImportedScores)
    earlier_imports = {stream.id: opening for stream, opening in openings if opening.name == name}
    is_new = _list_current_blobs(earlier_imports) != [scores_blob]
    if is_new:
        payload = ImportedScores(
            name=name,
            file_name=store.redactor.redact_text(path.name),
            blake3=hash_file(path),
            supersedes=sorted(earlier_imports),
            blobs={"scores": scores_blob},
        )
        record_event(store, MAINTENANCE_PARTITION, payload)

    result = ScoreImportResult(
        name=name,
        is_new=is_new,
        replaces_earlier_import=is_new and bool(earlier_imports),
        run_count=len(document["tasks"]),
        conditions=list(dict.fromkeys(document["conditions"])),
        tasks=list(dict.fromkeys(document["tasks"])),
        metrics=list(scores.metrics),
        ignored_columns=scores.ignored_columns,
    )
    _log_result(result)
    return result


def _build_scores_document(store: Store, scores: ScoreFile, lower_is_better: Collection[str]) -> dict[str, Any]:
    """Return the content of the `scores` blob. Its hash identifies the import, so its keys and order are fixed."""
    redact_text = cache(store.redactor.redact_text)
    document: dict[str, Any] = {f"{axis}s": list(map(redact_text, values)) for axis, values in scores.axes.items()}
    document["metrics"] = [
        {"name": redact_text(metric), "better": "lower" if metric in lower_is_better else "higher", "values": values}
        for metric, values in scores.metrics.items()
    ]
    return document


def _list_current_blobs(imports_by_id: Mapping[str, ImportedScores]) -> list[str]:
    """Return the `scores` blob of each import that no other supersedes."""
    superseded_ids = set()
    for payload in imports_by_id.values():
        superseded_ids.update(payload.supersedes)
    return [payload.blobs["scores"] for stream_id, payload in imports_by_id.items() if stream_id not in superseded_ids]


def _log_result(result: ScoreImportResult) -> None:
    if not result.is_new:
        logger.info(f"{result.name}: already imported")
        return
    logger.info(
        f"{result.name}: {result.run_count:,} runs of {len(result.conditions)} conditions "
        f"on {len(result.tasks)} tasks, with {join_truncated(result.metrics)}"
    )
    if result.ignored_columns:
        logger.info(f"  note: these columns have no numbers, and are ignored: {join_truncated(result.ignored_columns)}")
    if result.replaces_earlier_import:
        logger.info("  note: it replaces an earlier import of that name, as its tables will say")
    logger.info(f"next: ledger table {result.name}")
