"""The directory tree that a study's source and inputs are read from."""

from __future__ import annotations

import os
from pathlib import Path

from msgspec import Struct

from ledger.source.manifest import ManifestEntry, read_manifest
from ledger.store.layout import Store
from ledger.study.plan import Plan

# A source file that is a symbolic link out of the worktree is hashed as an input, named by this prefix and its path.
LINK_INPUT_PREFIX = "link:"


class ManifestCache:
    """The entries of snapshots, by id. It also has those of a dry run's snapshot, which is never stored."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._entries_by_id: dict[str, list[ManifestEntry]] = {}

    def add(self, snapshot_id: str, entries: list[ManifestEntry]) -> None:
        """Remember the `entries` of a snapshot that has just been taken."""
        self._entries_by_id[snapshot_id] = entries

    def load(self, snapshot_id: str) -> list[ManifestEntry]:
        """Return the entries of `snapshot_id`. Raise `Damaged` if the store does not have its manifest."""
        if snapshot_id not in self._entries_by_id:
            self._entries_by_id[snapshot_id] = read_manifest(self._store.blobs, snapshot_id)
        return self._entries_by_id[snapshot_id]


class Worktree(Struct, frozen=True):
    """The location of a study's files, and the store that its snapshots go to."""

    store: Store
    root: Path
    """The directory that a snapshot covers."""
    study_directory: Path
    """The directory of the study file, which relative paths in a plan start from."""
    manifests: ManifestCache

    def get_input_path(self, plan: Plan, input_key: str) -> Path:
        """Return the absolute path of the input that has `input_key` in a resolved plan's `input_hashes`."""
        if input_key.startswith(LINK_INPUT_PREFIX):
            return self.root / input_key.removeprefix(LINK_INPUT_PREFIX)
        return self.get_absolute_path(plan.inputs[input_key].path)

    def get_absolute_path(self, path: str) -> Path:
        """Return `path`, as a study file spells it, made absolute without resolving symbolic links."""
        return Path(os.path.normpath(self.study_directory / os.path.expanduser(path)))

    def get_forbidden_directories(self, plan: Plan) -> dict[str, Path]:
        """Return the resolved path of each item of `plan.forbid`, by its spelling in the study file."""
        return {name: (self.study_directory / os.path.expanduser(name)).resolve() for name in plan.forbid or []}


def is_read_in_place(store: Store, entry: ManifestEntry) -> bool:
    """Return whether a run must read `entry` from the worktree.

    That is so for a file that is too large to store, or one with a secret whose exact copy is on another machine.
    """
    return entry.stored_blob != entry.blake3 and not store.blobs.has_private(entry.blake3)
