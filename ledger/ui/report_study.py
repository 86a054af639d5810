"""Describes a study for a report: its tables, steps, cells, versions and refusals."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from typing import TypedDict

from ledger.errors import BadInput, Damaged, logger
from ledger.plots.studies import list_caveats
from ledger.query.database import Database, quote_literal
from ledger.store.events import Freeze, Refusal
from ledger.store.kinds import StepKind
from ledger.store.record import iter_openings
from ledger.study.changes import list_study_changes
from ledger.study.history import History
from ledger.ui.report_tables import ReportTable, describe_study_tables
from ledger.ui.source_diffs import SourceDiffCollector, load_source_scope


class ReportCell(TypedDict):
    """A planned cell. `needs` has indexes into the study's `cells`."""

    label: str
    step: str
    is_gate: bool
    condition: str | None
    task: str | None
    seed: str | None
    """Text, since a JavaScript number cannot represent every 64-bit integer."""
    status: str
    attempts: int
    run_id: str | None
    reason: str | None
    needs: list[int]


class ReportStep(TypedDict):
    """A gate or a stage. `needs` has indexes into the study's `steps`."""

    name: str
    cell_indexes: list[int]
    needs: list[int]
    checks: list[str]


class ReportVersion(TypedDict):
    """A version of a study. `changes` and `diff_index` compare it with the previous version."""

    version: int
    state: str
    reason: str | None
    changes: list[str]
    kept_stages: list[str]
    diff_index: int | None


class ReportRefusal(TypedDict):
    """A refused launch. `time` is in microseconds since 1970, and each reason has a `message` and a `cause`."""

    time: int
    version: int | None
    step: str | None
    reasons: list[dict[str, str]]


class ReportStudy(TypedDict, total=False):
    """A page of a report. Only a real study has `cells`; imported scores and the runs outside studies do not."""

    name: str | None
    """None for the runs that belong to no study."""
    is_imported: bool
    version: int
    caveats: list[str]
    tables: list[ReportTable]
    table_errors: list[str]
    steps: list[ReportStep]
    cells: list[ReportCell]
    versions: list[ReportVersion]
    refusals: list[ReportRefusal]
    run_ids: list[str]
    figure_indexes: list[int]


def describe_study(database: Database, history: History, diffs: SourceDiffCollector) -> ReportStudy:
    """Return the page of the study in `history`, without its runs and figures. Add its versions' diffs to `diffs`."""
    freeze = history.current_freeze
    assert freeze
    cells = _describe_cells(database, history, freeze)
    study = ReportStudy(
        name=freeze.study,
        version=freeze.version,
        caveats=[caveat.text for caveat in list_caveats(database, history)],
        tables=[],
        table_errors=[],
        steps=_describe_steps(history, freeze, cells),
        cells=cells,
        versions=_describe_versions(database, history, diffs),
        refusals=_describe_refusals(history),
    )
    try:
        study["tables"] = describe_study_tables(database, freeze)
    except BadInput as error:
        # The report is still written, since its other sections help to diagnose the error.
        logger.warning(f"the report has no table of {freeze.study}: {error.diagnostics[0].message}")
        study["table_errors"] = [diagnostic.message for diagnostic in error.diagnostics]
    return study


def _describe_cells(database: Database, history: History, freeze: Freeze) -> list[ReportCell]:
    query = f"""
        select key, label, stage, kind, condition, task, seed::varchar as seed, status, attempts, run_id, reason
        from planned_cells where freeze_id = {quote_literal(freeze.freeze_id)} order by position"""
    rows = database.query_rows(query).to_dicts()
    indexes_by_key = {row["key"]: index for index, row in enumerate(rows)}
    needs_by_key = {cell.key: cell.needs for cell in history.load_grid(freeze).cells}
    cells = []
    for row in rows:
        cell = ReportCell(
            label=row["label"],
            step=row["stage"],
            is_gate=row["kind"] == StepKind.GATE,
            condition=row["condition"],
            task=row["task"],
            seed=row["seed"],
            status=row["status"],
            attempts=row["attempts"],
            run_id=row["run_id"],
            reason=row["reason"],
            needs=[indexes_by_key[key] for key in needs_by_key[row["key"]]],
        )
        cells.append(cell)
    return cells


def _describe_steps(history: History, freeze: Freeze, cells: list[ReportCell]) -> list[ReportStep]:
    """Return the steps of `cells`, in topological order."""
    checks_by_step: dict[str, list[str]] = {}
    with suppress(Damaged):
        plan = history.load_resolved_plan(freeze.blobs["basis"]).plan
        checks_by_step = {name: step.checks for name, step in plan.steps.items()}
    cell_indexes_by_step = defaultdict(list)
    dependencies_by_step: dict[str, set[str]] = defaultdict(set)
    for cell_index, cell in enumerate(cells):
        cell_indexes_by_step[cell["step"]].append(cell_index)
        dependencies_by_step[cell["step"]].update(cells[index]["step"] for index in cell["needs"])
    step_names = list(cell_indexes_by_step)
    return [
        ReportStep(
            name=name,
            cell_indexes=cell_indexes_by_step[name],
            needs=sorted(map(step_names.index, dependencies_by_step[name])),
            checks=checks_by_step.get(name, []),
        )
        for name in step_names
    ]


def _describe_versions(database: Database, history: History, diffs: SourceDiffCollector) -> list[ReportVersion]:
    """Return the study's versions, newest first."""
    freezes_by_id = {freeze.freeze_id: freeze for freeze in history.freezes}
    query = f"""
        select freeze_id, is_tip, is_current from versions
        where freeze_id in ({", ".join(map(quote_literal, freezes_by_id))}) order by version desc, is_current desc"""
    rows = list(database.query_rows(query).rows)
    freezes = [freezes_by_id[freeze_id] for freeze_id, _, _ in rows]
    versions = []
    for freeze, (_, is_tip, is_current) in zip(freezes, rows, strict=True):
        kept_stages = history.load_grid(freeze).kept_stages
        version = ReportVersion(
            version=freeze.version,
            state=_describe_version_state(is_current=is_current, is_tip=is_tip),
            reason=freeze.reason,
            changes=[],
            kept_stages=[" ".join(filter(None, (kept.stage, kept.condition))) for kept in kept_stages],
            diff_index=None,
        )
        previous = next((candidate for candidate in freezes if candidate.version < freeze.version), None)
        if previous is not None:
            scope = load_source_scope(history, freeze.blobs["basis"])
            version["changes"] = _list_version_changes(history, previous, freeze)
            version["diff_index"] = diffs.add_snapshot_diff(previous.blobs["snapshot"], freeze.blobs["snapshot"], scope)
        versions.append(version)
    return versions


def _describe_version_state(*, is_current: bool, is_tip: bool) -> str:
    if is_current:
        return "current"
    return "a fork from another site" if is_tip else "earlier"


def _list_version_changes(history: History, before: Freeze, after: Freeze) -> list[str]:
    try:
        old_plan = history.load_resolved_plan(before.blobs["basis"])
        new_plan = history.load_resolved_plan(after.blobs["basis"])
        return [str(change) for change in list_study_changes(history.store.blobs, old_plan, new_plan)]
    except Damaged:
        return ["a frozen plan or source is not in this store"]


def _describe_refusals(history: History) -> list[ReportRefusal]:
    """Return the study's refused launches, newest first."""
    refusals = []
    for stream, refusal in iter_openings(history.streams.values(), Refusal):
        try:
            stored_reasons = history.store.blobs.get_json(refusal.blobs["reasons"])
            reasons = [{"message": reason["what"], "cause": reason["why"]} for reason in stored_reasons]
        except Damaged:
            reasons = [{"message": "its reasons are not in this store", "cause": ""}]
        refusals.append(
            ReportRefusal(time=stream.start_time, version=refusal.version, step=refusal.step, reasons=reasons)
        )
    return sorted(refusals, key=lambda description: description["time"], reverse=True)
