"""A table as plain-text cells and notes, which the text, Markdown, LaTeX and HTML outputs share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from ledger.store.kinds import RunStatus
from ledger.study.table_plan import TableKind
from ledger.tables.fetch import PaperTable
from ledger.tables.kinds import Layout

# `ledger table --check` parses these three texts in saved tables, so their spelling is data.
DISCLOSURE_PREFIX = "Disclosed: "
STATE_LINE_PREFIX = "Ledger state "
IMPROVEMENT_GRID_NAME = "improvement"

_MAX_LISTED_FAILURES = 10


class TextGrid(NamedTuple):
    """The title, cells and notes of one printed table."""

    title: str
    header: list[str]
    rows: list[list[str]]
    """Unescaped text. A `BestCell` is printed in bold."""
    label_column_count: int
    """The number of leading columns that identify a row."""
    notes: list[str]
    state_line: str
    """Identifies the ledger state and the table for `ledger table --check`."""

    def select_columns(self, indices: Sequence[int]) -> TextGrid:
        """Return a copy that has only the columns at `indices`, in that order."""

        def select_cells(cells: list[str]) -> list[str]:
            return [cells[index] for index in indices]

        return self._replace(header=select_cells(self.header), rows=[select_cells(row) for row in self.rows])


def create_text_grid(
    table: PaperTable,
    header: list[str],
    rows: list[list[str]],
    *,
    label_column_count: int,
    notes: Sequence[str] = (),
    grid_name: str | None = None,
) -> TextGrid:
    """Return a grid of `table` whose `notes` are followed by its failures and disclosures.

    `grid_name` identifies the grid in the state line, and defaults to the table's layout.
    """
    title = f"{table.study}, version {table.version}: {table.name}"
    if table.kind != TableKind.MAIN:
        title += f" ({table.kind})"
    segments = [table.study, table.name, grid_name or table.layout]
    if table.layout == Layout.AGGREGATES:
        segments += [str(table.options.resamples), str(table.options.seed)]
    table_path = "/".join(quote(segment, safe="") for segment in segments)
    return TextGrid(
        title=title,
        header=header,
        rows=rows,
        label_column_count=label_column_count,
        notes=[*notes, *_list_failures(table), *format_disclosure_notes(table)],
        state_line=f"{STATE_LINE_PREFIX}{table.ledger_state} of {table_path}",
    )


def format_disclosure_notes(table: PaperTable) -> list[str]:
    """Return the note that is printed for each disclosure of `table`."""
    return [DISCLOSURE_PREFIX + disclosure for disclosure in table.disclosures]


def _list_failures(table: PaperTable) -> list[str]:
    failures = []
    for row in table.rows:
        failed_seeds = [seed for seed in row["seeds"] if seed["status"] == RunStatus.FAILED]
        failures += [f"{seed['label']} failed: {seed['reason']}" for seed in failed_seeds]
    if len(failures) > _MAX_LISTED_FAILURES:
        failures[_MAX_LISTED_FAILURES:] = [f"{len(failures) - _MAX_LISTED_FAILURES} more cells failed"]
    return failures
