"""Train with PPO. An ordinary rsl_rl script: TensorBoard events and checkpoints go under logs/."""

import argparse
from pathlib import Path

import torch
from agent import create_runner_config
from quiet_runner import QuietRunner
from reach import ReachEnv


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--num-envs", type=int, required=True)
    parser.add_argument("--iterations", type=int, required=True)
    parser.add_argument("--distance-power", type=float, required=True)
    args = parser.parse_args()

    log_dir = Path("logs", f"power_{args.distance_power:g}_seed_{args.seed}")
    log_dir.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(args.seed)
    env = ReachEnv(args.num_envs, args.seed, args.distance_power)
    runner = QuietRunner(env, create_runner_config(), str(log_dir))

    # `learn` continues after current_learning_iteration. Saving the untrained policy as iteration 0 therefore makes
    # model_N.pt the policy after N updates.
    runner.current_learning_iteration = 0
    runner.save(str(log_dir / "model_0.pt"))
    runner.learn(args.iterations, init_at_random_ep_len=True)
    # rsl_rl leaves its TensorBoard writer open, which can lose the last points.
    runner.logger.writer.close()


if __name__ == "__main__":
    main()
