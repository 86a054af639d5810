"""Renders recorded trajectories side by side as a video."""

from pathlib import Path

import imageio.v3 as iio
import mujoco
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from envs.roller.mujoco_robot import FloatArray
from envs.roller.robot import CONTROL_DT

SUFFIXES = (".mp4", ".gif")
PANEL_SIZE_PX = 256
STEPS_PER_FRAME = 2
FRAME_DURATION_S = STEPS_PER_FRAME * CONTROL_DT
# The first frame is repeated for this long, to show that the robot starts at rest.
INITIAL_PAUSE_S = 0.4

GIF_COLOUR_COUNT = 96
# A GIF's palette is computed from one frame in this many.
GIF_PALETTE_STRIDE = 8


def add_visuals(scene: mujoco.MjSpec) -> None:
    """Add a chequered floor texture and a light to `scene`."""
    scene.add_texture(
        name="floor",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        width=256,
        height=256,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=(0.55, 0.62, 0.7),
        rgb2=(0.5, 0.57, 0.65),
    )
    material = scene.add_material(name="floor", texrepeat=(10, 10), texuniform=True, specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "floor"
    scene.geom("floor").material = "floor"
    scene.worldbody.add_light(pos=(0.5, -0.5, 2), dir=(-0.25, 0.25, -1), diffuse=(0.6,) * 3, specular=(0.1,) * 3)
    scene.visual.headlight.ambient = (0.3,) * 3
    scene.visual.quality.shadowsize = 1024


def write_video(path: Path, model: mujoco.MjModel, trajectories: dict[str, FloatArray]) -> None:
    """Write an MP4 or GIF with one labelled panel for each of `trajectories`, which are `qpos` per control step."""
    panels = []
    with mujoco.Renderer(model, PANEL_SIZE_PX, PANEL_SIZE_PX) as renderer:
        for name, trajectory in trajectories.items():
            panels.append(_render_panel(renderer, trajectory[::STEPS_PER_FRAME], label=name.replace("_", " ")))
    frames = [np.hstack(images) for images in zip(*panels, strict=True)]
    pause_frames = frames[:1] * round(INITIAL_PAUSE_S / FRAME_DURATION_S)
    frames = pause_frames + frames
    if path.suffix.lower() == ".mp4":
        iio.imwrite(path, frames, plugin="FFMPEG", fps=1 / FRAME_DURATION_S)
    else:
        _write_gif(path, frames)


def _write_gif(path: Path, frames: list[NDArray[np.uint8]]) -> None:
    # With one palette for all frames, the file stores only the pixels that change.
    palette = Image.fromarray(np.vstack(frames[::GIF_PALETTE_STRIDE])).quantize(GIF_COLOUR_COUNT)
    images = [Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    images[0].save(path, save_all=True, append_images=images[1:], duration=1000 * FRAME_DURATION_S, loop=0)


def _render_panel(renderer: mujoco.Renderer, trajectory: FloatArray, label: str) -> list[Image.Image]:
    data = mujoco.MjData(renderer.model)
    camera = _make_camera(trajectory)
    images = []
    for qpos in trajectory:
        data.qpos = qpos
        mujoco.mj_forward(renderer.model, data)
        renderer.update_scene(data, camera)
        image = Image.fromarray(renderer.render())
        ImageDraw.Draw(image).text((8, 6), label, fill="white", font_size=16)
        images.append(image)
    return images


def _make_camera(trajectory: FloatArray) -> mujoco.MjvCamera:
    """Return a fixed camera that is distant enough to keep all of `trajectory` in view."""
    min_xy = trajectory[:, :2].min(axis=0)
    max_xy = trajectory[:, :2].max(axis=0)
    centre_xy = (min_xy + max_xy) / 2
    camera = mujoco.MjvCamera()
    camera.lookat = (*centre_xy, 0.12)
    camera.distance = 0.53 + 0.5 * np.linalg.norm(max_xy - min_xy)
    camera.azimuth = 125
    camera.elevation = -24
    return camera
