"""`python -m envs.roller`: the commands that the stand-up study runs."""

import os
from pathlib import Path

import click

from ledger.cli.common import create_command_group

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
model_option = click.option(
    "--model", "model_path", type=INPUT_FILE, help="The robot's MJCF. Default: $MICRODUCK_MJCF, or else the stand-in."
)


@create_command_group
def main() -> None:
    """Train, evaluate, export and replay the Microduck's stand-up policy."""


@main.command("train")
@click.argument("config", type=INPUT_FILE)
@click.option("--seed", type=click.IntRange(0), required=True, help="The seed of the environments and the networks.")
@model_option
def run_train_command(config: Path, seed: int, model_path: Path | None) -> None:
    """Train a policy with PPO, and write its checkpoints to logs/. CONFIG is a study's config as a JSON file."""
    from envs.roller.training import train_policy

    train_policy(config, seed, model_path)


@main.command("evaluate")
@click.argument("checkpoint", type=INPUT_FILE)
@click.option("--midway", type=INPUT_FILE, help="An earlier checkpoint, whose metrics get the prefix midway/.")
@click.option("--episodes", type=click.IntRange(1), default=1000, show_default=True, help="Episodes per start pose.")
@click.option("--seconds", type=click.FloatRange(1), default=6.0, show_default=True, help="The episode duration.")
@click.option("--device", default="cpu", show_default=True, help="The PyTorch device.")
@model_option
def run_evaluate_command(
    checkpoint: Path, midway: Path | None, episodes: int, seconds: float, device: str, model_path: Path | None
) -> None:
    """Evaluate CHECKPOINT from rest in three start poses: standing, face down and face up."""
    from envs.roller.evaluation import evaluate_checkpoints

    paths_by_prefix = {"": checkpoint}
    if midway:
        paths_by_prefix["midway/"] = midway
    evaluate_checkpoints(paths_by_prefix, episodes, seconds, device, model_path)


@main.command("export")
@click.argument("checkpoint", type=INPUT_FILE)
@click.argument("output", type=OUTPUT_FILE)
def run_export_command(checkpoint: Path, output: Path) -> None:
    """Write CHECKPOINT to OUTPUT as ONNX. A checkpoint from before the last friction stage is refused."""
    from envs.roller.onnx_export import export_checkpoint

    export_checkpoint(checkpoint, output)


@main.command("replay")
@click.argument("policy", type=INPUT_FILE)
@click.option("--video", type=OUTPUT_FILE, help="Write an .mp4 or .gif with the three start poses side by side.")
@click.option("--seconds", type=click.FloatRange(0.1, 6), default=3.0, show_default=True, help="The video duration.")
@model_option
def run_replay_command(policy: Path, video: Path | None, seconds: float, model_path: Path | None) -> None:
    """Run the ONNX file POLICY in plain MuJoCo, once from each start pose."""
    # MuJoCo reads this variable once, on import. Its default backend requires a display.
    os.environ.setdefault("MUJOCO_GL", "egl")
    from envs.roller.onnx_replay import replay_policy

    replay_policy(policy, video, seconds, model_path)


if __name__ == "__main__":
    main()
