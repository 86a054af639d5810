"""Replays the task's whole step from one CUDA graph.

This avoids launching the step's many small kernels one at a time. It has not yet run on a GPU.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, NamedTuple, cast, override

import torch
from torch import Tensor

from controllers.observation import Bodies
from envs.common.task import StepResult
from envs.humanoid.state import SceneState, StepState
from envs.humanoid.task import PickPlaceTask

if TYPE_CHECKING:
    from envs.common.tree_simulator import TreeSimulator


class _CapturedStep(NamedTuple):
    """A graph, with the tensors that each replay reads and writes."""

    graph: torch.cuda.CUDAGraph
    actions: Tensor
    state: StepState
    next_state: StepState
    result: StepResult


class CapturedPickPlaceTask(PickPlaceTask):
    """The task on `warp_tree` and a GPU. Each `step` overwrites the previous result, except for its observations."""

    _captured: _CapturedStep | None = None

    @override
    def step(self, actions: Tensor) -> StepResult:
        if self._captured is None:
            # Warp's modules and cuBLAS load on first use, which must precede the capture.
            result = super().step(actions)
            self._captured = self._capture_step(actions.clone())
            return result
        captured = self._captured
        captured.actions.copy_(actions)
        for target, source in zip(_list_tensors(captured.state), _list_tensors(self.state), strict=True):
            target.copy_(source)
        captured.graph.replay()
        # A copy has no cached properties, which would keep the values of an earlier step.
        self.state = dataclasses.replace(captured.next_state)
        # rsl_rl stores an observation only after the next step.
        return captured.result._replace(observations=captured.result.observations.clone())

    def _capture_step(self, actions: Tensor) -> _CapturedStep:
        current_state = self.state
        input_state = _clone_state(current_state)
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._generator)
        self.state = input_state
        with cast("TreeSimulator", self.simulator).capture_into(graph):
            result = super().step(actions)
        captured = _CapturedStep(graph, actions, input_state, self.state, result)
        self.state = current_state
        return captured


def _list_tensors(state: StepState) -> list[Tensor]:
    bodies, *scene_tensors = state.scene
    return [*bodies, *scene_tensors, state.frame, state.last_action, state.peak_grasp_forces]


def _clone_state(state: StepState) -> StepState:
    bodies, *scene_tensors = state.scene
    scene = SceneState(Bodies(*map(Tensor.clone, bodies)), *map(Tensor.clone, scene_tensors))
    return StepState(
        state.reference, scene, state.frame.clone(), state.last_action.clone(), state.peak_grasp_forces.clone()
    )
