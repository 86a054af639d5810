"""Write the built-in pick-and-place motion for each hand, and report the errors of its inverse kinematics."""

from pathlib import Path

import mujoco

from controllers.smplx import BODIES, list_both_sides
from envs.common.json_files import write_metrics
from envs.common.reference import compute_trajectory
from envs.common.skeleton import load_humanoid_spec
from envs.humanoid.carry import build_carry_motion
from envs.humanoid.motion import SIDE_BY_HAND, Motion, load_motion


def measure_motion(model: mujoco.MjModel, motion: Motion) -> dict[str, float]:
    """Return how far, in metres, the feet move and the object moves relative to the wrist during contact."""
    body_pos = compute_trajectory(model, motion.poses).bodies.pos
    foot_pos = body_pos[:, [BODIES.index(body) for body in list_both_sides("Ankle", "Toe")]]
    wrist_pos = body_pos[:, BODIES.index(f"{SIDE_BY_HAND[motion.active_hand]}_Wrist")]
    grasp_offsets = (motion.object_pos - wrist_pos)[motion.contact.any(1).bool()]
    return {
        "foot_slide": (foot_pos - foot_pos[0]).norm(dim=-1).max().item(),
        "slip_in_hand": (grasp_offsets - grasp_offsets[0]).norm(dim=-1).max().item(),
    }


def main() -> None:
    """Write left.npz, right.npz and metrics.json."""
    model = load_humanoid_spec().compile()
    metrics = {}
    for hand in SIDE_BY_HAND:
        path = Path(f"{hand}.npz")
        build_carry_motion(model, hand).save(path)
        metrics[hand] = measure_motion(model, load_motion(path))
    write_metrics(metrics)


if __name__ == "__main__":
    main()
