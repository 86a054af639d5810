"""The content of a run directory, in one representation for all formats."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ledger.formats.configs import require_config_mapping
from ledger.formats.documents import read_document
from ledger.formats.scalars import ScalarBlock


@dataclass
class ImportDiagnostics:
    """Messages for the run's start event. None may contain a host name, a user name or an absolute path."""

    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """What could not be read. Everything else is still imported."""


class MetricHistory(NamedTuple):
    """The points of one launch."""

    paths: list[Path]
    identity: str
    """Stays the same while the files grow. It is hashed into a stored launch key, so its spelling is fixed."""
    read_blocks: Callable[[ImportDiagnostics], Iterator[ScalarBlock]]
    start_time: int = 0
    """Microseconds since 1970, or 0 if unknown."""


@dataclass
class ImportedRun:
    """What a format's reader extracts from a run directory. Nothing in it is redacted yet."""

    name: str | None = None
    config: dict[str, Any] | None = None
    command: list[str] | None = None
    commit: str | None = None
    is_dirty: bool | None = None
    start_time: int = 0
    """Microseconds since 1970, or 0 if unknown."""
    histories: list[MetricHistory] = field(default_factory=list)
    """Oldest first."""
    original_documents: dict[str, Any] = field(default_factory=dict)
    """Documents to store with the run, by file name."""
    metadata_paths: list[Path] = field(default_factory=list)
    """The files that everything except `histories` was read from. Their hashes are part of the import's identity."""
    diagnostics: ImportDiagnostics = field(default_factory=ImportDiagnostics)

    def read_metadata_file(self, path: Path) -> dict[str, Any]:
        """Return the mapping in the YAML or JSON file at `path`, and add `path` to `metadata_paths`.

        Return an empty mapping if the file is missing or invalid. An invalid file adds an error to `diagnostics`.
        """
        if not path.is_file():
            return {}
        self.metadata_paths.append(path)
        try:
            return require_config_mapping(read_document(path))
        except ValueError as error:
            self.diagnostics.errors.append(f"cannot read {path.name}: {error}")
            return {}
