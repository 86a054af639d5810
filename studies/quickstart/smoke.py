"""Run one rollout, update, save and reload. Report the results in metrics.json."""

import argparse
import json
from pathlib import Path

import numpy as np
from agent import create_weights, load_weights, save_weights, update_weights

SEED = 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a JSON file with population_size and distance_power")
    config = json.loads(parser.parse_args().config.read_text())

    rng = np.random.default_rng(SEED)
    initial_weights = create_weights()
    weights, returns = update_weights(initial_weights, rng, config["population_size"], config["distance_power"])
    checkpoint = Path("smoke.npz")
    save_weights(checkpoint, weights)

    metrics = {
        "return_std": returns.std(),
        "weight_change": np.linalg.norm(weights - initial_weights),
        "reload_error": np.abs(load_weights(checkpoint) - weights).max(),
    }
    Path("metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")


if __name__ == "__main__":
    main()
