"""Builds the environment and the PPO runner for each of the study's two conditions."""

from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
from mjlab.envs import ManagerBasedRlEnv, ManagerBasedRlEnvCfg
from mjlab.rl import RslRlOnPolicyRunnerCfg, RslRlVecEnvWrapper
from mjlab.utils.torch import configure_torch_backends

from envs.roller.task import curricula
from envs.roller.task.agent import MicroduckRollerStandUpRlCfg, RollerRunner
from envs.roller.task.improved import apply_improved_env_cfg, apply_improved_runner_cfg
from envs.roller.task.standup_cfg import make_microduck_roller_standup_env_cfg
from ledger.errors import BadInput, Diagnostic

type PositiveInt = Annotated[int, msgspec.Meta(ge=1)]


class TrainingConfig(msgspec.Struct, frozen=True):
    """The keys of the study's `config` that training reads: a recipe and a budget."""

    recipe: Literal["designed", "improved"]
    device: str
    num_envs: PositiveInt
    iterations: PositiveInt
    # The first step of every curriculum stage is divided by this factor.
    curriculum_speedup: PositiveInt
    # The iteration of the earlier evaluated checkpoint. The improved recipe's penalties are 0 until then.
    midway: PositiveInt


class TaskConfigs(NamedTuple):
    """The mjlab configs of one training run."""

    env: ManagerBasedRlEnvCfg
    runner: RslRlOnPolicyRunnerCfg


def read_training_config(path: Path) -> TrainingConfig:
    """Return the config in the JSON file `path`. Raise `BadInput` if a key is missing or invalid."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=TrainingConfig)
    except msgspec.DecodeError as error:
        hint = "compare it with [config] in studies/roller_standup/study.toml"
        raise BadInput(Diagnostic(f"{path} is not a training config", str(error), hint)) from None


def make_configs(config: TrainingConfig, seed: int, model_path: Path | None) -> TaskConfigs:
    """Return the mjlab configs for `config` and `seed`. Raise `BadInput` if `model_path` is not a valid robot model."""
    env_cfg = make_microduck_roller_standup_env_cfg(model=model_path)
    runner_cfg = deepcopy(MicroduckRollerStandUpRlCfg)
    if config.recipe == "improved":
        apply_improved_env_cfg(env_cfg, penalty_start_iteration=config.midway)
        apply_improved_runner_cfg(runner_cfg)
    curricula.compress_stages(env_cfg, config.curriculum_speedup)
    env_cfg.scene.num_envs = config.num_envs
    env_cfg.seed = seed
    runner_cfg.seed = seed
    runner_cfg.max_iterations = config.iterations
    return TaskConfigs(env_cfg, runner_cfg)


def make_runner(
    config: TrainingConfig, seed: int, model_path: Path | None, log_directory: Path, **overrides: object
) -> RollerRunner:
    """Return a runner with a new environment, and create `log_directory`. `overrides` replace rsl_rl config keys.

    Raise `BadInput` if `model_path` is not a valid robot model.
    """
    configure_torch_backends()
    configs = make_configs(config, seed, model_path)
    env = RslRlVecEnvWrapper(ManagerBasedRlEnv(configs.env, config.device))
    log_directory.mkdir(parents=True, exist_ok=True)
    runner = RollerRunner(env, asdict(configs.runner) | overrides, str(log_directory), config.device)
    # By default, rsl_rl saves the git diff of whichever repository contains its installation.
    runner.logger.git_status_repos.clear()
    return runner
