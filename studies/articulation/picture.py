"""Render a row of frames from the first evaluation episode of each --policy, which is a checkpoint path or `zero`."""

from pathlib import Path
from typing import Any

# This loads Triton, which crashes if MuJoCo has already loaded OSMesa and its own copy of LLVM.
import tensordict  # noqa: F401

# isort: split
import mujoco
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from envs.articulation.cli import run_command
from envs.articulation.config import Config, parse_config
from envs.articulation.evaluate import run_policy
from envs.articulation.inputs import InputFiles
from envs.articulation.reference_data import ReferenceData
from envs.articulation.task import OpenCloseTask
from envs.common.ppo import ZERO_POLICY
from envs.common.skeleton import CONTROL_HZ

IMAGE_WIDTH = 250
IMAGE_HEIGHT = 240


def create_camera(task: OpenCloseTask) -> mujoco.MjvCamera:
    """Return a camera that looks at the contact regions."""
    camera = mujoco.MjvCamera()
    camera.lookat[:] = task.state.region_points[0].mean((0, 1)).cpu().numpy() - (0.15, 0.1, 0)
    camera.distance = 1.6
    camera.azimuth = -60
    camera.elevation = -50
    return camera


def select_frames(reference: ReferenceData) -> list[int]:
    """Return the first and last frame of each phase, or the first contact frame if there is no phase."""
    frames = []
    for phase in reference.phases:
        frames += [phase.first_frame, phase.last_frame]
    return frames or [reference.first_contact_frame]


def draw_caption(image: Image.Image, title: str, reference: ReferenceData, frame: int, q: Tensor) -> None:
    """Draw `title`, the time of `frame`, and the joint positions `q` [K] beside their references onto `image`."""
    lines = [f"{title}, {frame / CONTROL_HZ:.1f} s"]
    q = q.clamp(reference.lower_limits, reference.lower_limits + reference.joint_ranges)
    for joint_name, actual, expected in zip(reference.joint_names, q, reference.q[frame], strict=True):
        lines.append(f"{joint_name} {actual:.2f}, reference {expected:.2f}")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, IMAGE_WIDTH, 19 * len(lines) + 4), fill="white")
    draw.text((6, 3), "\n".join(lines), font_size=15, fill="black")


def render_row(config: Config, files: InputFiles, policy: str) -> NDArray[np.uint8]:
    """Evaluate `policy`, and return its captioned frames side by side as an RGB array."""
    task, trace = run_policy(config, files, policy)
    model = task.simulator.model
    model.vis.headlight.ambient[:] = 0.45
    model.geom("floor").rgba = (0.9, 0.92, 0.95, 1)
    data = mujoco.MjData(model)
    camera = create_camera(task)
    title = "controller alone" if policy == ZERO_POLICY else Path(policy).stem
    images: list[NDArray[np.uint8]] = []
    with mujoco.Renderer(model, IMAGE_HEIGHT, IMAGE_WIDTH) as renderer:
        for frame in select_frames(task.reference):
            data.qpos[:] = trace.qpos[frame, 0].cpu()
            mujoco.mj_forward(model, data)
            renderer.update_scene(data, camera)
            image = Image.fromarray(renderer.render())
            draw_caption(image, title, task.reference, frame, trace.q[frame, 0])
            if task.controller.is_standin and not images:
                ImageDraw.Draw(image).text((6, IMAGE_HEIGHT - 20), "stand-in", font_size=13, fill="black")
            images.append(np.asarray(image))
    return np.hstack(images)


def write_picture(raw_config: dict[str, Any], files: InputFiles, policy: list[str], output: Path) -> None:
    """Write an image to `output` with a row for each entry of `policy`."""
    config = parse_config(raw_config)
    rows = [render_row(config, files, policy_name) for policy_name in policy]
    Image.fromarray(np.vstack(rows)).quantize(128).save(output, optimize=True)


if __name__ == "__main__":
    run_command(
        write_picture, __doc__, policy={"nargs": "+", "required": True}, output={"type": Path, "required": True}
    )
