"""Scores an episode's stages and computes its metrics, over every planned frame."""

from __future__ import annotations

from itertools import groupby

import torch
from torch import Tensor

from envs.articulation.config import EvaluationConfig
from envs.articulation.phases import Phase
from envs.articulation.reference_data import ReferenceData
from envs.articulation.trace import Trace
from envs.common.skeleton import CONTROL_HZ

STAGES = ("reach", "establish", "sustain", "actuate", "complete")
# The step metrics that are averaged over the frames with a contact label, and over the frames in a phase.
_CONTACT_METRICS = ("grip_completeness", "pair_force", "hand_force", "link_force")
_PHASE_METRICS = ("gate", "conservative_power")


def _count_longest_run(mask: Tensor) -> int:
    """Return the largest number of consecutive true values in `mask`."""
    return max((len(list(run)) for value, run in groupby(mask.tolist()) if value), default=0)


class EpisodeScorer:
    """Scores the episode of the environment `env_index` in `trace`."""

    def __init__(self, reference: ReferenceData, trace: Trace, env_index: int, config: EvaluationConfig) -> None:
        self._reference = reference
        self._trace = trace
        self._env_index = env_index
        self._config = config
        self._q = trace.q[:, env_index]
        self._qvel = trace.qvel[:, env_index]
        self._is_simulated = trace.is_simulated[:, env_index]
        # [T, L]
        self._has_valid_contact = trace.has_valid_contact[:, env_index]
        self._is_labelled = reference.link_labels.any(1)
        self._failures = {name: bool(mask[env_index]) for name, mask in trace.failures.items()}

    def count_passed_stages(self) -> int:
        """Return the number of stages before the first failure, or 5 for a success.

        Only the first phase that fails is considered, because a door that never opened also fails to close.
        """
        phase_results = [self._check_phase_stages(phase) for phase in self._reference.phases]
        for results in phase_results or [self._check_static_stages()]:
            if not all(results):
                return results.index(False)
        has_ended_early = any(self._failures.values())
        return STAGES.index("complete") if has_ended_early else len(STAGES)

    def compute_metrics(self) -> dict[str, float | str]:
        """Return the episode's outcome, and its metrics per phase, per joint and overall."""
        reference = self._reference
        passed_count = self.count_passed_stages()
        metrics: dict[str, float | str] = {
            "stages_passed": passed_count,
            "first_failure": STAGES[passed_count] if passed_count < len(STAGES) else "none",
        }
        metrics |= {stage: passed_count > index for index, stage in enumerate(STAGES)}
        metrics |= self._failures
        for index, phase in enumerate(reference.phases):
            phase_metrics = self._compute_phase_metrics(phase)
            phase_metrics |= dict(zip(STAGES, self._check_phase_stages(phase), strict=True))
            metrics |= {f"phase{index}/{name}": value for name, value in phase_metrics.items()}
        excursions = (self._q.amax(0) - self._q.amin(0)).tolist()
        for joint_name, excursion in zip(reference.joint_names, excursions, strict=True):
            metrics[f"excursion/{joint_name}"] = excursion
        if reference.joint_names:
            metrics["q_error"] = float(((self._q - reference.q).abs() / reference.joint_ranges)[1:].mean())
        metrics["played_frames"] = int(self._is_simulated[1:].sum())
        metrics |= self._compute_contact_metrics()
        metrics["body_error"] = float(self._trace.body_error[1:, self._env_index].mean())
        metrics |= self._aggregate_step_metrics()
        return metrics

    def _check_phase_stages(self, phase: Phase) -> list[bool]:
        """Return whether `phase` passes each of `STAGES`, independently of the others."""
        metrics = self._compute_phase_metrics(phase)
        is_actuated = metrics["travel_in_contact"] >= self._config.actuate_fraction
        is_at_target = metrics["end_error"] <= self._config.complete_fraction
        is_complete = is_at_target and bool(self._is_simulated[phase.last_frame])
        moved_links = self._reference.joint_moves_link[phase.joint_index]
        return [*self._check_contact_stages(phase.frames, moved_links), is_actuated, is_complete]

    def _check_static_stages(self) -> list[bool]:
        """Return the results of `STAGES` for a reference without phases, in which the hand only has to keep contact."""
        return [*self._check_contact_stages(slice(None), slice(None)), True, bool(self._is_simulated[-1])]

    def _check_contact_stages(self, frames: slice, links: Tensor | slice) -> list[bool]:
        """Return whether reach, establish and sustain pass on `links` during `frames`."""
        config = self._config
        is_labelled = self._is_labelled[frames][:, links].any(1)
        is_valid = self._has_valid_contact[frames][:, links].any(1)
        min_distance = self._trace.fingertip_distance[frames, self._env_index][:, links].min()
        is_reached = bool(min_distance <= config.reach_metres)
        is_established = _count_longest_run(is_valid) >= round(config.establish_seconds * CONTROL_HZ)
        has_enough_contact = bool(is_valid.sum() / is_labelled.sum() >= config.sustain_fraction)
        has_long_gap = _count_longest_run(is_labelled & ~is_valid) > config.max_gap_seconds * CONTROL_HZ
        return [is_reached, is_established, has_enough_contact and not has_long_gap]

    def _compute_phase_metrics(self, phase: Phase) -> dict[str, float]:
        """Return signed travel and end error relative to the phase's travel, and mean errors relative to the range."""
        reference, joint_index = self._reference, phase.joint_index
        q = self._q[:, joint_index]
        joint_range = reference.joint_ranges[joint_index]
        is_valid = self._has_valid_contact[phase.frames][:, reference.joint_moves_link[joint_index]].any(1)
        step_travel = q[phase.first_frame : phase.last_frame + 1].diff()
        metrics = {
            "travel": (q[phase.last_frame] - q[phase.first_frame]) / phase.travel,
            "travel_in_contact": (step_travel * is_valid).sum() / phase.travel,
            "end_error": ((q[phase.last_frame] - phase.end_q) / phase.travel).abs(),
            "q_error": (q - reference.q[:, joint_index])[phase.frames].abs().mean() / joint_range,
            "qvel_error": (self._qvel - reference.qvel)[phase.frames, joint_index].abs().mean() / joint_range,
        }
        return {name: float(value) for name, value in metrics.items()}

    def _compute_contact_metrics(self) -> dict[str, float]:
        labelled_count = self._is_labelled.any(1).sum()
        is_valid = self._has_valid_contact.any(1)
        is_proxy = self._trace.has_proxy_contact[:, self._env_index].any(1)
        return {
            "valid_frames": int(is_valid.sum()),
            "valid_share": float(is_valid.sum() / labelled_count),
            "longest_valid_frames": _count_longest_run(is_valid),
            "proxy_share": float(is_proxy.sum() / labelled_count),
            "proxy_only_frames": int((is_proxy & ~is_valid).sum()),
        }

    def _aggregate_step_metrics(self) -> dict[str, float]:
        """Return the sum of each "return/" metric, and the mean of each other over the frames that it applies to."""
        is_in_phase = (self._reference.phase_table.progress_scale != 0).any(1)
        metrics = {}
        for name, values in self._trace.step_metrics.items():
            if name.startswith("return/"):
                divisor = 1
            elif name in _CONTACT_METRICS:
                divisor = int(self._is_labelled.any(1).sum())
            elif name in _PHASE_METRICS:
                values = values * is_in_phase[:, None]
                divisor = int(is_in_phase.sum())
            else:
                divisor = self._reference.frame_count - 1
            metrics[name] = float(torch.sum(values[:, self._env_index])) / max(divisor, 1)
        return metrics
