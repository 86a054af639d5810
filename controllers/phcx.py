"""The frozen PHC-X tracking policy."""

from __future__ import annotations

from torch import Tensor, nn

from controllers.checkpoint import Checkpoint
from controllers.frozen import FrozenController, normalise_observation
from controllers.observation import OBSERVATION_DIM
from controllers.smplx import DOFS

ACTION_CLIP = 1.0


class FrozenPhcXController(FrozenController):
    """An MLP from the observation to the normalised joint action."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        # The first column of the progressive network is the whole policy. The checkpoint's `mu` has the shape of an
        # output layer, but is not one.
        layers, _ = checkpoint.build_mlp("pnn.actors.0", OBSERVATION_DIM, len(DOFS))
        self.actor = nn.Sequential(*layers)

    def forward(self, observation: Tensor, *, check_finite: bool = True) -> Tensor:
        """Return the unclipped normalised action [B, 153] for the unnormalised `observation` [B, 2026].

        Raise `TypeError` or `ValueError` if `observation` fails `validate_input`.
        """
        self.validate_input("observation", observation, OBSERVATION_DIM, check_finite=check_finite)
        action: Tensor = self.actor(normalise_observation(observation, self.running_mean, self.running_var))
        return action
