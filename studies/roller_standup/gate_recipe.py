"""Reports the rewards, terminations and curricula that training gets for one condition, in metrics.json."""

import sys
from itertools import chain, pairwise
from pathlib import Path

from envs.common.json_files import write_metrics
from envs.roller.task.curricula import STEPS_PER_ITERATION
from envs.roller.task.recipes import make_configs, read_training_config

# The terms that Pollen Robotics' design removes from the skating task. Do not derive them from `envs.roller`: the
# gate would then follow any change to the config that it checks.
SKATING_REWARDS = {
    "wheel_speed",
    "braking",
    "skating_air_time",
    "glide",
    "single_support",
    "gait_symmetry",
    "forward_lean",
    "heading_hold",
    "feet_flat",
    "hip_roll_neutral",
    "pose",
    "com_height_target",
    "upright",
}


def main(config_path: Path, model_path: Path) -> None:
    """Write the metrics of the condition in `config_path`, with the robot model `model_path`."""
    config = read_training_config(config_path)
    env_cfg = make_configs(config, seed=0, model_path=model_path).env
    stages_by_curriculum = {name: term.params.get("stages", []) for name, term in env_cfg.curriculum.items()}
    frictions = [stage["value"] for stage in stages_by_curriculum["wheel_friction"]]
    pose_mixes = [stage["value"] for stage in stages_by_curriculum["ground_state_mix"]]
    face_up_probabilities = [mix["face_up_prob"] for mix in pose_mixes]
    last_stage_step = max(stage["step"] for stage in chain.from_iterable(stages_by_curriculum.values()))

    metrics = {
        "skating_rewards": len(SKATING_REWARDS & env_cfg.rewards.keys()),
        "gentle_rise_weight": env_cfg.rewards["gentle_rise"].weight,
        "ends_on_a_fall": "fell_over" in env_cfg.terminations,
        "ends_on_nan": "nan_state" in env_cfg.terminations,
        "friction_rises": sum(after > before for before, after in pairwise(frictions)),
        "last_friction": frictions[-1],
        "face_up_falls": sum(after < before for before, after in pairwise(face_up_probabilities)),
        "mix_error": max(abs(sum(mix.values()) - 1) for mix in pose_mixes),
        "iterations_at_last_stage": config.iterations - last_stage_step / STEPS_PER_ITERATION,
    }
    write_metrics(metrics)


if __name__ == "__main__":
    main(config_path=Path(sys.argv[1]), model_path=Path(sys.argv[2]))
