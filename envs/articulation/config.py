"""The task's config, as a study provides it. No key has a default, so a missing one is an error."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from envs.common.config import Backend, PositiveFloat, PositiveInt, PpoConfig, StrictConfig
from ledger.errors import BadInput, Diagnostic

NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
ActionMask = Literal["fullbody", "matched_restricted", "both_arms"]


class ActionConfig(StrictConfig, frozen=True):
    """The scale of the residual, and the DOFs that it applies to."""

    scale: PositiveFloat
    mask: ActionMask


class ObservationConfig(StrictConfig, frozen=True):
    """The groups that the policy observes besides proprioception and the base action.

    The historical layouts ignore the four flags.
    """

    layout: Literal["ladder", "historical_674", "historical_518"]
    joints: bool
    regions: bool
    forces: bool
    preview: bool
    preview_seconds: list[PositiveFloat]


class RewardWeights(StrictConfig, frozen=True):
    """The weight of each reward term. A term with weight 0 is not part of the reward."""

    tracking: float
    q: float
    qvel: float
    contact: float
    progress: float
    power: float
    feet_slide: float
    dof_limit: float
    action_rate: float


class RewardConfig(StrictConfig, frozen=True):
    """The form of the reward, the kernel of its `q` term, and the weights."""

    form: Literal["sum", "historical_product"]
    kernel: Literal["l1", "l2"]
    l1_gain: PositiveFloat
    l2_gain: PositiveFloat
    qvel_gain: PositiveFloat
    weights: RewardWeights


class ContactConfig(StrictConfig, frozen=True):
    """The thresholds of valid contact, then the two thresholds of its proxy."""

    min_force: PositiveFloat = msgspec.field(name="least_force")  # N
    region_radius: PositiveFloat  # m
    sustained_steps: PositiveInt
    touch_force: PositiveFloat  # N
    proxy_radius: PositiveFloat  # m


class PhaseConfig(StrictConfig, frozen=True):
    """The thresholds that split the reference into phases, as fractions of the joint's range."""

    min_speed: PositiveFloat = msgspec.field(name="least_speed")  # per second
    min_travel: PositiveFloat = msgspec.field(name="least_travel")  # over the whole phase


class EpisodeConfig(StrictConfig, frozen=True):
    """The randomisation and the early terminations of an episode, in metres."""

    # The largest random offset of the humanoid and its reference, forward and sideways.
    placement_jitter: NonNegativeFloat
    fall_height: NonNegativeFloat
    max_drift: PositiveFloat = msgspec.field(name="drift")


class EvaluationConfig(StrictConfig, frozen=True):
    """The evaluation's simulator and episodes, and the threshold of each stage."""

    simulator: Backend
    device: str
    episodes: PositiveInt
    seed: int
    reach_metres: PositiveFloat
    establish_seconds: PositiveFloat
    sustain_fraction: Fraction = msgspec.field(name="sustain_share")
    max_gap_seconds: NonNegativeFloat = msgspec.field(name="longest_gap_seconds")
    actuate_fraction: Fraction = msgspec.field(name="actuate_share")
    complete_fraction: Fraction = msgspec.field(name="complete_share")


class HistoricalConfig(StrictConfig, frozen=True):
    """The parameters of the historical reward. The config keys are the prototype's names."""

    body_pos_gain: NonNegativeFloat = msgspec.field(name="p")
    body_rot_gain: NonNegativeFloat = msgspec.field(name="r")
    object_pos_gain: NonNegativeFloat = msgspec.field(name="op")
    object_rot_gain: NonNegativeFloat = msgspec.field(name="or")
    hand_contact_gain: NonNegativeFloat = msgspec.field(name="cg_hand")
    link_contact_gain: NonNegativeFloat = msgspec.field(name="cg_all")
    finger_contact_gain: NonNegativeFloat = msgspec.field(name="cg_finger")
    q_gain: NonNegativeFloat = msgspec.field(name="part")
    qvel_gain: NonNegativeFloat = msgspec.field(name="part_vel")
    hand_distance_gain: NonNegativeFloat = msgspec.field(name="coarse")
    finger_distance_gain: NonNegativeFloat = msgspec.field(name="fine")
    progress_weight: NonNegativeFloat = msgspec.field(name="progress")
    progress_mode: Literal["position", "velocity"]
    progress_gate_alpha: Fraction
    lost_contact_steps: PositiveInt


class Config(StrictConfig, frozen=True):
    """The whole config."""

    simulator: Backend
    device: str
    num_envs: PositiveInt
    iterations: PositiveInt
    action: ActionConfig
    observation: ObservationConfig
    reward: RewardConfig
    contact: ContactConfig
    phases: PhaseConfig
    episode: EpisodeConfig
    evaluation: EvaluationConfig
    historical: HistoricalConfig
    ppo: PpoConfig


def parse_config(values: object) -> Config:
    """Return `values` as a `Config`. Raise `BadInput` if a key is missing, unknown or has an invalid value."""
    try:
        return msgspec.convert(values, Config)
    except msgspec.ValidationError as error:
        raise BadInput(Diagnostic("the articulation config is not valid", str(error))) from error


def use_evaluation_simulator(config: Config, num_envs: int) -> Config:
    """Return a copy of `config` with `num_envs` environments on the evaluation's simulator and device."""
    return replace(config, simulator=config.evaluation.simulator, device=config.evaluation.device, num_envs=num_envs)
