"""Parses a table that was saved as text, Markdown or LaTeX, and prepares it for comparison with the current one."""

from __future__ import annotations

import re

from ledger.query.rendering import OutputFormat
from ledger.tables.printing import format_grid
from ledger.tables.text_grid import TextGrid

# The group of each pattern is a row's cells.
_ROW_PATTERNS = {
    OutputFormat.LATEX: r"(?!\s*%)(.*)\\\\\s*",
    OutputFormat.MARKDOWN: r"\s*\|(.*)\|\s*",
    OutputFormat.TEXT: r"(\S.*)",
}
_CELL_SEPARATORS = {OutputFormat.LATEX: r"(?<!\\)&", OutputFormat.MARKDOWN: r"(?<!\\)\|", OutputFormat.TEXT: r"\s\s+"}
_MARKDOWN_RULE_PATTERN = r"[\s:|]*---[\s:|-]*"


def align_saved_grid(
    output_format: OutputFormat, text: str, grid: TextGrid, full_sample_suffix: str
) -> tuple[list[str], list[str]]:
    """Return the rows of the last table in `text` and the rows of `grid`, each as one line, for comparison.

    Both have only the saved table's columns, and neither has what an author may remove: `full_sample_suffix`, and
    the bold type of a best cell.
    """
    saved_rows = _parse_rows(output_format, text)
    header = _parse_rows(output_format, format_grid(output_format, grid._replace(rows=[])))[0]
    # Other tables may precede this one, so it is located by its header.
    header_indices = [index for index, row in enumerate(saved_rows) if _is_header(row, header, grid.label_column_count)]
    if header_indices:
        saved_header = saved_rows[header_indices[-1]]
        if saved_header != header:
            grid = grid.select_columns([header.index(heading) for heading in saved_header])
    expected_rows = _parse_rows(output_format, format_grid(output_format, grid))
    if header_indices:
        # A long LaTeX table repeats its header.
        header_count = expected_rows.count(expected_rows[0])
        saved_rows = saved_rows[header_indices[-header_count:][0] :]
    else:
        saved_rows = saved_rows[-len(expected_rows) :]
    best_positions = _find_bold_positions(expected_rows)
    return (
        _normalize_rows(saved_rows, best_positions, full_sample_suffix),
        _normalize_rows(expected_rows, best_positions, full_sample_suffix),
    )


def _parse_rows(output_format: OutputFormat, text: str) -> list[list[str]]:
    """Return the cells of each line of `text` that can be a table's row, with their whitespace collapsed."""
    rows = []
    for line in text.split("\n"):
        match = re.fullmatch(_ROW_PATTERNS[output_format], line)
        if match is None or re.fullmatch(_MARKDOWN_RULE_PATTERN, match[1]):
            continue
        cells = re.split(_CELL_SEPARATORS[output_format], match[1].strip())
        rows.append([" ".join(cell.split()) for cell in cells])
    return rows


def _is_header(row: list[str], header: list[str], label_column_count: int) -> bool:
    """Return whether `row` is `header`, possibly with columns removed or reordered."""
    return row == header or (len(row) > label_column_count and row[0] == header[0] and set(row) <= set(header))


def _find_bold_positions(rows: list[list[str]]) -> set[tuple[int, int]]:
    positions: set[tuple[int, int]] = set()
    for row_index, row in enumerate(rows):
        positions.update((row_index, index) for index, cell in enumerate(row) if _remove_bold(cell) != cell)
    return positions


def _normalize_rows(rows: list[list[str]], best_positions: set[tuple[int, int]], full_sample_suffix: str) -> list[str]:
    lines = []
    for row_index, row in enumerate(rows):
        cells = []
        for column_index, cell in enumerate(row):
            # Bold type on any other cell stays, so that it counts as a difference.
            text = _remove_bold(cell) if (row_index, column_index) in best_positions else cell
            cells.append(text.removesuffix(full_sample_suffix))
        lines.append(" | ".join(cells))
    return lines


def _remove_bold(cell: str) -> str:
    match = re.fullmatch(r"\\textbf\{(.+)\}|\*\*(.+)\*\*", cell)
    return cell if match is None else match[1] or match[2]
