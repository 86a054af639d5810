"""Applies a policy's residual to a frozen controller. The NaN check is skipped, so the host never synchronises."""

from __future__ import annotations

import os
from typing import NamedTuple

import torch
from torch import Tensor, nn

from controllers.phcx import ACTION_CLIP, FrozenPhcXController
from controllers.pulsex import LATENT_DIM, FrozenPulseXController
from controllers.smplx import BODY_DOFS, DOFS, HAND_DOFS, SIDES

PULSEX_TRANSFORM = "pulsex"
LEGACY_TRANSFORM = "legacy_phcx_direct_residual"


class ControllerOutput(NamedTuple):
    """The result of applying a residual. `base` and `executed` are latents for PULSE-X, and actions for PHC-X."""

    base: Tensor  # before the residual
    executed: Tensor  # after the residual
    action: Tensor  # [B, 153], normalised


class LatentResidual(nn.Module):
    """Adds a scaled 48D residual to the PULSE-X latent. The decoder controls the hands as well as the body."""

    residual_dim = LATENT_DIM

    def __init__(self, controller: FrozenPulseXController, scale: float) -> None:
        super().__init__()
        self.controller = controller
        self.scale = scale

    def forward(self, observation: Tensor, residual: Tensor) -> ControllerOutput:
        """Return the controller's output for `observation` [B, 2026] and the unscaled `residual` [B, 48]."""
        return ControllerOutput(*self.controller(observation, self.scale * residual, check_finite=False))


class LegacyDirectResidual(nn.Module):
    """A diagnostic: 63 values added to the PHC-X body action, then one per hand that closes it when positive."""

    residual_dim = len(BODY_DOFS) + len(SIDES)
    body_dofs: Tensor
    hand_dofs: Tensor
    fists: Tensor  # [hand, 45]: the action of each closed hand

    def __init__(self, controller: FrozenPhcXController, scale: float) -> None:
        super().__init__()
        self.controller = controller
        self.scale = scale
        closed_actions = [_get_closed_hand_action(DOFS[index]) for index in HAND_DOFS]
        self.register_buffer("body_dofs", torch.tensor(BODY_DOFS))
        self.register_buffer("hand_dofs", torch.tensor(HAND_DOFS))
        self.register_buffer("fists", torch.tensor(closed_actions).view(len(SIDES), -1))

    def forward(self, observation: Tensor, residual: Tensor) -> ControllerOutput:
        """Return the controller's output for `observation` [B, 2026] and the unscaled `residual` [B, 65]."""
        self.controller.validate_input(
            "residual", residual, self.residual_dim, check_finite=False, batch_size=len(observation)
        )
        base_action = self.controller(observation, check_finite=False).clamp(-ACTION_CLIP, ACTION_CLIP)
        body_residual = residual[:, : -len(SIDES)]
        is_hand_closed = residual[:, -len(SIDES) :] > 0
        action = base_action.index_add(1, self.body_dofs, self.scale * body_residual).clamp(-ACTION_CLIP, ACTION_CLIP)
        action = action.index_copy(1, self.hand_dofs, (is_hand_closed[..., None] * self.fists).flatten(1))
        return ControllerOutput(base_action, action, action)


type ResidualController = LatentResidual | LegacyDirectResidual


def _get_closed_hand_action(dof_name: str) -> float:
    """Return the normalised action for `dof_name` that flexes its finger joint by one radian."""
    if not dof_name.endswith("z"):
        return 0.0
    direction = 1 if dof_name.startswith("R") else -1
    return direction / torch.pi


def load_residual_controller(
    transform_type: str,
    checkpoint_path: str | os.PathLike[str],
    *,
    scale: float,
    device: str,
    sha256: str | None = None,
) -> ResidualController:
    """Return the frozen controller in `checkpoint_path`, wrapped in the residual that `transform_type` names.

    There is no default and no fallback, so the legacy residual runs only when it is requested.
    Raise `ValueError` if `transform_type` is unknown, and `InvalidCheckpointError` if the file is not valid.
    """
    if transform_type == PULSEX_TRANSFORM:
        pulsex = FrozenPulseXController.from_checkpoint(checkpoint_path, device=device, sha256=sha256)
        return LatentResidual(pulsex, scale)
    if transform_type == LEGACY_TRANSFORM:
        phcx = FrozenPhcXController.from_checkpoint(checkpoint_path, device=device, sha256=sha256)
        return LegacyDirectResidual(phcx, scale).to(device)
    raise ValueError(f"unknown action transform '{transform_type}': choose {PULSEX_TRANSFORM} or {LEGACY_TRANSFORM}")
