"""Replays each launch decision from the evidence that its run cited."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from ledger.errors import Damaged
from ledger.store.blobs import BlobStore
from ledger.store.events import CellStart, Freeze, Retry
from ledger.store.file_names import format_partition_name
from ledger.store.layout import PLANS_PARTITION
from ledger.store.reader import Corruption
from ledger.store.record import StreamRecord, iter_openings
from ledger.study.decision import Attempt, CellState, compute_cell_states
from ledger.study.grid import Cell, Grid
from ledger.study.history import read_attempt


class _CellIndex(NamedTuple):
    """A grid's cells, and the index of each one by key."""

    cells: list[Cell]
    indices: dict[str, int]

    def list_with_upstream_cells(self, key: str) -> list[Cell]:
        """Return the cell `key` and all that it needs, directly or transitively, in topological order."""
        visited_indices = set()
        unvisited_keys = [key]
        while unvisited_keys:
            index = self.indices[unvisited_keys.pop()]
            if index not in visited_indices:
                visited_indices.add(index)
                unvisited_keys += self.cells[index].needs
        return [self.cells[index] for index in sorted(visited_indices)]


class DecisionReplayer:
    """Checks the references between `streams`, which are the store's valid streams by id."""

    def __init__(self, blobs: BlobStore, streams: Mapping[str, StreamRecord]) -> None:
        self._blobs = blobs
        self._streams = streams
        self._freezes = {freeze.freeze_id: freeze for _, freeze in iter_openings(streams.values(), Freeze)}
        self._cell_indices: dict[str, _CellIndex] = {}

    def check_stream(self, stream: StreamRecord) -> Iterator[Corruption]:
        """Yield an error if `stream` refers to a missing freeze or run, or is a run that should have been refused."""
        if freeze := stream.get_opening(Freeze):
            if any(parent_id not in self._freezes for parent_id in freeze.parents):
                location = format_partition_name(PLANS_PARTITION)
                yield Corruption(stream.id, location, "its parent freeze is missing or unreadable")
        elif retry := stream.get_opening(Retry):
            if retry.run_id not in self._streams:
                location = format_partition_name(stream.partition)
                yield Corruption(retry.run_id, location, "it was retried, and is missing or unreadable")
        elif stream.cell_start and (message := self._replay_decision(stream.cell_start)):
            yield Corruption(stream.id, "its launch decision", message)

    def _replay_decision(self, start: CellStart) -> str | None:
        """Return why the run that began with `start` should not have been launched, or None."""
        cell_index = self._load_cell_index(start.freeze_id)
        if start.key not in cell_index.indices:
            return "its cell is in no readable freeze"
        cell = cell_index.cells[cell_index.indices[start.key]]
        if (cell.step, cell.condition, cell.task, cell.seed) != (start.step, start.condition, start.task, start.seed):
            return "its key belongs to another cell"
        for cited_id, head in start.evidence.items():
            if cited_id not in self._streams or self._streams[cited_id].head != head:
                return f"the evidence that it cited ({cited_id[:8]}) is missing or has changed"

        states = compute_cell_states(cell_index.list_with_upstream_cells(cell.key), self._read_cited_attempts(start))
        state = states[cell.key]
        if state.pending_upstream_keys:
            pending_cell = states[state.pending_upstream_keys[0]].cell
            return f"it should have been refused: {pending_cell.label} had not completed"
        if not state.can_start:
            return "it should have been refused: its cell was already running or had a final result"
        for placeholder, blake3 in start.upstream_hashes.items():
            if _find_upstream_hash(cell, placeholder, states) != blake3:
                return f"the {placeholder} that was passed to it is not an output of its evidence"
        return None

    def _read_cited_attempts(self, start: CellStart) -> list[Attempt]:
        evidence = [self._streams[cited_id] for cited_id in start.evidence]
        retried_ids = {retry.run_id for _, retry in iter_openings(evidence, Retry)}
        return [read_attempt(run)._replace(is_retried=run.id in retried_ids) for run in evidence if run.cell_start]

    def _load_cell_index(self, freeze_id: str) -> _CellIndex:
        """Return the cells of a freeze. There are none if the freeze or its grid is missing or unreadable."""
        if freeze_id not in self._cell_indices:
            try:
                grid_blob = self._freezes[freeze_id].blobs["grid"]
                cells = msgspec.json.decode(self._blobs.get(grid_blob), type=Grid).cells
            except (KeyError, Damaged, msgspec.MsgspecError):
                cells = []
            self._cell_indices[freeze_id] = _CellIndex(cells, {cell.key: index for index, cell in enumerate(cells)})
        return self._cell_indices[freeze_id]


def _find_upstream_hash(cell: Cell, placeholder: str, states: Mapping[str, CellState]) -> str | None:
    """Return the hash of the output that `placeholder` refers to according to `states`, or None if there is none."""
    step, _, output = placeholder.partition(".")
    if step not in cell.upstream_outputs:
        return None
    attempt = states[cell.upstream_outputs[step]].effective_attempt
    return attempt.output_hashes.get(output) if attempt else None
