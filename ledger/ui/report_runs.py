"""Describes each run of a report: its status, checks, lineage, config and source."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from ledger.query.lookup import describe_run
from ledger.store.layout import Store
from ledger.store.reader import StreamReader
from ledger.store.record import StreamRecord
from ledger.study.history import History
from ledger.ui.source_diffs import SourceDiffCollector, load_source_scope

_MAX_VALUE_LENGTH = 300
# Enough for `ledger get` and `ledger show`.
_HASH_DIGITS = 16
_COMMIT_DIGITS = 12
_GIT_STATES = {True: "with uncommitted changes", False: "clean", None: "in an unknown state"}

_encode_json = json.JSONEncoder(ensure_ascii=False).encode


class ReportRun(TypedDict):
    """A run, as `details.js` shows it."""

    name: str
    version: int | None
    attempt: int | None
    status: str
    exit_code: int | None
    reason: str | None
    started: str
    ended: str | None
    evidence: list[str]
    notes: list[str]
    command: str | None
    config_line_indexes: list[int]
    source_hash: str | None
    commit: str | None
    git_state: str | None
    commit_diff_index: int | None
    """The diff from the run's commit to its snapshot."""
    version_diff_index: int | None
    """The diff from the run's snapshot to that of its study's current version."""
    editables: list[str]
    python: str | None
    gpus: str
    checks: list[Mapping[str, Any]]
    results: list[tuple[str, str]]
    artifacts: list[Mapping[str, Any]]


class RunCollector:
    """Collects the descriptions of runs, and adds their source diffs to `diffs`. `anonymous` omits commits."""

    def __init__(self, store: Store, diffs: SourceDiffCollector, *, anonymous: bool) -> None:
        self.runs_by_id: dict[str, ReportRun] = {}
        self.environments_by_blob: dict[str, Mapping[str, Any]] = {}
        self._store = store
        self._diffs = diffs
        self._anonymous = anonymous
        self._indexes_by_config_line: dict[str, int] = {}
        self._line_indexes_by_config: dict[str, list[int]] = {}

    @property
    def config_lines(self) -> list[str]:
        """The distinct lines of all configs. Runs refer to them by index, since they share most lines."""
        return list(self._indexes_by_config_line)

    def add_run(self, run: StreamRecord, history: History | None = None) -> None:
        """Add `run`. `history` is that of its study, if it has one."""
        try:
            details = describe_run(self._store, run)
        except FileNotFoundError:
            # The run has been sealed since it was listed.
            details = describe_run(self._store, StreamReader(self._store).find_run(run.id))
        git = _get_mapping_or_empty(details["git"])
        environment = _get_mapping_or_empty(details["environment"])
        self.environments_by_blob[run.start.blobs.get("environment", "")] = environment
        commit_diff_index, version_diff_index = self._add_source_diffs(run, history, git)
        command = details["command"]
        commit = None if self._anonymous else git.get("commit")
        source_hash = details["source_hash"]
        gpu_models = environment.get("gpus", {}).get("models", [])
        self.runs_by_id[run.id] = ReportRun(
            name=details["name"],
            version=details["version"],
            attempt=details["attempt"],
            status=details["status"],
            exit_code=details["exit_code"],
            reason=details["reason"],
            started=details["started"],
            ended=details["ended"],
            evidence=details["evidence"],
            notes=details["notes"],
            command=shlex.join(command) if isinstance(command, list) else command,
            config_line_indexes=self._index_config_lines(details["config"]),
            source_hash=source_hash[:_HASH_DIGITS] if source_hash else None,
            commit=commit[:_COMMIT_DIGITS] if commit else None,
            git_state=_describe_git_state(git, has_snapshot=bool(details["snapshot"])),
            commit_diff_index=commit_diff_index,
            version_diff_index=version_diff_index,
            editables=list(details["editables"]),
            python=environment.get("python"),
            gpus=", ".join(filter(None, gpu_models)),
            checks=list(details["checks"]),
            results=[(name, _format_value(value)) for name, value in details["results"].items()],
            artifacts=[{**artifact, "blake3": artifact["blake3"][:_HASH_DIGITS]} for artifact in details["artifacts"]],
        )

    def _add_source_diffs(
        self, run: StreamRecord, history: History | None, git: Mapping[str, Any]
    ) -> tuple[int | None, int | None]:
        """Return the indexes of the run's diffs from its commit and to the current version, where those differ."""
        snapshot = run.start.blobs.get("snapshot")
        if snapshot is None:
            return None, None
        scope = load_source_scope(history, run.start.blobs.get("basis"))
        commit_diff_index = None
        if git.get("commit") and git["dirty"]:
            commit_diff_index = self._diffs.add_commit_diff(git["commit"], snapshot, scope)
        version_diff_index = None
        current_freeze = history.current_freeze if history else None
        if current_freeze and current_freeze.blobs["snapshot"] != snapshot:
            version_diff_index = self._diffs.add_snapshot_diff(snapshot, current_freeze.blobs["snapshot"], scope)
        return commit_diff_index, version_diff_index

    def _index_config_lines(self, config: Any) -> list[int]:
        if config is None:
            return []
        cache_key = repr(config)
        if cache_key not in self._line_indexes_by_config:
            indexes = self._indexes_by_config_line
            line_indexes = [indexes.setdefault(line, len(indexes)) for line in _iter_config_lines(config, "")]
            self._line_indexes_by_config[cache_key] = line_indexes
        return self._line_indexes_by_config[cache_key]


def _describe_git_state(git: Mapping[str, Any], *, has_snapshot: bool) -> str | None:
    # An imported run's stored note is not used, since it names the commit.
    if not git:
        return None
    if not git.get("commit"):
        return "no commit"
    state = _GIT_STATES[git.get("dirty")]
    return state if has_snapshot else f"{state}, according to its run directory"


def _get_mapping_or_empty(document: object) -> dict[str, Any]:
    """Return `document`, or an empty mapping if it is None or the placeholder text of a missing blob."""
    return document if isinstance(document, dict) else {}


def _iter_config_lines(value: Any, path: str) -> Iterator[str]:
    """Yield a line `dotted.path = value` for each leaf of `value`."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _iter_config_lines(item, f"{path}.{key}" if path else key)
    else:
        text = str(value) if type(value) in (int, float) else _encode_json(value)
        yield f"{path or 'config'} = {_format_value(text)}"


def _format_value(value: float | str | None) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return f"{value:.6g}"
    return f"{value[:_MAX_VALUE_LENGTH]}…" if len(value) > _MAX_VALUE_LENGTH else value
