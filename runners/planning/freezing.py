"""Builds and records freezes: a study's first, one for each edit before it locks, and one for each new version."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from ledger.changes import Change, ChangeKind
from ledger.errors import Damaged
from ledger.runners.planning.study import load_frozen_plan
from ledger.runners.planning.worktree import Worktree
from ledger.source.worktree import read_git_state
from ledger.store.claims import claim_next_number
from ledger.store.events import Freeze
from ledger.store.files import hash_json
from ledger.store.kinds import StepKind
from ledger.store.layout import PLANS_PARTITION
from ledger.store.stream import StreamOwner
from ledger.study.changes import list_study_changes
from ledger.study.grid import Grid, KeptStage, build_grid
from ledger.study.history import History
from ledger.study.resolved_plan import ResolvedPlan, put_document


def build_same_version_freeze(worktree: Worktree, history: History, resolved_plan: ResolvedPlan) -> Freeze:
    """Return the unrecorded freeze of a study's first plan, or of an edit that needs no new version."""
    current = history.current_freeze
    if current is None:
        return _build_freeze(worktree, history, resolved_plan, version=1, reason=None, kept_stages=[])
    return _build_freeze(worktree, history, resolved_plan, current.version, current.reason, kept_stages=[])


def build_new_version_freeze(
    worktree: Worktree, history: History, resolved_plan: ResolvedPlan, reason: str, kept_stages: list[KeptStage]
) -> Freeze:
    """Return the unrecorded freeze that opens the next version. It follows every tip, so it also ends a fork."""
    version = max(tip.version for tip in history.tip_freezes) + 1
    redacted_reason = worktree.store.redactor.redact_text(reason)
    return _build_freeze(worktree, history, resolved_plan, version, redacted_reason, kept_stages)


def build_adopted_freeze(worktree: Worktree, history: History, resolved_plan: ResolvedPlan, pulled: Freeze) -> Freeze:
    """Return `pulled` on this worktree's snapshot, so that another site's files never run here implicitly."""
    _, blobs = _put_freeze_blobs(worktree, history, resolved_plan, history.load_grid(pulled).kept_stages)
    return replace(pulled, blobs=blobs, store_id=worktree.store.id)


def record_freeze(history: History, freeze: Freeze) -> bool:
    """Record `freeze`, and refresh `history`. Return False if another process froze the study first."""
    with StreamOwner.open(history.store, PLANS_PARTITION) as stream:
        is_adoption = any(known.freeze_id == freeze.freeze_id for known in history.freezes)
        claim_name = freeze.freeze_id if is_adoption else hash_json(freeze.parents)[:32]
        has_claim = claim_next_number(stream, f"{freeze.partition}.{claim_name}") is not None
        if has_claim:
            stream.begin(freeze)
            stream.seal(refresh=False)  # A refresh now would compete with the launch that follows.
        else:
            stream.discard()
    history.refresh()
    return has_claim


def get_plan_blobs(plan_blob: str, resolved_plan: ResolvedPlan) -> dict[str, str]:
    """Return the `blobs` of an event that depends on `resolved_plan`, whose own hash is `plan_blob`.

    An event names every blob that it depends on, so that an audit or an export needs no other index.
    """
    blobs = {"basis": plan_blob, "snapshot": resolved_plan.snapshot}
    if resolved_plan.git:
        blobs["git"] = resolved_plan.git
    for installs in resolved_plan.editable_installs.values():
        for package_name, install in installs.items():
            blobs[f"snapshot:{package_name}"] = install.snapshot
    return blobs


def list_changes_since_freeze(history: History, freeze: Freeze, resolved_plan: ResolvedPlan) -> list[Change]:
    """Return how `resolved_plan` differs from `freeze`, or one unknown change if the store is missing the freeze."""
    try:
        frozen = load_frozen_plan(history, freeze)
        if frozen.plan.deviations is None:
            # Either the tables contain the deviations, or release 0.2 froze a study without tables and stored none.
            resolved_plan = replace(resolved_plan, plan=replace(resolved_plan.plan, deviations=None))
        return list_study_changes(history.store.blobs, frozen, resolved_plan)
    except Damaged:
        return [Change("the frozen plan or source is not in this store", ChangeKind.UNKNOWN)]


def _build_freeze(
    worktree: Worktree,
    history: History,
    resolved_plan: ResolvedPlan,
    version: int,
    reason: str | None,
    kept_stages: list[KeptStage],
) -> Freeze:
    plan = resolved_plan.plan
    grid, blobs = _put_freeze_blobs(worktree, history, resolved_plan, kept_stages)
    parent_ids = sorted(tip.freeze_id for tip in history.tip_freezes)
    content = [msgspec.to_builtins(plan), [cell.key for cell in grid.cells], version, reason]
    stage_commands = sorted(step.run for step in plan.steps.values() if step.kind == StepKind.STAGE)
    return Freeze(
        freeze_id=hash_json([history.partition, parent_ids, content])[:32],
        partition=history.partition,
        study=plan.name,
        path=plan.path,
        version=version,
        depth=max((tip.depth for tip in history.tip_freezes), default=0) + 1,
        parents=parent_ids,
        reason=reason,
        commands=hash_json(stage_commands)[:32] if stage_commands else None,
        blobs=blobs,
        store_id=worktree.store.id,
    )


def _put_freeze_blobs(
    worktree: Worktree, history: History, resolved_plan: ResolvedPlan, kept_stages: list[KeptStage]
) -> tuple[Grid, dict[str, str]]:
    """Put the git state, the resolved plan and its grid in the blob store. Return the grid and a freeze's `blobs`."""
    store = worktree.store
    git_blob = store.blobs.put_json(read_git_state(worktree.root, store.redactor))
    resolved_plan = replace(resolved_plan, git=git_blob)
    plan_blob = put_document(store.blobs, resolved_plan)
    plans_by_blob = {plan_blob: resolved_plan}
    for kept in kept_stages:
        plans_by_blob[kept.plan_blob] = history.load_resolved_plan(kept.plan_blob)
    grid = build_grid(plans_by_blob, kept_stages)
    return grid, {"grid": put_document(store.blobs, grid), **get_plan_blobs(plan_blob, resolved_plan)}
