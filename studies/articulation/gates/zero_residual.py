"""The untrained policy must move the humanoid exactly like the controller alone, with this object and a rigid one."""

from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from controllers.observation import observe
from controllers.phcx import ACTION_CLIP
from controllers.smplx import DOFS, Actuation
from envs.articulation.asset import OBJECTS_DIRECTORY, load_object_spec
from envs.articulation.choreography import build_demonstration
from envs.articulation.cli import run_measurement
from envs.articulation.config import Config, use_evaluation_simulator
from envs.articulation.inputs import InputFiles
from envs.articulation.task import OpenCloseTask
from envs.articulation.trace import record_episodes
from envs.articulation.training import OpenCloseTrainer
from envs.common.body import Humanoid
from envs.common.skeleton import load_humanoid_spec

ARM_PARTS = ("Thorax", "Shoulder", "Elbow", "Wrist", "Index", "Middle", "Pinky", "Ring", "Thumb")


def run_controller_alone(task: OpenCloseTask) -> Tensor:
    """Return `qpos` [T, B, nq] of a rollout that uses `task` only for its reset."""
    task.reset()
    simulator = task.simulator
    humanoid = Humanoid(simulator)
    actuation = Actuation(humanoid.actuator_names, ACTION_CLIP).to(task.device)
    qpos_rows = [simulator.qpos.clone()]
    for frame in torch.arange(1, task.reference.frame_count)[:, None]:
        observation = observe(humanoid.read_bodies(), task.reference.trajectory.bodies.select_rows(frame))
        humanoid.set_targets(actuation(task.controller(observation)))
        simulator.step()
        simulator.update_kinematics()
        qpos_rows.append(simulator.qpos.clone())
    return torch.stack(qpos_rows)


def count_misplaced_dofs(task: OpenCloseTask) -> int:
    """Return the number of DOFs that the residual changes but should not, or should change but does not."""
    zero_action = torch.zeros(1, len(DOFS), device=task.device)
    action = task.masked_residual.apply(zero_action, torch.ones(1, task.num_actions, device=task.device))
    changed_dofs = {dof for dof, value in zip(DOFS, action[0].tolist(), strict=True) if value}
    if task.cfg.action.mask == "fullbody":
        expected_dofs = set(DOFS)
    else:
        sides = ["L", "R"] if task.cfg.action.mask == "both_arms" else task.reference.contact_sides
        expected_dofs = {dof for dof in DOFS if dof[0] in sides and dof[2:].startswith(ARM_PARTS)}
    return len(changed_dofs ^ expected_dofs)


def compare_rollouts(config: Config, files: InputFiles) -> dict[str, Any]:
    """Return metrics of the untrained policy's rollout against that of the controller alone."""
    trainer = OpenCloseTrainer(config, files, seed=0)
    trace = record_episodes(trainer.task, trainer.ppo.actor)
    qpos_errors = (trace.qpos - run_controller_alone(trainer.task))[trace.is_simulated]
    return {
        "pose_gap": qpos_errors.abs().max().item(),
        "played_frames": int(trace.is_simulated.sum()),
        "misplaced_dofs": count_misplaced_dofs(trainer.task),
        "policy_width": trainer.observations["policy"].shape[1],
    }


def compare_rigid_rollouts(config: Config, files: InputFiles) -> dict[str, Any]:
    """Write rail.npz, and return `compare_rollouts` for the rail, with the size of its joint observations."""
    rail_files = files._replace(reference=Path("rail.npz"), object=OBJECTS_DIRECTORY / "rail.xml")
    humanoid_model = load_humanoid_spec(files.humanoid).compile()
    build_demonstration(humanoid_model, load_object_spec(rail_files.object).compile()).save(rail_files.reference)
    # The historical observation and reward require a joint, so they are replaced.
    observation = replace(config.observation, layout="ladder", joints=True, preview=True, regions=False, forces=False)
    config = replace(config, observation=observation, reward=replace(config.reward, form="sum"))
    metrics = compare_rollouts(config, rail_files)
    proprioception_dim = 3 * len(DOFS)
    return metrics | {"joint_columns": metrics["policy_width"] - proprioception_dim}


def collect_metrics(config: Config, files: InputFiles) -> dict[str, Any]:
    """Return the gate's metrics, measured in one environment without placement jitter."""
    config = replace(
        use_evaluation_simulator(config, num_envs=1),
        episode=replace(config.episode, placement_jitter=0),
        ppo=replace(config.ppo, num_mini_batches=1),
    )
    return compare_rollouts(config, files) | {"rigid": compare_rigid_rollouts(config, files)}


if __name__ == "__main__":
    run_measurement(collect_metrics, __doc__)
