"""Seeded random clips with fixed feet, for either hand: carrying, and free reaching with wrist rotations."""

import mujoco
import numpy as np
import torch

from controllers.observation import Bodies
from envs.common.gestures import PALM_DOWN_ROTVEC, REST_KEYFRAME, Keyframe, solve_poses
from envs.common.reference import Trajectory, compute_trajectory
from envs.common.skeleton import CONTROL_HZ
from envs.humanoid.carry import DESTINATION_POS, FRAME_COUNT, SOURCE_POS, build_carry_keyframes

# The workspace of the right wrist, in metres: forward, left and up.
MIN_WRIST_POS = (0.18, -0.38, 0.95)
MAX_WRIST_POS = (0.46, 0.04, 1.28)
MAX_WRIST_ROTATION = (0.35, 0.3, 0.5)  # rad


def generate_clips(model: mujoco.MjModel, clip_count: int, seed: int) -> Trajectory:
    """Return `clip_count` concatenated clips. Clip n starts at frame n × `FRAME_COUNT`.

    Every 4 clips are a right and a left carry, then a right and a left reach.
    """
    rng = np.random.default_rng(seed)
    clips = []
    for index in range(clip_count):
        side = "R" if index % 2 == 0 else "L"
        keyframes = sample_carry_keyframes(rng) if index % 4 < 2 else sample_reach_keyframes(rng)
        clips.append(compute_trajectory(model, solve_poses(model, {side: keyframes}, FRAME_COUNT)))
    clip_bodies = [clip.bodies for clip in clips]
    return Trajectory(
        bodies=Bodies(*map(torch.cat, zip(*clip_bodies, strict=True))),
        dof_pos=torch.cat([clip.dof_pos for clip in clips]),
        dof_vel=torch.cat([clip.dof_vel for clip in clips]),
    )


def sample_carry_keyframes(rng: np.random.Generator) -> list[Keyframe]:
    """Return the carry motion with its source and destination each moved by up to 6 cm per axis."""
    source = np.array(SOURCE_POS) + rng.uniform(-0.06, 0.06, 3)
    destination = np.array(DESTINATION_POS) + rng.uniform(-0.06, 0.06, 3)
    return build_carry_keyframes(tuple(source), tuple(destination))


def sample_reach_keyframes(rng: np.random.Generator) -> list[Keyframe]:
    """Return random wrist poses and grips that cover one clip."""
    keyframes = [REST_KEYFRAME]
    # Two thirds of the clips have the thumb up, as on a handle. The others are between that and palm down.
    roll = rng.choice([0, 0, rng.uniform(0, 1)]) * np.array(PALM_DOWN_ROTVEC)
    while keyframes[-1].time < FRAME_COUNT / CONTROL_HZ:
        wrist_pos = rng.uniform(MIN_WRIST_POS, MAX_WRIST_POS)
        rotvec = roll + rng.uniform(-1, 1, 3) * MAX_WRIST_ROTATION
        grip = np.clip(rng.uniform(-0.4, 1.5), 0, 1.2)
        time = keyframes[-1].time + rng.uniform(0.7, 1.2)
        keyframes.append(Keyframe(time, tuple(wrist_pos), grip, tuple(rotvec)))
    return keyframes
