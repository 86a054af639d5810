"""Groups runs into curves, and selects the metrics to plot."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ledger.errors import BadInput, Diagnostic, suggest_choice
from ledger.plots.metric_order import get_metric_priority
from ledger.plots.studies import StageCell
from ledger.query.database import Database, quote_literal
from ledger.store.kinds import RunStatus


class RunRow(NamedTuple):
    """A run, as a row of the `attempts` view."""

    run_id: str
    name: str
    status: str


class CurveMember(NamedTuple):
    """One planned seed of a curve, or its only run. `run_id` is None if the seed has not run."""

    label: str
    run_id: str | None
    status: str
    attempt_count: int = 1


class Curve(NamedTuple):
    """The planned seeds of one condition on one task, or one individual run."""

    label: str
    task: str | None
    members: list[CurveMember]
    color_index: int
    """The condition's position in the whole plan, so that it has the same color in all of a study's plots."""

    @property
    def run_ids(self) -> list[str]:
        """The ids of the members that have a run."""
        return [member.run_id for member in self.members if member.run_id]

    @property
    def name(self) -> str:
        """The label, followed by the task if there is one."""
        return " ".join(filter(None, (self.label, self.task)))

    @property
    def seed_notes(self) -> list[str]:
        """A note for each member that did not complete, or that needed several attempts."""
        notes = []
        for member in self.members:
            member_name = f"{self.name} {member.label}".strip()
            if member.run_id and member.attempt_count > 1:
                notes.append(f"{member_name}: {member.status} on attempt {member.attempt_count}")
            elif member.status not in (RunStatus.COMPLETED, RunStatus.IMPORTED):
                notes.append(f"{member_name}: {member.status}")
        return notes


class CurveGroup(NamedTuple):
    """The curves of one stage of a study or, if `stage` is None, of individual runs."""

    stage: str | None
    curves: list[Curve]
    run_counts_by_metric: dict[str, int]
    """The number of runs that logged each numeric metric more than once, in order of the metrics' priority."""

    @property
    def metrics(self) -> list[str]:
        """The metrics that have a curve, in order of priority."""
        return list(self.run_counts_by_metric)


def group_stage_cells(database: Database, cells: Iterable[StageCell]) -> list[CurveGroup]:
    """Return a group for each stage of `cells`. Failed seeds are included, so that no median has survivorship bias."""
    curves_by_stage: dict[str, dict[tuple[str, str | None], Curve]] = {}
    for cell in cells:
        label = cell.condition_label
        if label is None or label == "default":
            label = cell.stage
        stage_curves = curves_by_stage.setdefault(cell.stage, {})
        curve = stage_curves.setdefault(
            (label, cell.task_label), Curve(label, cell.task_label, [], cell.condition_index)
        )
        seed_label = "" if cell.seed is None else f"seed {cell.seed}"
        curve.members.append(CurveMember(seed_label, cell.run_id, cell.status, cell.attempt_count))
    return [_create_group(database, stage, list(curves.values())) for stage, curves in curves_by_stage.items()]


def group_individual_runs(database: Database, runs: Iterable[RunRow]) -> CurveGroup:
    """Return a group with one curve per run. They are never pooled, since no plan says that only their seeds differ."""
    curves = [
        Curve(f"{run.name} {run.run_id[:8]}", None, [CurveMember("", run.run_id, run.status)], index)
        for index, run in enumerate(runs)
    ]
    return _create_group(database, None, curves)


def match_metrics(patterns: Sequence[str], metrics: Sequence[str]) -> list[str]:
    """Return the distinct `metrics` that `patterns` select, each by exact name or else as a case-insensitive glob."""
    matches = []
    for pattern in patterns:
        if pattern in metrics:
            matches.append(pattern)
        else:
            matches += (name for name in metrics if fnmatchcase(name.lower(), pattern.lower()))
    return list(dict.fromkeys(matches))


def require_metric_matches(patterns: Sequence[str], groups: Iterable[CurveGroup]) -> None:
    """Raise `BadInput` if one of `patterns` matches no metric in any of `groups`."""
    metrics = []
    for group in groups:
        metrics += group.metrics
    for pattern in patterns:
        if not match_metrics([pattern], metrics):
            cause = "a curve is a number that a run logged more than once"
            raise BadInput(Diagnostic(f"there is no curve '{pattern}'", cause, suggest_choice(pattern, metrics)))


def collect_run_ids(curves: Iterable[Curve]) -> list[str]:
    """Return the ids of the runs of all `curves`."""
    run_ids = []
    for curve in curves:
        run_ids += curve.run_ids
    return run_ids


def find_points_files(database: Database, curves: Iterable[Curve]) -> dict[str, Path]:
    """Return the points file of each run of `curves`, by run id. Corrupted files are omitted."""
    run_ids = set(collect_run_ids(curves))
    return {
        run_id: path
        for run_id, path in database.get_points_files().items()
        if run_id in run_ids and database.is_valid_points_file(path)
    }


def _create_group(database: Database, stage: str | None, curves: list[Curve]) -> CurveGroup:
    joined_run_ids = quote_literal(",".join(collect_run_ids(curves)))
    query = f"""
        select name, count(*) from summaries
        where count > 1 and text_hash is null and run_id in (select unnest(string_split({joined_run_ids}, ',')))
        group by name"""
    run_counts = dict(database.query_rows(query).rows)
    return CurveGroup(stage, curves, {name: run_counts[name] for name in sorted(run_counts, key=get_metric_priority)})
