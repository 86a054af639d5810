"""The config types that the tasks share."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec

PositiveInt = Annotated[int, msgspec.Meta(gt=0)]
PositiveFloat = Annotated[float, msgspec.Meta(gt=0)]
Backend = Literal["mjlab", "mujoco", "warp_tree"]


class StrictConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A config section that rejects unknown keys."""


class PpoConfig(StrictConfig, frozen=True):
    """The hyperparameters of `GrailPpo`, under GRAIL's names."""

    hidden_dims: list[PositiveInt]
    init_noise_std: PositiveFloat
    std_clamp_min: PositiveFloat
    std_clamp_max: PositiveFloat
    num_steps_per_env: PositiveInt
    num_learning_epochs: PositiveInt
    num_mini_batches: PositiveInt
    clip_param: float
    gamma: float
    lam: float
    value_loss_coef: float
    entropy_coef: float
    latent_l2_coef: float
    actor_learning_rate: PositiveFloat
    adaptive_lr_min: PositiveFloat
    adaptive_lr_max: PositiveFloat
    desired_kl: PositiveFloat
    max_grad_norm: PositiveFloat
    normalise_observations: bool = False
