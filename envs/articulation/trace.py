"""Runs the whole reference once in every environment, and records the measurements of each frame."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from controllers.smplx import SIDES
from envs.articulation.rewards import REWARD_TERMS
from envs.articulation.task import OpenCloseTask, Transition
from envs.common.task import DIVERGED, TIME_OUT, Policy


class Trace(NamedTuple):
    """One episode per environment, with a row for each reference frame.

    After an early termination, the last state is repeated, there is no contact, and the step metrics are 0.
    """

    is_simulated: Tensor  # [T, B]: false after an early termination
    qpos: Tensor  # [T, B, nq]: the whole scene
    q: Tensor  # [T, B, K]
    qvel: Tensor  # [T, B, K]
    body_error: Tensor  # [T, B], m
    fingertip_distance: Tensor  # [T, B, L]: from the labelled hand's nearest fingertip to the region, in metres
    has_valid_contact: Tensor  # [T, B, L]
    has_proxy_contact: Tensor  # [T, B, L]
    step_metrics: dict[str, Tensor]  # each [T, B], for the step that arrives at the frame
    failures: dict[str, Tensor]  # each [B]: whether that termination ended the episode; excludes the time-out


class _FrameRecord(NamedTuple):
    """One row of the `Trace` fields of the same names."""

    qpos: Tensor
    q: Tensor
    qvel: Tensor
    body_error: Tensor
    fingertip_distance: Tensor
    has_valid_contact: Tensor
    has_proxy_contact: Tensor


@torch.no_grad()
def record_episodes(task: OpenCloseTask, policy: Policy) -> Trace:
    """Reset `task` to the first frame, run `policy` to the end of the reference, and return the trace."""
    task.reset()
    records = [_record_frame(task)]
    step_metrics = []
    step_terminations = []
    for _ in range(task.max_episode_length):
        transition = task.advance(policy(task.get_observations()))
        records.append(_record_frame(task))
        step_metrics.append(_compute_step_metrics(task, transition))
        step_terminations.append(transition.terminations)
    # No step arrives at the first frame.
    step_metrics.insert(0, {name: torch.zeros_like(values) for name, values in step_metrics[0].items()})

    env_indices = torch.arange(task.num_envs, device=task.device)
    terminations = _stack_by_name(step_terminations)
    last_step = torch.stack(list(terminations.values())).any(0).int().argmax(0)
    failures = {name: masks[last_step, env_indices] for name, masks in terminations.items() if name != TIME_OUT}
    # A diverged state is not a measurement, so that episode ends one frame earlier.
    last_frame = last_step + 1 - failures[DIVERGED].int()
    frames = torch.arange(task.reference.frame_count, device=task.device)[:, None]
    is_simulated = frames <= last_frame
    padded_frames = frames.minimum(last_frame)
    padded = _FrameRecord(*(torch.stack(rows)[padded_frames, env_indices] for rows in zip(*records, strict=True)))
    return Trace(
        is_simulated=is_simulated,
        qpos=padded.qpos,
        q=padded.q,
        qvel=padded.qvel,
        body_error=padded.body_error,
        fingertip_distance=padded.fingertip_distance,
        has_valid_contact=padded.has_valid_contact & is_simulated[..., None],
        has_proxy_contact=padded.has_proxy_contact & is_simulated[..., None],
        step_metrics={name: rows.masked_fill(~is_simulated, 0) for name, rows in _stack_by_name(step_metrics).items()},
        failures=failures,
    )


def _stack_by_name(rows: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    stacked = {}
    for name in rows[0]:
        stacked[name] = torch.stack([row[name] for row in rows])
    return stacked


def _record_frame(task: OpenCloseTask) -> _FrameRecord:
    state = task.state
    hand_distances = torch.unflatten(state.fingertip_to_region.norm(dim=-1), 1, (len(SIDES), -1)).amin(2)
    return _FrameRecord(
        qpos=task.simulator.qpos.clone(),
        q=state.scene.q,
        qvel=state.scene.qvel,
        body_error=(state.target.pos - state.scene.bodies.pos).norm(dim=-1).mean(1),
        fingertip_distance=hand_distances.masked_fill(~state.link_labels, torch.inf).amin(1),
        has_valid_contact=state.has_valid_contact,
        has_proxy_contact=state.proxy_pairs.flatten(1, 2).any(1),
    )


def _compute_step_metrics(task: OpenCloseTask, transition: Transition) -> dict[str, Tensor]:
    """Return metrics [B] that include every reward term, unweighted, even if its weight is 0 in this condition."""
    step = transition.step
    state = step.after
    contacts = state.scene.contacts
    labels = state.link_labels
    is_in_phase = state.reference.phase_table.progress_scale[state.frame] != 0
    hand_forces = state.select_hand_links(contacts.body_force).sum(2).norm(dim=-1)
    return {
        **{f"term/{name}": compute_term(step, task.cfg.reward) for name, compute_term in REWARD_TERMS.items()},
        **{f"return/{name}": reward for name, reward in transition.rewards.items()},
        "grip_completeness": state.compute_grip_completeness(state.valid_pairs),
        "pair_force": (contacts.pair_force.sum(2) * labels[..., None]).sum((1, 2)).norm(dim=-1),
        "hand_force": (hand_forces * labels.any(2)).sum(1),
        "link_force": (contacts.link_force.norm(dim=-1) * labels.any(1)).sum(1),
        "gate": (step.has_sustained_contact & is_in_phase).any(1).float(),
        # This counts only the hands' own effort, and only during sustained contact.
        "conservative_power": (state.joint_effort * state.scene.qvel * step.has_sustained_contact).sum(1),
        "residual": task.masked_residual.scale * step.residual.square().mean(1).sqrt(),
    }
