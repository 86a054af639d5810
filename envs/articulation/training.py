"""The trainer of the articulation task."""

from __future__ import annotations

from pathlib import Path
from typing import override

import torch

from envs.articulation.config import Config
from envs.articulation.inputs import InputFiles
from envs.articulation.task import OpenCloseTask
from envs.common.training import Trainer


class OpenCloseTrainer(Trainer[OpenCloseTask]):
    """A trainer whose untrained policy has a mean residual of zero. It seeds PyTorch's global generator."""

    def __init__(self, config: Config, files: InputFiles, seed: int) -> None:
        torch.manual_seed(seed)
        super().__init__(OpenCloseTask(config, files, seed=seed), config.ppo, micro_batch_size=config.num_envs)
        for parameter in self.ppo.actor.mlp[-1].parameters():
            torch.nn.init.zeros_(parameter)
        for network in (self.ppo.actor, self.ppo.critic):
            network.update_normalization(self.observations)

    @override
    def save_checkpoint(self, path: Path) -> None:
        """Write only the actor to `path`. The critic and optimiser would make it 6 times larger, and no run resumes."""
        torch.save({"actor_state_dict": self.ppo.actor.state_dict(), "iter": self.iteration}, path)
