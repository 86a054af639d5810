"""Splits a run directory into the launches that wrote to it. Each launch becomes a separate run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ledger.formats.checkpoints import CheckpointFile
from ledger.formats.imported_run import ImportDiagnostics, MetricHistory
from ledger.formats.scalars import ScalarBlock

# A trainer saves its last checkpoint shortly after its last point.
_MAX_SAVE_DELAY_MICROSECONDS = 60 * 10**6
_RL_GAMES_EPOCH_METRIC = "info/epochs"


@dataclass
class LaunchRange:
    """The iterations and the times, in microseconds since 1970, that a launch's points cover."""

    first_iteration: int | None = None
    last_iteration: int | None = None
    start_time: int = 0
    end_time: int = 0
    _has_epoch_metric: bool = False

    def add_block(self, block: ScalarBlock) -> None:
        """Extend the range to cover `block`."""
        self.start_time = self.start_time or int(block.times.min())
        self.end_time = max(self.end_time, int(block.times.max()))
        iterations = self._select_iterations(block)
        if len(iterations) == 0:
            return
        lowest = int(iterations.min())
        highest = int(iterations.max())
        self.first_iteration = lowest if self.first_iteration is None else min(self.first_iteration, lowest)
        self.last_iteration = highest if self.last_iteration is None else max(self.last_iteration, highest)

    def has_iteration(self, iteration: int | None) -> bool:
        """Return whether `iteration` is known and within the range."""
        if iteration is None or self.first_iteration is None or self.last_iteration is None:
            return False
        return self.first_iteration <= iteration <= self.last_iteration

    def was_running_at(self, time_us: int) -> bool:
        """Return whether the launch could have saved a checkpoint at `time_us`."""
        return self.start_time <= time_us <= self.end_time + _MAX_SAVE_DELAY_MICROSECONDS

    def _select_iterations(self, block: ScalarBlock) -> NDArray[np.int64]:
        # Most of rl_games' steps count frames, so its iterations are the values of its epoch metric.
        if _RL_GAMES_EPOCH_METRIC in block.names:
            self._has_epoch_metric = True
            is_epoch = block.name_indexes == block.names.index(_RL_GAMES_EPOCH_METRIC)
            return block.values[is_epoch & (abs(block.values) < 2**62)].astype(np.int64)
        if self._has_epoch_metric:
            return np.zeros(0, np.int64)
        # In rl_games and rsl_rl, the step of a `/time` metric is in seconds.
        has_iteration_steps = np.array([not name.endswith("/time") for name in block.names])
        iterations: NDArray[np.int64] = block.steps[has_iteration_steps[block.name_indexes]]
        return iterations


@dataclass
class Launch:
    """One execution of a trainer in a run directory."""

    history: MetricHistory | None
    name_suffix: str = ""
    """Distinguishes the directory's launches. It is hashed into a stored launch key, so its spelling is fixed."""
    owns_config: bool = True
    """Each launch overwrites the config, so the one in the directory is certain only for the last launch."""
    checkpoints: list[CheckpointFile] = field(default_factory=list)
    note: str | None = None

    def read_blocks(self, launch_range: LaunchRange, diagnostics: ImportDiagnostics) -> Iterator[ScalarBlock]:
        """Yield the launch's points, and extend `launch_range` to cover them."""
        if self.history is None:
            return
        for block in self.history.read_blocks(diagnostics):
            launch_range.add_block(block)
            yield block


def split_launches(histories: list[MetricHistory], checkpoints: list[CheckpointFile]) -> list[Launch]:
    """Return a launch for each of `histories`, or at least one, with the `checkpoints` that it saved.

    Checkpoints whose launch is ambiguous go to an additional launch that has no history.
    """
    launch_count = len(histories)
    if launch_count < 2:
        return [Launch(histories[0] if histories else None, checkpoints=checkpoints)]

    launches = []
    for number, history in enumerate(histories, 1):
        note = f"it is launch {number} of {launch_count} in one directory"
        launches.append(Launch(history, f"#{number}", owns_config=number == launch_count, note=note))
    if not checkpoints:
        return launches

    launch_ranges = [_measure_range(launch) for launch in launches]
    unassigned_checkpoints = []
    for checkpoint in checkpoints:
        launch_index = _find_producer_index(checkpoint, launch_ranges)
        if launch_index is None:
            unassigned_checkpoints.append(checkpoint)
        else:
            launches[launch_index].checkpoints.append(checkpoint)
    if unassigned_checkpoints:
        note = f"cannot determine which of the directory's {launch_count} launches saved these checkpoints"
        launches.append(Launch(None, "#unassigned", owns_config=False, checkpoints=unassigned_checkpoints, note=note))
    return launches


def _measure_range(launch: Launch) -> LaunchRange:
    launch_range = LaunchRange()
    for _ in launch.read_blocks(launch_range, ImportDiagnostics()):
        pass
    return launch_range


def _find_producer_index(checkpoint: CheckpointFile, launch_ranges: list[LaunchRange]) -> int | None:
    """Return the index of the one launch that can have saved `checkpoint`, or None if that is ambiguous."""
    iteration_matches = [
        index for index, launch_range in enumerate(launch_ranges) if launch_range.has_iteration(checkpoint.iteration)
    ]
    if len(iteration_matches) == 1:
        return iteration_matches[0]
    # The modification time only breaks ties, since copying a file resets it.
    modified_time = checkpoint.path.stat().st_mtime_ns // 1000
    candidate_indexes = iteration_matches or range(len(launch_ranges))
    time_matches = [index for index in candidate_indexes if launch_ranges[index].was_running_at(modified_time)]
    return time_matches[0] if len(time_matches) == 1 else None
