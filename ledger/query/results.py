"""Reads each metric's last value from the runs' summaries, for callers that cannot wait for DuckDB to load."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from ledger.store.layout import Store
from ledger.store.reader import StreamReader
from ledger.store.record import StreamRecord


def read_last_values(store: Store) -> list[dict[str, Any]]:
    """Return the rows of `read_run_last_values` for every run in `store` that is not superseded."""
    reader = StreamReader(store)
    while True:
        streams = reader.read()
        reader.warn_about_corruption()
        superseded_ids = {stream.superseded_run_id for stream in streams}
        rows = []
        # If a run was sealed after it was read, read the store again.
        with suppress(FileNotFoundError):
            for stream in streams:
                if stream.id not in superseded_ids:
                    rows += read_run_last_values(store, stream)
            return rows


def read_run_last_values(store: Store, stream: StreamRecord) -> list[dict[str, Any]]:
    """Return the `run_id`, `name`, `step` and `value` of each metric's last point. The value of a text is None.

    Raise `FileNotFoundError` if `stream` was sealed after it was read.
    """
    if stream.is_sealed:
        last_values = stream.iter_last_values()
    else:
        from ledger.query.unsealed import read_unsealed_points

        summary = read_unsealed_points(store, stream).summary
        last_values = zip(summary.name, summary.step, map(float, summary.last), summary.text_hash, strict=True)
    return [
        {"run_id": stream.id, "name": name, "step": step, "value": None if text_hash and math.isnan(value) else value}
        for name, step, value, text_hash in last_values
    ]
