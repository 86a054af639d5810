"""The disclosures that follow from a plan alone.

They are stored in the grid, so their wording is part of its hash. A grid is always shared, so no note may contain a
config value.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from msgspec import Struct

from ledger.errors import join_truncated
from ledger.study.plan import ConfigAudit, LadderStep, Plan, StudyInput


class PlanNote(Struct, frozen=True, kw_only=True):
    """A disclosure, and the rows that it applies to. None matches every stage, condition or task."""

    stage: str | None = None
    condition: str | None = None
    task: str | None = None
    text: str


def build_plan_notes(plan: Plan) -> Iterator[PlanNote]:
    """Yield the notes on the exclusions, ladders, config audit and study inputs of `plan`."""
    for exclusion in plan.exclude or []:
        text = f"{exclusion.condition} is not planned on {exclusion.task}: {exclusion.reason}"
        yield PlanNote(condition=exclusion.condition, text=text)
    for ladder in (plan.ladders or {}).values():
        for condition, ladder_step in ladder.items():
            if ladder_step.derived:
                yield PlanNote(condition=condition, text=_describe_ladder_step(condition, ladder_step))
    if plan.audit:
        yield PlanNote(text=_describe_config_audit(plan.audit))
    for name, study_input in (plan.study_inputs or {}).items():
        yield PlanNote(text=_describe_study_input(name, study_input))


def _describe_ladder_step(condition: str, step: LadderStep) -> str:
    derived_keys = join_truncated(step.derived or [])
    return f"{condition} differs from {step.parent} in {step.factor}, and through that in {derived_keys}"


def _describe_config_audit(audit: ConfigAudit) -> str:
    text = f"the config matches {posixpath.basename(audit.source)}"
    if audit.match:
        text += f" in {join_truncated(audit.match)}"
    if audit.may_differ:
        text += f", except perhaps in: {join_truncated(audit.may_differ, 30)}"
    return text


def _describe_study_input(name: str, study_input: StudyInput) -> str:
    parts = [part for part in (study_input.output, study_input.condition, study_input.task) if part]
    if study_input.seed is not None:
        parts.append(f"seed {study_input.seed}")
    return f"the input {name} is {' '.join(parts)} of the study {study_input.study}"
