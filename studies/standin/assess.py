"""Track held-out clips without and with a push. A checkpoint is loaded by the same code as a released one."""

import argparse
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tracking import WRIST_INDICES, Controller, TrackingEnv

from controllers.phcx import FrozenPhcXController
from controllers.pulsex import LATENT_DIM
from controllers.residuals import PULSEX_TRANSFORM, load_residual_controller
from envs.common.json_files import write_metrics

# Training never generates clips from this seed.
HELD_OUT_SEED = 1_000_099
PUSH_NEWTONS = 100
# GRAIL's residual scale, and its initial and maximum exploration noise, keyed by metric name.
RESIDUAL_SCALE = 0.1
RESIDUAL_STDS = {"first": 0.05, "widest": 0.5}
AUTHORITY_FRAMES = 30


def load_pulsex(checkpoint_path: Path, residual: Tensor) -> Controller:
    """Return the PULSE-X controller in `checkpoint_path` with the constant `residual` [clips, 48] applied."""
    controller = load_residual_controller(PULSEX_TRANSFORM, checkpoint_path, scale=RESIDUAL_SCALE, device="cpu")
    return lambda observation: controller(observation, residual).action


def compute_wrist_positions(env: TrackingEnv, controller: Controller) -> Tensor:
    """Return the wrists' positions [clips, 2, 3] after `AUTHORITY_FRAMES` steps of `controller`."""
    for frame, observation in env.iterate_frames():
        env.step(controller(observation))
        if frame == AUTHORITY_FRAMES:
            break
    return env.humanoid.read_bodies().pos[:, WRIST_INDICES]


def measure_authority(env: TrackingEnv, checkpoint_path: Path) -> dict[str, float]:
    """Return the mean wrist displacement, in metres, under a constant random residual of each of `RESIDUAL_STDS`."""
    noise = torch.randn(env.num_envs, LATENT_DIM, generator=torch.Generator().manual_seed(0))
    baseline = compute_wrist_positions(env, load_pulsex(checkpoint_path, torch.zeros_like(noise)))
    displacements = {}
    for name, std in RESIDUAL_STDS.items():
        positions = compute_wrist_positions(env, load_pulsex(checkpoint_path, std * noise))
        displacements[name] = (positions - baseline).norm(dim=-1).mean().item()
    return displacements


def main() -> None:
    """Assess the controller that the command line names, and write metrics.json."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("controller", choices=["teacher", "pulsex", "phcx"])
    parser.add_argument("checkpoint", type=Path, nargs="?")
    parser.add_argument("--clips", type=int, required=True)
    arguments = parser.parse_args()

    env = TrackingEnv(arguments.clips, HELD_OUT_SEED)
    controller: Controller | None = None
    metrics: dict[str, Any] = {}
    if arguments.controller == "phcx":
        controller = FrozenPhcXController.from_checkpoint(arguments.checkpoint, device="cpu")
    elif arguments.controller == "pulsex":
        controller = load_pulsex(arguments.checkpoint, torch.zeros(env.num_envs, LATENT_DIM))
        metrics["authority"] = measure_authority(env, arguments.checkpoint)
    metrics["calm"] = env.evaluate_tracking(controller)
    metrics["shoved"] = env.evaluate_tracking(controller, PUSH_NEWTONS)
    write_metrics(metrics)


if __name__ == "__main__":
    main()
