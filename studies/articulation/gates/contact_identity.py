"""On the training simulator, a grasp of the handle must be valid contact, and a grasp of a fixed decoy must not.

The decoy is a copy of the object that is fixed to the world. The hand then presses at the contact region but on
another body, as it would on a door frame, which the contact proxy cannot distinguish.
"""

from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from envs.articulation.asset import compute_object_kinematics, load_object_spec
from envs.articulation.cli import run_measurement
from envs.articulation.config import Config
from envs.articulation.inputs import InputFiles
from envs.articulation.task import OpenCloseTask

APPROACH_FRAMES = 25
GRASP_FRAMES = 25


def write_decoy_object(object_path: Path, output_path: Path) -> None:
    """Write a copy of `object_path` whose geoms do not collide, with colliding copies on a body fixed to its root."""
    spec = load_object_spec(object_path)
    model = spec.compile()
    data = compute_object_kinematics(model, model.qpos0)
    decoy = spec.worldbody.first_body().add_body(name="decoy")
    world_to_root = data.xmat[1].reshape(3, 3).T
    for geom_id, geom in enumerate(list(spec.geoms)):
        rotation = world_to_root @ data.geom_xmat[geom_id].reshape(3, 3)
        decoy.add_geom(
            type=geom.type,
            size=model.geom_size[geom_id],
            meshname=geom.meshname,
            pos=world_to_root @ (data.geom_xpos[geom_id] - data.xpos[1]),
            xyaxes=rotation.T[:2].flatten(),
            contype=0,
            conaffinity=geom.conaffinity,
        )
        geom.conaffinity = 0
    spec.compile()
    output_path.write_text(spec.to_xml())


def measure_grasp(config: Config, files: InputFiles) -> dict[str, Any]:
    """Run the reference's approach with a zero residual, and return contact metrics of its first `GRASP_FRAMES`."""
    task = OpenCloseTask(config, files, seed=0)
    task.reset(max(0, task.reference.first_contact_frame - APPROACH_FRAMES))
    zero_residual = task.create_zero_residual()
    for _ in range(APPROACH_FRAMES):
        task.advance(zero_residual)
    steps = [task.advance(zero_residual).step for _ in range(GRASP_FRAMES)]
    states = [step.after for step in steps]
    hand_forces = torch.stack([state.scene.contacts.pair_force.sum((1, 2, 3)) for state in states])
    reaction_forces = torch.stack([state.scene.contacts.link_force.sum(1) for state in states])
    return {
        "valid_share": torch.stack([state.has_valid_contact.any(1) for state in states]).float().mean().item(),
        "proxy_share": torch.stack([state.proxy_pairs.flatten(1).any(1) for state in states]).float().mean().item(),
        "longest_streak": max(int(step.valid_contact_steps.max()) for step in steps),
        "pair_force": hand_forces.norm(dim=-1).mean().item(),
        "reaction_gap": (hand_forces + reaction_forces).abs().max().item(),
        "overflowed_worlds": task.count_overflowed_envs(),
    }


def collect_metrics(config: Config, files: InputFiles) -> dict[str, Any]:
    """Write decoy.xml, and return the grasp metrics of the object and of the decoy."""
    config = replace(config, num_envs=2)
    decoy_files = files._replace(object=Path("decoy.xml"))
    write_decoy_object(files.object, decoy_files.object)
    return {"handle": measure_grasp(config, files), "decoy": measure_grasp(config, decoy_files)}


if __name__ == "__main__":
    run_measurement(collect_metrics, __doc__)
