"""A5 and A6: the path from a residual to the actuators, the observation layout, and the contact terms in simulation."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from controllers.smplx import BODIES, DOFS, compute_permutation
from envs.humanoid.cli import run_measurement
from envs.humanoid.config import parse_config
from envs.humanoid.inputs import RunInputs
from envs.humanoid.observations import compute_observation_terms
from envs.humanoid.task import PickPlaceTask, Transition

from .action_path import compute_max_error, measure_actuator_path

STEP_COUNT = 5
RESIDUAL_STD = 0.2
# An offset on every axis, in metres, that moves the object out of reach.
OUT_OF_REACH_OFFSET = 3.0
# The numbers of frames after the first contact at which the grasp failure is probed. GRAIL's value is 51.
GRASP_FAILURE_DELAYS = range(48, 54)


def measure_observation_layout(task: PickPlaceTask, last_transition: Transition) -> dict[str, float]:
    """Return the size of each observation group, and its error against the concatenation of its configured terms."""
    observations = task.get_observations()
    metrics: dict[str, float] = {}
    for group in ("policy", "critic"):
        terms = compute_observation_terms(task.state, getattr(task.cfg.observations, group))
        metrics[f"{group}_terms"] = len(terms)
        metrics[f"{group}_width"] = observations[group].shape[1]
        metrics[f"{group}_order_gap"] = compute_max_error(observations[group], torch.cat(list(terms.values()), 1))
        metrics[f"{group}_not_finite"] = int((~observations[group].isfinite()).sum())
    clip = task.cfg.controller.action_clip_value
    expected_action = last_transition.controller_output.action.clamp(-clip, clip)
    observed_action = compute_observation_terms(task.state, ["actions"])["actions"]
    return metrics | {"actions_term_gap": compute_max_error(observed_action, expected_action)}


def step_from_pose(task: PickPlaceTask, frame: int, object_pos: Tensor, root_offset: Tensor | float = 0) -> Transition:
    """Return one step from `frame`, with the object at `object_pos` and the humanoid translated by `root_offset`."""
    task.reset(frame)
    qpos = task.simulator.qpos
    qpos[:, task.scene.object.qpos_columns[:3]] = object_pos
    qpos[:, task.scene.humanoid.qpos_columns[:3]] += root_offset
    return task.advance(task.create_zero_residual())


def measure_contact_terms(task: PickPlaceTask) -> dict[str, float]:
    """Trigger each contact term in simulation, and return its value.

    The hands are derived from the motion's `active_hand`, independently of the task's own hand roles.
    """
    motion = task.reference.motion
    primary_side, assist_side = "LR" if motion.active_hand == "left" else "RL"
    body_pos = task.reference.trajectory.bodies.pos
    primary_path = body_pos[:, BODIES.index(f"{primary_side}_Index3")]
    assist_path = body_pos[:, BODIES.index(f"{assist_side}_Index3")]
    # The rewards with the object at each hand's index fingertip.
    primary_rewards = step_from_pose(task, 0, primary_path[0]).rewards
    assist_rewards = step_from_pose(task, 0, assist_path[0]).rewards
    first_contact_frame = int(motion.contact[:, "LR".index(primary_side)].argmax())
    return {
        "primary_grasp_reward": primary_rewards["grasp_reward_primary"].item(),
        "object_reward": primary_rewards["object_tracking_reward"].item(),
        "assist_grasp_reward": assist_rewards["grasp_reward_assist"].item(),
        "side_leak": (primary_rewards["grasp_reward_assist"] + assist_rewards["grasp_reward_primary"]).item(),
        **measure_support_penalties(task, primary_path),
        "grasp_failure_after_frames": find_grasp_failure_delay(task, first_contact_frame),
    }


def measure_support_penalties(task: PickPlaceTask, fingertip_path: Tensor) -> dict[str, float]:
    """Move the primary hand into each support in the first and the last step, and return the worst-case penalties.

    `fingertip_path` [T, 3] is that hand's reference. Each support is active in one of the two steps.
    """
    motion = task.reference.motion
    distant_pos = motion.object_pos[0] + OUT_OF_REACH_OFFSET
    active_penalties = []
    inactive_penalties = []
    for frame, support_index in product((0, task.max_episode_length - 1), (0, 1)):
        root_offset = motion.support_pos[support_index] - fingertip_path[frame]
        penalty = step_from_pose(task, frame, distant_pos, root_offset).rewards["hand_table_contact_penalty"].item()
        if motion.active_support[frame + 1] == support_index:
            active_penalties.append(penalty)
        else:
            inactive_penalties.append(penalty)
    return {"active_support_penalty": max(active_penalties), "inactive_support_penalty": min(inactive_penalties)}


def find_grasp_failure_delay(task: PickPlaceTask, first_contact_frame: int) -> int:
    """Return the first of `GRASP_FAILURE_DELAYS` that terminates an episode with an unreachable object, or -1."""
    distant_pos = task.reference.motion.object_pos[0] + OUT_OF_REACH_OFFSET
    for delay in GRASP_FAILURE_DELAYS:
        frame = first_contact_frame + delay
        if frame >= task.reference.frame_count:
            break
        if step_from_pose(task, frame - 1, distant_pos).terminations["grasp_failure_after_contact"].item():
            return delay
    return -1


def collect_metrics(inputs: RunInputs) -> dict[str, Any]:
    """Step the task with random residuals, then trigger its contact terms, and return the gate's metrics."""
    task = PickPlaceTask(parse_config(inputs.config), inputs.files, num_envs=1, seed=None)
    torch.manual_seed(0)
    residuals = list(RESIDUAL_STD * torch.randn(STEP_COUNT, 1, task.num_actions, device=task.device))
    transitions = [task.advance(residual) for residual in residuals]
    round_trip_order = task.actuation.order.cpu()[compute_permutation(task.scene.humanoid.actuator_names, DOFS)]
    return {
        **measure_actuator_path(inputs, task, transitions, residuals),
        "lost_in_round_trip": int((round_trip_order != torch.arange(len(DOFS))).sum()),
        "residual_width": task.num_actions,
        **measure_observation_layout(task, transitions[-1]),
        **measure_contact_terms(task),
    }


if __name__ == "__main__":
    run_measurement(collect_metrics, __doc__)
