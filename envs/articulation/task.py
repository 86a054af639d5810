"""The articulation task as an rsl_rl environment. The action is a residual on the action of frozen PHC-X."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, override

import msgspec
import torch
from tensordict import TensorDict
from torch import Tensor

from controllers.checkpoint import InvalidCheckpointError
from controllers.observation import observe
from controllers.phcx import ACTION_CLIP, FrozenPhcXController
from controllers.smplx import SIDES, Actuation
from envs.articulation.action import MaskedResidual
from envs.articulation.asset import load_object_spec
from envs.articulation.config import Config, RewardConfig
from envs.articulation.demonstration import load_demonstration
from envs.articulation.historical import ProductReward, compute_historical_observation
from envs.articulation.inputs import InputFiles
from envs.articulation.observations import OPTIONAL_GROUPS, compute_observation_groups
from envs.articulation.reference_data import ReferenceData, check_object_names
from envs.articulation.rewards import REGULARISERS, REWARD_TERMS
from envs.articulation.scene import Scene, build_scene_model
from envs.articulation.state import ControlStep, StepState
from envs.common.backends import create_simulator
from envs.common.skeleton import CONTROL_HZ, load_humanoid_spec
from envs.common.task import DIVERGED, TIME_OUT, SimulatorTask, detect_divergence
from ledger.errors import BadInput, Diagnostic

_DIVERGENCE_LIMIT = 1e4


class Transition(NamedTuple):
    """One control step, before any environment was reset."""

    step: ControlStep
    rewards: dict[str, Tensor]  # each term's weighted contribution [B] to the step's reward
    terminations: dict[str, Tensor]  # a mask [B] for each


class OpenCloseTask(SimulatorTask[Transition]):
    """The humanoid follows a reference in which it opens and closes an object."""

    state: StepState
    # Computed on first use, because a state that a reset replaces does not need it.
    _base_action: Tensor | None

    def __init__(self, config: Config, files: InputFiles, *, seed: int) -> None:
        """Load `files`. Raise `BadInput` if one is not valid, or does not match the others or `config`."""
        super().__init__(config.num_envs, config.device, seed)
        self.cfg = config
        demonstration = load_demonstration(files.reference)
        humanoid_spec = load_humanoid_spec(files.humanoid)
        object_spec = load_object_spec(files.object)
        # Compiled separately, before `build_scene_model` merges the two specs.
        humanoid_model = humanoid_spec.compile()
        object_model = object_spec.compile()
        check_object_names(demonstration, object_model)
        scene_model = build_scene_model(humanoid_spec, object_spec, demonstration.link_names)
        self.simulator = create_simulator(scene_model, self.num_envs, config.simulator, self.device)
        self.reference = ReferenceData(demonstration, humanoid_model, object_model, config.phases, self.device)
        self.scene = Scene(self.simulator, self.reference)
        try:
            self.controller = FrozenPhcXController.from_checkpoint(files.controller, device=self.device)
        except InvalidCheckpointError as error:
            raise BadInput(Diagnostic(str(error))) from error
        self.actuation = Actuation(self.scene.humanoid.actuator_names, ACTION_CLIP).to(self.device)
        self.masked_residual = MaskedResidual(config.action, self.reference.contact_sides, self.device)
        self.num_actions = len(self.masked_residual.dof_indices)
        self.max_episode_length = self.reference.frame_count - 1

        self._reward_weights = _get_active_weights(config.reward)
        self._product_reward = None
        if config.reward.form == "historical_product":
            self._product_reward = ProductReward(self.reference, config.historical)
        preview_offsets = [round(seconds * CONTROL_HZ) for seconds in config.observation.preview_seconds]
        self._preview_offsets = torch.tensor(preview_offsets, dtype=torch.long, device=self.device)
        # Only the first episodes start anywhere in the reference, so that no batch covers just one part of it.
        self.reset(self._sample_frames(self.max_episode_length))

    def reset(self, frame: Tensor | int = 0, root_offset: Tensor | None = None) -> None:
        """Reset every environment to `frame`, with the humanoid translated by `root_offset` [B, 3] or at random."""
        frames = frame + torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        if root_offset is None:
            root_offset = self._sample_root_offsets()
        scene = self.scene.reset(torch.ones_like(frames, dtype=torch.bool), frames, root_offset)
        self._valid_contact_steps = frames.new_zeros(self.num_envs, len(self.reference.link_names))
        self._lost_contact_steps = frames.new_zeros(self.num_envs, len(SIDES))
        self._last_residual = self.create_zero_residual()
        self._set_state(StepState(self.reference, self.cfg.contact, scene, frames, root_offset, start_frame=frames))

    def get_observations(self) -> TensorDict:
        """Return the groups "policy" and "critic". Raise `BadInput` if the layout does not support the object.

        In every condition the critic observes all groups and the time, so only the policy's input is ablated.
        """
        config = self.cfg.observation
        base_action = self.get_base_action()
        groups = compute_observation_groups(self.state, base_action, self._preview_offsets)
        if config.layout == "ladder":
            enabled_groups = [groups[name] for name in OPTIONAL_GROUPS if getattr(config, name)]
            policy = torch.cat([groups["proprioception"], *enabled_groups], 1)
        else:
            policy = compute_historical_observation(self.state, base_action, config.layout)
        critic = torch.cat([*groups.values(), self.state.frame[:, None] / self.reference.frame_count], 1)
        return TensorDict({"policy": policy, "critic": critic}, batch_size=[self.num_envs])

    @torch.no_grad()
    def get_base_action(self) -> Tensor:
        """Return the controller's clipped action [B, 153] in the current state."""
        if self._base_action is None:
            next_frame = self.reference.clamp_frames(self.state.frame + 1)
            observation = observe(self.state.scene.bodies, self.state.get_target_bodies(next_frame))
            self._base_action = self.controller(observation, check_finite=False).clamp(-ACTION_CLIP, ACTION_CLIP)
        return self._base_action

    @override
    @torch.no_grad()
    def advance(self, residual: Tensor) -> Transition:
        before = self.state
        action = self.masked_residual.apply(self.get_base_action(), residual)
        scene = self.scene.step(self.actuation(action))
        self._set_state(replace(before, scene=scene, frame=self.reference.clamp_frames(before.frame + 1)))
        self._valid_contact_steps = (self._valid_contact_steps + 1) * self.state.has_valid_contact
        step = ControlStep(before, self.state, residual, self._last_residual, self._valid_contact_steps)
        self._last_residual = residual
        terminations = self._compute_terminations()
        return Transition(step, self._compute_rewards(step, terminations[DIVERGED]), terminations)

    @override
    def _reset_envs(self, env_mask: Tensor) -> None:
        start_frames = self._sample_frames(max(1, self.reference.first_contact_frame // 2))
        row_mask = env_mask[:, None]
        frame = torch.where(env_mask, start_frames, self.state.frame)
        start_frame = torch.where(env_mask, start_frames, self.state.start_frame)
        root_offset = torch.where(row_mask, self._sample_root_offsets(), self.state.root_offset)
        self._valid_contact_steps = self._valid_contact_steps.masked_fill(row_mask, 0)
        self._lost_contact_steps = self._lost_contact_steps.masked_fill(row_mask, 0)
        self._last_residual = self._last_residual.masked_fill(row_mask, 0)
        scene = self.scene.reset(env_mask, frame, root_offset)
        self._set_state(StepState(self.reference, self.cfg.contact, scene, frame, root_offset, start_frame))

    def _set_state(self, state: StepState) -> None:
        self.state = state
        self._base_action = None

    def _compute_rewards(self, step: ControlStep, diverged_mask: Tensor) -> dict[str, Tensor]:
        rewards = {}
        for name, weight in self._reward_weights.items():
            rewards[name] = weight * REWARD_TERMS[name](step, self.cfg.reward)
        if self._product_reward:
            factors = self._product_reward.compute_factors(step.after)
            rewards["product"] = torch.stack(list(factors.values())).prod(0)
            rewards["progress"] = self._product_reward.compute_progress(step.after)
        step_rewards = (torch.stack(list(rewards.values())) / CONTROL_HZ).masked_fill(diverged_mask, 0)
        return dict(zip(rewards, step_rewards, strict=True))

    def _compute_terminations(self) -> dict[str, Tensor]:
        """Return each termination's mask. With the historical reward, this also advances the lost-contact counter."""
        state, scene = self.state, self.state.scene
        drift = (state.target.pos - scene.bodies.pos)[:, self.reference.key_body_indices].norm(dim=-1).mean(1)
        monitored_tensors = [scene.bodies.pos, scene.dof_vel, scene.qvel, self._last_residual]
        terminations = {
            TIME_OUT: state.frame + 1 >= self.reference.frame_count,
            "fall": scene.bodies.pos[:, 0, 2] < self.cfg.episode.fall_height,
            "drift": drift > self.cfg.episode.max_drift,
            DIVERGED: detect_divergence(monitored_tensors, _DIVERGENCE_LIMIT),
        }
        if self._product_reward:
            has_lost_contact = state.link_labels.any(-1) & ~state.is_touching.any(-1)
            self._lost_contact_steps = (self._lost_contact_steps + 1) * has_lost_contact
            terminations["lost_contact"] = self._lost_contact_steps.amax(1) > self.cfg.historical.lost_contact_steps
        return terminations

    def _sample_root_offsets(self) -> Tensor:
        unit_offsets_xy = 2 * torch.rand(self.num_envs, 2, generator=self._generator, device=self.device) - 1
        return torch.nn.functional.pad(self.cfg.episode.placement_jitter * unit_offsets_xy, (0, 1))


def _get_active_weights(config: RewardConfig) -> dict[str, float]:
    """Return the nonzero weights. The historical reward replaces every term except the regularisers."""
    weights = {name: weight for name, weight in msgspec.structs.asdict(config.weights).items() if weight}
    if config.form == "historical_product":
        return {name: weight for name, weight in weights.items() if name in REGULARISERS}
    return weights
