"""Train one seed, starting from a zero residual, and write policy.pt."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from envs.articulation.cli import run_command
from envs.articulation.config import parse_config
from envs.articulation.inputs import InputFiles
from envs.articulation.training import OpenCloseTrainer
from envs.common.training import run_training


def train_policy(raw_config: dict[str, Any], files: InputFiles, seed: int) -> None:
    """Train a policy in a ledger run, and save it after the last iteration. Raise `BadInput` for an invalid input."""
    config = parse_config(raw_config)
    run_training(
        "articulation-train",
        lambda: OpenCloseTrainer(config, files, seed),
        config=raw_config | {"seed": seed},
        input_paths=files,
        iteration_count=config.iterations,
        checkpoint_paths={config.iterations: Path("policy.pt")},
    )


if __name__ == "__main__":
    run_command(train_policy, __doc__, seed={"type": int, "required": True})
