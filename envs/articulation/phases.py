"""Splits each joint's reference into phases: the maximal intervals in which it moves in one direction."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from envs.articulation.config import PhaseConfig
from envs.common.skeleton import CONTROL_HZ


class Phase(NamedTuple):
    """An interval in which one joint moves from `start_q` at `first_frame` to `end_q` at `last_frame`."""

    joint_index: int
    first_frame: int
    last_frame: int
    start_q: float
    end_q: float

    @property
    def frames(self) -> slice:
        """The frames that the phase's steps arrive at."""
        return slice(self.first_frame + 1, self.last_frame + 1)

    @property
    def travel(self) -> float:
        """The joint's signed displacement."""
        return self.end_q - self.start_q


class PhaseTable(NamedTuple):
    """The phase of the step that arrives at each frame. Each field is [T, K], and 0 outside a phase."""

    start_q: Tensor
    end_q: Tensor
    progress_scale: Tensor  # the phase's number of steps divided by its signed travel

    def select_frames(self, frames: Tensor) -> PhaseTable:
        """Return one row for each index in `frames`."""
        return PhaseTable(*(values[frames] for values in self))


def compute_joint_velocity(q: Tensor) -> Tensor:
    """Return the forward difference of `q` [T, K] per second. It is 0 in the last frame."""
    return CONTROL_HZ * q.diff(dim=0, append=q[-1:])


def find_phases(q: Tensor, joint_ranges: Tensor, config: PhaseConfig) -> list[Phase]:
    """Return the phases of `q` [T, K], ordered by first frame. `joint_ranges` [K] is the size of each joint's range."""
    relative_velocity = compute_joint_velocity(q) / joint_ranges
    directions = relative_velocity.sign() * (relative_velocity.abs() > config.min_speed)
    phases = []
    for joint_index, joint_q in enumerate(q.unbind(1)):
        min_travel = config.min_travel * joint_ranges[joint_index]
        first_frame = 0
        for direction, steps in groupby(directions[:, joint_index].tolist()):
            last_frame = first_frame + len(list(steps))
            if direction and abs(joint_q[last_frame] - joint_q[first_frame]) >= min_travel:
                start_q, end_q = joint_q[[first_frame, last_frame]].tolist()
                phases.append(Phase(joint_index, first_frame, last_frame, start_q, end_q))
            first_frame = last_frame
    return sorted(phases, key=lambda phase: phase.first_frame)


def build_phase_table(phases: list[Phase], q: Tensor) -> PhaseTable:
    """Return `phases` as tensors with the shape and device of `q` [T, K]."""
    table = PhaseTable(*(torch.zeros_like(q) for _ in PhaseTable._fields))
    for phase in phases:
        table.start_q[phase.frames, phase.joint_index] = phase.start_q
        table.end_q[phase.frames, phase.joint_index] = phase.end_q
        table.progress_scale[phase.frames, phase.joint_index] = (phase.last_frame - phase.first_frame) / phase.travel
    return table
