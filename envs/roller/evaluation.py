"""Evaluates checkpoints by the success rule, and measures the spin and head impact of their rise."""

from pathlib import Path

import torch

import ledger
from envs.roller.policy import load_checkpoint
from envs.roller.robot import CONTROL_DT
from envs.roller.success import START_POSES
from envs.roller.task.episodes import EpisodeResults, make_evaluation_env, run_episodes
from envs.roller.task.state import get_wheel_frictions
from ledger.tracking.run import Run

# Distinct from the training seeds. Every evaluation gets the same start states, randomised robots, noise and pushes.
EVALUATION_SEED = 1_000_000

SUMMARY_METRICS = [name for name in EpisodeResults._fields if name not in ("pose", "success")]


def evaluate_checkpoints(
    paths_by_prefix: dict[str, Path], episodes_per_pose: int, duration_s: float, device: str, model_path: Path | None
) -> None:
    """Evaluate each checkpoint in `paths_by_prefix`, and log its metrics under its prefix in one ledger run.

    The checkpoints share one simulation, because additional environments are cheap. Raise `BadInput` if a file is
    not a roller checkpoint or `model_path` is not a valid robot model.
    """
    checkpoints = [load_checkpoint(path, device) for path in paths_by_prefix.values()]

    def compute_actions(observations: torch.Tensor) -> torch.Tensor:
        batches = observations.chunk(len(checkpoints))
        actions = [checkpoint.compute_actions(batch) for checkpoint, batch in zip(checkpoints, batches, strict=True)]
        return torch.cat(actions)

    with ledger.start("roller_evaluate") as run:
        run.log({f"{prefix}loaded": run.use(path) for prefix, path in paths_by_prefix.items()}, step=0)
        env = make_evaluation_env(episodes_per_pose * len(checkpoints), device, EVALUATION_SEED, model_path)
        results = run_episodes(env, compute_actions, round(duration_s / CONTROL_DT))
        run.log({"wheel_friction": get_wheel_frictions(env).max().item()}, step=0)

        env_id_batches = torch.arange(env.num_envs, device=device).chunk(len(checkpoints))
        for prefix, env_ids in zip(paths_by_prefix, env_id_batches, strict=True):
            checkpoint_results = results.select_episodes(env_ids)
            for pose_index, pose in enumerate(START_POSES):
                pose_results = checkpoint_results.select_episodes(checkpoint_results.pose == pose_index)
                _log_results(run, prefix + pose, pose_results)


def _log_results(run: Run, group_name: str, results: EpisodeResults) -> None:
    """Log each episode's success, and the median and 99th percentile of the other metrics, under `group_name`."""
    for episode_index, has_succeeded in enumerate(results.success.tolist()):
        run.log({f"{group_name}/success": float(has_succeeded)}, step=episode_index)

    summary = {}
    for name in SUMMARY_METRICS:
        values = getattr(results, name)
        summary[name] = values.nanquantile(0.5).item()
        summary[f"{name}_p99"] = values.nanquantile(0.99).item()
    run.log({group_name: summary}, step=0)

    medians = "  ".join(f"{name} {summary[name]:.3g}" for name in SUMMARY_METRICS)
    print(f"{group_name}: {results.success.float().mean():.1%}  {medians}")
