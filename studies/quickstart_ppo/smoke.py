"""Run one rollout, backward pass, optimiser step, save and reload. Report the results in metrics.json."""

import argparse
import json
from pathlib import Path

import torch
from agent import create_runner_config, load_policy
from quiet_runner import QuietRunner
from reach import ReachEnv
from torch.nn.utils import get_total_norm, parameters_to_vector

SEED = 0


@torch.inference_mode()
def collect_rollout(runner: QuietRunner) -> None:
    """Fill PPO's storage with one rollout, so that the rewards can be read before an update clears them."""
    observations = runner.env.get_observations()
    for _ in range(runner.cfg["num_steps_per_env"]):
        observations, rewards, dones, extras = runner.env.step(runner.alg.act(observations))
        runner.alg.process_env_step(observations, rewards, dones, extras)
    runner.alg.compute_returns(observations)


@torch.inference_mode()
def measure_reload_error(runner: QuietRunner) -> float:
    """Return the maximum difference between the actions of the policy and of its copy from a saved checkpoint."""
    checkpoint = Path("smoke.pt")
    runner.save(str(checkpoint))
    policy = runner.get_inference_policy()
    reloaded_policy = load_policy(checkpoint, runner.env)
    observations = runner.env.get_observations()
    return (policy(observations) - reloaded_policy(observations)).abs().max().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a JSON file with num_envs and distance_power")
    config = json.loads(parser.parse_args().config.read_text())

    torch.manual_seed(SEED)
    runner = QuietRunner(ReachEnv(config["num_envs"], SEED, config["distance_power"]), create_runner_config())
    weights = list(runner.alg.actor.mlp.parameters())
    weights_before = parameters_to_vector(weights)

    collect_rollout(runner)
    reward_std = runner.alg.storage.rewards.std().item()
    losses, _ = runner.alg.update()

    metrics = {
        "reward_std": reward_std,
        "value_loss": losses["value"],
        "gradient_norm": get_total_norm([weight.grad for weight in weights]).item(),
        "weight_change": (parameters_to_vector(weights) - weights_before).norm().item(),
        "reload_error": measure_reload_error(runner),
    }
    Path("metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")


if __name__ == "__main__":
    main()
