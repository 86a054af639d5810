"""Computes what sealing would add to a running or lost run, without writing to the store."""

from __future__ import annotations

from pathlib import Path

from ledger.store.events import Points
from ledger.store.files import ignore_missing_files
from ledger.store.layout import Store
from ledger.store.points import create_points_payload, summarize_live_points
from ledger.store.record import StreamRecord


def read_unsealed_points(store: Store, run: StreamRecord, parquet_path: Path | None = None) -> Points:
    """Return the current points of `run`, with an empty `parquet_hash`, and write them to `parquet_path` if given.

    Raise `FileNotFoundError` if the run was sealed meanwhile. The caller must then read the store again.
    """
    directory = store.get_live_directory(run.partition, run.id)
    with ignore_missing_files():
        summary = summarize_live_points(directory, parquet_path)
        directory.stat()  # Sealing removes the directory, and the summary may then be incomplete.
        return create_points_payload(store, summary, "")
    raise FileNotFoundError(directory)
