"""The improved recipe, as changes to the designed one.

It learns to stand up from rest in minutes of training, and then adds penalties that make the motion gentler.
"""

import math

from mjlab.envs import ManagerBasedRlEnv as Env
from mjlab.envs import ManagerBasedRlEnvCfg
from mjlab.managers.curriculum_manager import CurriculumTermCfg
from mjlab.rl import RslRlOnPolicyRunnerCfg
from torch import Tensor

from envs.roller.success import is_standing
from envs.roller.task import curricula, standup_rewards, state
from envs.roller.task.ground_state import StartKind, get_start_kinds
from envs.roller.task.rollers_cfg import make_reward_term

# The full weights of the penalties for a violent rise, and for a lowered head after it.
PENALTY_WEIGHTS = {"trunk_spin": -6.0, "head_impact": -8.0, "head_droop": -4.0}
# In rad/s. A slower rotation is not penalised.
SPIN_THRESHOLD = 4.0
# The robot's weight. A smaller force on the head is not penalised.
HEAD_FORCE_THRESHOLD_N = 7.2

# The penalties increase while at least this fraction of the episodes from each lying pose ends standing.
RAMP_UP_SUCCESS_RATE = 0.8
# They decrease while the fraction for either pose is below this one.
RAMP_DOWN_SUCCESS_RATE = 0.6
# The duration of a ramp from zero to the full weights.
RAMP_ITERATIONS = 30


def apply_improved_env_cfg(cfg: ManagerBasedRlEnvCfg, penalty_start_iteration: int) -> None:
    """Change the designed task `cfg` to the improved one, whose penalties are 0 until `penalty_start_iteration`."""
    rewards = cfg.rewards
    gate = dict(rewards["upright_sharp"].params)
    rewards["pose_stand_legs"].func = standup_rewards.compute_gated_pose_match
    rewards["pose_stand_legs"].params["gate"] = gate
    rewards["pose_stand_l1"].func = standup_rewards.compute_gated_pose_l1
    rewards["pose_stand_l1"].params["gate"] = gate

    cfg.events["set_ground_state"].params |= {"face_up_roll": math.pi / 2, "crouch_share": 0.4, "resting_share": 0.6}

    curricula.keep_last_stage(cfg, "wheel_friction", "ground_state_mix")
    del cfg.curriculum["action_rate_weight"]
    rewards["action_rate_l2"].weight = -0.2
    cfg.episode_length_s = 3.0

    rewards["trunk_spin"] = make_reward_term(standup_rewards.compute_excess_spin, 0.0, free_speed=SPIN_THRESHOLD)
    rewards["head_impact"] = make_reward_term(
        standup_rewards.compute_excess_head_force, 0.0, free_force=HEAD_FORCE_THRESHOLD_N
    )
    rewards["head_droop"] = make_reward_term(standup_rewards.compute_gated_neck_l2, 0.0, gate=gate)
    first_step = penalty_start_iteration * curricula.STEPS_PER_ITERATION
    cfg.curriculum["calming"] = CurriculumTermCfg(func=PenaltyCurriculum, params={"first_step": first_step})


def apply_improved_runner_cfg(cfg: RslRlOnPolicyRunnerCfg) -> None:
    """Change the PPO settings in `cfg` to take larger update steps."""
    # Returns reach 80, and clipping limits the change of the value to 0.2 per iteration.
    cfg.algorithm.use_clipped_value_loss = False
    cfg.algorithm.desired_kl = 0.02


class PenaltyCurriculum:
    """Scales `PENALTY_WEIGHTS` according to how often the robot stands up.

    If the penalties apply before the robot can stand up, or increase too fast, it learns to lie still.
    """

    def __init__(self, cfg: CurriculumTermCfg, env: Env) -> None:
        self._scale = 0.0
        self._previous_step = 0
        self._success_rates = {StartKind.FACE_DOWN: 0.0, StartKind.FACE_UP: 0.0}

    def __call__(self, env: Env, env_ids: Tensor, first_step: int) -> float:
        """Update the weights from the episodes that end in `env_ids`, and return their scale, from 0 to 1.

        The scale stays 0 until control step `first_step` of training.
        """
        start_kinds = get_start_kinds(env)[env_ids]
        ends_standing = is_standing(state.get_trunk_pose(env)[env_ids])
        for kind in self._success_rates:
            outcomes = ends_standing[start_kinds == kind]
            if len(outcomes) > 0:
                self._success_rates[kind] = outcomes.float().mean().item()
            env.extras["log"][f"Risen/{kind.name.lower()}"] = self._success_rates[kind]

        elapsed_steps = max(env.common_step_counter - max(self._previous_step, first_step), 0)
        self._previous_step = env.common_step_counter
        self._scale = compute_penalty_scale(self._scale, min(self._success_rates.values()), elapsed_steps)
        for name, weight in PENALTY_WEIGHTS.items():
            env.reward_manager.get_term_cfg(name).weight = self._scale * weight
        return self._scale


def compute_penalty_scale(scale: float, success_rate: float, elapsed_steps: int) -> float:
    """Return `scale` after `elapsed_steps` control steps at `success_rate`, clamped to [0, 1]."""
    change = elapsed_steps / (RAMP_ITERATIONS * curricula.STEPS_PER_ITERATION)
    if success_rate >= RAMP_UP_SUCCESS_RATE:
        return min(scale + change, 1.0)
    if success_rate < RAMP_DOWN_SUCCESS_RATE:
        return max(scale - change, 0.0)
    return scale
