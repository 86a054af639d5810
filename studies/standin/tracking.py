"""An environment in which the humanoid tracks random clips, one per environment, with no object."""

from collections.abc import Callable, Iterator

import torch
from clips import generate_clips
from expert import ExpertController
from torch import Tensor

from controllers.observation import observe
from controllers.smplx import ACTION_SCALE, BODIES, Actuation
from envs.common.body import Humanoid
from envs.common.mujoco_simulator import MujocoSimulator
from envs.common.skeleton import load_humanoid_spec
from envs.humanoid.carry import FRAME_COUNT

# Maps an unnormalised observation [clips, 2026] to a normalised action [clips, 153].
type Controller = Callable[[Tensor], Tensor]

# The humanoid has fallen when any body is this many metres from its reference.
FALL_DISTANCE = 0.25
WRIST_INDICES = [BODIES.index("L_Wrist"), BODIES.index("R_Wrist")]
# The evaluation's push lasts 0.2 s.
PUSH_FRAMES = range(100, 110)


class TrackingEnv:
    """`clip_count` environments, each with a clip that is generated from `seed`."""

    def __init__(self, clip_count: int, seed: int) -> None:
        self.num_envs = clip_count
        self.model = load_humanoid_spec().compile()
        self.trajectory = generate_clips(self.model, clip_count, seed)
        # The row of `trajectory` at which each environment's clip starts.
        self.clip_starts = FRAME_COUNT * torch.arange(clip_count)
        self.expert = ExpertController(self.model, self.trajectory)
        self.simulator = MujocoSimulator(self.model, clip_count)
        self.humanoid = Humanoid(self.simulator)
        self.actuation = Actuation(self.humanoid.actuator_names, clip=1)

    def iterate_frames(self) -> Iterator[tuple[int, Tensor]]:
        """Reset every clip, and yield each next frame with the observation that targets it. Call `step` after each."""
        self.simulator.xfrc_applied.zero_()
        self.reset_envs(torch.ones(self.num_envs, dtype=torch.bool), 0)
        for frame in range(1, FRAME_COUNT):
            yield frame, self.compute_observation(self.clip_starts + frame)

    def compute_observation(self, target_rows: Tensor) -> Tensor:
        """Return the observation in which each environment targets its entry of `target_rows` in `trajectory`."""
        return observe(self.humanoid.read_bodies(), self.trajectory.bodies.select_rows(target_rows))

    def compute_expert_action(self, target_rows: Tensor) -> Tensor:
        """Return the expert's normalised action for `target_rows`."""
        return self.expert.compute_targets(self.humanoid, target_rows) / torch.tensor(ACTION_SCALE)

    def step(self, action: Tensor) -> None:
        """Apply the normalised `action` [clips, 153] for one control step."""
        self.humanoid.set_targets(self.actuation(action))
        self.simulator.step()
        self.simulator.update_kinematics()

    def set_force(self, body: str, force: Tensor) -> None:
        """Apply `force` [clips, 3], in newtons in the world frame, to `body` until it is set again."""
        self.simulator.xfrc_applied[:, self.model.body(body).id, :3] = force

    def compute_body_errors(self, frame: int) -> Tensor:
        """Return each body's distance [clips, 52] from its reference at `frame`. It is infinite after a divergence."""
        target_pos = self.trajectory.bodies.pos[self.clip_starts + frame]
        distances: Tensor = (self.humanoid.read_bodies().pos - target_pos).norm(dim=-1)
        return distances.nan_to_num(torch.inf, torch.inf)

    def reset_envs(self, env_mask: Tensor, frame: int) -> None:
        """Reset the environments where `env_mask` is true to `frame` of their clips."""
        self.humanoid.reset_to_frames(env_mask, self.trajectory.select_frames(self.clip_starts + frame))
        self.simulator.update_kinematics()

    @torch.no_grad()
    def evaluate_tracking(self, controller: Controller | None, push_newtons: float = 0) -> dict[str, float]:
        """Return the tracking metrics of `controller`, or of the expert if it is None.

        During `PUSH_FRAMES`, each chest is pushed with `push_newtons` in one of four horizontal directions.
        """
        directions = torch.tensor([[1.0, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
        # The kinds of clip also repeat every 4, so the extra shift pairs each kind with each direction.
        env_indices = torch.arange(self.num_envs)
        push_directions = directions[(env_indices + env_indices // 4) % 4]
        frame_errors = []
        for frame, observation in self.iterate_frames():
            magnitude = push_newtons if frame in PUSH_FRAMES else 0
            self.set_force("Chest", magnitude * push_directions)
            self.step(controller(observation) if controller else self.compute_expert_action(self.clip_starts + frame))
            frame_errors.append(self.compute_body_errors(frame))
        errors = torch.stack(frame_errors)
        return {
            "clips": self.num_envs,
            "finished": int((errors.amax((0, 2)) <= FALL_DISTANCE).sum()),
            "body_error": errors.mean().item(),
            "wrist_error": errors[..., WRIST_INDICES].mean().item(),
        }
