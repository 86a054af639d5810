"""Train one seed from scratch. model_N.pt is the policy after N iterations."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from envs.common.json_files import read_json
from envs.common.training import run_training
from envs.humanoid.cli import run_command
from envs.humanoid.config import parse_config
from envs.humanoid.inputs import RunInputs
from envs.humanoid.training import create_trainer
from ledger.errors import Diagnostic, Refused

_PRINT_INTERVAL = 10


def train_policy(inputs: RunInputs, seed: int, micro_batch: int, frozen: Path | None) -> None:
    """Train a policy in a ledger run, and save it every `save_interval` iterations and after the last.

    Raise `Refused` if `seed` or a hash of `inputs` differs from the one in the file `frozen`.
    """
    if frozen:
        _check_frozen_run(frozen, inputs, seed)
    config = parse_config(inputs.config)
    saved_iterations = [*range(config.save_interval, config.iterations, config.save_interval), config.iterations]
    run_training(
        "humanoid-train",
        lambda: create_trainer(config, inputs.files, seed, micro_batch),
        config=inputs.config | {"seed": seed},
        input_paths=inputs.files,
        iteration_count=config.iterations,
        checkpoint_paths={iteration: Path(f"model_{iteration}.pt") for iteration in saved_iterations},
        on_iteration=_print_progress,
    )


def _check_frozen_run(frozen_path: Path, inputs: RunInputs, seed: int) -> None:
    expected = read_json(frozen_path)
    actual = inputs.compute_hashes() | {"seed": seed}
    if changed := [name for name, value in actual.items() if expected.get(name) != value]:
        raise Refused(Diagnostic(f"this run does not match {frozen_path}", f"it differs in: {', '.join(changed)}"))


def _print_progress(iteration: int, metrics: Mapping[str, float]) -> None:
    if iteration % _PRINT_INTERVAL == 0:
        print(f"iteration {iteration:4}  reward per step {metrics['Reward/total']:.3f}", flush=True)


if __name__ == "__main__":
    run_command(
        train_policy,
        __doc__,
        seed={"type": int, "required": True},
        micro_batch={"type": int, "default": 128, "help": "the number of environments per backward pass"},
        frozen={"type": Path, "help": "a JSON file with the seed and input hashes that this run must match"},
    )
