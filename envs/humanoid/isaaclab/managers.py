"""Registers GRAIL's terms with Isaac Lab's managers. Each passes the task's `StepState` to the function mjlab uses."""

from __future__ import annotations

from abc import abstractmethod
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from isaaclab.envs import ManagerBasedRLEnv, ManagerBasedRLEnvCfg
from isaaclab.managers import (
    ActionTerm,
    ActionTermCfg,
    EventTermCfg,
    ObservationGroupCfg,
    ObservationTermCfg,
    RewardTermCfg,
    TerminationTermCfg,
)
from isaaclab.scene import InteractiveScene
from isaaclab.sim import SimulationCfg
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg
from torch import Tensor

from envs.common.simulator import MAX_CONSTRAINTS, MAX_CONTACTS
from envs.common.skeleton import CONTROL_HZ, DECIMATION
from envs.common.task import DIVERGED, TIME_OUT
from envs.humanoid.config import Config, get_reward_parameters
from envs.humanoid.isaaclab.scene import Scene, build_scene_config
from envs.humanoid.observations import OBSERVATION_TERMS
from envs.humanoid.rewards import REWARD_TERMS
from envs.humanoid.task import PickPlaceBase
from envs.humanoid.terminations import TERMINATION_TERMS, has_diverged


class ManagedTask(PickPlaceBase):
    """The callbacks that the managers need from the task."""

    scene: Scene

    @abstractmethod
    def bind_scene(self, scene: InteractiveScene) -> None:
        """Set `scene`, `actuation` and `state` from Isaac Lab's newly built `scene`."""

    @abstractmethod
    def begin_step(self, residual: Tensor) -> Tensor:
        """Run the controller with `residual`, and return the actuator targets [B, 153] for this control step."""

    @abstractmethod
    def reset_envs(self, env_ids: Tensor | slice) -> None:
        """Start a new episode in the environments `env_ids`."""


class PickPlaceEnv(ManagerBasedRLEnv):  # type: ignore[misc]
    """The Isaac Lab environment of `task`. It writes its USD assets to `usd_directory`."""

    def __init__(self, task: ManagedTask, usd_directory: Path) -> None:
        self.task = task
        super().__init__(_build_env_config(task, usd_directory))

    def load_managers(self) -> None:
        """Bind the task first: the observation manager calls each term while it loads, and the terms need a state."""
        self.task.bind_scene(self.scene)
        super().load_managers()


class ResidualAction(ActionTerm):  # type: ignore[misc]
    """Applies the policy's residual to the frozen controller, and the controller's action to the actuators."""

    def __init__(self, cfg: ActionTermCfg, env: PickPlaceEnv) -> None:
        super().__init__(cfg, env)
        self._task = env.task
        self._residual = env.task.create_zero_residual()
        self._targets = torch.zeros_like(env.task.state.last_action)

    @property
    def action_dim(self) -> int:
        """The size of the residual."""
        return self._task.num_actions

    @property
    def raw_actions(self) -> Tensor:
        """The last residual."""
        return self._residual

    @property
    def processed_actions(self) -> Tensor:
        """The last actuator targets."""
        return self._targets

    def process_actions(self, actions: Tensor) -> None:
        """Compute the actuator targets for the residual `actions`, once per control step."""
        self._residual = actions
        self._targets = self._task.begin_step(actions)

    def apply_actions(self) -> None:
        """Write the actuator targets, once per physics step."""
        self._task.scene.set_targets(self._targets)


def _compute_observation(env: PickPlaceEnv, name: str) -> Tensor:
    return OBSERVATION_TERMS[name](env.task.state).flatten(1)


def _compute_reward(env: PickPlaceEnv, name: str, parameters: dict[str, Any]) -> Tensor:
    reward = REWARD_TERMS[name](env.task.state, **parameters)
    return reward.masked_fill(env.termination_manager.get_term(DIVERGED), 0)


def _compute_termination(env: PickPlaceEnv, name: str, parameters: dict[str, Any]) -> Tensor:
    return TERMINATION_TERMS[name](env.task.state, **parameters)


def _has_diverged(env: PickPlaceEnv) -> Tensor:
    return has_diverged(env.task.state)


def _reset_envs(env: PickPlaceEnv, env_ids: Tensor | slice) -> None:
    env.task.reset_envs(env_ids)


def _build_observation_group(names: list[str]) -> ObservationGroupCfg:
    group = ObservationGroupCfg()
    for name in names:
        setattr(group, name, ObservationTermCfg(func=_compute_observation, params={"name": name}))
    return group


def _build_reward_terms(config: Config) -> dict[str, RewardTermCfg]:
    terms = {}
    for name, parameters in get_reward_parameters(config).items():
        terms[name] = RewardTermCfg(
            func=_compute_reward, params={"name": name, "parameters": parameters}, weight=config.rewards[name]["weight"]
        )
    return terms


def _build_termination_terms(config: Config) -> dict[str, TerminationTermCfg]:
    terms = {}
    for name, parameters in config.terminations.items():
        terms[name] = TerminationTermCfg(
            func=_compute_termination, params={"name": name, "parameters": parameters}, time_out=name == TIME_OUT
        )
    terms[DIVERGED] = TerminationTermCfg(func=_has_diverged)
    return terms


def _build_env_config(task: ManagedTask, usd_directory: Path) -> ManagerBasedRLEnvCfg:
    config = task.cfg
    options = task.model.opt
    solver_config = MJWarpSolverCfg(
        integrator="implicitfast",
        iterations=options.iterations,
        ls_iterations=options.ls_iterations,
        nconmax=MAX_CONTACTS,
        njmax=MAX_CONSTRAINTS,
    )
    return ManagerBasedRLEnvCfg(
        decimation=DECIMATION,
        episode_length_s=task.max_episode_length / CONTROL_HZ,
        sim=SimulationCfg(
            device=config.device,
            dt=options.timestep,
            render_interval=DECIMATION,
            physics=NewtonCfg(solver_cfg=solver_config),
            # With its own actuators, Newton runs all four physics steps at once, and the sensors see only the last.
            use_newton_actuators=False,
        ),
        scene=build_scene_config(task.model, task.num_envs, usd_directory),
        actions=SimpleNamespace(residual=ActionTermCfg(class_type=ResidualAction, asset_name="humanoid")),
        observations={
            "policy": _build_observation_group(config.observations.policy),
            "critic": _build_observation_group(config.observations.critic),
        },
        rewards=_build_reward_terms(config),
        terminations=_build_termination_terms(config),
        events={"reset_envs": EventTermCfg(func=_reset_envs, mode="reset")},
    )
