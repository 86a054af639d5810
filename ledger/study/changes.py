"""Lists the differences between two resolved plans, by file and by key."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from ledger.changes import Change, ChangeKind
from ledger.config import ConfigDifference, diff_configs
from ledger.source.manifest import ManifestEntry, list_changed_files, read_manifest
from ledger.source.scope import select_source_entries
from ledger.store.blobs import BlobStore
from ledger.store.files import to_json
from ledger.store.kinds import StepKind
from ledger.study.keys import KeyInputs, build_key_inputs, sort_by_key
from ledger.study.placeholders import list_referenced_study_inputs
from ledger.study.plan import Plan
from ledger.study.resolved_plan import EditableInstall, ResolvedPlan, ResolvedStudyInput

_MAX_VALUE_LENGTH = 200


def list_study_changes(blobs: BlobStore, before: ResolvedPlan, after: ResolvedPlan) -> list[Change]:
    """Return each change to the plan or to a cell key. An empty list means that `after` is the same study."""
    changes = list(iter_config_changes(_build_comparable_plan(before.plan), _build_comparable_plan(after.plan)))
    common_steps = [step for step in after.source_hashes if step in before.source_hashes]
    changes += _SourceComparer(blobs, before, after).iter_changes(common_steps)
    changes += list_input_changes(before, after)
    return list(dict.fromkeys(changes))


def list_step_changes(
    blobs: BlobStore, before: ResolvedPlan, after: ResolvedPlan, step: str, condition: str | None
) -> list[Change]:
    """Return the changes that make the evidence of `step` and `condition` on `before` stale for `after`."""
    step_path = f"{after.plan.steps[step].kind}s.{step}"
    changes: list[Change] = []
    input_names = set(list_referenced_study_inputs(after.plan, step))
    for task in list_common_tasks(before.plan, after.plan, step):
        old_inputs = build_key_inputs(before, step, condition, task)
        new_inputs = build_key_inputs(after, step, condition, task)
        changes += _iter_key_input_changes(old_inputs, new_inputs, step_path)
        input_names.update(old_inputs["inputs"], new_inputs["inputs"])
    changes += _SourceComparer(blobs, before, after).iter_changes([step])
    changes += list_input_changes(before, after, input_names)
    return list(dict.fromkeys(changes))


def list_common_tasks(before: Plan, after: Plan, step: str) -> list[str | None]:
    """Return the tasks of `step` in `after` that `before` also has, or `[None]` if there are none."""
    return [task for task in after.get_step_axis_values(step, "task") if task in before.tasks] or [None]


def list_input_changes(before: ResolvedPlan, after: ResolvedPlan, names: Collection[str] | None = None) -> list[Change]:
    """Return the changes to the inputs in `names`, or to all inputs if it is None."""
    change_kinds = {}
    for name in {**before.input_hashes, **after.input_hashes}:
        if name not in before.input_hashes:
            change_kinds[name] = ChangeKind.ADDED
        elif name not in after.input_hashes:
            change_kinds[name] = ChangeKind.REMOVED
        elif before.input_hashes[name] != after.input_hashes[name]:
            change_kinds[name] = ChangeKind.MODIFIED
    old_study_inputs = before.study_inputs or {}
    for name, new_files in (after.study_inputs or {}).items():
        if _has_replaced_file(old_study_inputs.get(name, []), new_files):
            change_kinds[name] = ChangeKind.REPLACED
    return [Change(f"inputs.{name}", kind) for name, kind in change_kinds.items() if names is None or name in names]


def iter_config_changes(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    """Yield a `Change` for each difference between `before` and `after`, which are the values at `path`."""
    return map(convert_difference, diff_configs(before, after, path))


def convert_difference(difference: ConfigDifference) -> Change:
    """Return the `Change` that describes `difference` to users."""
    if difference.kind == ChangeKind.MODIFIED:
        values = (_format_value(difference.before), _format_value(difference.after))
        return Change(difference.path, difference.kind, values)
    return Change(difference.path or "keys", difference.kind)


def _format_value(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}…"


def _iter_key_input_changes(before: KeyInputs, after: KeyInputs, step_path: str) -> Iterator[Change]:
    """Yield the changes to the key inputs that are not hashes of files."""
    yield from iter_config_changes(before["definition"], after["definition"], step_path)
    yield from iter_config_changes(before["config"], after["config"])
    # A kept stage stores the subjects of its changes in the grid, so these two keep the spelling of their keys.
    yield from iter_config_changes(before["folder"], after["folder"], "folder")
    yield from iter_config_changes(before.get("exploratory", False), after.get("exploratory", False), "exploratory")


def _has_replaced_file(old_files: list[ResolvedStudyInput], new_files: list[ResolvedStudyInput]) -> bool:
    """Return whether the file at any coordinates has changed. A file at new coordinates is not a change."""
    old_hashes = {(file.condition, file.task, file.seed): file.blake3 for file in old_files}
    return any(old_hashes.get((file.condition, file.task, file.seed), file.blake3) != file.blake3 for file in new_files)


def _build_comparable_plan(plan: Plan) -> dict[str, Any]:
    """Return `plan` under the study file's keys, with each mapping sorted unless its order is significant."""
    document: dict[str, Any] = msgspec.to_builtins(plan)
    steps = sort_by_key(document.pop("steps"))
    for step in steps.values():
        step["env"] = sort_by_key(step["env"])
        step["outputs"] = sort_by_key(step["outputs"])
    for kind in StepKind:
        document[f"{kind}s"] = {name: step for name, step in steps.items() if step["kind"] == kind}

    document["inputs"] = sort_by_key(document["inputs"])
    for declaration in document["inputs"].values():
        del declaration["hint"]
    for table in document["tables"].values():
        table["pass"] = table.pop("needed")

    document["conditions"] = {name: _get_overrides(plan.config, config) for name, config in plan.conditions.items()}
    document["task_configs"] = {}
    for task, configs in (plan.task_configs or {}).items():
        document["task_configs"][task] = {
            condition: _get_overrides(plan.get_frozen_config(condition or None), config)
            for condition, config in configs.items()
        }

    document["exploratory"] = bool(plan.exploratory)
    # A locked study may change the values of its execution settings, but not which settings they are.
    document["execution"] = dict.fromkeys(sorted(plan.execution or {}))
    return document


def _get_overrides(base_config: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `config` that differ from `base_config`."""
    overrides = {}
    for key, value in config.items():
        if key in base_config and to_json(base_config[key]) == to_json(value):
            continue
        are_tables = isinstance(value, dict) and isinstance(base_config.get(key), dict)
        overrides[key] = _get_overrides(base_config[key], value) if are_tables else value
    return overrides


class _SourceComparer:
    """Lists changed source files. It compares each pair of source hashes once, since most steps share theirs."""

    def __init__(self, blobs: BlobStore, before: ResolvedPlan, after: ResolvedPlan) -> None:
        self._blobs = blobs
        self._before = before
        self._after = after
        self._compared_hashes: set[tuple[str, str]] = set()

    def iter_changes(self, steps: Iterable[str]) -> Iterator[Change]:
        """Yield the changes to the source and the editable installs of `steps`. They may contain duplicates."""
        for step in steps:
            if self._register_comparison(self._before.source_hashes[step], self._after.source_hashes[step]):
                old_entries = self._read_step_source(self._before, step)
                new_entries = self._read_step_source(self._after, step)
                yield from list_changed_files(old_entries, new_entries)
            yield from self._iter_editable_install_changes(step)

    def _iter_editable_install_changes(self, step: str) -> Iterator[Change]:
        old_installs = self._before.editable_installs[step]
        new_installs = self._after.editable_installs[step]
        for name in sorted(old_installs.keys() ^ new_installs.keys()):
            yield Change(f"editable install {name}", ChangeKind.REMOVED if name in old_installs else ChangeKind.ADDED)
        for name in sorted(old_installs.keys() & new_installs.keys()):
            if self._register_comparison(old_installs[name].source_hash, new_installs[name].source_hash):
                old_entries = self._read_install_source(old_installs[name])
                new_entries = self._read_install_source(new_installs[name])
                for change in list_changed_files(old_entries, new_entries):
                    yield change._replace(subject=f"editable install {name}: {change.subject}")

    def _register_comparison(self, old_hash: str, new_hash: str) -> bool:
        """Record the pair as compared. Return whether the hashes differ and had not been compared before."""
        if old_hash == new_hash or (old_hash, new_hash) in self._compared_hashes:
            return False
        self._compared_hashes.add((old_hash, new_hash))
        return True

    def _read_step_source(self, resolved_plan: ResolvedPlan, step: str) -> list[ManifestEntry]:
        plan = resolved_plan.plan
        entries = read_manifest(self._blobs, resolved_plan.snapshot)
        return select_source_entries(entries, plan.steps[step].source, plan.path)

    def _read_install_source(self, install: EditableInstall) -> list[ManifestEntry]:
        return select_source_entries(read_manifest(self._blobs, install.snapshot))
