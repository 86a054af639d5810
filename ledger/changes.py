"""One difference between two snapshots, configs or plans."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple


class ChangeKind(StrEnum):
    """How the subject of a `Change` differs. The value is the word that users see."""

    ADDED = "added"
    REMOVED = "removed"
    DELETED = "deleted"
    MODIFIED = "modified"
    REORDERED = "reordered"
    REPLACED = "its study has a newer output"
    UNKNOWN = "cannot be compared"


class Change(NamedTuple):
    """A changed file, key or input. `str(change)` describes it for users."""

    subject: str
    kind: ChangeKind
    values: tuple[str, str] | None = None
    """The old and the new value as display text, for a modified key."""

    def __str__(self) -> str:
        if self.values is None:
            return f"{self.subject} ({self.kind})"
        old_value, new_value = self.values
        return f"{self.subject}: {old_value} → {new_value}"

    def format_without_values(self) -> str:
        """Return a description that is safe to share, since it contains no config value."""
        return str(self) if self.values is None else self.subject
