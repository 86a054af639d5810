"""GRAIL's pick-and-place task as an rsl_rl environment. The action is a residual for a frozen controller."""

from __future__ import annotations

from typing import NamedTuple, override

import torch
from tensordict import TensorDict
from torch import Tensor

from controllers.observation import observe
from controllers.residuals import ControllerOutput, ResidualController, load_residual_controller
from controllers.smplx import DOFS, Actuation
from envs.common.backends import check_device, create_simulator
from envs.common.reference import compute_trajectory
from envs.common.skeleton import CONTROL_HZ
from envs.common.task import DIVERGED, ResidualTask, SimulatorTask
from envs.humanoid.config import Config, get_reward_parameters
from envs.humanoid.inputs import InputFiles
from envs.humanoid.motion import load_motion
from envs.humanoid.observations import compute_observation_terms
from envs.humanoid.rewards import REWARD_TERMS
from envs.humanoid.scene import Scene, build_scene_model
from envs.humanoid.state import GRASP_LINKS, ReferenceData, SceneState, StepState
from envs.humanoid.terminations import TERMINATION_TERMS, has_diverged
from ledger.errors import BadInput, Diagnostic


class Transition(NamedTuple):
    """One control step, before any environment was reset."""

    before: StepState
    controller_observation: Tensor  # [B, 2026]
    controller_output: ControllerOutput
    targets: Tensor  # [B, 153]: the actuator targets, read back from the simulator and in its order
    after: StepState
    rewards: dict[str, Tensor]  # each term's weighted contribution [B] to the step's reward
    terminations: dict[str, Tensor]  # a mask [B] for each


def load_controller(config: Config, files: InputFiles) -> ResidualController:
    """Return the frozen controller with the residual that `config` selects.

    Raise `BadInput` if the device is unavailable, the transform is unknown, or the checkpoint is not valid.
    """
    check_device(config.device)
    try:
        return load_residual_controller(
            config.controller.action_transform_type,
            files.controller,
            scale=config.controller.latent_residual_scale,
            device=config.device,
        )
    except ValueError as error:
        raise BadInput(Diagnostic(str(error))) from error


class PickPlaceBase(ResidualTask):
    """The part of the task that is the same in MuJoCo and in Isaac Lab."""

    state: StepState

    def __init__(self, config: Config, files: InputFiles, num_envs: int, *, seed: int | None) -> None:
        """Load `files`. Raise `BadInput` if one is not valid, or does not match `config`.

        `seed` samples each episode's start from the frames before the first contact. If it is None, every episode
        starts at the first frame.
        """
        super().__init__(num_envs, config.device, seed or 0)
        self.cfg = config
        self.residual_controller = load_controller(config, files)
        self.controller = self.residual_controller.controller
        self.num_actions = self.residual_controller.residual_dim
        if config.controller.meta_action_dim != self.num_actions:
            cause = f"{config.controller.action_transform_type} expects a residual of size {self.num_actions}"
            raise BadInput(
                Diagnostic(f"controller.meta_action_dim = {config.controller.meta_action_dim} is wrong", cause)
            )

        motion = load_motion(files.motion)
        command = config.command
        self.model = build_scene_model(files.humanoid, motion, config.scene.object_density, config.scene.object_mass)
        trajectory = compute_trajectory(self.model, motion.poses)
        self.reference = ReferenceData(
            motion, trajectory, command.num_future_frames, command.dt_future_ref_frames, self.device
        )
        self.max_episode_length = self.reference.frame_count - 1
        self._start_frame_count = 1
        if command.sample_before_contact and seed is not None:
            self._start_frame_count = max(1, self.reference.first_contact_frame - command.sample_before_contact_margin)

    def _create_actuation(self, actuator_names: list[str]) -> Actuation:
        return Actuation(actuator_names, self.cfg.controller.action_clip_value).to(self.device)

    def _choose_start_frames(self, frame: int | None = None) -> Tensor:
        """Return `frame` for every environment, or random start frames if it is None."""
        if frame is None:
            return self._sample_frames(self._start_frame_count)
        return torch.full((self.num_envs,), frame, device=self.device)

    @torch.no_grad()
    def _run_controller(self, state: StepState, residual: Tensor) -> tuple[Tensor, ControllerOutput]:
        """Return the controller's observation in `state`, and its output with `residual` applied."""
        next_frame = self.reference.clamp_frames(state.frame + 1)
        observation = observe(state.scene.bodies, self.reference.trajectory.bodies.select_rows(next_frame))
        return observation, self.residual_controller(observation, residual)

    def _build_next_state(self, before: StepState, output: ControllerOutput, scene: SceneState) -> StepState:
        clip = self.cfg.controller.action_clip_value
        return StepState(
            self.reference,
            scene,
            frame=self.reference.clamp_frames(before.frame + 1),
            last_action=output.action.clamp(-clip, clip),
            peak_grasp_forces=before.compute_peak_grasp_forces(scene),
        )

    def _build_initial_state(self, scene: SceneState, frame: Tensor) -> StepState:
        return StepState(
            self.reference,
            scene,
            frame,
            last_action=torch.zeros(self.num_envs, len(DOFS), device=self.device),
            peak_grasp_forces=torch.zeros(self.num_envs, len(GRASP_LINKS), device=self.device),
        )

    def _build_reset_state(self, env_mask: Tensor, scene: SceneState, frame: Tensor) -> StepState:
        """Return a state in which the episode history is cleared where `env_mask` is true, and kept elsewhere."""
        return StepState(
            self.reference,
            scene,
            frame,
            last_action=self.state.last_action.masked_fill(env_mask[:, None], 0),
            peak_grasp_forces=self.state.peak_grasp_forces.masked_fill(env_mask[:, None], 0),
        )


class PickPlaceTask(PickPlaceBase, SimulatorTask[Transition]):
    """The task on any `Simulator`."""

    def __init__(self, config: Config, files: InputFiles, num_envs: int, *, seed: int | None) -> None:
        if config.simulator == "isaaclab":
            message = "simulator 'isaaclab' supports only the B3 smoke gate and training"
            raise BadInput(Diagnostic(message, hint='set simulator = "mjlab"'))
        super().__init__(config, files, num_envs, seed=seed)
        self.simulator = create_simulator(self.model, num_envs, config.simulator, self.device)
        self.scene = Scene(self.simulator, self.reference, config.scene.object_offset)
        self.actuation = self._create_actuation(self.scene.humanoid.actuator_names)
        self._reward_parameters = get_reward_parameters(config)
        self.reset()

    def reset(self, frame: int | None = None) -> None:
        """Reset every environment to `frame`, or to a random start frame if it is None."""
        all_envs = torch.ones(self.num_envs, dtype=torch.bool, device=self.device)
        frames = self._choose_start_frames(frame)
        self.state = self._build_initial_state(self.scene.reset(all_envs, frames), frames)

    def get_observations(self) -> TensorDict:
        """Return the groups "policy" and "critic", each the concatenation of its configured terms."""
        policy_names = self.cfg.observations.policy
        critic_names = self.cfg.observations.critic
        terms = compute_observation_terms(self.state, policy_names + critic_names)
        groups = {
            "policy": torch.cat([terms[name] for name in policy_names], 1),
            "critic": torch.cat([terms[name] for name in critic_names], 1),
        }
        return TensorDict(groups, batch_size=[self.num_envs])

    @override
    @torch.no_grad()
    def advance(self, residual: Tensor) -> Transition:
        before = self.state
        observation, output = self._run_controller(before, residual)
        scene = self.scene.step(self.actuation(output.action))
        self.state = self._build_next_state(before, output, scene)
        terminations = self._compute_terminations()
        rewards = self._compute_rewards(terminations[DIVERGED])
        return Transition(before, observation, output, self.simulator.ctrl.clone(), self.state, rewards, terminations)

    @override
    def _reset_envs(self, env_mask: Tensor) -> None:
        frame = torch.where(env_mask, self._choose_start_frames(), self.state.frame)
        self.state = self._build_reset_state(env_mask, self.scene.reset(env_mask, frame), frame)

    def _compute_terminations(self) -> dict[str, Tensor]:
        terminations = {}
        for name, parameters in self.cfg.terminations.items():
            terminations[name] = TERMINATION_TERMS[name](self.state, **parameters)
        terminations[DIVERGED] = has_diverged(self.state)
        return terminations

    def _compute_rewards(self, diverged_mask: Tensor) -> dict[str, Tensor]:
        rewards = {}
        for name, parameters in self._reward_parameters.items():
            step_weight = self.cfg.rewards[name]["weight"] / CONTROL_HZ
            reward = step_weight * REWARD_TERMS[name](self.state, **parameters)
            rewards[name] = reward.masked_fill(diverged_mask, 0)
        return rewards
