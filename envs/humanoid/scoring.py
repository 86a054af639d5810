"""Runs one episode over the whole motion, and scores it over every planned frame, including any that it missed."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from controllers.rotations import compute_angle_between, invert_quat, multiply_quats, rotate_axis
from controllers.smplx import ALL_HAND_LINKS
from envs.common.task import DIVERGED, TIME_OUT, Policy
from envs.humanoid.scene import OBJECT_BODY
from envs.humanoid.state import HandRole, ReferenceData
from envs.humanoid.task import PickPlaceTask, Transition
from envs.humanoid.terminations import FALL_TERMINATIONS
from ledger.errors import BadInput, Diagnostic

MIN_CONTACT_FORCE = 0.1  # N
# The reference is lifted while its object is this many metres above both its first and its last position.
LIFT_HEIGHT = 0.03
# Losing contact for this many consecutive frames is a drop.
DROP_FRAMES = 5
# A placed object meets the next three limits over this many final frames.
SETTLE_FRAMES = 15
MIN_SUPPORTED_FRACTION = 0.8  # of its weight
MAX_RESTING_SPEED = 0.05  # m/s
MAX_TILT = 0.35  # rad
_GRAVITY = 9.81


class Trace(NamedTuple):
    """One episode, with a row for each reference frame after the first.

    After an early termination, the last state is repeated and there is no contact.
    """

    is_simulated: Tensor  # [T - 1]: false after an early termination
    body_pos: Tensor  # [T - 1, 52, 3]
    object_pos: Tensor  # [T - 1, 3]
    object_rot: Tensor  # [T - 1, 4]
    object_speed: Tensor  # [T - 1], m/s
    has_contact: Tensor  # [T - 1]: the primary hand touches the object
    supported_fraction: Tensor  # [T - 1, support]: the fraction of the object's weight on each support


@torch.no_grad()
def run_episode(task: PickPlaceTask, policy: Policy) -> list[Transition]:
    """Reset `task` to the first frame, and return the transitions of `policy` until environment 0 terminates."""
    task.reset(frame=0)
    transitions = []
    while True:
        transitions.append(task.advance(policy(task.get_observations())))
        if get_termination_names(transitions[-1]):
            return transitions


def get_termination_names(transition: Transition) -> list[str]:
    """Return the terminations that are true for environment 0 in `transition`."""
    return [name for name, mask in transition.terminations.items() if mask[0]]


def score_episode(task: PickPlaceTask, transitions: list[Transition]) -> dict[str, float | str]:
    """Return the metrics of environment 0 in `transitions`. Raise `BadInput` if the motion never lifts its object."""
    reference = task.reference
    object_weight = _GRAVITY * float(task.model.body(OBJECT_BODY).mass[0])
    metrics = score_trace(reference, build_trace(reference, transitions, object_weight))
    termination_names = get_termination_names(transitions[-1])
    is_complete = termination_names == [TIME_OUT]
    undesired_contact_frames = 0
    rewards = []
    for transition in transitions:
        body_force = transition.after.scene.body_force[0, reference.undesired_contact_indices]
        undesired_contact_frames += bool((body_force > 1).any())
        rewards += [reward[0].item() for reward in transition.rewards.values()]
    return {
        **metrics,
        "end": " ".join(termination_names),
        "completed_sequence": is_complete,
        "full_task": is_complete and all(metrics[stage] for stage in ("pick", "carry", "place")),
        "fell": any(name in FALL_TERMINATIONS for name in termination_names),
        "diverged": DIVERGED in termination_names,
        "undesired_contact_frames": undesired_contact_frames,
        "return": sum(rewards),
    }


def build_trace(reference: ReferenceData, transitions: list[Transition], object_weight: float) -> Trace:
    """Return the trace of environment 0 in `transitions`. `object_weight` is in newtons."""
    scenes = [transition.after.scene for transition in transitions]
    rows = torch.arange(reference.frame_count - 1, device=reference.device)
    is_simulated = rows < len(transitions)

    def stack_padded(values: list[Tensor]) -> Tensor:
        return torch.stack([value[0] for value in values])[rows.clamp(max=len(transitions) - 1)]

    hand_index = reference.hand_indices[HandRole.PRIMARY]
    link_forces = stack_padded([scene.hand_on_object[:, hand_index] for scene in scenes]).norm(dim=-1)
    support_loads = -stack_padded([scene.object_on_support for scene in scenes])[..., 2]
    return Trace(
        is_simulated=is_simulated,
        body_pos=stack_padded([scene.bodies.pos for scene in scenes]),
        object_pos=stack_padded([scene.object_pos for scene in scenes]),
        object_rot=stack_padded([scene.object_rot for scene in scenes]),
        object_speed=stack_padded([scene.object_vel for scene in scenes]).norm(dim=-1),
        has_contact=(link_forces > MIN_CONTACT_FORCE).any(1) & is_simulated,
        supported_fraction=support_loads / object_weight * is_simulated[:, None],
    )


def score_trace(reference: ReferenceData, trace: Trace) -> dict[str, float]:
    """Return the stage results and tracking errors of `trace`. Raise `BadInput` if the motion lifts nothing."""
    motion = reference.motion
    body_error = (trace.body_pos - reference.trajectory.bodies.pos[1:]).norm(dim=-1)
    object_error = (trace.object_pos - motion.object_pos[1:]).norm(dim=-1)
    expects_contact = motion.contact[1:, motion.active_hand_index].bool()
    true_positives = (trace.has_contact & expects_contact).sum()
    metrics = {
        "planned_frames": torch.tensor(len(trace.is_simulated)),
        "played_frames": trace.is_simulated.sum(),
        **_score_stages(reference, trace),
        "body_error_mean": body_error.mean(),
        "body_error_p95": body_error.flatten().quantile(0.95),
        "root_error_mean": body_error[:, 0].mean(),
        "hand_error_mean": body_error[:, reference.get_body_indices(*ALL_HAND_LINKS)].mean(),
        "object_error_mean": object_error.mean(),
        "object_error_final": object_error[-1],
        "object_turn_mean": compute_angle_between(trace.object_rot, motion.object_rot[1:]).mean(),
        "contact_f1": 2 * true_positives / (trace.has_contact.sum() + expects_contact.sum()),
    }
    return {name: float(value) for name, value in metrics.items()}


def _score_stages(reference: ReferenceData, trace: Trace) -> dict[str, Tensor]:
    expects_lift = _find_lifted_frames(reference)
    is_supported = (trace.supported_fraction > 0.01).any(1)
    is_lifted = trace.object_pos[:, 2] > reference.motion.object_pos[0, 2] + LIFT_HEIGHT
    is_picked = (expects_lift & trace.has_contact & is_lifted & ~is_supported).any()
    no_contact_windows = (expects_lift & ~trace.has_contact).unfold(0, min(DROP_FRAMES, len(expects_lift)), 1)
    has_lost_contact = no_contact_windows.all(1).any()
    is_dropped = is_picked & (has_lost_contact | (expects_lift & is_supported).any())
    return {
        "pick": is_picked,
        "carry": is_picked & ~is_dropped & trace.is_simulated[expects_lift].all(),
        "place": _is_placed(reference, trace),
        "dropped": is_dropped,
    }


def _find_lifted_frames(reference: ReferenceData) -> Tensor:
    height = reference.motion.object_pos[:, 2]
    is_lifted = height[1:] > torch.maximum(height[0], height[-1]) + LIFT_HEIGHT
    if not is_lifted.any():
        cause = f"object_pos is never {LIFT_HEIGHT} m above both its first and its last position"
        raise BadInput(Diagnostic("the motion does not lift its object", cause))
    return is_lifted


def _is_placed(reference: ReferenceData, trace: Trace) -> Tensor:
    rot_error = multiply_quats(trace.object_rot[-1], invert_quat(reference.motion.object_rot[-1]))
    is_upright = rotate_axis(rot_error, 2)[2] >= math.cos(MAX_TILT)
    is_at_rest = (trace.object_speed <= MAX_RESTING_SPEED) & ~trace.has_contact & trace.is_simulated
    is_on_destination = trace.supported_fraction[-SETTLE_FRAMES:, 1].mean() >= MIN_SUPPORTED_FRACTION
    return is_at_rest[-SETTLE_FRAMES:].all() & is_upright & is_on_destination
