"""The PPO configs and the runner of both tasks."""

from typing import Any, override

import torch
from mjlab.rl import MjlabOnPolicyRunner, RslRlModelCfg, RslRlOnPolicyRunnerCfg, RslRlPpoAlgorithmCfg

from envs.roller.policy import DISTRIBUTION_CFG, NETWORK_CFG
from envs.roller.task.curricula import STEPS_PER_ITERATION

# The control steps between two groups of resets. It divides every episode length.
RESET_PERIOD = 25


def _make_runner_cfg(experiment_name: str, entropy_coef: float, max_iterations: int) -> RslRlOnPolicyRunnerCfg:
    return RslRlOnPolicyRunnerCfg(
        experiment_name=experiment_name,
        max_iterations=max_iterations,
        num_steps_per_env=STEPS_PER_ITERATION,
        save_interval=250,
        # mjlab's default logger uploads the run to W&B.
        logger="tensorboard",
        actor=RslRlModelCfg(**NETWORK_CFG, distribution_cfg=dict(DISTRIBUTION_CFG)),
        critic=RslRlModelCfg(**NETWORK_CFG),
        algorithm=RslRlPpoAlgorithmCfg(
            learning_rate=1e-3, schedule="adaptive", desired_kl=0.01, entropy_coef=entropy_coef, gamma=0.99, lam=0.95
        ),
    )


MicroduckRollersRlCfg = _make_runner_cfg("velocity_rollers", entropy_coef=0.03, max_iterations=50_000)
MicroduckRollerStandUpRlCfg = _make_runner_cfg("roller_standup", entropy_coef=0.01, max_iterations=15_000)


class RollerRunner(MjlabOnPolicyRunner):
    """A PPO runner that resets environments in groups and stores the wheel friction in its checkpoints."""

    @override
    def learn(self, num_learning_iterations: int, init_at_random_ep_len: bool = False) -> None:
        """Train for `num_learning_iterations`. `init_at_random_ep_len` staggers the episodes by `RESET_PERIOD`.

        Any reset recomputes the model constants of every environment, which takes longer than a step. Random
        episode offsets would cause a reset at every step.
        """
        if init_at_random_ep_len:
            episode_offsets = RESET_PERIOD * torch.arange(self.env.num_envs, device=self.env.device)
            self.env.episode_length_buf = episode_offsets % self.env.max_episode_length
        super().learn(num_learning_iterations)

    @override
    def save(self, path: str, infos: dict[str, Any] | None = None) -> None:
        """Write a checkpoint to `path` with the current wheel friction, which determines if it can be exported."""
        friction_event = self.env.unwrapped.event_manager.get_term_cfg("randomize_wheel_friction")
        _, max_friction = friction_event.params["ranges"]
        super().save(path, (infos or {}) | {"wheel_friction": max_friction})
