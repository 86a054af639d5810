"""Score a checkpoint on fixed targets. Report each episode in metrics.json."""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
from agent import compute_torques, load_weights
from reach import sample_targets, simulate_episodes

EPISODE_COUNT = 100
# Not a training seed: every policy gets the same targets, and none has trained on them.
TARGET_SEED = 1_000_000
# In metres: 5% of the arm's reach.
SUCCESS_RADIUS = 0.02


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    policy = partial(compute_torques, load_weights(parser.parse_args().checkpoint))

    targets = sample_targets(np.random.default_rng(TARGET_SEED), EPISODE_COUNT)
    errors = simulate_episodes(policy, targets)[:, -1]
    successes = errors <= SUCCESS_RADIUS

    Path("metrics.json").write_text(json.dumps({"error": errors.tolist(), "success": successes.tolist()}) + "\n")
    print(f"mean error {errors.mean():.4f} m  success {successes.mean():.0%}")


if __name__ == "__main__":
    main()
