"""Builds the report as one HTML file.

User-supplied text is in it only as compressed data, which the page inserts as text and never as markup.
"""

from __future__ import annotations

import base64
import gzip
import hashlib
from collections.abc import Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ledger.errors import BadInput, Diagnostic
from ledger.plots.captions import CAPTIONS
from ledger.plots.chart import CHART_CONFIG, COLORS, build_panel_spec, import_vl_convert
from ledger.plots.curve_groups import CurveGroup, RunRow, group_individual_runs, group_stage_cells
from ledger.plots.marks import MAX_MARKS
from ledger.plots.studies import read_stage_cells, resolve_study_names
from ledger.query.database import Database
from ledger.query.rendering import format_strict_json
from ledger.store.layout import EXPLORATORY_PARTITION, Store
from ledger.store.reader import StreamReader
from ledger.study.history import History
from ledger.tables.names import list_imported_score_names
from ledger.ui.masking import IdentityMask
from ledger.ui.report_curves import PackedCurves, pack_curves
from ledger.ui.report_runs import RunCollector
from ledger.ui.report_study import ReportStudy, describe_study
from ledger.ui.report_tables import describe_imported_tables
from ledger.ui.source_diffs import SourceDiffCollector

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_SCRIPT_NAMES = ("elements.js", "curves.js", "details.js", "study.js", "main.js")


def build_report(store: Store, names: Sequence[str], metric_patterns: Sequence[str], *, anonymous: bool) -> bytes:
    """Return the HTML report of the studies and imported scores in `names`, or without any, of the whole ledger.

    Raise `BadInput` if a name or a pattern is unknown, if there is nothing to report, or without the `plot` extra.
    """
    vl_convert = import_vl_convert()
    study_names, score_names = _resolve_names(store, names)
    # A report of one study reads no other partition.
    partition = History(store, study_names[0], None).partition if names and len(study_names) == 1 else None
    with (
        Database(store, partition=partition) as database,
        closing(SourceDiffCollector(store, include_lines=not anonymous)) as diffs,
    ):
        database.load_views(["cells", "summaries", "raw_points"])
        builder = _ReportDataBuilder(database, diffs, anonymous=anonymous)
        for name in study_names:
            builder.add_study(name)
        for name in score_names:
            builder.add_imported_scores(name)
        if not names:
            builder.add_runs_outside_studies()
        if not builder.studies:
            raise BadInput(Diagnostic("there is nothing to report", f"{store.path} has no run", "runner launch STUDY"))
        curves = pack_curves(database, builder.curve_groups, metric_patterns)
    return _render_html(builder.build_data(curves), curves.value_bytes, vl_convert.javascript_bundle())


def _resolve_names(store: Store, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the study names and the score names that `names` selects. A study takes precedence over scores."""
    all_study_names = resolve_study_names(store)
    all_score_names = list(list_imported_score_names(StreamReader(store)))
    if not names:
        return all_study_names, all_score_names
    score_names = [name for name in all_score_names if name in names and name not in all_study_names]
    other_names = [name for name in names if name not in score_names]
    study_names = resolve_study_names(store, other_names) if other_names else []
    return study_names, score_names


class _ReportDataBuilder:
    """Collects the pages of a report, with their runs and curve groups."""

    def __init__(self, database: Database, diffs: SourceDiffCollector, *, anonymous: bool) -> None:
        self.studies: list[ReportStudy] = []
        self.curve_groups: list[CurveGroup] = []
        self._database = database
        self._store = database.store
        self._diffs = diffs
        self._anonymous = anonymous
        self._runs = RunCollector(self._store, diffs, anonymous=anonymous)

    def add_study(self, name: str) -> None:
        """Add the page of the study `name`, with all of its runs, newest first."""
        history = History(self._store, name, None)
        study = describe_study(self._database, history, self._diffs)
        runs = [stream for stream in history.streams.values() if stream.is_run]
        runs.sort(key=lambda run: run.start_time, reverse=True)
        for run in runs:
            self._runs.add_run(run, history)
        groups = group_stage_cells(self._database, read_stage_cells(self._database, history))
        self._add_page(study, [run.id for run in runs], groups)

    def add_imported_scores(self, name: str) -> None:
        """Add the page of the imported scores `name`, which has only tables."""
        tables = describe_imported_tables(self._store, name)
        self._add_page(ReportStudy(name=name, is_imported=True, tables=tables, table_errors=[]), run_ids=[], groups=[])

    def add_runs_outside_studies(self) -> None:
        """Add a page with the exploratory and imported runs, newest first, if there are any."""
        query = """
            select run_id, name, status from attempts
            where study is null and status != 'superseded' order by started desc"""
        rows = [RunRow(*row) for row in self._database.query_rows(query).rows]
        if not rows:
            return
        streams_by_id = {stream.id: stream for stream in StreamReader(self._store).read([EXPLORATORY_PARTITION])}
        for row in rows:
            self._runs.add_run(streams_by_id[row.run_id])
        group = group_individual_runs(self._database, rows)
        self._add_page(ReportStudy(name=None), [row.run_id for row in rows], [group])

    def build_data(self, curves: PackedCurves) -> dict[str, Any]:
        """Return the object that the page's scripts know as `report`, with identities masked."""
        mask = IdentityMask(self._store, self._runs.environments_by_blob.values())
        for study in self.studies:
            _mask_free_text(study, mask)
        # Unless the report is anonymous, the names in a study are not masked, even if a host has the same name.
        study_data = {"studies": self.studies, "figures": curves.figures}
        run_data = {
            "runs": self._runs.runs_by_id,
            "config_lines": self._runs.config_lines,
            "source_diffs": self._diffs.source_diffs,
            "file_diffs": self._diffs.file_diffs,
        }
        return {
            **(mask(study_data) if self._anonymous else study_data),
            **mask(run_data),
            "step_deltas": curves.step_deltas,
            "chart": _build_chart_settings(),
            "release": version("gatebook"),
            "anonymous": self._anonymous,
        }

    def _add_page(self, study: ReportStudy, run_ids: list[str], groups: list[CurveGroup]) -> None:
        first_figure_index = len(self.curve_groups)
        self.curve_groups += (group for group in groups if group.metrics)
        study["run_ids"] = run_ids
        study["figure_indexes"] = list(range(first_figure_index, len(self.curve_groups)))
        self.studies.append(study)


def _mask_free_text(study: ReportStudy, mask: IdentityMask) -> None:
    """Mask, in place, the parts of `study` that may quote a path or a message."""
    for key in ("versions", "refusals", "caveats", "table_errors"):
        if key in study:
            study[key] = mask(study[key])
    for table in study.get("tables", []):
        table["notes"] = mask(table["notes"])
        if table["is_query"]:
            table["rows"] = mask(table["rows"])
    for cell in study.get("cells", []):
        cell["reason"] = mask(cell["reason"])


def _build_chart_settings() -> dict[str, Any]:
    return {
        "linear": build_panel_spec("points", "marks", {}, interactive=True),
        "log": build_panel_spec("points", "marks", {}, interactive=True, log_scale=True),
        "config": CHART_CONFIG,
        "colors": COLORS,
        "captions": CAPTIONS,
        "max_marks": MAX_MARKS,
    }


def _render_html(data: dict[str, Any], value_bytes: bytes, vega_script: str) -> bytes:
    script_body = "\n".join(map(_read_page_file, _SCRIPT_NAMES))
    page_script = f'(() => {{\n"use strict";\n{script_body}}})();'
    html = _read_page_file("page.html").format(
        script_hashes=f"{_format_script_hash(vega_script)} {_format_script_hash(page_script)}",
        style=_read_page_file("style.css"),
        data=_compress_to_base64(format_strict_json(data).encode()),
        values=_compress_to_base64(value_bytes),
        vega_script=vega_script,
        page_script=page_script,
    )
    return html.encode()


def _read_page_file(name: str) -> str:
    return (_PAGE_DIRECTORY / name).read_text("utf-8")


def _format_script_hash(script: str) -> str:
    """Return the Content Security Policy source that allows the inline `script`."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _compress_to_base64(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 5, mtime=0)).decode()
