"""Render a row of frames from the evaluation of each --policy, which is a checkpoint path or `zero`."""

from pathlib import Path

# This loads Triton, which crashes if MuJoCo has already loaded OSMesa and its own copy of LLVM.
import tensordict  # noqa: F401

# isort: split
import mujoco
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from controllers.rotations import xyzw_to_wxyz
from envs.common.body import compute_joint_state
from envs.common.ppo import ZERO_POLICY
from envs.common.reference import Trajectory
from envs.common.skeleton import CONTROL_HZ
from envs.humanoid.cli import run_command
from envs.humanoid.evaluate import run_policy
from envs.humanoid.inputs import RunInputs
from envs.humanoid.scoring import get_termination_names
from envs.humanoid.state import SceneState
from envs.humanoid.task import PickPlaceTask

# The rendered frames, as fractions of the motion's duration.
FRAME_FRACTIONS = (0.0, 0.33, 0.47, 0.68, 1.0)
IMAGE_WIDTH = 240
IMAGE_HEIGHT = 280


def create_camera(task: PickPlaceTask) -> mujoco.MjvCamera:
    """Return a camera that looks at the middle of the object's path."""
    camera = mujoco.MjvCamera()
    path_centre = task.reference.motion.object_pos.mean(0)
    camera.lookat[:] = (path_centre + torch.tensor([-0.1, 0, 0.1], device=task.device)).tolist()
    camera.distance = 1.45
    camera.azimuth = 140
    camera.elevation = -18
    return camera


def load_scene_state(task: PickPlaceTask, scene: SceneState, data: mujoco.MjData) -> None:
    """Set `data` to the pose of environment 0 in `scene`."""
    humanoid_qpos, _ = compute_joint_state(Trajectory(scene.bodies, scene.dof_pos, scene.dof_vel))
    object_qpos = torch.cat([scene.object_pos, xyzw_to_wxyz(scene.object_rot)], 1)
    data.qpos[task.scene.humanoid.qpos_columns.cpu()] = humanoid_qpos[0].cpu()
    data.qpos[task.scene.object.qpos_columns.cpu()] = object_qpos[0].cpu()
    mujoco.mj_forward(task.model, data)


def render_row(inputs: RunInputs, policy: str) -> NDArray[np.uint8]:
    """Evaluate `policy`, and return its captioned frames side by side as an RGB array."""
    task, transitions = run_policy(inputs, policy)
    task.model.vis.headlight.ambient[:] = 0.45
    task.model.geom("floor").rgba = (0.9, 0.92, 0.95, 1)
    data = mujoco.MjData(task.model)
    camera = create_camera(task)
    title = "zero residual" if policy == ZERO_POLICY else Path(policy).stem
    images: list[NDArray[np.uint8]] = []
    with mujoco.Renderer(task.model, IMAGE_HEIGHT, IMAGE_WIDTH) as renderer:
        for fraction in FRAME_FRACTIONS:
            step_index = round(fraction * (task.max_episode_length - 1))
            if step_index < len(transitions):
                transition = transitions[step_index]
                caption = f"{(step_index + 1) / CONTROL_HZ:.1f} s"
            else:
                transition = transitions[-1]
                caption = f"ended: {get_termination_names(transition)[0]}"
            if not images:
                caption = f"{title}, {caption}"
            load_scene_state(task, transition.after.scene, data)
            renderer.update_scene(data, camera)
            image = Image.fromarray(renderer.render())
            ImageDraw.Draw(image).text((6, 4), caption, font_size=13, stroke_width=2, stroke_fill="black")
            images.append(np.asarray(image))
    return np.hstack(images)


def write_picture(inputs: RunInputs, policy: list[str], output: Path) -> None:
    """Write an image to `output` with a row for each entry of `policy`."""
    rows = [render_row(inputs, policy_name) for policy_name in policy]
    Image.fromarray(np.vstack(rows)).quantize(128).save(output, optimize=True)


if __name__ == "__main__":
    run_command(
        write_picture, __doc__, policy={"nargs": "+", "required": True}, output={"type": Path, "required": True}
    )
