"""Computes a report's source diffs. No line is shown of a file that has a secret on either side."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from difflib import unified_diff
from functools import cache, partial
from typing import NamedTuple, TypedDict

from ledger.errors import Damaged, escape_control_characters
from ledger.redact import REDACTION_MARKER
from ledger.source.manifest import FileMode, ManifestEntry, read_manifest
from ledger.source.scope import select_source_entries
from ledger.store.dropped import read_dropped_blobs
from ledger.store.files import hash_bytes
from ledger.store.kinds import DropKind
from ledger.store.layout import Store
from ledger.study.history import History
from ledger.ui.git_objects import CommitFile, GitObjectReader, MissingGitObjectError

# A worktree also contains notes, drafts and data, which were not written for a report's readers.
_CODE_PATH = re.compile(
    r".*\.(?:py|pyi|pyx|sh|sbatch|toml|ya?ml|json|cfg|ini|gin|xml|urdf|usda|sql|c|cc|cpp|h|hpp|cu|cuh|jl|rs)",
    re.IGNORECASE,
)

_MAX_DIFFS = 200
_MAX_FILES_PER_DIFF = 100
_MAX_FILE_BYTES = 256 << 10
_MAX_LINES_PER_FILE = 400
_MAX_LINE_LENGTH = 300
_MAX_TOTAL_CHARACTERS = 2_000_000
_SHA1_DIGITS = 40

type _FileVersion = ManifestEntry | CommitFile
type _DiffLine = tuple[str, str]
"""A unified diff's prefix character, and the rest of the line."""


class FileDiff(TypedDict):
    """The change to one file. `note` says why some or all lines are omitted."""

    path: str
    status: str
    lines: list[_DiffLine]
    note: str | None


class SourceDiff(TypedDict):
    """The differences between two states of the source. `note` says why some or all files are omitted."""

    file_indexes: list[int]
    note: str | None


class SourceScope(NamedTuple):
    """The files that count as source. Others, such as the draft of a paper, are omitted from a report."""

    pattern_lists: frozenset[tuple[str, ...]] = frozenset([()])
    """The distinct `source` settings of a study's steps. An empty one selects the default files."""
    study_path: str = ""

    def select_entries(self, entries: list[ManifestEntry]) -> dict[str, ManifestEntry]:
        """Return, by path, the study file and each of `entries` that is source for some step."""
        selected_entries = [entry for entry in entries if entry.path == self.study_path]
        for patterns in self.pattern_lists:
            selected_entries += select_source_entries(entries, list(patterns) or None, self.study_path)
        return {entry.path: entry for entry in selected_entries}


def load_source_scope(history: History | None, plan_blob: str | None) -> SourceScope:
    """Return the scope of the resolved plan in `plan_blob`, or the default scope if there is no readable plan."""
    if history is None or not plan_blob:
        return SourceScope()
    try:
        plan = history.load_resolved_plan(plan_blob).plan
    except Damaged:
        return SourceScope()
    return SourceScope(frozenset(tuple(step.source or ()) for step in plan.steps.values()), plan.path)


class _ChangedFile(NamedTuple):
    path: str
    before: _FileVersion | None
    after: ManifestEntry | None


class SourceDiffCollector:
    """Collects each distinct diff once. Without `include_lines`, changed files are only named. Call `close` last."""

    def __init__(self, store: Store, *, include_lines: bool) -> None:
        self.source_diffs: list[SourceDiff] = []
        self.file_diffs: list[FileDiff] = []
        self._store = store
        self._include_lines = include_lines
        self._remaining_characters = _MAX_TOTAL_CHARACTERS
        self._purged_blobs = {blob for blob, kind in read_dropped_blobs(store).items() if kind == DropKind.PURGED}
        self._git = GitObjectReader(store.project_root)
        self._source_diff_indexes: dict[tuple[str, str, SourceScope], int] = {}
        self._file_diff_indexes: dict[_ChangedFile, int] = {}
        self._list_commit_files = cache(self._git.list_commit_files)
        self._compute_object_id = cache(partial(_compute_git_object_id, store))

    def add_snapshot_diff(self, before: str, after: str, scope: SourceScope) -> int:
        """Return the index in `source_diffs` of the diff from the snapshot `before` to the snapshot `after`."""
        return self._add_source_diff(self._iter_snapshot_changes, before, after, scope)

    def add_commit_diff(self, commit: str, snapshot: str, scope: SourceScope) -> int:
        """Return the index in `source_diffs` of the diff from `commit` to `snapshot`."""
        return self._add_source_diff(self._iter_commit_changes, commit, snapshot, scope)

    def close(self) -> None:
        """End the git process that reads committed files."""
        self._git.close()

    def _add_source_diff(
        self,
        iter_changes: Callable[[str, str, SourceScope], Iterable[_ChangedFile]],
        before: str,
        after: str,
        scope: SourceScope,
    ) -> int:
        key = (before, after, scope)
        if key not in self._source_diff_indexes:
            self._source_diff_indexes[key] = len(self.source_diffs)
            self.source_diffs.append(self._build_source_diff(iter_changes(before, after, scope)))
        return self._source_diff_indexes[key]

    def _build_source_diff(self, lazy_changes: Iterable[_ChangedFile]) -> SourceDiff:
        if len(self.source_diffs) >= _MAX_DIFFS:
            limit_note = f"A report has at most {_MAX_DIFFS} diffs; `ledger restore` rebuilds any run's source."
            return SourceDiff(file_indexes=[], note=limit_note)
        try:
            changes = list(lazy_changes)
        except Damaged:
            return SourceDiff(file_indexes=[], note="A snapshot is not in this store.")
        except MissingGitObjectError:
            return SourceDiff(file_indexes=[], note="That commit is not in this repository.")
        omitted_count = len(changes) - _MAX_FILES_PER_DIFF
        return SourceDiff(
            file_indexes=[self._add_file_diff(change) for change in changes[:_MAX_FILES_PER_DIFF]],
            note=f"{omitted_count} more files differ." if omitted_count > 0 else None,
        )

    def _iter_snapshot_changes(self, before: str, after: str, scope: SourceScope) -> Iterator[_ChangedFile]:
        old_entries = scope.select_entries(read_manifest(self._store.blobs, before))
        new_entries = scope.select_entries(read_manifest(self._store.blobs, after))
        for path in sorted(old_entries.keys() | new_entries.keys()):
            old = old_entries.get(path)
            new = new_entries.get(path)
            if old is None or new is None or old.blake3 != new.blake3:
                yield _ChangedFile(path, old, new)

    def _iter_commit_changes(self, commit: str, snapshot: str, scope: SourceScope) -> Iterator[_ChangedFile]:
        commit_files = self._list_commit_files(commit)
        # A scope selects manifest entries, by their paths.
        placeholder_entries = [ManifestEntry(file.path, FileMode.FILE, "", file.size, None) for file in commit_files]
        selected_paths = scope.select_entries(placeholder_entries)
        old_files = {file.path: file for file in commit_files if file.path in selected_paths}
        new_entries = scope.select_entries(read_manifest(self._store.blobs, snapshot))
        for path in sorted(old_files.keys() | new_entries.keys()):
            old = old_files.get(path)
            new = new_entries.get(path)
            # Exported evidence is committed, but is never part of a snapshot.
            if new is None and "evidence/" in path:
                continue
            if old is None or new is None or old.object_id != self._compute_object_id(new.blake3, len(old.object_id)):
                yield _ChangedFile(path, old, new)

    def _add_file_diff(self, change: _ChangedFile) -> int:
        if change not in self._file_diff_indexes:
            self._file_diff_indexes[change] = len(self.file_diffs)
            self.file_diffs.append(self._build_file_diff(change))
        return self._file_diff_indexes[change]

    def _build_file_diff(self, change: _ChangedFile) -> FileDiff:
        if change.after is None and isinstance(change.before, CommitFile):
            # A committed file that the snapshot omits may be an input or a credential, so it is only named.
            return FileDiff(path=change.path, status="not in the snapshot", lines=[], note=None)
        if change.after is None:
            status = "deleted"
        elif change.before is None:
            status = "added"
        else:
            status = "modified"
        lines, note = self._compute_lines(change)
        return FileDiff(path=change.path, status=status, lines=lines, note=note)

    def _compute_lines(self, change: _ChangedFile) -> tuple[list[_DiffLine], str | None]:
        """Return the lines to show for `change`, and a note if any are omitted."""
        if not _CODE_PATH.fullmatch(change.path):
            return [], "only code and configs are shown"
        if not self._include_lines:
            return [], "an anonymous report has no lines"
        if self._remaining_characters <= 0:
            return [], "the report has reached its size limit for lines"
        versions = (change.before, change.after)
        if any(version and version.size > _MAX_FILE_BYTES for version in versions):
            return [], "too large to show"
        try:
            old_content, new_content = (self._read_content(version) for version in versions)
        except (Damaged, MissingGitObjectError):
            return [], "not in this store"
        if b"\0" in old_content or b"\0" in new_content:
            return [], "binary"
        if self._has_secret(change.path, old_content) or self._has_secret(change.path, new_content):
            return [], "not shown, since it has a secret"

        lines = _diff_contents(old_content, new_content)
        if not lines:
            return [], "only line endings differ"
        visible_lines = lines[:_MAX_LINES_PER_FILE]
        self._remaining_characters -= sum(len(text) for _, text in visible_lines)
        omitted_count = len(lines) - len(visible_lines)
        return visible_lines, f"{omitted_count} more lines" if omitted_count else None

    def _has_secret(self, path: str, content: bytes) -> bool:
        """Return whether `content` has been redacted, or would be."""
        return REDACTION_MARKER.encode() in content or self._store.redactor.redact_file(path, content) != content

    def _read_content(self, version: _FileVersion | None) -> bytes:
        """Return the shareable content of `version`. Raise `Damaged` if it was purged, or the store has no copy."""
        if version is None:
            return b""
        if isinstance(version, CommitFile):
            content = self._git.read_file(version)
            if hash_bytes(content) in self._purged_blobs:
                raise Damaged
            return content
        # Without this test, `get` would fall back on the private, unredacted copy of the file.
        if not version.stored_blob or not self._store.blobs.has(version.stored_blob):
            raise Damaged
        return self._store.blobs.get(version.stored_blob)


def _compute_git_object_id(store: Store, blob: str, digit_count: int) -> str | None:
    """Return the id that `blob` has in a repository whose ids have `digit_count` digits, or None if it is missing."""
    try:
        content = store.blobs.get(blob)
    except Damaged:
        return None
    algorithm = "sha1" if digit_count == _SHA1_DIGITS else "sha256"
    return hashlib.new(algorithm, b"blob %d\0" % len(content) + content).hexdigest()


def _diff_contents(old_content: bytes, new_content: bytes) -> list[_DiffLine]:
    """Return a unified diff without its two file headers. Long lines are truncated."""
    old_lines = old_content.decode(errors="replace").expandtabs(4).splitlines()
    new_lines = new_content.decode(errors="replace").expandtabs(4).splitlines()
    diff_lines = []
    for line in list(unified_diff(old_lines, new_lines, lineterm=""))[2:]:
        text = escape_control_characters(line[1:_MAX_LINE_LENGTH])
        diff_lines.append((line[0], f"{text}…" if len(line) > _MAX_LINE_LENGTH else text))
    return diff_lines
