"""Small networks with the architectures of PULSE-X and PHC-X, exported under the released checkpoints' keys."""

from itertools import pairwise
from typing import Any, override

import torch
from torch import Tensor, nn

from controllers.checkpoint import STATE_DICT_PREFIX
from controllers.frozen import normalise_observation
from controllers.observation import OBSERVATION_DIM, PROPRIOCEPTION_DIM
from controllers.pulsex import LATENT_DIM
from controllers.smplx import ACTION_SCALE, DOFS

# Without lower bounds, standardisation would amplify the values that are almost constant in training without limit.
MIN_OBSERVATION_STD = 0.05
MIN_TARGET_STD = 0.02  # rad
# SiLU is almost linear above this value, so a deep, narrow network initially preserves its input.
INITIAL_BIAS = 1.0


def build_mlp(*dims: int) -> nn.Sequential:
    """Return orthogonally initialised linear layers between `dims`. SiLU follows every layer except the last."""
    layers = [nn.Linear(input_dim, output_dim) for input_dim, output_dim in pairwise(dims)]
    modules: list[nn.Module] = []
    for layer in layers:
        nn.init.orthogonal_(layer.weight, gain=0.3 if layer.in_features > 500 else 1.0)
        nn.init.constant_(layer.bias, 0 if layer is layers[-1] else INITIAL_BIAS)
        modules += [layer, nn.SiLU()]
    return nn.Sequential(*modules[:-1])


class Student(nn.Module):
    """A network that predicts standardised actions. The export folds their mean and scale into the output layer.

    `forward` takes a normalised observation, and returns the standardised action and a penalty to add to the loss.
    """

    output_layer_name: str

    def fit_statistics(self, observations: Tensor, actions: Tensor) -> None:
        """Compute the statistics that standardise `observations` and `actions`."""
        self.observation_mean = observations.mean(0)
        self.observation_variance = observations.std(0).clamp(min=MIN_OBSERVATION_STD) ** 2
        self.action_mean = actions.mean(0)
        self.action_std = actions.std(0).maximum(MIN_TARGET_STD / torch.tensor(ACTION_SCALE))
        self.sample_count = len(observations)

    def normalise_observation(self, observation: Tensor) -> Tensor:
        """Return `observation` normalised as the exported controller will do."""
        return normalise_observation(observation, self.observation_mean, self.observation_variance)

    def compute_action(self, observation: Tensor) -> Tensor:
        """Switch to eval mode, and return the action [B, 153] for the unnormalised `observation`."""
        self.eval()
        standardised_action: Tensor = self(self.normalise_observation(observation))[0]
        return self.action_mean + self.action_std * standardised_action

    def export_weights(self) -> dict[str, Tensor]:
        """Return a copy of the weights whose output layer produces the action without standardisation."""
        weights = {name: tensor.clone() for name, tensor in self.state_dict().items()}
        weights[f"{self.output_layer_name}.weight"] *= self.action_std[:, None]
        weights[f"{self.output_layer_name}.bias"].mul_(self.action_std).add_(self.action_mean)
        return weights

    def export_checkpoint(self) -> dict[str, Any]:
        """Return the content of a checkpoint that the frozen controllers load, marked as a stand-in."""
        statistics = {
            "running_mean": self.observation_mean,
            "running_var": self.observation_variance,
            "count": torch.tensor(self.sample_count),
        }
        return {
            "model": {STATE_DICT_PREFIX + name: tensor for name, tensor in self.export_weights().items()},
            "running_mean_std": {name: tensor.double() for name, tensor in statistics.items()},
            "standin": True,
        }


class PhcXStudent(Student):
    """PHC-X's architecture, with 6 hidden layers of size `width`."""

    output_layer_name = "pnn.actors.0.12"

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden_dims = [width] * 6
        self.pnn = nn.ModuleDict({"actors": nn.ModuleList([build_mlp(OBSERVATION_DIM, *hidden_dims, len(DOFS))])})

    def forward(self, observation: Tensor) -> tuple[Tensor, float]:
        """Return the standardised action, and no penalty."""
        return self.get_submodule("pnn.actors.0")(observation), 0.0


class PulseXStudent(Student):
    """PULSE-X's architecture, with hidden layers of size `width`. Training adds `latent_noise` to the latent."""

    output_layer_name = "mu"

    def __init__(self, width: int, latent_noise: float, latent_gain: float) -> None:
        super().__init__()
        self.latent_noise = latent_noise
        self.latent_gain = latent_gain
        self.z_mlp = build_mlp(OBSERVATION_DIM, width, width, width, 5 * LATENT_DIM)
        self.z_mu = nn.Linear(5 * LATENT_DIM, LATENT_DIM)
        decoder = build_mlp(PROPRIOCEPTION_DIM + LATENT_DIM, width, width, width, len(DOFS))
        self.actor_mlp = decoder[:-1]
        self.mu = decoder[-1]
        input_weight = decoder.get_parameter("0.weight")
        with torch.no_grad():
            # The decoder initially reads only the latent, so it learns to follow that instead of holding its pose.
            input_weight[:, :PROPRIOCEPTION_DIM] = 0
            input_weight[:, PROPRIOCEPTION_DIM:] = nn.init.orthogonal_(torch.empty(width, LATENT_DIM))

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Return the standardised action, and an L2 penalty on the latent."""
        latent = self.z_mu(self.z_mlp(observation))
        decoder_latent = latent + self.latent_noise * torch.randn_like(latent) if self.training else latent
        action = self.mu(self.actor_mlp(torch.cat([observation[:, :PROPRIOCEPTION_DIM], decoder_latent], 1)))
        # Like a VAE's prior, the penalty stops the latent from growing until its noise is negligible.
        return action, 1e-3 * latent.square().mean()

    @override
    def export_weights(self) -> dict[str, Tensor]:
        """Return weights with the latent divided by `latent_gain`, which only amplifies the effect of a residual."""
        weights = super().export_weights()
        weights["z_mu.weight"] /= self.latent_gain
        weights["z_mu.bias"] /= self.latent_gain
        weights["actor_mlp.0.weight"][:, PROPRIOCEPTION_DIM:] *= self.latent_gain
        return weights
