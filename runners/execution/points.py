"""Reads a run's individual points, for the rules that need more than its summary."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ledger.errors import Damaged, Diagnostic
from ledger.store.events import Points
from ledger.store.files import hash_file
from ledger.store.layout import Store
from ledger.store.points import summarize_live_points
from ledger.store.record import StreamRecord
from ledger.store.stream import StreamWriter
from ledger.store.summary import PointSummary

type Point = tuple[str, int, float, int]
"""A metric's name, a step, a value, and a time in microseconds. It is a plain tuple, since a run has millions."""


def read_sealed_points(store: Store, run: StreamRecord, names: Collection[str]) -> Iterator[Point]:
    """Yield the points that the sealed `run` has for `names`. Raise `Damaged` if its file is missing or modified."""
    for points in run.get_payloads(Points):
        parquet_path = store.get_points_path(run.id, points.parquet_hash)
        if not parquet_path.exists() or hash_file(parquet_path) != points.parquet_hash:
            message = f"the points file of run {run.id[:8]} is missing or has changed"
            raise Damaged(Diagnostic(message, hint="ledger verify"))
        yield from read_parquet_points(parquet_path, names)


@contextmanager
def open_live_points(stream: StreamWriter) -> Iterator[tuple[PointSummary, Path]]:
    """Yield the summary of the points in `stream` so far, and a temporary Parquet file that exists if there are any."""
    parquet_path = stream.store.generate_temporary_path()
    try:
        yield summarize_live_points(stream.directory, parquet_path), parquet_path
    finally:
        parquet_path.unlink(missing_ok=True)


def read_parquet_points(parquet_path: Path, names: Collection[str]) -> Iterator[Point]:
    """Yield the points of the metrics `names`. Those of one metric are in the order in which they were logged."""
    import pyarrow
    from pyarrow.compute import is_in
    from pyarrow.parquet import ParquetFile

    selected_names = pyarrow.array(list(names), pyarrow.string())
    for batch in ParquetFile(parquet_path).iter_batches():
        rows = batch.filter(is_in(batch["name"].cast("string"), selected_names))
        columns = (rows["name"], rows["step"], rows["value"], rows["time"].cast("int64"))
        yield from zip(*(column.to_pylist() for column in columns), strict=True)
