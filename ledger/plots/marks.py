"""Merges the curriculum changes of many runs into the few marks that a chart can show."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ledger.plots.curve_groups import Curve, collect_run_ids
from ledger.query.database import Database

MAX_MARKS = 12


class Mark(NamedTuple):
    """A curriculum change, with the earliest and the latest step at which a seed made it."""

    first_step: int
    last_step: int
    text: str
    curve_indexes: list[int]

    @property
    def step_range(self) -> str:
        """The steps, as text for a caption."""
        if self.first_step == self.last_step:
            return f"step {self.first_step}"
        return f"steps {self.first_step}–{self.last_step}"


class CurriculumChange(NamedTuple):
    """A row of the `curriculum_changes` view."""

    metric: str
    step: int
    before: float
    after: float


class Curricula(NamedTuple):
    """Each run's curriculum changes, and the last step of its most frequently logged metric."""

    changes_by_run_id: dict[str, list[CurriculumChange]]
    last_steps_by_run_id: dict[str, int]


def read_curricula(database: Database, points_files: Mapping[str, Path]) -> Curricula:
    """Return the curricula of the runs in `points_files`, which is keyed by run id.

    This restricts the points of `database` to the runs whose curriculum changes, so that no other file is scanned.
    """
    changing_runs_query = """
        select distinct run_id from summaries where name ilike 'curriculum/%' and (min != max or isnan(min))"""
    changing_run_ids = [run_id for (run_id,) in database.query_rows(changing_runs_query).rows]
    database.set_points_files({run_id: points_files[run_id] for run_id in changing_run_ids if run_id in points_files})

    changes_by_run_id = defaultdict(list)
    changes = database.query_rows("select run_id, name, step, before, after from curriculum_changes")
    for run_id, metric, step, before, after in changes.rows:
        changes_by_run_id[run_id].append(CurriculumChange(metric, step, before, after))
    last_steps = database.query_rows("select run_id, arg_max(step, (count, -step)) from summaries group by run_id")
    return Curricula(changes_by_run_id, dict(last_steps.rows))


def build_marks(curves: Sequence[Curve], curricula: Curricula) -> tuple[list[Mark], list[str]]:
    """Return the marks of `curves` in step order, and the metrics that change too often to be marked."""
    unmarked_metrics: set[str] = set()
    for run_id in collect_run_ids(curves):
        change_counts = Counter(change.metric for change in curricula.changes_by_run_id.get(run_id, []))
        unmarked_metrics.update(metric for metric, count in change_counts.items() if count > MAX_MARKS)

    marks_by_text: dict[str, list[Mark]] = defaultdict(list)
    for curve_index, curve in enumerate(curves):
        for text, steps in _list_curve_changes(curve, curricula, unmarked_metrics):
            _merge_across_curves(marks_by_text[text], Mark(min(steps), max(steps), text, [curve_index]))
    return _merge_simultaneous_marks(chain.from_iterable(marks_by_text.values())), sorted(unmarked_metrics)


def _list_curve_changes(curve: Curve, curricula: Curricula, unmarked_metrics: set[str]) -> list[tuple[str, list[int]]]:
    """Return the text of each change of `curve`, with the step at which each seed made it."""
    # A run can make the same change repeatedly, so the key also has the number of the occurrence.
    steps_by_change: dict[tuple[str, int], list[int]] = defaultdict(list)
    for run_id in curve.run_ids:
        occurrence_counts: Counter[str] = Counter()
        for change in curricula.changes_by_run_id.get(run_id, []):
            if change.metric not in unmarked_metrics:
                text = f"{change.metric.partition('/')[2]} {change.before:g} → {change.after:g}"
                occurrence_counts[text] += 1
                steps_by_change[text, occurrence_counts[text]].append(change.step)

    changes = []
    for (text, _), steps in steps_by_change.items():
        # A seed that ended before the change is no evidence for or against it.
        eligible_count = sum(curricula.last_steps_by_run_id.get(run_id, -1) >= max(steps) for run_id in curve.run_ids)
        suffix = f" ({len(steps)} of {eligible_count} seeds)" if len(steps) < eligible_count else ""
        changes.append((text + suffix, steps))
    return changes


def _merge_across_curves(marks: list[Mark], new_mark: Mark) -> None:
    """Merge `new_mark` into a simultaneous mark of other curves in `marks`, or else append it."""
    for index, mark in enumerate(marks):
        if _are_simultaneous(mark, new_mark) and new_mark.curve_indexes[0] != mark.curve_indexes[-1]:
            marks[index] = Mark(
                first_step=min(mark.first_step, new_mark.first_step),
                last_step=max(mark.last_step, new_mark.last_step),
                text=mark.text,
                curve_indexes=mark.curve_indexes + new_mark.curve_indexes,
            )
            return
    marks.append(new_mark)


def _merge_simultaneous_marks(marks: Iterable[Mark]) -> list[Mark]:
    """Return `marks` in step order, with the simultaneous marks of the same curves joined into one."""
    marks_by_curves: dict[tuple[int, ...], list[Mark]] = defaultdict(list)
    for mark in sorted(marks):
        merged_marks = marks_by_curves[tuple(mark.curve_indexes)]
        if merged_marks and _are_simultaneous(merged_marks[-1], mark):
            previous = merged_marks[-1]
            last_step = max(previous.last_step, mark.last_step)
            merged_marks[-1] = previous._replace(last_step=last_step, text=f"{previous.text}, {mark.text}")
        else:
            merged_marks.append(mark)
    return sorted(chain.from_iterable(marks_by_curves.values()))


def _are_simultaneous(mark: Mark, other: Mark) -> bool:
    # A change is logged at the next reset, so runs with one schedule can differ by a few steps.
    tolerance = max(1, abs(mark.last_step) // 100)
    return abs(mark.first_step - other.first_step) <= tolerance and abs(mark.last_step - other.last_step) <= tolerance
