"""The frozen PULSE-X encoder and decoder, with a residual added to the latent between them."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from controllers.checkpoint import Checkpoint
from controllers.frozen import FrozenController, normalise_observation
from controllers.observation import OBSERVATION_DIM, PROPRIOCEPTION_DIM
from controllers.smplx import DOFS

LATENT_DIM = 48


class FrozenPulseXController(FrozenController):
    """An encoder from the observation to a latent, and a decoder from proprioception and latent to the joint action."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        encoder_name = "_task_mlp" if checkpoint.has_key("_task_mlp.0.weight") else "z_mlp"
        encoder_layers, encoder_dim = checkpoint.build_mlp(encoder_name, OBSERVATION_DIM)
        self.encoder = nn.Sequential(*encoder_layers)
        self.z_mu = checkpoint.build_linear("z_mu", encoder_dim, LATENT_DIM)
        decoder_layers, decoder_dim = checkpoint.build_mlp("actor_mlp", PROPRIOCEPTION_DIM + LATENT_DIM)
        self.decoder = nn.Sequential(*decoder_layers, nn.SiLU(), checkpoint.build_linear("mu", decoder_dim, len(DOFS)))

    def forward(
        self, observation_2026: Tensor, scaled_latent_residual_48: Tensor, *, check_finite: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return `z_base` [B, 48], `z_exec` [B, 48] and the normalised action [B, 153].

        `observation_2026` is unnormalised, and `z_exec` is `z_base + scaled_latent_residual_48`.
        Raise `TypeError` or `ValueError` if an argument fails `validate_input`.
        """
        self.validate_input("observation_2026", observation_2026, OBSERVATION_DIM, check_finite=check_finite)
        self.validate_input(
            "scaled_latent_residual_48",
            scaled_latent_residual_48,
            LATENT_DIM,
            check_finite=check_finite,
            batch_size=len(observation_2026),
        )
        normalised = normalise_observation(observation_2026, self.running_mean, self.running_var)
        z_base = self.z_mu(self.encoder(normalised))
        z_exec = z_base + scaled_latent_residual_48
        action = self.decoder(torch.cat([normalised[:, :PROPRIOCEPTION_DIM], z_exec], 1))
        return z_base, z_exec, action
