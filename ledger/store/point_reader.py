"""Converts a run's point journals to one Parquet file and a summary of each metric, one block at a time."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.errors import Damaged, Diagnostic
from ledger.store import journal
from ledger.store.files import hash_bytes
from ledger.store.live import JournalError
from ledger.store.parquet import PointBlock, open_parquet_writer, write_block
from ledger.store.rank_names import build_rank_renamers
from ledger.store.summary import MetricSummary, PointSummary, TextPoint

type _Integers = NDArray[np.int64]

# From its byte 4 on, a points record consists of 8-byte words: the rest of the header, the step, the time, the values.
_WORDS_OFFSET = 4
_STEP_WORD = 1
_TIME_WORD = 2
_FIRST_VALUE_WORD = 3


def summarize_journals(journal_paths: list[Path], parquet_path: Path | None) -> PointSummary:
    """Return the summary of the journals. If they have any points, also write those to `parquet_path`, if given."""
    summary = PointSummary({}, [], [])
    renamers = build_rank_renamers(journal_paths, _iter_valid_blocks)
    with ExitStack() as stack:
        writer = None
        for path in journal_paths:
            reader = _JournalReader(renamers.get(path, str))
            try:
                for block in reader.iter_blocks(path):
                    if parquet_path:
                        writer = writer or stack.enter_context(open_parquet_writer(parquet_path))
                        write_block(writer, block)
            except Damaged as error:
                summary.errors.append(JournalError(path, error.diagnostics[0].message))
            summary.texts.extend(reader.texts)
            for name, metric in reader.get_metrics().items():
                other = summary.metrics.get(name)
                if other is None:
                    summary.metrics[name] = metric
                else:
                    summary.metrics[name] = metric.merge(other) if other.time > metric.time else other.merge(metric)
    return summary


def summarize_arrays(batches: Iterable[tuple[list[str], Any, Any, Any, Any]], parquet_path: Path) -> PointSummary:
    """Write points that are in no journal to `parquet_path`, and return their summary.

    A batch is a list of names, and four arrays with each point's name index, step, time and value.
    """
    metrics: dict[str, MetricSummary] = {}
    with open_parquet_writer(parquet_path) as writer:
        for names, name_indices, steps, times, values in batches:
            order = np.argsort(name_indices, kind="stable")
            block = PointBlock(names, np.bincount(name_indices), steps[order], times[order], values[order])
            _add_to_summary(metrics, block)
            write_block(writer, block)
    return PointSummary(metrics, [], [])


def _iter_valid_blocks(path: Path) -> Iterator[PointBlock]:
    with suppress(Damaged):
        yield from _JournalReader(str).iter_blocks(path)


class _NameIds(dict[str, int]):
    """Assigns an id to each name on first lookup. Names that `rename` maps to one name share an id."""

    def __init__(self, rename: Callable[[str], str]) -> None:
        self._rename = rename
        self.ids_by_new_name: dict[str, int] = {}

    def __missing__(self, name: str) -> int:
        self[name] = self.ids_by_new_name.setdefault(self._rename(name), len(self.ids_by_new_name))
        return self[name]


class _JournalReader:
    """Reads one point journal. A call is one points record, which one call of `run.log` wrote."""

    def __init__(self, rename: Callable[[str], str]) -> None:
        self.texts: list[TextPoint] = []
        self._rename = rename
        self._name_ids = _NameIds(rename)
        self._layouts: dict[int, bytes] = {}
        """The name ids of each tag's values, as packed int32."""
        self._call_count = 0
        self._last_step_and_time = (0, 0)
        self._metrics: dict[str, MetricSummary] = {}
        self._last_call_by_name: dict[str, int] = {}
        self._last_text_by_name: dict[str, tuple[int, str]] = {}

    def iter_blocks(self, path: Path) -> Iterator[PointBlock]:
        for records in journal.read_blocks(path):
            tags = np.array(records.tags)
            self._add_layouts(records.decode_documents(np.flatnonzero(tags == journal.NAMES_TAG).tolist()))
            if not self._layouts.keys() >= set(records.tags) - {journal.NAMES_TAG, journal.TEXTS_TAG}:
                raise Damaged(Diagnostic(f"{path.name} is missing the record that names some of its points"))

            is_call = tags >= journal.FIRST_POINTS_TAG
            word_count = (len(records.content) - _WORDS_OFFSET) // 8
            words = np.frombuffer(records.content, "<i8", word_count, offset=_WORDS_OFFSET).copy()
            call_starts = np.array(records.offsets[:-1])[is_call] // 8
            steps = words[call_starts + _STEP_WORD]
            times = words[call_starts + _TIME_WORD] // 1000

            # A texts record belongs to the call before it, which may be in the previous block.
            text_indices = np.flatnonzero(tags == journal.TEXTS_TAG).tolist()
            call_indices = (np.cumsum(is_call)[text_indices] - 1).tolist()
            for texts, index in zip(records.decode_documents(text_indices), call_indices, strict=True):
                step, time = (steps[index], times[index]) if index >= 0 else self._last_step_and_time
                self._add_texts(texts, self._call_count + index, int(step), int(time))

            if len(call_starts):
                value_starts = call_starts + _FIRST_VALUE_WORD
                block, last_calls = self._group_by_metric(tags[is_call], value_starts, steps, times, words.view("<f8"))
                _add_to_summary(self._metrics, block)
                self._last_call_by_name.update(zip(block.names, (last_calls + self._call_count).tolist(), strict=True))
                self._call_count += len(call_starts)
                self._last_step_and_time = int(steps[-1]), int(times[-1])
                yield block

    def get_metrics(self) -> dict[str, MetricSummary]:
        for name, (call, text) in self._last_text_by_name.items():
            if self._last_call_by_name.get(name) == call:
                self._metrics[name] = self._metrics[name]._replace(text_hash=hash_bytes(text.encode()))
        return self._metrics

    def _add_layouts(self, definitions: list[tuple[int, list[str]]]) -> None:
        for tag, names in definitions:
            self._layouts[tag] = array("i", map(self._name_ids.__getitem__, names)).tobytes()

    def _add_texts(self, texts: dict[str, str], call: int, step: int, time: int) -> None:
        for logged_name, text in texts.items():
            name = self._rename(logged_name)
            self.texts.append(TextPoint(name=name, step=step, time=time, text=text))
            self._last_text_by_name[name] = call, text

    def _group_by_metric(
        self, tags: _Integers, value_starts: _Integers, steps: _Integers, times: _Integers, words: NDArray[Any]
    ) -> tuple[PointBlock, _Integers]:
        """Return the calls' points grouped by metric, and the index of each metric's last call."""
        all_names = list(self._name_ids.ids_by_new_name)
        call_count = len(value_starts)
        first_layout = np.frombuffer(self._layouts[int(tags[0])], np.int32).tolist()
        if (tags == tags[0]).all() and len(set(first_layout)) == len(first_layout):
            # A typical loop logs the same names in every call, so grouping is a transpose.
            width = len(first_layout)
            values = np.lib.stride_tricks.sliding_window_view(words, width)[value_starts].T.ravel()
            names = [all_names[name_id] for name_id in first_layout]
            block = PointBlock(names, np.full(width, call_count), np.tile(steps, width), np.tile(times, width), values)
            return block, np.full(width, call_count - 1)

        layouts = [self._layouts[tag] for tag in tags.tolist()]
        widths = np.fromiter(map(len, layouts), np.int64, len(layouts)) // 4
        name_ids = np.frombuffer(b"".join(layouts), np.int32)
        call_indices = np.repeat(np.arange(call_count), widths)
        first_point_indices = np.cumsum(widths) - widths
        word_indices = np.arange(len(name_ids)) + (value_starts - first_point_indices)[call_indices]

        order = np.argsort(name_ids.astype(np.min_scalar_type(len(all_names))), kind="stable")
        name_ids = name_ids[order]
        call_indices = call_indices[order]
        last_indices = np.append(np.flatnonzero(np.diff(name_ids)), len(name_ids) - 1)
        names = [all_names[name_id] for name_id in name_ids[last_indices].tolist()]
        counts = np.diff(last_indices, prepend=-1)
        block = PointBlock(names, counts, steps[call_indices], times[call_indices], words[word_indices[order]])
        if len(set(layouts)) > len(names):
            # If key sets rarely repeat, no two metrics have the same times, which then compress only in call order.
            block = block._replace(row_indices=order)
        return block, call_indices[last_indices]


def _add_to_summary(metrics: dict[str, MetricSummary], block: PointBlock) -> None:
    ends = np.cumsum(block.counts)
    starts = ends - block.counts
    last_indices = ends - 1
    with np.errstate(all="ignore"):
        totals = np.add.reduceat(block.values, starts)
        minima = np.minimum.reduceat(block.values, starts)
        maxima = np.maximum.reduceat(block.values, starts)
    last_points = (block.steps[last_indices], block.times[last_indices], block.values[last_indices])
    columns = [column.tolist() for column in (*last_points, block.counts, totals, minima, maxima)]
    for name, *fields in zip(block.names, *columns, strict=True):
        metric = MetricSummary(*fields)
        metrics[name] = metrics[name].merge(metric) if name in metrics else metric
