"""The humanoid and the object in MuJoCo, with a contact sensor for each pair of a hand link and an object link."""

from __future__ import annotations

from typing import NamedTuple

import mujoco
import torch
from torch import Tensor

from controllers.observation import Bodies
from controllers.rotations import wxyz_to_xyzw
from controllers.smplx import ALL_HAND_LINKS, BODIES, SIDES
from envs.articulation.reference_data import ReferenceData
from envs.common.body import Humanoid, assign_masked, compute_joint_state
from envs.common.simulator import Simulator
from envs.common.skeleton import add_contact_sensor

_OBJECT_PREFIX = "object/"
# A pair's sensor reports a force, a torque and a position.
_PAIR_SENSOR_DIM = 9


class ContactForces(NamedTuple):
    """Means over one control step, in the world frame, in N, N·m and m."""

    pair_force: Tensor  # [B, hand, 16, L, 3]: the force that each hand link exerts on each object link
    pair_moment: Tensor  # [B, hand, 16, L, 3]: its moment about the world origin
    pair_point: Tensor  # [B, hand, 16, L, 3]: its point of application
    body_force: Tensor  # [B, 52, 3]: the net force that each humanoid body exerts on all other bodies
    link_force: Tensor  # [B, L, 3]: the net force that each object link exerts on all other bodies


class SceneState(NamedTuple):
    """The simulated state in the world frame, with xyzw quaternions."""

    bodies: Bodies
    dof_pos: Tensor  # [B, 153]
    dof_vel: Tensor  # [B, 153]
    q: Tensor  # [B, K]
    qvel: Tensor  # [B, K]
    # The L links, then the body of each of the K joints.
    object_body_pos: Tensor  # [B, L + K, 3]
    object_body_rot: Tensor  # [B, L + K, 4]
    contacts: ContactForces


def build_scene_model(
    humanoid_spec: mujoco.MjSpec, object_spec: mujoco.MjSpec, link_names: list[str]
) -> mujoco.MjModel:
    """Attach `object_spec` to `humanoid_spec`, add the sensors of `link_names`, and return the compiled model.

    Both specs are modified.
    """
    for element in (*object_spec.keys, *object_spec.sensors):
        object_spec.delete(element)
    object_spec.nkey = 0
    humanoid_spec.attach(object_spec, prefix=_OBJECT_PREFIX, frame=humanoid_spec.worldbody.add_frame())
    object_links = [_OBJECT_PREFIX + name for name in link_names]
    for hand_link in ALL_HAND_LINKS:
        for object_link in object_links:
            add_contact_sensor(humanoid_spec, hand_link, object_link, wrench=True)
    for body in (*BODIES, *object_links):
        add_contact_sensor(humanoid_spec, body)
    return humanoid_spec.compile()


class Scene:
    """Steps and resets a simulator of `build_scene_model`'s model, and reads it as a `SceneState`."""

    def __init__(self, simulator: Simulator, reference: ReferenceData) -> None:
        self.simulator = simulator
        self.reference = reference
        self.humanoid = Humanoid(simulator)
        model = simulator.model
        joints = [model.joint(_OBJECT_PREFIX + name) for name in reference.joint_names]
        link_ids = [model.body(_OBJECT_PREFIX + name).id for name in reference.link_names]
        self._q_columns = self._create_index([joint.qposadr[0] for joint in joints])
        self._qvel_columns = self._create_index([joint.dofadr[0] for joint in joints])
        self._object_body_ids = self._create_index(link_ids + [joint.bodyid[0] for joint in joints])
        self._contacts = self._average_contacts(simulator.qpos.new_zeros(1, len(simulator.qpos), model.nsensordata))

    def step(self, targets: Tensor) -> SceneState:
        """Apply the actuator `targets` [B, 153] for one control step, and return the new state."""
        self.humanoid.set_targets(targets)
        self._contacts = self._average_contacts(self.simulator.step())
        return self._read_state()

    def reset(self, env_mask: Tensor, frame: Tensor, root_offset: Tensor) -> SceneState:
        """Reset the environments where `env_mask` is true to the reference at `frame` [B], and return the new state.

        The humanoid is translated by `root_offset` [B, 3] metres. It and the object get the reference's velocities.
        """
        qpos, qvel = compute_joint_state(self.reference.trajectory.select_frames(frame))
        qpos[:, :3] += root_offset
        self.humanoid.write_joint_state(env_mask, qpos, qvel)
        assign_masked(self.simulator.qpos, env_mask, self._q_columns, self.reference.q[frame])
        assign_masked(self.simulator.qvel, env_mask, self._qvel_columns, self.reference.qvel[frame])
        self.simulator.qacc_warmstart.masked_fill_(env_mask[:, None], 0)
        self._contacts = ContactForces(*(_clear_envs(values, env_mask) for values in self._contacts))
        return self._read_state()

    def _create_index(self, indices: list[int]) -> Tensor:
        # The dtype is explicit because a rigid object has no joints, and an empty list would give float32.
        return torch.tensor(indices, dtype=torch.long, device=self.reference.device)

    def _average_contacts(self, sensor_data: Tensor) -> ContactForces:
        """Average `sensor_data` [physics step, B, nsensordata]. A contact of one physics step counts by its impulse."""
        link_count = len(self.reference.link_names)
        pair_data, net_data = sensor_data.tensor_split([_PAIR_SENSOR_DIM * len(ALL_HAND_LINKS) * link_count], 2)
        force, torque, point = torch.unflatten(pair_data, 2, (len(SIDES), -1, link_count, 3, 3)).unbind(-2)
        magnitude = force.norm(dim=-1, keepdim=True)
        net_forces = torch.unflatten(net_data.mean(0), 1, (-1, 3))
        return ContactForces(
            pair_force=force.mean(0),
            pair_moment=(torque + torch.cross(point, force, dim=-1)).mean(0),
            pair_point=(magnitude * point).sum(0) / magnitude.sum(0).clamp(min=1e-9),
            body_force=net_forces[:, :-link_count],
            link_force=net_forces[:, -link_count:],
        )

    def _read_state(self) -> SceneState:
        simulator = self.simulator
        simulator.update_kinematics()
        return SceneState(
            bodies=self.humanoid.read_bodies(),
            dof_pos=self.humanoid.read_dof_pos(),
            dof_vel=self.humanoid.read_dof_vel(),
            q=simulator.qpos[:, self._q_columns],
            qvel=simulator.qvel[:, self._qvel_columns],
            object_body_pos=simulator.xpos[:, self._object_body_ids],
            object_body_rot=wxyz_to_xyzw(simulator.xquat[:, self._object_body_ids]),
            contacts=self._contacts,
        )


def _clear_envs(values: Tensor, env_mask: Tensor) -> Tensor:
    broadcast_shape = (-1,) + (1,) * (values.ndim - 1)
    return values.masked_fill(env_mask.view(broadcast_shape), 0)
