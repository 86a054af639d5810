"""Train the policy. Write checkpoints to checkpoints/, and report each iteration through the ledger's Python API."""

import argparse
from pathlib import Path

import numpy as np
from agent import create_weights, save_weights, update_weights

import ledger

PRINT_INTERVAL = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--population-size", type=int, required=True)
    parser.add_argument("--iterations", type=int, required=True)
    parser.add_argument("--distance-power", type=float, required=True)
    args = parser.parse_args()

    rng = np.random.default_rng(args.seed)
    weights = create_weights()
    # model_N.npz is the policy after N updates.
    save_weights(Path("checkpoints/model_0.npz"), weights)
    with ledger.start("train") as run:
        for iteration in range(1, args.iterations + 1):
            weights, returns = update_weights(weights, rng, args.population_size, args.distance_power)
            run.log({"mean_return": returns.mean(), "weight_norm": np.linalg.norm(weights)}, step=iteration)
            if iteration % PRINT_INTERVAL == 0:
                print(f"iteration {iteration:3}  mean return {returns.mean():6.2f}", flush=True)
        save_weights(Path(f"checkpoints/model_{args.iterations}.npz"), weights)


if __name__ == "__main__":
    main()
