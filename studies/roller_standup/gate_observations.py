"""Compares the observation layouts of the two tasks and of the ONNX replay, and writes metrics.json.

The layouts must match, because the robot switches between the skating and the stand-up policy.
"""

import sys
from pathlib import Path

from mjlab.envs import ManagerBasedRlEnv, ManagerBasedRlEnvCfg

from envs.common.json_files import write_metrics
from envs.roller.robot import ACTOR_OBSERVATION_SIZES
from envs.roller.task.rollers_cfg import make_microduck_velocity_rollers_env_cfg
from envs.roller.task.standup_cfg import make_microduck_roller_standup_env_cfg


def measure_observation_layout(cfg: ManagerBasedRlEnvCfg, device: str) -> dict[str, list[tuple[str, int]]]:
    """Build the environment of `cfg`, and return the name and size of each observation term by group, in order."""
    manager = ManagerBasedRlEnv(cfg, device).observation_manager
    layout = {}
    for group, term_names in manager.active_terms.items():
        term_sizes = [shape[0] for shape in manager.group_obs_term_dim[group]]
        layout[group] = list(zip(term_names, term_sizes, strict=True))
    return layout


def main(device: str, model_path: Path) -> None:
    """Write the metrics of both tasks, built on `device` with the robot model `model_path`."""
    skating_layout = measure_observation_layout(make_microduck_velocity_rollers_env_cfg(model=model_path), device)
    standup_layout = measure_observation_layout(make_microduck_roller_standup_env_cfg(model=model_path), device)
    metrics: dict[str, bool | int] = {
        "same_as_skating": standup_layout == skating_layout,
        "same_as_replay": standup_layout["actor"] == list(ACTOR_OBSERVATION_SIZES.items()),
    }
    for group, terms in standup_layout.items():
        metrics[f"{group}_size"] = sum(size for _, size in terms)
    write_metrics(metrics)


if __name__ == "__main__":
    main(device=sys.argv[1], model_path=Path(sys.argv[2]))
