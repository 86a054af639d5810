"""Writes blocks of points to a run's Parquet file."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class PointBlock(NamedTuple):
    """Points grouped by metric. `counts[i]` consecutive points belong to `names[i]`, in the order of logging."""

    names: list[str]
    counts: NDArray[np.int64]
    steps: NDArray[np.int64]
    times: NDArray[np.int64]
    values: NDArray[np.float64]
    row_indices: NDArray[np.int64] | None = None
    """Each point's row in the file, if the file should not group them by metric."""


def open_parquet_writer(path: Path) -> Any:
    """Return a `pyarrow.parquet.ParquetWriter` for points."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    column_types = {
        "name": pa.dictionary(pa.int32(), pa.string()),
        "step": pa.int64(),
        "value": pa.float64(),
        "time": pa.timestamp("us"),
    }
    return ParquetWriter(
        path,
        pa.schema([pa.field(name, column_type, nullable=False) for name, column_type in column_types.items()]),
        compression="zstd",
        # At level 1, zstd does not find the repeated times when they are microseconds apart.
        compression_level={"name": 1, "step": 1, "value": 1, "time": 3},
        use_dictionary=["name"],
        # A call's time is repeated for each of its metrics. With plain encoding and one page, zstd stores it once.
        column_encoding={"step": "DELTA_BINARY_PACKED", "value": "BYTE_STREAM_SPLIT", "time": "PLAIN"},
        data_page_size=1 << 30,
        max_rows_per_page=1 << 30,
        write_batch_size=1 << 20,
        # Parquet's statistics ignore NaN, so a reader that filters by them would skip those points.
        write_statistics=False,
        store_schema=False,
    )


def write_block(writer: Any, block: PointBlock) -> None:
    """Write `block` as one row group, through a `writer` from `open_parquet_writer`."""
    import pyarrow as pa

    # `pa.array` would import pandas if it is installed.
    def wrap_buffers(data_type: Any, length: int, *buffers: Any) -> Any:
        return pa.Array.from_buffers(data_type, length, [None, *map(pa.py_buffer, buffers)])

    def create_column(data_type: Any, data: NDArray[Any]) -> Any:
        if block.row_indices is not None:
            reordered = np.empty_like(data)
            reordered[block.row_indices] = data
            data = reordered
        return wrap_buffers(data_type, len(data), data)

    encoded_names = [name.encode() for name in block.names]
    name_offsets = np.cumsum([0, *map(len, encoded_names)], dtype=np.int32)
    dictionary = wrap_buffers(pa.string(), len(encoded_names), name_offsets, b"".join(encoded_names))
    name_indices = np.repeat(np.arange(len(encoded_names), dtype=np.int32), block.counts)
    _, step_type, value_type, time_type = writer.schema.types
    columns = [
        pa.DictionaryArray.from_arrays(create_column(pa.int32(), name_indices), dictionary, safe=False),
        create_column(step_type, block.steps),
        create_column(value_type, block.values),
        create_column(time_type, block.times),
    ]
    writer.write_table(pa.Table.from_arrays(columns, schema=writer.schema))
