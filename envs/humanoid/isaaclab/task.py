"""The rsl_rl interface of the task, in which Isaac Lab's managers step, score and reset the environments."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import override

import torch
import warp
from isaaclab.scene import InteractiveScene
from isaaclab_newton.physics import NewtonManager
from mujoco_warp import OverflowType
from tensordict import TensorDict
from torch import Tensor

from envs.common.skeleton import CONTROL_HZ
from envs.common.task import StepResult
from envs.humanoid.config import Config
from envs.humanoid.inputs import InputFiles
from envs.humanoid.isaaclab.managers import ManagedTask, PickPlaceEnv
from envs.humanoid.isaaclab.scene import Scene
from envs.humanoid.state import StepState
from envs.humanoid.task import Transition


def get_overflow_flags() -> Tensor:
    """Return MuJoCo Warp's `OverflowType` flags [B], which Isaac Lab has no public accessor for."""
    flags: Tensor = warp.to_torch(NewtonManager._solver.mjw_data.overflow)
    return flags


class IsaacLabPickPlaceTask(ManagedTask):
    """The task in Isaac Lab. A process can have only one at a time: `close` it before creating another."""

    # None from `begin_step` until the first term reads `state`.
    _state: StepState | None

    def __init__(self, config: Config, files: InputFiles, num_envs: int, *, seed: int | None) -> None:
        super().__init__(config, files, num_envs, seed=seed)
        with TemporaryDirectory() as usd_directory:
            self.env = PickPlaceEnv(self, Path(usd_directory))
        self.reset()

    @property
    @override
    def state(self) -> StepState:
        """The current state."""
        # Isaac Lab has no hook between its last physics step and its first term, so the first term reads the scene.
        if self._state is None:
            scene = self.scene.read_state()
            self._state_after_step = self._build_next_state(self._state_before_step, self._controller_output, scene)
            self._state = self._state_after_step
        return self._state

    @state.setter
    def state(self, state: StepState) -> None:
        self._state = state

    def reset(self, frame: int | None = None) -> None:
        """Reset every environment to `frame`, or to a random start frame if it is None."""
        self._requested_start_frame = frame
        self._observations, _ = self.env.reset()
        self._requested_start_frame = None

    def get_observations(self) -> TensorDict:
        """Return the groups "policy" and "critic", as of the last step or reset."""
        return TensorDict(self._observations, batch_size=[self.num_envs])

    @override
    def step(self, actions: Tensor) -> StepResult:
        self._observations, reward, failed, timed_out, _ = self.env.step(actions)
        reward_manager = self.env.reward_manager
        termination_manager = self.env.termination_manager
        # The manager's public accessor for per-term rewards copies one environment at a time to the host.
        term_rewards = (reward_manager._step_reward / CONTROL_HZ).unbind(1)
        transition = Transition(
            before=self._state_before_step,
            controller_observation=self._controller_observation,
            controller_output=self._controller_output,
            targets=self.scene.humanoid.actuators.target_command.position.torch.clone(),
            after=self._state_after_step,
            rewards=dict(zip(reward_manager.active_terms, term_rewards, strict=True)),
            terminations={
                name: termination_manager.get_term(name).clone() for name in termination_manager.active_terms
            },
        )
        extras = {"time_outs": timed_out & ~failed, "transition": transition}
        return StepResult(self.get_observations(), reward.clone(), failed | timed_out, extras)

    @override
    def count_overflowed_envs(self) -> int:
        # These flags report that the solver reached its iteration limit, which loses no contact.
        iteration_flags = int(OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS)
        return int((get_overflow_flags() & ~iteration_flags).count_nonzero())

    def close(self) -> None:
        """Release Isaac Lab's simulation."""
        self.env.close()

    @override
    def bind_scene(self, scene: InteractiveScene) -> None:
        self.scene = Scene(scene, self.reference, self.cfg.scene.object_offset)
        self.actuation = self._create_actuation(self.scene.actuator_names)
        self.state = self._build_initial_state(self.scene.read_state(), self._choose_start_frames(0))

    @override
    def begin_step(self, residual: Tensor) -> Tensor:
        self._state_before_step = self.state
        self._controller_observation, self._controller_output = self._run_controller(self.state, residual)
        self._state = None
        targets: Tensor = self.actuation(self._controller_output.action)
        return targets

    @override
    def reset_envs(self, env_ids: Tensor | slice) -> None:
        env_mask = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        env_mask[env_ids] = True
        frame = torch.where(env_mask, self._choose_start_frames(self._requested_start_frame), self.state.frame)
        self.scene.reset(env_mask.nonzero()[:, 0].int(), frame[env_mask])
        self.state = self._build_reset_state(env_mask, self.scene.read_state(), frame)
