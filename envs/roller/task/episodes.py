"""Runs the evaluation episodes that the success rule applies to."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, cast

import torch
from mjlab.envs import ManagerBasedRlEnv as Env
from torch import Tensor

from envs.roller import success
from envs.roller.task import state
from envs.roller.task.ground_state import StartKind, get_start_kinds
from envs.roller.task.standup_cfg import make_microduck_roller_standup_env_cfg


class EpisodeResults(NamedTuple):
    """Tensors with one value per episode. Every field but `pose` is logged as a metric of the same name."""

    # An index into `START_POSES`.
    pose: Tensor
    success: Tensor
    # The trunk's linear speed (m/s) and angular speed (rad/s) when the policy starts.
    start_speed: Tensor
    start_spin: Tensor
    # The trunk's maximum angular speed, in rad/s.
    peak_spin: Tensor
    # The maximum contact force between the floor and the head, in N.
    peak_head_force: Tensor
    # The seconds until the robot first stands, or the episode's duration if it never does.
    rise_time: Tensor
    # The trunk's horizontal displacement, in m.
    drift: Tensor
    # The trunk's final height (m) and tilt (degrees).
    end_height: Tensor
    end_tilt: Tensor

    def select_episodes(self, selection: Tensor) -> "EpisodeResults":
        """Return the episodes that `selection`, a mask or a tensor of indices, selects."""
        return EpisodeResults(*(values[selection] for values in self))


def make_evaluation_env(episodes_per_pose: int, device: str, seed: int, model_path: Path | None = None) -> Env:
    """Return the designed task at its last curriculum stage, with `episodes_per_pose` environments per start pose.

    Both recipes are evaluated in it, with the real wheel friction, noise, pushes and all randomisation. Raise
    `BadInput` if `model_path` is not a valid robot model.
    """
    cfg = make_microduck_roller_standup_env_cfg(play=True, model=model_path)
    cfg.seed = seed
    cfg.scene.num_envs = episodes_per_pose * len(success.START_POSES)
    cfg.events["set_ground_state"].params["in_turn"] = True
    cfg.rewards = {}
    del cfg.curriculum["action_rate_weight"]
    del cfg.terminations["time_out"]
    return Env(cfg, device)


@torch.inference_mode()
def run_episodes(env: Env, policy: Callable[[Tensor], Tensor], step_count: int) -> EpisodeResults:
    """Run `policy` from rest for `step_count` control steps in each environment, and return the results.

    `policy` maps observations [B, 61] to actions [B, 14]. The results of a new `env` depend only on its seed. Those
    of a used one also depend on its earlier steps.
    """
    env.reset()
    start_poses = get_start_kinds(env).clone()
    for _ in range(success.SETTLE_STEPS):
        env.step(torch.zeros_like(env.action_manager.action))
    # The push timers of all environments start here.
    env.event_manager.reset()
    # A standing robot falls over under the zero action, so it is reset again.
    standing_env_ids = (start_poses == StartKind.STANDING).nonzero().flatten()
    observations, _ = env.reset(env_ids=standing_env_ids)

    start_xy = state.get_trunk_pose(env)[:, :2].clone()
    start_speed = state.get_trunk_velocity(env)[:, :3].norm(dim=1)
    start_spin = state.get_trunk_angular_speed(env)
    standing_masks = []
    termination_masks = []
    angular_speeds = []
    head_forces = []
    for _ in range(step_count):
        actions = policy(cast(Tensor, observations["actor"]))
        observations, _, is_terminated, _, _ = env.step(actions)
        standing_masks.append(success.is_standing(state.get_trunk_pose(env)))
        termination_masks.append(is_terminated.clone())
        angular_speeds.append(state.get_trunk_angular_speed(env))
        head_forces.append(state.get_head_force(env))

    is_standing = torch.stack(standing_masks)  # [step_count, B]
    ends_standing = is_standing[-success.HOLD_STEPS :].all(dim=0)
    # An environment whose simulation diverges is reset, possibly to a standing pose, and must not count as a success.
    has_diverged = torch.stack(termination_masks).any(dim=0)
    steps_until_standing = (is_standing.cumsum(dim=0) == 0).sum(dim=0)
    end_pose = state.get_trunk_pose(env)
    end_tilt_cosine = (1 - success.compute_tilt_error(end_pose)).clamp(-1, 1)
    return EpisodeResults(
        pose=start_poses,
        success=ends_standing & ~has_diverged,
        start_speed=start_speed,
        start_spin=start_spin,
        peak_spin=torch.stack(angular_speeds).amax(dim=0),
        peak_head_force=torch.stack(head_forces).amax(dim=0),
        rise_time=steps_until_standing * env.step_dt,
        drift=(end_pose[:, :2] - start_xy).norm(dim=1),
        end_height=end_pose[:, 2].clone(),
        end_tilt=end_tilt_cosine.acos().rad2deg(),
    )
