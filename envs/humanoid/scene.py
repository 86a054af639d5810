"""The pick-and-place scene in MuJoCo: the humanoid, a box and two supports."""

from __future__ import annotations

from itertools import product
from pathlib import Path

import mujoco
import torch
from torch import Tensor

from controllers.rotations import xyzw_to_wxyz
from controllers.smplx import ALL_HAND_LINKS, BODIES, SIDES
from envs.common.body import FREE_JOINT_NV, Humanoid, KinematicTree
from envs.common.simulator import Simulator
from envs.common.skeleton import add_collision_geom, add_contact_sensor, load_humanoid_spec
from envs.humanoid.motion import Motion
from envs.humanoid.state import ReferenceData, SceneState

OBJECT_BODY = "object"
SUPPORT_BODIES = ("source", "destination")
# The number of physics steps over which `SceneState.body_force` is the maximum.
FORCE_HISTORY_STEPS = 3
# For each force of `SceneState`, its sensors: the body that exerts the force, and the receiver or None for any body.
_SENSOR_PAIRS: dict[str, list[tuple[str, str | None]]] = {
    "hand_on_object": [(link, OBJECT_BODY) for link in ALL_HAND_LINKS],
    "hand_on_support": [(link, support) for support, link in product(SUPPORT_BODIES, ALL_HAND_LINKS)],
    "object_on_support": [(OBJECT_BODY, support) for support in SUPPORT_BODIES],
    "body_force": [(body, None) for body in BODIES],
}


def build_scene_model(humanoid_path: Path, motion: Motion, density: float, mass: float | None) -> mujoco.MjModel:
    """Return the humanoid with the object, supports and contact sensors of `motion`. `mass` overrides `density`.

    Raise `BadInput` if `humanoid_path` is not an SMPL-X MJCF.
    """
    spec = load_humanoid_spec(humanoid_path)
    box_type = mujoco.mjtGeom.mjGEOM_BOX
    for index, name in enumerate(SUPPORT_BODIES):
        quat = xyzw_to_wxyz(motion.support_rot[index])
        support = spec.worldbody.add_body(name=name, pos=motion.support_pos[index].tolist(), quat=quat.tolist())
        half_size = motion.support_half_size[index].tolist()
        add_collision_geom(support, type=box_type, size=half_size, rgba=[0.45, 0.5, 0.58, 1])
    object_body = spec.worldbody.add_body(name=OBJECT_BODY, pos=motion.object_pos[0].tolist())
    object_body.add_freejoint()
    inertia = {"density": density} if mass is None else {"mass": mass}
    half_size = motion.object_half_size.tolist()
    add_collision_geom(object_body, type=box_type, size=half_size, rgba=[0.85, 0.25, 0.2, 1], **inertia)
    for pairs in _SENSOR_PAIRS.values():
        for body, other_body in pairs:
            add_contact_sensor(spec, body, other_body)
    return spec.compile()


class Scene:
    """Steps and resets a simulator of `build_scene_model`'s model, and reads it as a `SceneState`."""

    def __init__(
        self, simulator: Simulator, reference: ReferenceData, object_offset: tuple[float, float, float]
    ) -> None:
        self.simulator = simulator
        self.reference = reference
        self.humanoid = Humanoid(simulator)
        self.object = KinematicTree(simulator, (OBJECT_BODY,))
        self._object_offset = simulator.qpos.new_tensor(object_offset)
        num_envs = len(simulator.qpos)
        self._sensor_history = simulator.qpos.new_zeros(FORCE_HISTORY_STEPS, num_envs, simulator.model.nsensordata)

    def step(self, targets: Tensor) -> SceneState:
        """Apply the actuator `targets` [B, 153] for one control step, and return the new state."""
        self.humanoid.set_targets(targets)
        self._sensor_history = self.simulator.step()[-FORCE_HISTORY_STEPS:]
        return self._read_state()

    def reset(self, env_mask: Tensor, frame: Tensor) -> SceneState:
        """Reset the environments where `env_mask` is true to the reference at `frame` [B], and return the new state.

        The humanoid gets the reference's velocities, and the object is at rest.
        """
        motion = self.reference.motion
        self.humanoid.reset_to_frames(env_mask, self.reference.trajectory.select_frames(frame))
        object_pos = motion.object_pos[frame] + self._object_offset
        object_qpos = torch.cat([object_pos, xyzw_to_wxyz(motion.object_rot[frame])], 1)
        self.object.write_joint_state(env_mask, object_qpos, torch.zeros_like(object_qpos[:, :FREE_JOINT_NV]))
        self._sensor_history = self._sensor_history.masked_fill(env_mask[:, None], 0)
        return self._read_state()

    def _read_state(self) -> SceneState:
        self.simulator.update_kinematics()
        object_state = self.object.read_bodies()
        # Each group is [physics step, B, sensor, 3].
        sensor_counts = [len(pairs) for pairs in _SENSOR_PAIRS.values()]
        groups = torch.split(torch.unflatten(self._sensor_history, 2, (-1, 3)), sensor_counts, 2)
        forces = dict(zip(_SENSOR_PAIRS, groups, strict=True))
        return SceneState(
            bodies=self.humanoid.read_bodies(),
            dof_pos=self.humanoid.read_dof_pos(),
            dof_vel=self.humanoid.read_dof_vel(),
            object_pos=object_state.pos[:, 0],
            object_rot=object_state.rot[:, 0],
            object_vel=object_state.vel[:, 0],
            hand_on_object=torch.unflatten(forces["hand_on_object"][-1], 1, (len(SIDES), -1)),
            hand_on_support=torch.unflatten(forces["hand_on_support"][-1], 1, (len(SUPPORT_BODIES), len(SIDES), -1)),
            object_on_support=forces["object_on_support"][-1],
            body_force=forces["body_force"].norm(dim=-1).amax(0),
        )
