"""Summarizes a live run's points, and creates its `points` event."""

from __future__ import annotations

from pathlib import Path

from ledger.store.events import Points, SummaryColumns, encode_number
from ledger.store.layout import Store
from ledger.store.summary import PointSummary


def summarize_live_points(directory: Path, parquet_path: Path | None = None) -> PointSummary:
    """Return the summary of the point journals in a live run's `directory`.

    If there are any points, also write them to `parquet_path`, if given.
    """
    journal_paths = sorted(path for path in directory.iterdir() if path.suffix == ".points")
    if not journal_paths:
        return PointSummary({}, [], [])
    from ledger.store.point_reader import summarize_journals

    return summarize_journals(journal_paths, parquet_path)


def create_points_payload(store: Store, summary: PointSummary, parquet_hash: str) -> Points:
    """Return the `points` event for `summary`, and add its texts to the store's batch of blobs."""
    metrics = summary.metrics.values()
    columns = SummaryColumns(
        name=list(summary.metrics),
        step=[metric.step for metric in metrics],
        count=[metric.point_count for metric in metrics],
        text_hash=[metric.text_hash for metric in metrics],
        last=[encode_number(metric.last) for metric in metrics],
        mean=[encode_number(metric.mean) for metric in metrics],
        min=[encode_number(metric.min) for metric in metrics],
        max=[encode_number(metric.max) for metric in metrics],
    )
    blobs = {"texts": store.blobs.put_json(summary.texts)} if summary.texts else {}
    return Points(parquet_hash=parquet_hash, summary=columns, blobs=blobs)
