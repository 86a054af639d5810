"""Lists the imported files of scores. It does not import DuckDB, so that shell completion can use it."""

from __future__ import annotations

from ledger.store.events import ImportedScores
from ledger.store.layout import MAINTENANCE_PARTITION
from ledger.store.reader import StreamReader
from ledger.store.record import iter_openings


def list_imported_score_names(reader: StreamReader) -> list[str]:
    """Return the sorted names under which files of scores were imported."""
    streams = reader.read([MAINTENANCE_PARTITION])
    return sorted({scores.name for _, scores in iter_openings(streams, ImportedScores)})
