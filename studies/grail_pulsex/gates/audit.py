"""Compare every constant of the config with GRAIL's released advanced_manip_table recipe."""

from pathlib import Path
from typing import Any

import yaml

from envs.common.json_files import read_json
from envs.humanoid.cli import run_measurement
from envs.humanoid.inputs import RunInputs

# Not compared: the keys that differ for an SMPL-X body and a PULSE-X latent.
ADAPTED_KEYS = ("controller.action_transform_type", "controller.meta_action_dim", "rewards.finger_primitive_limit")
# Not compared: the budget, which the freeze gate checks for each seed.
BUDGET_KEYS = ("simulator", "device", "num_envs", "iterations", "save_interval")
# In the release the right hand is always primary. Here the motion file selects the primary hand.
PRIMARY_TERM_NAMES = {
    "grasp_reward": "grasp_reward_primary",
    "grasp_finger_direction": "grasp_finger_direction_primary",
    "grasp_contact_center_right": "grasp_contact_center_primary",
}
# The release's terms also accept these parameters, but weight them by 0 or disable them.
UNUSED_PARAMETERS = ("w_ov", "w_oav", "vel_exp_coeff", "ang_vel_exp_coeff", "down_threshold")
CONTROLLER_KEYS = ("latent_residual_scale", "meta_action_dim", "action_clip_value")
SCENE_KEYS = ("object_density", "object_mass")
COMMAND_KEYS = ("num_future_frames", "dt_future_ref_frames", "sample_before_contact", "sample_before_contact_margin")
PPO_KEYS = (
    "init_noise_std",
    "std_clamp_min",
    "std_clamp_max",
    "num_steps_per_env",
    "num_learning_epochs",
    "num_mini_batches",
    "clip_param",
    "gamma",
    "lam",
    "value_loss_coef",
    "entropy_coef",
    "actor_learning_rate",
    "adaptive_lr_min",
    "adaptive_lr_max",
    "desired_kl",
    "max_grad_norm",
)


def extract_released_constants(recipe: dict[str, Any]) -> dict[str, Any]:
    """Return the constants of `recipe`, the release's resolved Hydra config, under this task's keys."""
    env = recipe["manager_env"]
    algorithm = recipe["algo"]["config"]
    backbone = algorithm["actor"]["backbone"]
    tracking_terms = {}
    rewards = {"human_tracking": {"weight": 1.0}}
    for name, parameters in _extract_terms(env["rewards"]).items():
        if name.startswith("tracking_"):
            tracking_terms[name] = parameters
        else:
            rewards[PRIMARY_TERM_NAMES.get(name, name.replace("_left", "_assist"))] = parameters
    ppo = {key: algorithm[key] for key in PPO_KEYS}
    ppo["hidden_dims"] = backbone["module_config_dict"]["layer_config"]["hidden_dims"]
    ppo["latent_l2_coef"] = backbone["aux_loss_coef"]["latent_l2"]
    return {
        "controller": {key: env["config"][key] for key in CONTROLLER_KEYS},
        "scene": {key: env["config"][key] for key in SCENE_KEYS} | {"object_offset": [0, 0, 0]},
        "command": {key: env["commands"]["motion"][key] for key in COMMAND_KEYS},
        "observations": {group: list(_extract_terms(env["observations"][group])) for group in ("policy", "critic")},
        "human_tracking": {"mode": "grail", "terms": tracking_terms},
        "rewards": rewards,
        "terminations": _extract_terms(env["terminations"]),
        "ppo": ppo,
    }


def collect_metrics(inputs: RunInputs, recipe: Path, allow: list[str]) -> dict[str, Any]:
    """Print and count the config's differences from the file `recipe`, except under the dotted keys `allow`."""
    released_values = _flatten_config(_load_released_constants(recipe))
    study_values = _flatten_config(inputs.config)
    ignored_prefixes = tuple(f"{key}." for key in (*ADAPTED_KEYS, *BUDGET_KEYS, *allow))
    compared_keys = [key for key in released_values | study_values if not f"{key}.".startswith(ignored_prefixes)]
    different_keys = [key for key in compared_keys if released_values.get(key) != study_values.get(key)]
    for key in different_keys:
        print(f"{key}: {released_values.get(key)} in the release, {study_values.get(key)} in this study")
    return {
        "compared": len(compared_keys),
        "differences": len(different_keys),
        "different": " ".join(different_keys) or "none",
        "policy_terms": len(study_values["observations.policy"]),
        "critic_terms": len(study_values["observations.critic"]),
        "tracking_peak": sum(term["weight"] for term in inputs.config["human_tracking"]["terms"].values()),
    }


def _load_released_constants(path: Path) -> dict[str, Any]:
    if path.suffix == ".json":
        return dict(read_json(path))
    return extract_released_constants(yaml.safe_load(path.read_bytes()))


def _extract_terms(group: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Return each term's weight and numeric parameters, which omits the names of the G1 robot's links and sensors."""
    terms = {}
    for name, term in group.items():
        if not isinstance(term, dict):
            continue
        parameters = term | term.get("params", {})
        terms[name] = {
            key: value
            for key, value in parameters.items()
            if type(value) in (int, float) and key not in UNUSED_PARAMETERS
        }
    return terms


def _flatten_config(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of `config` by dotted key. An empty table counts as a value."""
    values: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict) and value:
            values |= _flatten_config(value, f"{prefix}{key}.")
        else:
            values[prefix + key] = value
    return values


if __name__ == "__main__":
    run_measurement(
        collect_metrics,
        __doc__,
        recipe={"type": Path, "required": True, "help": "the release's resolved YAML, or its constants as JSON"},
        allow={"nargs": "*", "default": [], "help": "the config keys for which this study declares a deviation"},
    )
