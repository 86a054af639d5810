"""Trains one condition and seed, and records the run in the ledger."""

import math
from pathlib import Path

from envs.roller.task.agent import MicroduckRollerStandUpRlCfg
from envs.roller.task.recipes import make_runner, read_training_config

LEDGER_WRITER = "ledger.rsl_rl:LedgerWriter"


def train_policy(config_path: Path, seed: int, model_path: Path | None) -> None:
    """Train the recipe in `config_path`, and write its checkpoints to `logs/RECIPE_seed_SEED/`.

    Raise `BadInput` if `config_path` is not a training config or `model_path` is not a valid robot model.
    """
    config = read_training_config(config_path)
    runner = make_runner(
        config,
        seed,
        model_path,
        Path("logs", f"{config.recipe}_seed_{seed}"),
        logger={"class_name": LEDGER_WRITER},
        # The interval must divide `midway`, whose checkpoint is evaluated.
        save_interval=math.gcd(config.midway, MicroduckRollerStandUpRlCfg.save_interval),
        # The study's `outputs` select the checkpoints that are stored.
        upload_model=False,
    )
    # rsl_rl counts iterations from 0. Counting from 1 makes model_N.pt the policy after N updates.
    runner.current_learning_iteration = 1
    runner.learn(config.iterations, init_at_random_ep_len=True)
