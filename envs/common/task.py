"""The base classes of a task whose action is a residual on a frozen controller."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, override

import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict
from torch import Tensor

from controllers.frozen import FrozenController
from controllers.smplx import Actuation
from envs.common.backends import check_device
from envs.common.simulator import Simulator

# The terminations that every task has. `TIME_OUT`, the end of the reference, is the only one that is not a failure.
TIME_OUT = "time_out"
DIVERGED = "diverged"

# Maps the observations to a residual [B, num_actions].
type Policy = Callable[[TensorDict], Tensor]


class StepOutcome(Protocol):
    """The fields that every task's transition has."""

    @property
    def rewards(self) -> dict[str, Tensor]:
        """Each term's weighted contribution [B] to the step's reward."""

    @property
    def terminations(self) -> dict[str, Tensor]:
        """A mask [B] for each termination."""


class StepResult(NamedTuple):
    """The return value of rsl_rl's `VecEnv.step`."""

    observations: TensorDict  # after the terminated environments were reset
    reward: Tensor  # [B]
    done: Tensor  # [B]
    extras: dict[str, Any]  # "time_outs": a mask [B]; "transition": the task's `StepOutcome`


def detect_divergence(tensors: list[Tensor], limit: float) -> Tensor:
    """Return a mask [B] of the environments in which any of `tensors` is NaN or exceeds `limit` in magnitude."""
    values = torch.cat([tensor.flatten(1) for tensor in tensors], 1)
    # The comparison is negated because NaN compares false.
    return ~(values.abs() <= limit).all(1)


class ResidualTask(VecEnv):  # type: ignore[misc]
    """An rsl_rl environment with the observation groups "policy" and "critic"."""

    num_actions: int
    max_episode_length: int
    controller: FrozenController
    actuation: Actuation

    def __init__(self, num_envs: int, device: str, seed: int) -> None:
        """Raise `BadInput` if `device` is not available."""
        check_device(device)
        self.num_envs = num_envs
        self.device = device
        self._generator = torch.Generator(device).manual_seed(seed)

    @abstractmethod
    def step(self, actions: Tensor) -> StepResult:
        """Advance by the residual `actions`, reset the terminated environments, and return the result."""

    @abstractmethod
    def count_overflowed_envs(self) -> int:
        """Return the number of environments whose contact buffer has ever overflowed."""

    def create_zero_residual(self) -> Tensor:
        """Return the residual [B, num_actions] that leaves the controller's action unchanged."""
        return torch.zeros(self.num_envs, self.num_actions, device=self.device)

    def create_zero_policy(self) -> Policy:
        """Return a policy that always outputs the zero residual."""
        return lambda _: self.create_zero_residual()

    def _sample_frames(self, frame_count: int) -> Tensor:
        """Return a uniformly random frame below `frame_count` for each environment."""
        return torch.randint(frame_count, (self.num_envs,), generator=self._generator, device=self.device)


class SimulatorTask[TransitionT: StepOutcome](ResidualTask):
    """A residual task that steps a `Simulator` itself.

    A step runs the same tensor operations whatever happens in it, including resets, so the host never synchronises
    with the device.
    """

    simulator: Simulator

    @abstractmethod
    def advance(self, residual: Tensor) -> TransitionT:
        """Apply `residual` [B, num_actions] for one control step without resetting, and return the transition."""

    @abstractmethod
    def _reset_envs(self, env_mask: Tensor) -> None:
        """Start a new episode in the environments where `env_mask` [B] is true."""

    @override
    def step(self, actions: Tensor) -> StepResult:
        transition = self.advance(actions)
        failures = [mask for name, mask in transition.terminations.items() if name != TIME_OUT]
        failed = torch.stack(failures).any(0)
        done = failed | transition.terminations[TIME_OUT]
        self._reset_envs(done)
        reward = torch.stack(list(transition.rewards.values())).sum(0)
        extras = {"time_outs": done & ~failed, "transition": transition}
        return StepResult(self.get_observations(), reward, done, extras)

    @override
    def count_overflowed_envs(self) -> int:
        return int(self.simulator.overflow.count_nonzero())
