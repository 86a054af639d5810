"""Builds a version's grid: its cells, with their keys, their dependencies and the resolved plan that each runs on.

A freeze stores the grid as a blob, so the position and stored name of each field here are part of the format.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from ledger.store.files import hash_json
from ledger.store.kinds import StepKind
from ledger.study.compiled_tables import compile_tables
from ledger.study.keys import build_key_inputs, compute_cell_key
from ledger.study.notes import PlanNote, build_plan_notes
from ledger.study.placeholders import list_referenced_steps, list_referenced_study_inputs
from ledger.study.plan import AXES, DEFAULT_CONDITION, Plan
from ledger.study.resolved_plan import ResolvedPlan, ResolvedStudyInput

type Coordinates = dict[str, Any]
"""A cell's value on each axis that its step uses."""

_CURRENT_PLAN_INDEX = 0


class Cell(Struct, frozen=True, omit_defaults=True):
    """One step at one combination of condition, task and seed. An axis that the step does not use is None."""

    step: str
    kind: StepKind
    condition: str | None
    task: str | None
    seed: int | None
    key: str
    plan_index: int = field(name="basis")
    """An index into the grid's `plan_blobs`."""
    needs: list[str]
    """The keys of the cells that must complete first."""
    upstream_outputs: dict[str, str] = field(name="takes")
    """The key of each upstream cell whose outputs are passed to this one, by step."""
    study_inputs: dict[str, ResolvedStudyInput] = field(default={}, name="borrows")
    """The outputs of other studies that are passed to this cell, by input name."""

    @property
    def coordinates(self) -> Coordinates:
        """The cell's value on each axis that its step uses."""
        return {axis: value for axis in AXES if (value := getattr(self, axis)) is not None}

    @property
    def label(self) -> str:
        """The cell's name in messages, such as `train fast seed 0`."""
        return format_cell_label(self.step, self.coordinates)


class KeptStage(Struct, frozen=True):
    """A stage whose cells, for one condition, still run on the resolved plan of an earlier version."""

    stage: str
    condition: str | None
    plan_blob: str = field(name="basis")
    version: int
    changes: list[str]


class Grid(Struct, frozen=True, omit_defaults=True):
    """All that tables need of a freeze. It contains no command, config or absolute path, so it can always be shared."""

    plan_blobs: list[str] = field(name="bases")
    """The hash of this version's resolved plan, followed by those of the kept stages."""
    cells: list[Cell]
    """In topological order."""
    kept_stages: list[KeptStage] = field(name="kept")
    tables: list[dict[str, Any]]
    """The stored form of each `CompiledTable`."""
    notes: list[PlanNote] = []
    exploratory: bool = False
    deviations: list[str] = []


def format_cell_label(step: str, coordinates: Mapping[str, Any]) -> str:
    """Return the name that messages use for the cell of `step` at `coordinates`."""
    names = [step, coordinates.get("condition"), coordinates.get("task")]
    label = " ".join(name for name in names if name and name != DEFAULT_CONDITION)
    seed = coordinates.get("seed")
    return label if seed is None else f"{label} seed {seed}"


def build_grid(resolved_plans: Mapping[str, ResolvedPlan], kept_stages: list[KeptStage]) -> Grid:
    """Return the grid of a version. `resolved_plans` is keyed by blob hash, and starts with the version's own."""
    builder = _CellBuilder(resolved_plans, kept_stages)
    plan = builder.plan
    return Grid(
        plan_blobs=list(resolved_plans),
        cells=builder.build_cells(),
        kept_stages=kept_stages,
        tables=msgspec.to_builtins(compile_tables(plan)),
        notes=list(build_plan_notes(plan)),
        exploratory=bool(plan.exploratory),
        deviations=plan.deviations or [],
    )


class _CellTemplate(NamedTuple):
    """What the cells of one resolved plan, step, condition and task share across seeds."""

    key_inputs_hash: str
    referenced_steps: list[str]
    study_input_names: list[str]


class _CellBuilder:
    """Creates each cell after those that it needs, since its key depends on theirs."""

    def __init__(self, resolved_plans: Mapping[str, ResolvedPlan], kept_stages: list[KeptStage]) -> None:
        self._resolved_plans = list(resolved_plans.values())
        self.plan = self._resolved_plans[_CURRENT_PLAN_INDEX].plan
        plan_blobs = list(resolved_plans)
        self._kept_plan_indices = {
            (kept.stage, kept.condition): plan_blobs.index(kept.plan_blob) for kept in kept_stages
        }
        self._excluded_pairs = self.plan.excluded_pairs
        self._cells_by_key: dict[str, Cell] = {}
        self._cells_by_position: dict[tuple[Any, ...], dict[int, Cell]] = {}
        """By step and coordinates, then by plan index: a gate has a cell for each resolved plan that needs it."""
        self._templates: dict[tuple[int, str, str | None, str | None], _CellTemplate] = {}

    def build_cells(self) -> list[Cell]:
        """Return all cells, in topological order."""
        # Stages come first, and create the gates that they need on their own resolved plans. The remaining gates run
        # on the current one.
        for kind in (StepKind.STAGE, StepKind.GATE):
            for name, step in reversed(self.plan.steps.items()):
                if step.kind == kind:
                    self._create_remaining_cells(name)
        step_indices = {name: index for index, name in enumerate(self.plan.steps)}
        return sorted(self._cells_by_key.values(), key=lambda cell: step_indices[cell.step])

    def _create_remaining_cells(self, step: str) -> None:
        for coordinates in self._list_matching_coordinates(step, {}):
            if (step, *coordinates.values()) not in self._cells_by_position:
                self._get_or_create_cell(step, coordinates, _CURRENT_PLAN_INDEX)

    def _list_matching_coordinates(self, step: str, fixed: Coordinates) -> list[Coordinates]:
        """Return the coordinates of the cells of `step` that equal `fixed` on each axis that both have."""
        axes = self.plan.steps[step].per
        axis_values = [[fixed[axis]] if axis in fixed else self.plan.get_axis_values(axis) for axis in axes]
        matches = []
        for values in product(*axis_values):
            coordinates = dict(zip(axes, values, strict=True))
            if (coordinates.get("condition"), coordinates.get("task")) not in self._excluded_pairs:
                matches.append(coordinates)
        return matches

    def _get_or_create_cell(self, step: str, coordinates: Coordinates, downstream_plan_index: int) -> Cell:
        plan_index = self._select_plan_index(step, coordinates.get("condition"), downstream_plan_index)
        if self._is_task_unsupported(coordinates.get("task"), self._resolved_plans[plan_index].plan):
            plan_index = _CURRENT_PLAN_INDEX
        cells_by_plan_index = self._cells_by_position.setdefault((step, *coordinates.values()), {})
        if plan_index not in cells_by_plan_index:
            cell = self._create_cell(step, coordinates, plan_index)
            # Two resolved plans can give the same key. They then share the first cell.
            cells_by_plan_index[plan_index] = self._cells_by_key.setdefault(cell.key, cell)
        return cells_by_plan_index[plan_index]

    def _create_cell(self, step: str, coordinates: Coordinates, plan_index: int) -> Cell:
        condition, task, seed = map(coordinates.get, AXES)
        needed_keys = []
        for needed_step in self.plan.steps[step].needs:
            for needed_coordinates in self._list_matching_coordinates(needed_step, coordinates):
                needed_keys.append(self._get_or_create_cell(needed_step, needed_coordinates, plan_index).key)

        template = self._get_template(plan_index, step, condition, task)
        upstream_outputs = {}
        for upstream_step in template.referenced_steps:
            upstream_coordinates = self._list_matching_coordinates(upstream_step, coordinates)[0]
            upstream_cell = self._get_or_create_cell(upstream_step, upstream_coordinates, plan_index)
            upstream_outputs[upstream_step] = upstream_cell.key
        study_inputs = {}
        for name in template.study_input_names:
            if study_input := self._find_study_input(plan_index, name, coordinates):
                study_inputs[name] = study_input

        upstream_keys = list(upstream_outputs.values())
        study_input_hashes = [study_input.blake3 for study_input in study_inputs.values()]
        return Cell(
            step=step,
            kind=self.plan.steps[step].kind,
            condition=condition,
            task=task,
            seed=seed,
            key=compute_cell_key(template.key_inputs_hash, coordinates, upstream_keys + study_input_hashes),
            plan_index=plan_index,
            needs=list(dict.fromkeys(needed_keys + upstream_keys)),
            upstream_outputs=upstream_outputs,
            study_inputs=study_inputs,
        )

    def _select_plan_index(self, name: str, condition: str | None, downstream_plan_index: int) -> int:
        """Return the index of the resolved plan that the step `name` runs on, for a downstream cell that needs it."""
        step = self.plan.steps[name]
        if step.kind == StepKind.STAGE:
            return self._kept_plan_indices.get((name, condition), _CURRENT_PLAN_INDEX)
        # A gate checks the source that the downstream stage runs on, if that stage's plan already had the gate.
        downstream_plan = self._resolved_plans[downstream_plan_index].plan
        earlier_step = downstream_plan.steps.get(name)
        if earlier_step is None or earlier_step.kind != step.kind or earlier_step.per != step.per:
            return _CURRENT_PLAN_INDEX
        if condition is not None and condition not in downstream_plan.conditions:
            return _CURRENT_PLAN_INDEX
        if not set(list_referenced_steps(downstream_plan, name)).issubset(self.plan.list_ancestors(name)):
            return _CURRENT_PLAN_INDEX
        return downstream_plan_index

    def _is_task_unsupported(self, task: str | None, kept_plan: Plan) -> bool:
        """Return whether `task` was added after `kept_plan`, with a config or inputs that `kept_plan` cannot supply."""
        if task is None or kept_plan is self.plan or task in kept_plan.tasks:
            return False
        has_task_inputs = any(declaration.task == task for declaration in self.plan.inputs.values())
        return has_task_inputs or task in (self.plan.task_configs or {})

    def _find_study_input(self, plan_index: int, name: str, coordinates: Coordinates) -> ResolvedStudyInput | None:
        # A seed that a kept plan never had falls back to the current plan.
        for index in (plan_index, _CURRENT_PLAN_INDEX):
            study_inputs = self._resolved_plans[index].study_inputs or {}
            for study_input in study_inputs.get(name, []):
                if study_input.matches_coordinates(coordinates):
                    return study_input
        return None

    def _get_template(self, plan_index: int, step: str, condition: str | None, task: str | None) -> _CellTemplate:
        cache_key = (plan_index, step, condition, task)
        if cache_key not in self._templates:
            resolved_plan = self._resolved_plans[plan_index]
            self._templates[cache_key] = _CellTemplate(
                hash_json(build_key_inputs(resolved_plan, step, condition, task)),
                list_referenced_steps(resolved_plan.plan, step),
                list_referenced_study_inputs(resolved_plan.plan, step),
            )
        return self._templates[cache_key]
