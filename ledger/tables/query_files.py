"""Reads a user's `.sql` table. It does not import DuckDB, because a launch decision uses it."""

from __future__ import annotations

from pathlib import Path

MAX_QUERY_BYTES = 64 << 10


def read_query_file(path: Path) -> str:
    """Return the query in the file at `path`, with normalized line endings, so that they never change a study.

    Raise `ValueError` if the file is missing, empty, too large or not UTF-8.
    """
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    if path.stat().st_size > MAX_QUERY_BYTES:
        raise ValueError(f"{path} is over {MAX_QUERY_BYTES >> 10} KiB")
    try:
        query = path.read_text("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    if not query:
        raise ValueError(f"{path} is empty")
    return query
