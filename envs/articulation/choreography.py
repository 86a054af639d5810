"""Generate a reference for an object: one hand grasps each handle in turn, opens it, closes it, and releases it.

Each keyframe of the MJCF has the name of a link, and contains the joint positions at which that link is open. The
link's first site is its handle: a vertical capsule, within reach of a humanoid that stands at the origin and faces +X.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np
import torch

from controllers.rotations import quat_to_rotvec, wxyz_to_xyzw
from controllers.smplx import FINGERS, SIDES
from envs.articulation.asset import compute_object_kinematics, list_joint_names, load_object_spec
from envs.articulation.demonstration import Demonstration
from envs.common.cli import exit_on_error
from envs.common.gestures import (
    REST_KEYFRAME,
    FloatArray,
    HandPose,
    Keyframe,
    interpolate_keyframes,
    mirror_point,
    solve_poses,
)
from envs.common.skeleton import CONTROL_HZ, DEFAULT_HUMANOID_PATH, load_humanoid_spec
from ledger.errors import BadInput, Diagnostic

# In metres, for the right hand: from the wrist to the grasped handle, and from the grasp to the pre-grasp position.
_GRASP_OFFSET = np.array([0.095, 0.04, -0.005])
_PREGRASP_OFFSET = np.array([-0.03, -0.06, 0])
_LOOSE_GRIP = 0.2
_FIRM_GRIP = 1.15
# The timeline of one handle, in seconds.
_PREGRASP_TIME = 0.6
_APPROACH_END_TIME = 0.9
_GRASP_TIME = 1.2
_OPEN_END_TIME = 2.2
_CLOSE_START_TIME = 2.4
_CLOSE_END_TIME = 3.4
_RELEASE_TIME = 3.7
_RETREAT_END_TIME = 3.9
_REST_TIME = 4.6
# The points of a handle's contact region.
_AXIAL_POINT_COUNT = 8
_RADIAL_POINT_COUNT = 4


class _Frame(NamedTuple):
    hand_pose: HandPose
    object_q: FloatArray
    contact_link: str  # "" if the hand grasps nothing


def build_demonstration(humanoid_model: mujoco.MjModel, object_model: mujoco.MjModel, side: str = "R") -> Demonstration:
    """Return a demonstration in which the hand on `side`, "L" or "R", opens and closes each link of `object_model`.

    Raise `BadInput` if the object has no keyframe, or has one that is not named after a link with a site.
    """
    handles = _find_handles(object_model)
    frames: list[_Frame] = []
    for index, (link, handle) in enumerate(handles.items()):
        # Between handles the hand returns to rest, so that it does not collide with one.
        duration = _RETREAT_END_TIME if index == len(handles) - 1 else _REST_TIME
        frames += _generate_link_frames(object_model, link, handle, side, round(CONTROL_HZ * duration))
    keyframes = []
    for index, frame in enumerate(frames):
        wrist_pos, grip, rotvec = frame.hand_pose
        keyframes.append(Keyframe(index / CONTROL_HZ, tuple(wrist_pos), grip, tuple(rotvec)))
    contact_links = np.array([frame.contact_link for frame in frames])
    contact_link_names = np.where(np.array(SIDES) == side, contact_links[:, None], "")
    points = np.concatenate([_sample_handle_surface(handle) for handle in handles.values()])
    return Demonstration(
        *solve_poses(humanoid_model, {side: keyframes}, len(keyframes)),
        joint_names=list_joint_names(object_model),
        object_q=torch.tensor(np.array([frame.object_q for frame in frames]), dtype=torch.float32),
        points=torch.tensor(points, dtype=torch.float32),
        point_link_names=np.repeat(list(handles), _AXIAL_POINT_COUNT * _RADIAL_POINT_COUNT).tolist(),
        contact_link_names=contact_link_names.tolist(),
        contact_fingers=torch.tensor(contact_link_names != "").float()[..., None].repeat(1, 1, len(FINGERS)),
    )


def _find_handles(model: mujoco.MjModel) -> dict[str, Any]:
    """Return the first site of each link that has a keyframe, by link name and in the order of the keyframes."""
    first_sites: dict[str, Any] = {}
    for site in map(model.site, range(model.nsite)):
        first_sites.setdefault(model.body(site.bodyid[0]).name, site)
    links = [model.key(index).name for index in range(model.nkey)]
    if not links or not set(links) <= first_sites.keys():
        cause = "it needs at least one keyframe, and each must have the name of a link that has a site"
        raise BadInput(Diagnostic("the object does not define which links to open", cause, "see docs/articulation.md"))
    return {link: first_sites[link] for link in links}


def _generate_link_frames(
    model: mujoco.MjModel, link: str, handle: Any, side: str, frame_count: int
) -> Iterator[_Frame]:
    closed = compute_object_kinematics(model, model.qpos0)
    grasp_pos = mirror_point(side, closed.site_xpos[handle.id]) - _GRASP_OFFSET
    hand_path = interpolate_keyframes(_build_grasp_keyframes(grasp_pos), frame_count)
    for frame, open_fraction in enumerate(_compute_open_fractions(frame_count)):
        q = model.qpos0 + open_fraction * (model.key(link).qpos - model.qpos0)
        current = compute_object_kinematics(model, q)
        hand_pose = _move_with_link(hand_path.get_pose(frame), side, closed.body(link), current.body(link))
        is_grasping = _GRASP_TIME <= frame / CONTROL_HZ <= _CLOSE_END_TIME
        yield _Frame(hand_pose, q, link if is_grasping else "")


def _compute_open_fractions(frame_count: int) -> FloatArray:
    """Return how far the link is open in each frame, from 0 to 1, with the same minimum-jerk profile as a grip."""
    fractions = {_GRASP_TIME: 0, _OPEN_END_TIME: 1, _CLOSE_START_TIME: 1, _CLOSE_END_TIME: 0}
    keyframes = [REST_KEYFRAME._replace(time=time, grip=fraction) for time, fraction in fractions.items()]
    return interpolate_keyframes(keyframes, frame_count).grip


def _build_grasp_keyframes(grasp_pos: FloatArray) -> list[Keyframe]:
    """Return the keyframes of a right hand that grasps a closed link, with the wrist at `grasp_pos`."""
    grasp = tuple(grasp_pos)
    pregrasp = tuple(grasp_pos + _PREGRASP_OFFSET)
    return [
        REST_KEYFRAME,
        Keyframe(_PREGRASP_TIME, pregrasp, _LOOSE_GRIP),
        Keyframe(_APPROACH_END_TIME, grasp, _LOOSE_GRIP),
        Keyframe(_GRASP_TIME, grasp, _FIRM_GRIP),
        Keyframe(_CLOSE_END_TIME, grasp, _FIRM_GRIP),
        Keyframe(_RELEASE_TIME, grasp, _LOOSE_GRIP),
        Keyframe(_RETREAT_END_TIME, pregrasp, _LOOSE_GRIP),
        REST_KEYFRAME._replace(time=_REST_TIME),
    ]


def _move_with_link(pose: HandPose, side: str, closed_link: Any, current_link: Any) -> HandPose:
    """Return `pose` moved by the link's rigid transform from `closed_link` to `current_link`.

    Poses describe a right hand, so a left hand is mirrored before the transform and again after it.
    """
    rotation = current_link.xmat.reshape(3, 3) @ closed_link.xmat.reshape(3, 3).T
    wrist_pos = current_link.xpos + rotation @ (mirror_point(side, pose.wrist_pos) - closed_link.xpos)
    quat = np.zeros(4)
    mujoco.mju_mat2Quat(quat, rotation.flatten())
    rotvec = mirror_point(side, quat_to_rotvec(wxyz_to_xyzw(torch.from_numpy(quat))).numpy())
    if side == "L":
        # A reflection also reverses the direction of a rotation.
        rotvec = -rotvec
    return HandPose(mirror_point(side, wrist_pos), pose.grip, rotvec)


def _sample_handle_surface(site: Any) -> FloatArray:
    """Return points on the cylinder of the capsule `site`, in its link's frame."""
    angles = 2 * np.pi * np.arange(_RADIAL_POINT_COUNT) / _RADIAL_POINT_COUNT
    unit_points = []
    for height in np.linspace(-1, 1, _AXIAL_POINT_COUNT):
        unit_points += [(np.cos(angle), np.sin(angle), height) for angle in angles]
    radius, half_length = site.size[:2]
    rotation = np.zeros(9)
    mujoco.mju_quat2Mat(rotation, site.quat)
    local_points = np.array(unit_points) * (radius, radius, half_length)
    return np.array(site.pos + local_points @ rotation.reshape(3, 3).T)


def main() -> None:
    """Write the reference for the object that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("object", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--humanoid", type=Path, default=DEFAULT_HUMANOID_PATH)
    parser.add_argument("--hand", choices=["left", "right"], default="right")
    arguments = parser.parse_args()
    with exit_on_error():
        humanoid_model = load_humanoid_spec(arguments.humanoid).compile()
        object_model = load_object_spec(arguments.object).compile()
        side = "L" if arguments.hand == "left" else "R"
        build_demonstration(humanoid_model, object_model, side).save(arguments.output)


if __name__ == "__main__":
    main()
