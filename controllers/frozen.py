"""The base class of the frozen controllers: observation statistics, input validation and fixed weights."""

from __future__ import annotations

import hashlib
import os
from typing import Self, override

import torch
from torch import Tensor, nn

from controllers.checkpoint import Checkpoint
from controllers.observation import OBSERVATION_DIM

OBSERVATION_CLIP = 5


def normalise_observation(observation: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """Return `observation` standardised by `mean` and `variance`, and clipped to ±`OBSERVATION_CLIP`."""
    standardised = (observation - mean) / (variance + 1e-5).sqrt()
    return standardised.clamp(-OBSERVATION_CLIP, OBSERVATION_CLIP)


class FrozenController(nn.Module):
    """A pretrained policy whose weights and observation statistics never change."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.checkpoint_sha256 = checkpoint.sha256
        self.is_standin = checkpoint.is_standin
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, checkpoint.get_tensor(name, OBSERVATION_DIM))
        if (self.running_var < 0).any():
            raise checkpoint.create_error("'running_var' contains a negative value")

    @classmethod
    def from_checkpoint(
        cls, checkpoint_path: str | os.PathLike[str], *, device: str | torch.device, sha256: str | None = None
    ) -> Self:
        """Return the controller in `checkpoint_path` on `device`, in eval mode and without gradients.

        Raise `InvalidCheckpointError` if the file has another layout, contains code, or does not match `sha256`.
        """
        controller = cls(Checkpoint(checkpoint_path, sha256))
        return controller.requires_grad_(False).eval().to(device)

    @override
    def train(self, mode: bool = True) -> Self:
        """Ignore `mode` and return the controller in eval mode, even when a parent module starts training."""
        return super().train(False)

    def compute_state_digest(self) -> str:
        """Return the SHA-256 of the current weights and observation statistics."""
        digest = hashlib.sha256()
        for name, tensor in self.state_dict().items():
            digest.update(name.encode() + tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def validate_input(
        self, name: str, value: Tensor, dim: int, *, check_finite: bool, batch_size: int | None = None
    ) -> None:
        """Check that the argument `name` has shape [`batch_size`, `dim`] and the controller's dtype and device.

        Raise `TypeError` if `value` is not a tensor, and `ValueError` for any other mismatch. `check_finite` also
        rejects NaN and infinity, which synchronises the host with the device.
        """
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
        subject = f"{name} of shape {list(value.shape)}"
        if value.ndim != 2 or value.shape[1] != dim or batch_size not in (None, len(value)):
            raise ValueError(f"{subject} must have shape [{'B' if batch_size is None else batch_size}, {dim}]")
        if value.dtype != self.running_mean.dtype:
            raise ValueError(f"{subject} has dtype {value.dtype}, but the controller has {self.running_mean.dtype}")
        if value.device != self.running_mean.device:
            raise ValueError(f"{subject} is on {value.device}, but the controller is on {self.running_mean.device}")
        if check_finite and not value.isfinite().all():
            first_index = (~value.isfinite()).nonzero()[0].tolist()
            raise ValueError(f"{subject} contains NaN or infinity, first at index {first_index}")
