"""rsl_rl's runner with short terminal output, for which it has no option. Training and logging are unchanged."""

import io
import statistics
from contextlib import redirect_stdout
from typing import Any, override

from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from rsl_rl.utils.logger import Logger

PRINT_INTERVAL = 20


class QuietLogger(Logger):
    """A logger that prints one line every `PRINT_INTERVAL` iterations."""

    @override
    def log(self, it: int, **values: Any) -> None:
        with redirect_stdout(io.StringIO()):
            super().log(it=it, **values)
        episode_rewards = self.step_buffers.get("Training/mean_reward")
        if it % PRINT_INTERVAL == 0 and episode_rewards:
            print(f"iteration {it:3}  mean reward {statistics.mean(episode_rewards):6.2f}", flush=True)


class QuietRunner(OnPolicyRunner):
    """A runner that logs through `QuietLogger`, and does not print its networks."""

    def __init__(self, env: VecEnv, config: dict[str, Any], log_dir: str | None = None) -> None:
        with redirect_stdout(io.StringIO()):
            super().__init__(env, config, log_dir)
        self.logger = QuietLogger(
            log_dir=log_dir,
            cfg=self.cfg,
            env_cfg=env.cfg,
            num_envs=env.num_envs,
            is_distributed=self.is_distributed,
            gpu_world_size=self.gpu_world_size,
            gpu_global_rank=self.gpu_global_rank,
            device=self.device,
        )
        # Otherwise rsl_rl saves the git diff of the repository that contains its installation.
        self.logger.git_status_repos.clear()
