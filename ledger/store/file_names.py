"""The names of a store's immutable files, relative to its root. Exports and buckets use the same names."""

from __future__ import annotations

EVENTS_DIRECTORY = "events"
POINTS_DIRECTORY = "points"
BLOBS_DIRECTORY = "blobs"

_HASH = "[0-9a-f]{64}"
_ID = "[0-9a-f]{16}"

EVENTS_NAME_PATTERN = rf"{EVENTS_DIRECTORY}/([0-9a-z]{{1,32}})/({_ID})\.({_HASH})\.jsonl"
"""Its groups are the partition, the stream id and the file's hash."""
FILE_NAME_PATTERN = (
    rf"{EVENTS_NAME_PATTERN}|{POINTS_DIRECTORY}/{_ID}\.{_HASH}\.parquet|{BLOBS_DIRECTORY}/[0-9a-f]{{2}}/{_HASH}"
)


def format_partition_name(partition: str) -> str:
    """Return the name of the directory that contains the sealed streams of `partition`."""
    return f"{EVENTS_DIRECTORY}/{partition}"


def format_events_name(partition: str, stream_id: str, blake3: str) -> str:
    """Return the name of a sealed stream's file, whose hash is `blake3`."""
    return f"{EVENTS_DIRECTORY}/{partition}/{stream_id}.{blake3}.jsonl"


def format_points_name(stream_id: str, blake3: str) -> str:
    """Return the name of a run's Parquet file, whose hash is `blake3`."""
    return f"{POINTS_DIRECTORY}/{stream_id}.{blake3}.parquet"


def format_blob_name(blake3: str) -> str:
    """Return the name of the blob whose hash is `blake3`."""
    return f"{BLOBS_DIRECTORY}/{blake3[:2]}/{blake3}"


def is_events_name(name: str) -> bool:
    """Return whether `name` is under the directory of sealed streams."""
    return name.startswith(f"{EVENTS_DIRECTORY}/")
