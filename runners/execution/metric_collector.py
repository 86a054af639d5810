"""Collects the metrics that a command wrote to TensorBoard files and JSON reports into its run."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from ledger.errors import logger
from ledger.formats.json_report import read_json_report
from ledger.runners.process.file_access import FileAccessLog
from ledger.store.point_writer import PointWriter
from ledger.store.ranks import Rank
from ledger.store.stream import StreamOwner

if TYPE_CHECKING:
    from ledger.formats.tensorboard import EventFileReader

DEFAULT_REPORT = "metrics.json"

# An event file's first record has its time, to the microsecond, within this many bytes.
_EVENT_FILE_HEADER_BYTES = 24

type _StepRanges = dict[EventFileReader, tuple[int, int]]
"""The lowest and the highest step of one tag, in each file that has it."""


class MetricCollector:
    """Writes each rank's metrics to that rank's journals in `stream`, as if the rank had logged them itself."""

    def __init__(self, stream: StreamOwner) -> None:
        self._stream = stream
        self._access_log = FileAccessLog(stream)
        self._event_files: dict[tuple[str, bytes], tuple[EventFileReader, Rank | None]] = {}
        self._scalar_collectors: dict[Rank | None, _ScalarCollector] = {}
        self._report_writers: dict[Rank | None, PointWriter] = {}
        self._errors: list[str] = []

    def poll_event_files(self, paths: Iterable[Path]) -> None:
        """Collect the records that are new in the TensorBoard files `paths`. Call it again as they grow."""
        for path in sorted(paths):
            with suppress(FileNotFoundError):
                self._poll_event_file(path)

    def collect_report(self, path: Path) -> None:
        """Collect the metrics in the JSON report at `path`. If it is invalid, `close` returns the error."""
        rank, *other_ranks = self._get_writer_ranks(path)
        if rank and any(other and other.restart == rank.restart for other in other_ranks):
            logger.warning(f"several ranks wrote {path.name}, overwriting each other; give each rank its own file")
        if rank not in self._report_writers:
            self._report_writers[rank] = self._create_writer(rank)
        try:
            for values, step in read_json_report(path):
                self._report_writers[rank].log_at(values, step, time.time_ns())
        except ValueError as error:
            self._errors.append(f"cannot read the report {path.name}: {error}")

    def close(self) -> list[str]:
        """Close the journals, and return a message for each file that could not be read."""
        for collector in self._scalar_collectors.values():
            self._errors += collector.close()
        for writer in self._report_writers.values():
            writer.close()
        for reader, _ in self._event_files.values():
            if reader.error:
                self._errors.append(f"a TensorBoard file has {reader.error}")
            elif reader.path.exists() and reader.path.stat().st_size > reader.offset:
                logger.info(f"note: {reader.path.name} ends in part of a record; its complete records were kept")
        return self._errors

    def _poll_event_file(self, path: Path) -> None:
        from ledger.formats.tensorboard import EventFileReader

        with path.open("rb") as file:
            header = file.read(_EVENT_FILE_HEADER_BYTES)
        if len(header) < _EVENT_FILE_HEADER_BYTES:
            return
        # The name has a time and a process id, so a moved or copied file counts once. The header distinguishes two
        # writers that chose the same name.
        identity = (path.name, header)
        if identity not in self._event_files:
            self._event_files[identity] = (EventFileReader(path), self._get_writer_ranks(path)[0])
        reader, rank = self._event_files[identity]
        reader.path = path
        if rank not in self._scalar_collectors:
            self._scalar_collectors[rank] = _ScalarCollector(self._create_writer(rank))
        self._scalar_collectors[rank].collect_new_records(reader)

    def _create_writer(self, rank: Rank | None) -> PointWriter:
        return PointWriter(self._stream.directory, self._stream.store.redactor, rank)

    def _get_writer_ranks(self, path: Path) -> Sequence[Rank | None]:
        self._access_log.poll_records()
        return self._access_log.get_writer_ranks(path) or [None]


class _ScalarCollector:
    """Collects the TensorBoard scalars of one rank."""

    def __init__(self, writer: PointWriter) -> None:
        self._writer = writer
        self._readers: dict[EventFileReader, None] = {}  # An ordered set.
        self._step_ranges: dict[str, _StepRanges] = defaultdict(dict)

    def collect_new_records(self, reader: EventFileReader) -> None:
        self._readers[reader] = None
        for values, step, time_ns in reader.read_batches():
            self._writer.log_at(values, step, time_ns)
            for tag in values:
                step_ranges = self._step_ranges[tag]
                min_step, max_step = step_ranges.get(reader, (step, step))
                step_ranges[reader] = (min(min_step, step), max(max_step, step))

    def close(self) -> list[str]:
        """Separate the tags that several directories share, close the journal, and return any error."""
        errors = []
        shared_tags = [tag for tag, step_ranges in self._step_ranges.items() if _has_separate_series(step_ranges)]
        if shared_tags and all(reader.path.exists() for reader in self._readers):
            self._recollect_with_prefixes(shared_tags)
        elif shared_tags:
            errors.append(
                f"several TensorBoard directories have '{shared_tags[0]}', and one was deleted, so they are mixed"
            )
        self._writer.close()
        return errors

    def _recollect_with_prefixes(self, tags: list[str]) -> None:
        """Read all files again, and prefix each of `tags` with its directory. They are known only at the end."""
        from ledger.formats.tensorboard import EventFileReader

        common_depths = {}
        for tag in tags:
            common_directory = os.path.commonpath([reader.path.parent for reader in self._step_ranges[tag]])
            common_depths[tag] = len(Path(common_directory).parts)
        self._writer.discard_points()
        for reader in self._readers:
            directory_parts = reader.path.parent.parts
            names = {tag: "/".join([*directory_parts[depth:], tag]) for tag, depth in common_depths.items()}
            for values, step, time_ns in EventFileReader(reader.path).read_batches():
                self._writer.log_at({names.get(tag, tag): value for tag, value in values.items()}, step, time_ns)


def _has_separate_series(step_ranges: _StepRanges) -> bool:
    """Return whether two directories overlap in steps, as training and validation do.

    A directory that continues where another ended is the same series.
    """
    steps_by_directory: dict[Path, list[int]] = defaultdict(list)
    for reader, step_range in step_ranges.items():
        steps_by_directory[reader.path.parent] += step_range
    ranges = sorted((min(steps), max(steps)) for steps in steps_by_directory.values())
    return any(next_min < max_step or next_min == min_step for (min_step, max_step), (next_min, _) in pairwise(ranges))


def log_derived_metrics(stream: StreamOwner, metrics: Mapping[str, float]) -> None:
    """Add `metrics`, which the runner has computed, to `stream` at step 0."""
    writer = PointWriter(stream.directory, stream.store.redactor, None)
    writer.log_at(metrics, 0, time.time_ns())
    writer.close()
