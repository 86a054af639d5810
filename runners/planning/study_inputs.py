"""Resolves inputs that are another study's outputs. They are matched by seed, and that study's table must pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any, NamedTuple

from ledger.errors import Diagnostic, join_truncated, suggest_choice
from ledger.store.events import Freeze
from ledger.store.kinds import RunStatus, StepKind
from ledger.store.layout import Store
from ledger.study.freezes import read_freezes
from ledger.study.grid import Cell, format_cell_label
from ledger.study.history import History
from ledger.study.placeholders import list_referenced_study_inputs
from ledger.study.plan import AXES, Plan, StudyInput
from ledger.study.resolved_plan import ResolvedStudyInput


class _Coordinates(NamedTuple):
    """A cell's value on each of `AXES`, or None on an axis that does not apply."""

    condition: str | None = None
    task: str | None = None
    seed: int | None = None


def resolve_study_inputs(store: Store, plan: Plan) -> tuple[dict[str, list[ResolvedStudyInput]], list[Diagnostic]]:
    """Return the files for each of `plan.study_inputs`, and the errors of those that cannot be resolved."""
    files_by_name = {}
    errors: list[Diagnostic] = []
    for name, study_input in (plan.study_inputs or {}).items():
        resolver = _StudyInputResolver(store, name, study_input)
        files_by_name[name] = resolver.resolve_files(_list_consumer_coordinates(plan, name))
        errors += dict.fromkeys(resolver.errors)
    return files_by_name, errors


def _list_consumer_coordinates(plan: Plan, input_name: str) -> list[_Coordinates]:
    """Return the coordinates of the cells that are passed `input_name`."""
    consumers: set[_Coordinates] = set()
    for step_name in plan.steps:
        if input_name in list_referenced_study_inputs(plan, step_name):
            axis_values = [plan.get_step_axis_values(step_name, axis) for axis in AXES]
            consumers.update(map(_Coordinates._make, product(*axis_values)))
    included = [consumer for consumer in consumers if not plan.is_excluded(consumer.condition, consumer.task)]
    # The order is stored in the resolved plan, so it must be deterministic although None cannot be compared.
    return sorted(included, key=lambda consumer: repr(tuple(consumer)))


class _StudyInputResolver:
    """Resolves one input against the current version of the study that produces it."""

    def __init__(self, store: Store, name: str, study_input: StudyInput) -> None:
        self.errors: list[Diagnostic] = []
        self._name = name
        self._input = study_input
        self._history = History(store, study_input.study, None)

    def resolve_files(self, consumers: list[_Coordinates]) -> list[ResolvedStudyInput]:
        """Return the files for `consumers`. If any cannot be resolved, add to `errors` and return none."""
        study_name = self._input.study
        stage_name, _, output_name = self._input.output.partition(".")
        freeze = self._history.current_freeze
        if freeze is None:
            suggestion = suggest_choice(study_name, (other.study for other in read_freezes(self._history.reader)))
            cause = f"this ledger has no study '{study_name}' ({suggestion})"
            self._add_error(cause, "launch it, or: ledger pull REMOTE")
            return []
        cells = self._history.load_grid(freeze).cells
        stage_names = {cell.step for cell in cells if cell.kind == StepKind.STAGE}
        if stage_name not in stage_names:
            self._add_error(f"{study_name} has no stage '{stage_name}'", suggest_choice(stage_name, stage_names))
            return []
        producers = self._match_producers([cell for cell in cells if cell.step == stage_name], consumers)
        if not self.errors:
            self._check_tables(freeze, producers.values())
        return [] if self.errors else self._get_output_files(freeze, producers, output_name)

    def _match_producers(self, stage_cells: list[Cell], consumers: list[_Coordinates]) -> dict[_Coordinates, Cell]:
        """Return the producing cell for each consumer, by those of the consumer's coordinates that selected it."""
        cells_by_coordinates = {_Coordinates(cell.condition, cell.task, cell.seed): cell for cell in stage_cells}
        values_by_axis = {axis: {getattr(cell, axis) for cell in stage_cells} for axis in AXES}
        producers = {}
        for consumer in consumers:
            target, selector = self._get_target(consumer, values_by_axis)
            if target in cells_by_coordinates:
                producers[selector] = cells_by_coordinates[target]
            else:
                self._add_no_match_error(target, values_by_axis)
        return producers

    def _get_target(
        self, consumer: _Coordinates, values_by_axis: Mapping[str, set[Any]]
    ) -> tuple[_Coordinates, _Coordinates]:
        """Return the coordinates of the producer that `consumer` needs, and those of its own that select it."""
        target = {}
        selector = {}
        for axis, available_values in values_by_axis.items():
            pinned_value = getattr(self._input, axis)
            consumer_value = getattr(consumer, axis)
            # Where both sides have a seed, the seeds must be equal, even if the producer has only one.
            must_match = axis == "seed" and consumer_value is not None and None not in available_values
            if pinned_value is not None:
                target[axis] = pinned_value
            elif len(available_values) == 1 and not must_match:
                target[axis] = next(iter(available_values))
            else:
                target[axis] = consumer_value
                selector[axis] = consumer_value
        return _Coordinates(**target), _Coordinates(**selector)

    def _add_no_match_error(self, target: _Coordinates, values_by_axis: Mapping[str, set[Any]]) -> None:
        # If every value exists on its own, the pair of condition and task is excluded.
        axis = next((axis for axis in AXES if getattr(target, axis) not in values_by_axis[axis]), "task")
        value = getattr(target, axis)
        mismatch = f"has one file per {axis}" if value is None else f"has no {axis} {value}"
        available = join_truncated(sorted(map(str, values_by_axis[axis])))
        self._add_error(
            f"output '{self._input.output}' of study '{self._input.study}' {mismatch} (available: {available})",
            f"name one in the input, as {axis} = …, or use the same {axis}s in both studies",
        )

    def _check_tables(self, freeze: Freeze, producers: Iterable[Cell]) -> None:
        """Add an error unless each producer is covered by a table row, and all rows that cover it have passed."""
        from ledger.tables.fetch import fetch_study_tables

        study_name = self._input.study
        rows = []
        for table in fetch_study_tables(self._history.store, self._history.partition, self._input.table):
            rows += [row for row in table.rows if self._input.table or row["table_kind"] != "diagnostic"]
        for condition, task in dict.fromkeys((cell.condition, cell.task) for cell in producers):
            covering_rows = [
                row for row in rows if _is_compatible(row["condition"], condition) and _is_compatible(row["task"], task)
            ]
            if not covering_rows:
                self._add_error(f"no table of {study_name} covers it", "add one to that study, and freeze it")
            for row in covering_rows:
                self._check_table_row(freeze, row)

    def _check_table_row(self, freeze: Freeze, row: Mapping[str, Any]) -> None:
        hint = f"ledger table {self._input.study}"
        if row["demoted_because"]:
            verdict = "demoted"
        elif row["verdict"] != "pass":
            verdict = f"{row['verdict']}, at {row['succeeded']}/{row['planned']}"
            if row["verdict"] == "incomplete":
                hint = f"runner launch {freeze.path}"
        else:
            return
        label = format_cell_label(row["table"], row)
        self._add_error(f"table {label} of {self._input.study} has not passed: it is {verdict}", hint)

    def _get_output_files(
        self, freeze: Freeze, producers: Mapping[_Coordinates, Cell], output_name: str
    ) -> list[ResolvedStudyInput]:
        cell_states = self._history.get_cell_states(self._history.load_grid(freeze))
        files = []
        for selector, cell in producers.items():
            attempt = cell_states[cell.key].effective_attempt
            outputs = {}
            if attempt and attempt.status == RunStatus.COMPLETED:
                outputs = self._history.get_run_outputs(attempt.run_id)
            if output_name not in outputs:
                hint = suggest_choice(output_name, outputs) if outputs else f"runner launch {freeze.path}"
                self._add_error(f"{cell.label} of {self._input.study} has produced no output '{output_name}'", hint)
                return []
            output = outputs[output_name]
            files.append(
                ResolvedStudyInput(
                    *selector, output.blake3, output.size, output.path, output.run_directory, output.run_id
                )
            )
        return files

    def _add_error(self, cause: str, hint: str) -> None:
        self.errors.append(Diagnostic(f"cannot resolve input '{self._name}'", cause, hint))


def _is_compatible(row_value: str | None, cell_value: str | None) -> bool:
    """Return whether a row and a cell agree on an axis. None means that one of them spans all of its values."""
    return row_value is None or cell_value is None or row_value == cell_value
