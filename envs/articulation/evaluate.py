"""Score a policy's mean action on the planned episodes. `--policy zero` applies no residual."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

import ledger
from envs.articulation.cli import run_command
from envs.articulation.config import Config, parse_config, use_evaluation_simulator
from envs.articulation.inputs import InputFiles
from envs.articulation.reference_data import ReferenceData
from envs.articulation.scoring import EpisodeScorer
from envs.articulation.task import OpenCloseTask
from envs.articulation.trace import Trace, record_episodes
from envs.common.ppo import ZERO_POLICY, load_policy
from ledger.tracking.run import Run


def run_policy(config: Config, files: InputFiles, policy: str) -> tuple[OpenCloseTask, Trace]:
    """Run the evaluation episodes of `policy`, a checkpoint path or "zero", and return the task and the trace.

    Every policy gets the same placements and terminations, so the historical lost-contact termination is disabled.
    """
    config = use_evaluation_simulator(config, config.evaluation.episodes)
    config = replace(config, reward=replace(config.reward, form="sum"))
    task = OpenCloseTask(config, files, seed=config.evaluation.seed)
    return task, record_episodes(task, load_policy(policy, task, config.ppo))


def evaluate_policy(raw_config: dict[str, Any], files: InputFiles, policy: str) -> None:
    """Log the metrics of each episode of `policy` in a ledger run. Raise `BadInput` if an input is not valid."""
    config = parse_config(raw_config)
    with ledger.start("articulation-evaluate") as run:
        task, trace = run_policy(config, files, policy)
        if policy != ZERO_POLICY:
            run.log({"loaded": run.use(policy)}, step=0)
        first_failures = []
        for env_index in range(task.num_envs):
            metrics = EpisodeScorer(task.reference, trace, env_index, config.evaluation).compute_metrics()
            run.log(metrics, step=env_index)
            first_failures.append(metrics["first_failure"])
        _log_joint_series(run, task.reference, trace)
    print("first failures:", *first_failures)


def _log_joint_series(run: Run, reference: ReferenceData, trace: Trace) -> None:
    """Log each joint's position and velocity per frame, as means over the episodes, beside their references."""
    series = {
        "q": trace.q.mean(1),
        "q_reference": reference.q,
        "qvel": trace.qvel.mean(1),
        "qvel_reference": reference.qvel,
    }
    for name, values in series.items():
        for frame, row in enumerate(values.tolist()):
            run.log({"series": {name: dict(zip(reference.joint_names, row, strict=True))}}, step=frame)


if __name__ == "__main__":
    run_command(evaluate_policy, __doc__, policy={"required": True})
