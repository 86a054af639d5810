"""B1: run the motion with a zero residual. Poor tracking is only reported; a wrong mapping or a NaN fails the gate."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from controllers.frozen import OBSERVATION_CLIP, FrozenController, normalise_observation
from envs.common.skeleton import DECIMATION
from envs.humanoid.cli import run_measurement
from envs.humanoid.config import parse_config
from envs.humanoid.inputs import RunInputs
from envs.humanoid.scoring import run_episode, score_episode
from envs.humanoid.task import PickPlaceTask, Transition

from .action_path import compute_max_error, measure_actuator_path, measure_reference_path

# The control rate that the released checkpoint was trained at.
CHECKPOINT_HZ = 30


def build_controller_trace(controller: FrozenController, transitions: list[Transition]) -> dict[str, Tensor]:
    """Return the controller's inputs and outputs, with a row for each of `transitions`."""
    observations = torch.cat([transition.controller_observation for transition in transitions])
    return {
        "observation": observations,
        "z_base": torch.cat([transition.controller_output.base for transition in transitions]),
        "z_exec": torch.cat([transition.controller_output.executed for transition in transitions]),
        "action": torch.cat([transition.controller_output.action for transition in transitions]),
        "clipped_action": torch.cat([transition.after.last_action for transition in transitions]),
        "targets": torch.cat([transition.targets for transition in transitions]),
        "frame": torch.cat([transition.after.frame for transition in transitions]),
        "normalised": normalise_observation(observations, controller.running_mean, controller.running_var),
    }


def collect_metrics(inputs: RunInputs) -> dict[str, Any]:
    """Run one episode, write its trace to trace.npz, and return the gate's metrics."""
    task = PickPlaceTask(parse_config(inputs.config), inputs.files, num_envs=1, seed=None)
    transitions = run_episode(task, task.create_zero_policy())
    trace = build_controller_trace(task.controller, transitions)
    arrays: dict[str, Any] = {name: values.cpu().numpy() for name, values in trace.items()}
    np.savez_compressed("trace.npz", checkpoint_sha256=task.controller.checkpoint_sha256, **arrays)
    action_changes = trace["action"].diff(dim=0, prepend=trace["action"][:1]).abs()
    residuals = [task.create_zero_residual()] * len(transitions)
    return {
        **score_episode(task, transitions),
        **measure_reference_path(inputs, task, transitions),
        **measure_actuator_path(inputs, task, transitions, residuals),
        "not_finite": sum(int((~values.isfinite()).sum()) for values in trace.values()),
        "latent_gap": compute_max_error(trace["z_exec"], trace["z_base"]),
        "latent_norm": trace["z_base"].norm(dim=1).mean().item(),
        "action_rate_mean": action_changes.mean().item(),
        "action_rate_max": action_changes.max().item(),
        "observation_max": trace["observation"].abs().max().item(),
        "observation_clamp_fraction": (trace["normalised"].abs() == OBSERVATION_CLIP).float().mean().item(),
        "control_hz": round(1 / (DECIMATION * task.model.opt.timestep), 6),
        "checkpoint_hz": CHECKPOINT_HZ,
    }


if __name__ == "__main__":
    run_measurement(collect_metrics, __doc__)
