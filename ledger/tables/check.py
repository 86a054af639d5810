"""`ledger table --check`: compares the tables saved in a file, which may be a whole paper, with the current ones."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from difflib import unified_diff
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ledger.errors import BadInput, Diagnostic
from ledger.query.rendering import OutputFormat
from ledger.study.table_plan import MAX_RESAMPLES
from ledger.tables.fetch import JsonRow, PaperTable, TableOptions
from ledger.tables.kinds import Layout
from ledger.tables.layout import build_text_grids, format_full_sample_suffix
from ledger.tables.printing import format_note, format_tables
from ledger.tables.saved_grids import align_saved_grid
from ledger.tables.saved_records import normalize_value, parse_records
from ledger.tables.sources import TableSource
from ledger.tables.state import STATE_PATTERN
from ledger.tables.text_grid import DISCLOSURE_PREFIX, IMPROVEMENT_GRID_NAME, STATE_LINE_PREFIX

MAX_FILE_BYTES = 64 << 20

_STATE_LINE = re.compile(
    rf"{STATE_LINE_PREFIX}(?P<state>{STATE_PATTERN}) of (?P<study>[\w.~%-]*)/(?P<table>[\w.~%-]*)/(?P<grid>[a-z]+)"
    r"(?:/(?P<resamples>\d{1,7})/(?P<seed>\d{1,19}))?"
)
# A state line is a comment in LaTeX, and code in Markdown.
_FORMATS_BY_MARKER = {"%": OutputFormat.LATEX, "`": OutputFormat.MARKDOWN}
_LAYOUTS_BY_GRID_NAME: dict[str, Layout | None] = {IMPROVEMENT_GRID_NAME: Layout.AGGREGATES, Layout.QUERY: None}
# In JSON and CSV, each of these fields occurs in only one layout.
_LAYOUTS_BY_FIELD = {"bootstrap_seed": Layout.AGGREGATES, "source_hash": Layout.TRACE, "seed_succeeded": Layout.SEEDS}
# These say where the numbers came from, and may change while the numbers stay the same.
_PROVENANCE_FIELDS = ("version", "ledger_state", "disclosures", "seeds", "run_id")
_MAX_REPORTED_DIFFERENCES = 20


class TableComparison(NamedTuple):
    """How one saved table differs from the current one."""

    table: str
    ledger_state: str
    """The state that the table was saved at."""
    differences: list[str]
    """Diff lines: `-` precedes a saved row, and `+` a current one."""
    missing_disclosures: list[str]
    """The current disclosures that the saved table does not contain."""
    missing_deviations: list[str]
    """Those of `missing_disclosures` that are deviations. Only these fail the check."""

    @property
    def ok(self) -> bool:
        """Whether the saved table has the current numbers, and states every deviation."""
        return not self.differences and not self.missing_deviations


class TableCheckResult(NamedTuple):
    """The comparison of each table of `study` that is saved in the file at `path`."""

    study: str
    path: Path
    tables: list[TableComparison]

    @property
    def ok(self) -> bool:
        """Whether every saved table matches."""
        return all(comparison.ok for comparison in self.tables)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """An error for each table that does not match."""
        return [self._describe_mismatch(comparison) for comparison in self.tables if not comparison.ok]

    def _describe_mismatch(self, comparison: TableComparison) -> Diagnostic:
        lines = comparison.differences[:_MAX_REPORTED_DIFFERENCES]
        lines += [f"it is missing the {deviation}" for deviation in comparison.missing_deviations]
        command = f"ledger table {self.study} {comparison.table} --at {comparison.ledger_state}"
        return Diagnostic(
            f"table {comparison.table} in {self.path} (-) does not match the ledger (+)",
            "\n".join(lines),
            f"print it again; to see it as it was: {command}",
        )


def check_saved_tables(
    path: Path, source: TableSource, table_name: str | None, options: TableOptions
) -> TableCheckResult:
    """Compare the copies of `table_name`, or else of all tables of `source`, in the file at `path` with the ledger.

    Raise `BadInput` if the file is too large or contains no such table.
    """
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInput(Diagnostic(f"cannot check {path}", f"it is over {MAX_FILE_BYTES >> 20} MiB"))
    text = path.read_text("utf-8-sig", "replace")
    compare_tables = _compare_grids if _STATE_LINE.search(text) else _compare_records
    comparisons = list(compare_tables(text, source, table_name, options))
    if not comparisons:
        expected = f"table {table_name}" if table_name else "table"
        cause = "a table is identified by its `Ledger state` line or, in JSON and CSV, its `ledger_state`"
        hint = "print it again, and keep that line"
        raise BadInput(Diagnostic(f"{path} contains no {expected} of {source.name}", cause, hint))
    return TableCheckResult(source.name, path, comparisons)


def _compare_grids(
    text: str, source: TableSource, table_name: str | None, options: TableOptions
) -> Iterator[TableComparison]:
    """Compare each text, Markdown or LaTeX table. It lies between its state line and the previous one."""
    section_start = 0
    for state_line in _STATE_LINE.finditer(text):
        section = text[section_start : state_line.start()]
        section_start = state_line.end()
        if unquote(state_line["study"]) == source.name and table_name in (None, unquote(state_line["table"])):
            yield _compare_grid(section, state_line, source, options)


def _compare_grid(
    section: str, state_line: re.Match[str], source: TableSource, options: TableOptions
) -> TableComparison:
    output_format = _FORMATS_BY_MARKER.get(section.rstrip(" ")[-1:], OutputFormat.TEXT)
    grid_name = state_line["grid"]
    options = options._replace(layout=_LAYOUTS_BY_GRID_NAME.get(grid_name, grid_name))
    options = _apply_saved_bootstrap(options, state_line["resamples"] or "", state_line["seed"] or "")
    table = source.fetch_tables(unquote(state_line["table"]), options)[0]

    grids = build_text_grids(table)
    grid_index = 1 if grid_name == IMPROVEMENT_GRID_NAME else 0
    if grid_index < len(grids):
        suffix = format_full_sample_suffix(table)
        differences = _list_differences(*align_saved_grid(output_format, section, grids[grid_index], suffix))
    else:
        differences = _list_differences([], ["(no such table now)"])

    # An editor may have wrapped a note's line.
    unwrapped_section = _collapse_whitespace(section)
    missing_disclosures = [
        disclosure
        for disclosure in table.disclosures
        if _collapse_whitespace(format_note(output_format, DISCLOSURE_PREFIX + disclosure)) not in unwrapped_section
    ]
    return _create_comparison(table, state_line["state"], differences, missing_disclosures)


def _compare_records(
    text: str, source: TableSource, table_name: str | None, options: TableOptions
) -> Iterator[TableComparison]:
    """Compare each table of a JSON or CSV file."""
    output_format = OutputFormat.JSON if text.lstrip().startswith("[") else OutputFormat.CSV
    records_by_table = defaultdict(list)
    for record in parse_records(output_format, text):
        is_other_study = output_format == OutputFormat.JSON and record.get("study", source.name) != source.name
        if not is_other_study:
            records_by_table[str(record["table"])].append(record)
    for name, records in records_by_table.items():
        if table_name in (None, name):
            table = source.fetch_tables(name, _infer_options(records, options))[0]
            yield _compare_table_records(output_format, records, table)


def _compare_table_records(
    output_format: OutputFormat, saved_records: list[JsonRow], table: PaperTable
) -> TableComparison:
    saved_fields = set(chain.from_iterable(saved_records))
    current_records = []
    for record in parse_records(output_format, format_tables(output_format, [table])):
        current_records.append({field: value for field, value in record.items() if field in saved_fields})
    differences = _list_differences(_flatten_records(saved_records), _flatten_records(current_records))

    saved_disclosures = "".join(map(_join_disclosures, saved_records))
    missing_disclosures = [disclosure for disclosure in table.disclosures if disclosure not in saved_disclosures]
    return _create_comparison(table, str(saved_records[0]["ledger_state"]), differences, missing_disclosures)


def _infer_options(records: list[JsonRow], options: TableOptions) -> TableOptions:
    """Return `options` with the layout and the bootstrap settings that `records` were saved with."""
    non_empty_fields: set[str] = set()
    for record in records:
        non_empty_fields.update(field for field, value in record.items() if value != "")
    layout = next((layout for field, layout in _LAYOUTS_BY_FIELD.items() if field in non_empty_fields), Layout.MEAN)
    resamples = str(normalize_value(records[0].get("resamples", "")))
    seed = str(normalize_value(records[0].get("bootstrap_seed", "")))
    return _apply_saved_bootstrap(options._replace(layout=layout), resamples, seed)


def _apply_saved_bootstrap(options: TableOptions, resamples: str, seed: str) -> TableOptions:
    """Return `options` with the saved `resamples` and `seed`, unless one of them is missing or invalid."""
    if resamples.isdecimal() and seed.isdecimal() and 1 <= int(resamples) <= MAX_RESAMPLES:
        return options._replace(resamples=int(resamples), seed=int(seed))
    return options


def _flatten_records(records: list[JsonRow]) -> list[str]:
    """Return one line for each compared field of `records`."""
    lines = []
    for record in records:
        row_label = " ".join(str(record[field]) for field in ("table", "condition", "task") if record.get(field))
        for field, value in sorted(record.items()):
            # A CSV file of several tables has the columns of all of them, so an empty field is an absent one.
            if field not in _PROVENANCE_FIELDS and value != "":
                lines.append(f"{row_label}: {field} = {json.dumps(normalize_value(value), sort_keys=True)}")
    return lines


def _join_disclosures(record: JsonRow) -> str:
    """Return the disclosures of `record` as one text. They are a list in JSON, and already joined in CSV."""
    disclosures = record.get("disclosures")
    return "".join(map(str, disclosures)) if isinstance(disclosures, list) else str(disclosures)


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _list_differences(saved_lines: list[str], current_lines: list[str]) -> list[str]:
    diff_lines = [line for line in unified_diff(saved_lines, current_lines, n=0) if line.startswith(("+", "-"))]
    return diff_lines[2:]  # The first two are the `---` and `+++` headers.


def _create_comparison(
    table: PaperTable, ledger_state: str, differences: list[str], missing_disclosures: list[str]
) -> TableComparison:
    missing_deviations = [disclosure for disclosure in missing_disclosures if disclosure in table.deviations]
    return TableComparison(table.name, ledger_state, differences, missing_disclosures, missing_deviations)
