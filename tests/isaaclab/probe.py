"""Loads given states into the task on either simulator, takes one step, and saves every result.

Usage: python probe.py INPUT.pt SIMULATOR OUTPUT.pt
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import torch

from controllers.observation import Bodies
from envs.common.reference import Trajectory
from envs.humanoid.config import parse_config
from envs.humanoid.inputs import InputFiles
from envs.humanoid.observations import OBSERVATION_TERMS, compute_observation_terms
from envs.humanoid.state import StepState
from envs.humanoid.training import create_task


def flatten_state(state):
    """Return the tensors of the `StepState` `state` by field name."""
    scene_fields = state.scene._asdict()
    body_fields = scene_fields.pop("bodies")._asdict()
    return body_fields | scene_fields | {"frame": state.frame, "last_action": state.last_action}


def load_states(task, states):
    """Reset environment n to row n of `states`, which temporarily replace the scene's reference frames."""
    bodies = Bodies(*(states[name] for name in Bodies._fields))
    task.scene.reference = SimpleNamespace(
        trajectory=Trajectory(bodies, states["dof_pos"], states["dof_vel"]),
        motion=SimpleNamespace(object_pos=states["object_pos"], object_rot=states["object_rot"]),
    )
    env_indices = torch.arange(task.num_envs)
    if task.cfg.simulator == "isaaclab":
        task.scene.reset(env_indices.int(), env_indices)
        scene = task.scene.read_state()
    else:
        scene = task.scene.reset(torch.ones(task.num_envs, dtype=torch.bool), env_indices)
    task.scene.reference = task.reference
    task.state = StepState(task.reference, scene, states["frame"], states["last_action"], states["peak_grasp_forces"])


def count_overflows(task):
    """Return the overflow count now, and a step and a reset after one iteration flag and one contact flag are set."""
    from mujoco_warp import OverflowType

    from envs.humanoid.isaaclab.task import get_overflow_flags

    initial_count = task.count_overflowed_envs()
    get_overflow_flags()[:2] |= torch.tensor([OverflowType.LS_ITERATIONS, OverflowType.NARROWPHASE], dtype=torch.int32)
    task.step(task.create_zero_residual())
    task.reset()
    return initial_count, task.count_overflowed_envs()


def run_probe(inputs, simulator):
    """Return the results of one step from `inputs["states"]`, by section."""
    states = inputs["states"]
    config = parse_config(inputs["config"] | {"simulator": simulator, "num_envs": len(states["frame"])})
    task = create_task(config, InputFiles(*map(Path, inputs["files"])), seed=0)
    load_states(task, states)
    results = {
        "initial_state": flatten_state(task.state),
        "observation_terms": compute_observation_terms(task.state, OBSERVATION_TERMS),
    }
    observations, reward, done, extras = task.step(states["residual"])
    transition = extras["transition"]
    targets_by_dof = transition.targets[:, task.actuation.order.argsort()]
    results["state_after_step"] = flatten_state(transition.after) | {"targets": targets_by_dof}
    results["rewards"] = transition.rewards | {"total": reward}
    results["terminations"] = transition.terminations | {"done": done, "time_outs": extras["time_outs"]}
    results["state_after_reset"] = flatten_state(task.state) | dict(observations)
    if simulator == "isaaclab":
        results["overflow_counts"] = count_overflows(task)
    return results


if __name__ == "__main__":
    input_path, simulator_name, output_path = sys.argv[1:]
    torch.save(run_probe(torch.load(input_path), simulator_name), output_path)
