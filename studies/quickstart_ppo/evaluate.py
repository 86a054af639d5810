"""Score a checkpoint's mean action on fixed targets. Report through the ledger's Python API."""

import argparse
import statistics
from pathlib import Path

import torch
from agent import load_policy
from reach import ReachEnv

import ledger

EPISODE_COUNT = 100
# Not a training seed: every policy gets the same targets, and none has trained on them.
TARGET_SEED = 1_000_000
# In metres: 5% of the arm's reach.
SUCCESS_RADIUS = 0.02


@torch.inference_mode()
def measure_final_errors(checkpoint: Path) -> list[float]:
    """Return the fingertip's distance to the target at the end of each episode, in metres."""
    env = ReachEnv(num_envs=EPISODE_COUNT, seed=TARGET_SEED)
    policy = load_policy(checkpoint, env)
    observations = env.get_observations()
    for _ in range(env.max_episode_length):
        observations, _, _, extras = env.step(policy(observations))
    return extras["log"]["error"].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    errors = measure_final_errors(parser.parse_args().checkpoint)
    successes = [float(error <= SUCCESS_RADIUS) for error in errors]

    with ledger.start("evaluate") as run:
        for episode, (error, success) in enumerate(zip(errors, successes, strict=True)):
            run.log({"error": error, "success": success}, step=episode)
    print(f"mean error {statistics.mean(errors):.4f} m  success {statistics.mean(successes):.0%}")


if __name__ == "__main__":
    main()
