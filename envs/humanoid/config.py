"""The task's config, as a study provides it. Almost no key has a default, so a missing one is an error."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal

import msgspec

from envs.common.config import Backend, PositiveFloat, PositiveInt, PpoConfig, StrictConfig
from envs.common.task import TIME_OUT
from envs.humanoid.observations import OBSERVATION_TERMS
from envs.humanoid.rewards import REWARD_TERMS, TRACKING_TERMS
from envs.humanoid.terminations import TERMINATION_TERMS
from ledger.errors import BadInput, Diagnostic, suggest_choice


class ControllerConfig(StrictConfig, frozen=True):
    """How the policy's residual is applied to the frozen controller."""

    action_transform_type: str
    latent_residual_scale: float
    meta_action_dim: int
    action_clip_value: PositiveFloat


class SceneConfig(StrictConfig, frozen=True):
    """The physical properties and the initial position of the object."""

    object_density: PositiveFloat  # kg/m³
    object_offset: tuple[float, float, float]  # from its reference position, in metres: forward, left and up
    object_mass: PositiveFloat | None = None  # kg; overrides the density


class CommandConfig(StrictConfig, frozen=True):
    """The future reference frames that are observed, and the frames at which episodes start."""

    num_future_frames: PositiveInt
    dt_future_ref_frames: PositiveFloat  # s
    sample_before_contact: bool
    sample_before_contact_margin: int  # frames


class ObservationConfig(StrictConfig, frozen=True):
    """The names of each network's observation terms, in order."""

    policy: list[str]
    critic: list[str]


class TrackingConfig(StrictConfig, frozen=True):
    """The parameters of the reward term `human_tracking`."""

    mode: Literal["grail", "phcx_global"]
    terms: dict[str, dict[Literal["weight", "std"], float]]


class Config(StrictConfig, frozen=True):
    """The whole config. `rewards` and `terminations` map a term's name to its parameters."""

    simulator: Literal[Backend, "isaaclab"]
    device: str
    num_envs: PositiveInt
    iterations: PositiveInt
    save_interval: PositiveInt
    controller: ControllerConfig
    scene: SceneConfig
    command: CommandConfig
    observations: ObservationConfig
    human_tracking: TrackingConfig
    rewards: dict[str, dict[str, int | float]]
    terminations: dict[str, dict[str, int | float]]
    ppo: PpoConfig


def parse_config(values: object) -> Config:
    """Return `values` as a `Config`. Raise `BadInput` if a key, a term or a term's parameters are not valid."""
    try:
        config = msgspec.convert(values, Config)
    except msgspec.ValidationError as error:
        raise BadInput(Diagnostic("the pick-and-place config is not valid", str(error))) from error
    _check_term_names("observation", [*config.observations.policy, *config.observations.critic], OBSERVATION_TERMS)
    _check_term_names("tracking", config.human_tracking.terms, TRACKING_TERMS)
    _check_term_parameters("reward", get_reward_parameters(config), REWARD_TERMS)
    _check_term_parameters("termination", config.terminations, TERMINATION_TERMS)
    for name, term_config in config.rewards.items():
        if "weight" not in term_config:
            raise BadInput(Diagnostic(f"reward term '{name}' has no weight"))
    if TIME_OUT not in config.terminations:
        raise BadInput(
            Diagnostic(f"terminations is missing {TIME_OUT}", "episodes would run past the end of the motion")
        )
    return config


def get_reward_parameters(config: Config) -> dict[str, dict[str, Any]]:
    """Return the keyword arguments of each configured reward function, which exclude the term's weight."""
    parameters: dict[str, dict[str, Any]] = {}
    for name, term_config in config.rewards.items():
        parameters[name] = {key: value for key, value in term_config.items() if key != "weight"}
    if "human_tracking" in parameters:
        parameters["human_tracking"] |= msgspec.structs.asdict(config.human_tracking)
    return parameters


def _check_term_names(kind: str, names: Iterable[str], known_names: Collection[str]) -> None:
    for name in names:
        if name not in known_names:
            raise BadInput(Diagnostic(f"unknown {kind} term '{name}'", hint=suggest_choice(name, known_names)))


def _check_term_parameters(
    kind: str, parameters: Mapping[str, Mapping[str, Any]], functions: Mapping[str, Callable[..., Any]]
) -> None:
    _check_term_names(kind, parameters, functions)
    for name, keyword_arguments in parameters.items():
        try:
            inspect.signature(functions[name]).bind(None, **keyword_arguments)
        except TypeError as error:
            raise BadInput(Diagnostic(f"{kind} term '{name}' has invalid parameters", str(error))) from error
