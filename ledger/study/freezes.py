"""Reads the freezes of all studies, and finds a study's partition."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ledger.errors import BadInput, Diagnostic, suggest_choice
from ledger.store.events import Freeze
from ledger.store.layout import PLANS_PARTITION, Store
from ledger.store.reader import StreamReader
from ledger.store.record import iter_openings


def read_freezes(reader: StreamReader) -> list[Freeze]:
    """Return the distinct freezes of all studies, in the order of `rank_freezes`."""
    events = [freeze for _, freeze in iter_openings(reader.read([PLANS_PARTITION]), Freeze)]
    freezes = {freeze.freeze_id: freeze for freeze in events}
    # If several stores recorded the same freeze, this store's event takes priority.
    store_id = reader.store.id
    freezes |= {freeze.freeze_id: freeze for freeze in events if freeze.store_id == store_id}
    parent_ids: set[str] = set()
    for freeze in freezes.values():
        parent_ids.update(freeze.parents)
    return rank_freezes(freezes.values(), parent_ids, reader.store)


def rank_freezes(freezes: Iterable[Freeze], superseded_ids: set[str], store: Store) -> list[Freeze]:
    """Return `freezes` with the current one first: prefer one that is not superseded, then local, then deepest."""
    store_id = store.id

    def get_rank(freeze: Freeze) -> tuple[bool, bool, int, str]:
        return freeze.freeze_id in superseded_ids, freeze.store_id != store_id, -freeze.depth, freeze.freeze_id

    return sorted(freezes, key=get_rank)


def find_study_partition(freezes: Iterable[Freeze], name: str | None, path: str | None) -> str | None:
    """Return the partition of the first freeze of the study `name`, or else of the study file `path`, or None."""
    path_partition = None
    for freeze in freezes:
        if freeze.study == name:
            return freeze.partition
        if freeze.path == path and path_partition is None:
            path_partition = freeze.partition
    return path_partition


def get_study_partition(reader: StreamReader, name: str) -> str:
    """Return the partition of the study `name`. Raise `BadInput` if no study with that name has been frozen."""
    freezes = read_freezes(reader)
    if partition := find_study_partition(freezes, name, None):
        return partition
    message = f"there is no study '{name}'"
    study_file = os.path.abspath(os.path.join(name, "study.toml") if os.path.isdir(name) else name)
    for freeze in freezes:
        if str(reader.store.project_root / freeze.path) == study_file:
            raise BadInput(Diagnostic(message, "that is the path of its file", f"give its name: {freeze.study}"))
    if not freezes:
        hint = "change to the project's directory, or: runner launch STUDY"
        raise BadInput(Diagnostic(message, f"{reader.store.path} has none", hint))
    cause = suggest_choice(name, (freeze.study for freeze in freezes))
    raise BadInput(Diagnostic(message, cause, "runner launch STUDY"))
