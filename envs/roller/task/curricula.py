"""Piecewise-constant curricula. At each reset, a term applies the last stage that training has reached.

Each `update_*` function is a curriculum term. It returns the value that it applied, which mjlab logs.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from mjlab.envs import ManagerBasedRlEnv as Env
from mjlab.envs import ManagerBasedRlEnvCfg
from mjlab.managers.curriculum_manager import CurriculumTermCfg
from torch import Tensor

STEPS_PER_ITERATION = 24


class Stage[Value](TypedDict):
    """A `value` that applies from control step `step` of training."""

    step: int
    value: Value


def make_staged_term(
    update: Callable[..., object], values_by_iteration: Mapping[int, object], **params: str
) -> CurriculumTermCfg:
    """Return a term that calls `update` with `params` and one stage for each entry of `values_by_iteration`."""
    stages = [
        Stage(step=iteration * STEPS_PER_ITERATION, value=value) for iteration, value in values_by_iteration.items()
    ]
    return CurriculumTermCfg(func=update, params={"stages": stages, **params})


def compress_stages(cfg: ManagerBasedRlEnvCfg, factor: int) -> None:
    """Divide the first step of every stage in `cfg` by `factor`."""
    for term in cfg.curriculum.values():
        for stage in term.params.get("stages", []):
            stage["step"] //= factor


def keep_last_stage(cfg: ManagerBasedRlEnvCfg, *names: str) -> None:
    """Make the curricula `names`, or all curricula if none is given, start at their last stage.

    A new environment otherwise starts at the first stage, with braked wheels and no face-up starts.
    """
    for name in names or cfg.curriculum:
        params = cfg.curriculum[name].params
        last_stage = params["stages"][-1]
        params["stages"] = [Stage(step=0, value=last_stage["value"])]


def update_reward_weight(env: Env, env_ids: Tensor, stages: list[Stage[float]], reward: str) -> float:
    """Set the weight of the reward term `reward`, and return it."""
    weight = _get_current_value(env, stages)
    env.reward_manager.get_term_cfg(reward).weight = weight
    return weight


def update_wheel_friction(env: Env, env_ids: Tensor, stages: list[Stage[float]]) -> float:
    """Set the friction torque in N m that the wheels get at a reset, and return it."""
    friction = _get_current_value(env, stages)
    _get_event_params(env, "randomize_wheel_friction")["ranges"] = (friction, friction)
    return friction


def update_com_range(env: Env, env_ids: Tensor, stages: list[Stage[float]], event: str) -> float:
    """Set the maximum centre-of-mass offset in metres of the randomisation `event`, and return it."""
    max_offset = _get_current_value(env, stages)
    _get_event_params(env, event)["ranges"] = (-max_offset, max_offset)
    return max_offset


def update_push_speed(env: Env, env_ids: Tensor, stages: list[Stage[float]]) -> float:
    """Set the maximum speed in m/s of a push along each horizontal axis, and return it."""
    max_speed = _get_current_value(env, stages)
    speed_range = (-max_speed, max_speed)
    _get_event_params(env, "push_robot")["velocity_range"] = {"x": speed_range, "y": speed_range}
    return max_speed


def update_ground_state_mix(env: Env, env_ids: Tensor, stages: list[Stage[dict[str, float]]]) -> dict[str, float]:
    """Set the probabilities of the start poses, and return them."""
    probabilities = _get_current_value(env, stages)
    _get_event_params(env, "set_ground_state").update(probabilities)
    return probabilities


def _get_current_value[Value](env: Env, stages: list[Stage[Value]]) -> Value:
    started_stages = [stage for stage in stages if env.common_step_counter >= stage["step"]]
    return started_stages[-1]["value"]


def _get_event_params(env: Env, name: str) -> dict[str, Any]:
    # The manager has its own copy of the config, so a change to `env.cfg` would have no effect.
    return env.event_manager.get_term_cfg(name).params
