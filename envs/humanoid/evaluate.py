"""Score a policy's mean action over the whole motion, from its first frame. `--policy zero` applies no residual."""

from __future__ import annotations

from envs.common.ppo import load_policy
from envs.humanoid.cli import run_measurement
from envs.humanoid.config import parse_config
from envs.humanoid.inputs import RunInputs
from envs.humanoid.scoring import run_episode, score_episode
from envs.humanoid.task import PickPlaceTask, Transition


def run_policy(inputs: RunInputs, policy: str) -> tuple[PickPlaceTask, list[Transition]]:
    """Run one episode of `policy`, a checkpoint path or "zero", and return the task and the episode's transitions."""
    config = parse_config(inputs.config)
    task = PickPlaceTask(config, inputs.files, num_envs=1, seed=None)
    return task, run_episode(task, load_policy(policy, task, config.ppo))


def evaluate_policy(inputs: RunInputs, policy: str) -> dict[str, float | str]:
    """Return the metrics of one episode of `policy`. Raise `BadInput` if it or any of `inputs` is not valid."""
    return score_episode(*run_policy(inputs, policy))


if __name__ == "__main__":
    run_measurement(evaluate_policy, __doc__, policy={"required": True})
