"""Recomputes a rollout from the simulated state to the actuator targets, without sharing any state with the task."""

import math

import torch
from torch import Tensor

from controllers.observation import Bodies, observe
from controllers.pulsex import FrozenPulseXController
from controllers.rotations import compute_angle_between
from controllers.smplx import BODY_DOFS, DOFS, HAND_DOFS
from envs.common.reference import compute_trajectory
from envs.humanoid.inputs import RunInputs
from envs.humanoid.motion import load_motion
from envs.humanoid.task import PickPlaceTask, Transition

# The candidate numbers of frames by which the observed reference leads the state. The expected value is first, so that
# it wins a tie when the reference is stationary.
REFERENCE_LEADS = (1, 0, 2, -1, 3)


def compute_max_error(actual: Tensor, expected: Tensor) -> float:
    """Return the largest absolute difference between `actual` and `expected`."""
    return (actual - expected).abs().max().item()


def measure_reference_path(inputs: RunInputs, task: PickPlaceTask, transitions: list[Transition]) -> dict[str, float]:
    """Return metrics of whether the controller observed the motion file's next frame, in the correct axes.

    `transitions` start at frame 0.
    """
    poses = load_motion(inputs.files.motion).poses
    reference = compute_trajectory(task.model, poses).to(task.device).bodies
    step_bodies = [transition.before.scene.bodies for transition in transitions]
    bodies = Bodies(*map(torch.cat, zip(*step_bodies, strict=True)))
    observations = torch.cat([transition.controller_observation for transition in transitions])
    errors = {}
    for lead in REFERENCE_LEADS:
        frames = (torch.arange(len(transitions)) + lead).clamp(0, len(reference.pos) - 1)
        errors[lead] = compute_max_error(observations, observe(bodies, reference.select_rows(frames)))
    return {
        "reference_lead": min(errors, key=lambda lead: errors[lead]),
        "observation_error": errors[1],
        "start_position_error": compute_max_error(bodies.pos[0], reference.pos[0]),
        "start_rotation_error": compute_angle_between(bodies.rot[0], reference.rot[0]).max().item(),
    }


def measure_actuator_path(
    inputs: RunInputs, task: PickPlaceTask, transitions: list[Transition], residuals: list[Tensor]
) -> dict[str, float]:
    """Return metrics of whether each actuator, looked up by name, received its decoder action scaled exactly once.

    `residuals` are the unscaled residuals of `transitions`. Errors are in radians.
    """
    config = inputs.config["controller"]
    controller = FrozenPulseXController.from_checkpoint(inputs.files.controller, device=task.device)
    step_actions = []
    for transition, residual in zip(transitions, residuals, strict=True):
        _, _, step_action = controller(transition.controller_observation, config["latent_residual_scale"] * residual)
        step_actions.append(step_action)
    actions = torch.cat(step_actions)
    clipped_actions = actions.clamp(-config["action_clip_value"], config["action_clip_value"])
    action_scale = actions.new_tensor([5 if dof in ("L_Knee_y", "R_Knee_y") else math.pi for dof in DOFS])
    expected_targets = clipped_actions * action_scale
    actuator_ids = [task.model.actuator(dof).id for dof in DOFS]
    targets = torch.cat([transition.targets for transition in transitions])[:, actuator_ids]
    return {
        "distinct_drives": len(set(actuator_ids)),
        "body_target_error": compute_max_error(targets[:, BODY_DOFS], expected_targets[:, BODY_DOFS]),
        "hand_target_error": compute_max_error(targets[:, HAND_DOFS], expected_targets[:, HAND_DOFS]),
        # About π if the scale was applied twice, and 1 if correct values went to the wrong actuators.
        "affine_gain": (targets.norm() / expected_targets.norm()).item(),
        "clamp_fraction": (actions != clipped_actions).float().mean().item(),
    }
