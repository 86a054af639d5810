"""Recognizes, by content, a launch that has already been imported."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from ledger.store.events import ImportedStart
from ledger.store.layout import EXPLORATORY_PARTITION, Store
from ledger.store.reader import StreamReader
from ledger.store.record import iter_openings


class ImportIndex:
    """The imported runs of a store, by their parts (the hashes of their files) and by their launch keys."""

    def __init__(self, store: Store) -> None:
        self._parts_by_run_id: dict[str, frozenset[str]] = {}
        self._run_ids_by_part: dict[str, list[str]] = defaultdict(list)
        self._run_ids_by_launch_key: dict[str, list[str]] = defaultdict(list)
        self._superseded_run_ids: set[str] = set()
        streams = StreamReader(store).read([EXPLORATORY_PARTITION], sealed_only=True)
        for run, start in iter_openings(streams, ImportedStart):
            self.add_run(run.id, start)

    def add_run(self, run_id: str, start: ImportedStart) -> None:
        """Index the run `run_id`, whose first event is `start`."""
        self._parts_by_run_id[run_id] = frozenset(start.parts)
        for part in start.parts:
            self._run_ids_by_part[part].append(run_id)
        self._run_ids_by_launch_key[start.launch_key].append(run_id)
        if start.supersedes is not None:
            self._superseded_run_ids.add(start.supersedes)

    def find_run_with_parts(self, parts: frozenset[str], *, exact: bool) -> str | None:
        """Return the id of a run that has all of `parts`, or None.

        Unless `exact`, the run may have more, so that a directory from which files were deleted is still recognized.
        """
        candidate_ids = min((self._run_ids_by_part[part] for part in parts), key=len, default=[])
        for run_id in candidate_ids:
            run_parts = self._parts_by_run_id[run_id]
            if parts == run_parts or (not exact and parts <= run_parts):
                return run_id
        return None

    def find_current_run(self, launch_key: str, available_parts: Collection[str] | None = None) -> str | None:
        """Return the id of the run with `launch_key` that is not superseded, or None.

        With `available_parts`, a run matches only if all of its parts are among those.
        """
        for run_id in self._run_ids_by_launch_key[launch_key]:
            if run_id in self._superseded_run_ids:
                continue
            if available_parts is None or self._parts_by_run_id[run_id].issubset(available_parts):
                return run_id
        return None
