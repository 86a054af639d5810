"""Reads the metrics in a JSON report. Nested keys are joined with `/`, and a list is a series."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ledger.errors import describe_lookalike_character
from ledger.store.point_writer import MAX_NESTING

MAX_REPORT_BYTES = 64 << 20
NESTING_ERROR = f"it nests deeper than {MAX_NESTING} levels"

type ReportBatch = tuple[dict[str, Any], int]
"""Values by metric name, and their step."""


class _ObjectPairs(list[tuple[str, Any]]):
    """A JSON object as key-value pairs, so that a duplicate key yields two values and not only the second."""


def read_json_report(path: Path) -> list[ReportBatch]:
    """Return the values in the report at `path`. A value's step is its index in the outermost list, or else 0.

    Raise `ValueError` if the file is invalid or too large.
    """
    if path.stat().st_size > MAX_REPORT_BYTES:
        raise ValueError(f"it is over {MAX_REPORT_BYTES >> 20} MiB; use run.log for that many values")
    document = load_json(path.read_bytes(), object_pairs_hook=_ObjectPairs)
    batches: list[ReportBatch] = []
    batch_values: dict[str, Any] = {}
    batch_step = None
    for name, step, value in _iter_leaves(document, name=None, step=None, depth=0):
        if step != batch_step or name in batch_values:
            batch_values = {}
            batch_step = step
            batches.append((batch_values, step))
        batch_values[name] = value
    return batches


def load_json(content: bytes, **options: Any) -> Any:
    """Return `json.loads(content, **options)`. Raise `ValueError`, with a message for users, if that fails."""
    try:
        return json.loads(content, **options)
    except RecursionError:
        raise ValueError(NESTING_ERROR) from None
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise ValueError("it is not JSON: it is empty") from None
        raise ValueError(f"it is not JSON: {error}{describe_lookalike_character(error.doc, error.lineno)}") from None
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None


def _iter_leaves(value: Any, name: str | None, step: int | None, depth: int) -> Iterator[tuple[str, int, Any]]:
    """Yield the name, step and value of each scalar in `value`. `step` is None outside any list."""
    if depth > MAX_NESTING:
        raise ValueError(NESTING_ERROR)
    if isinstance(value, _ObjectPairs):
        for key, item in value:
            yield from _iter_leaves(item, key if name is None else f"{name}/{key}", step, depth + 1)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _iter_leaves(item, name, index if step is None else step, depth + 1)
    elif name is None:
        raise ValueError('its values have no names; write an object, such as {"error": 0.1}')
    else:
        yield name, step or 0, value
