"""The pick-and-place scene in Isaac Lab, built from the MuJoCo model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import mujoco
import torch
from isaaclab.actuators import ImplicitActuatorCfg
from isaaclab.assets import ArticulationCfg, AssetBaseCfg, RigidObjectCfg
from isaaclab.scene import InteractiveScene, InteractiveSceneCfg
from isaaclab.sensors import ContactSensorCfg
from isaaclab.sim import UsdFileCfg
from torch import Tensor

from controllers.observation import Bodies
from controllers.rotations import rotate_vector, rotvec_to_quat
from controllers.smplx import ALL_HAND_LINKS, BODIES, DOFS, SIDES, compute_permutation
from envs.humanoid.isaaclab.usd import write_usd_asset
from envs.humanoid.scene import FORCE_HISTORY_STEPS, OBJECT_BODY, SUPPORT_BODIES
from envs.humanoid.state import ReferenceData, SceneState

_ENV_PRIM_PATH = "{ENV_REGEX_NS}"


def build_scene_config(model: mujoco.MjModel, num_envs: int, usd_directory: Path) -> InteractiveSceneCfg:
    """Write the bodies of `model` to `usd_directory`, and return the config of a scene that loads them.

    The files must exist until the scene is built. Raise `BadInput` if a geom has no USD equivalent.
    """

    def build_asset_config(config_type: Any, body_name: str, prim_path: str, **options: Any) -> Any:
        body = model.body(body_name)
        spawn = UsdFileCfg(usd_path=str(write_usd_asset(model, body_name, usd_directory)))
        quat_xyzw = body.quat[[1, 2, 3, 0]]
        initial_state = config_type.InitialStateCfg(pos=tuple(body.pos.tolist()), rot=tuple(quat_xyzw.tolist()))
        return config_type(prim_path=prim_path, spawn=spawn, init_state=initial_state, **options)

    # Environments never collide with each other, so all are at the origin, where float32 is most precise.
    scene = InteractiveSceneCfg(num_envs=num_envs, env_spacing=0.0)
    scene.floor = build_asset_config(AssetBaseCfg, "world", "/World/floor")
    actuators = {"joints": _build_actuator_config(model)}
    scene.humanoid = build_asset_config(ArticulationCfg, BODIES[0], f"{_ENV_PRIM_PATH}/humanoid", actuators=actuators)
    scene.object = build_asset_config(RigidObjectCfg, OBJECT_BODY, f"{_ENV_PRIM_PATH}/{OBJECT_BODY}")
    for name in SUPPORT_BODIES:
        setattr(scene, name, build_asset_config(AssetBaseCfg, name, f"{_ENV_PRIM_PATH}/{name}"))
    scene.body_contacts = _build_sensor_config("humanoid/[^/]+", (OBJECT_BODY, *SUPPORT_BODIES), FORCE_HISTORY_STEPS)
    scene.object_contacts = _build_sensor_config(f"{OBJECT_BODY}/{OBJECT_BODY}", SUPPORT_BODIES, history_length=0)
    return scene


def _build_sensor_config(prim_path: str, other_bodies: tuple[str, ...], history_length: int) -> ContactSensorCfg:
    return ContactSensorCfg(
        prim_path=f"{_ENV_PRIM_PATH}/{prim_path}",
        filter_shape_prim_expr=[f"{_ENV_PRIM_PATH}/{name}/{name}/{name}" for name in other_bodies],
        history_length=history_length,
    )


def _build_actuator_config(model: mujoco.MjModel) -> ImplicitActuatorCfg:
    # Both are keyed by a pattern that matches the three DOFs of a body.
    joints = {f"{body}:.": model.joint(body) for body in BODIES[1:]}
    actuators = {f"{body}:.": model.actuator(f"{body}_x") for body in BODIES[1:]}
    return ImplicitActuatorCfg(
        joint_names_expr=list(joints),
        stiffness={pattern: float(actuator.gainprm[0]) for pattern, actuator in actuators.items()},
        joint_effort_limit={pattern: float(actuator.forcerange[1]) for pattern, actuator in actuators.items()},
        armature={pattern: float(joint.armature[0]) for pattern, joint in joints.items()},
        # Damping is on the joint, as in the MuJoCo model, so that the torque limit does not apply to it.
        damping=0.0,
        viscous_friction={pattern: float(joint.damping[0]) for pattern, joint in joints.items()},
    )


def _rotate_dof_vel(dof_vel: Tensor, dof_pos: Tensor) -> Tensor:
    """Return each joint's velocity in `dof_vel` rotated by its rotation vector in `dof_pos`.

    Newton expresses a ball joint's velocity in the parent's frame, and the controllers in the child's.
    """
    joint_quats = rotvec_to_quat(torch.unflatten(dof_pos, 1, (-1, 3)))
    return rotate_vector(joint_quats, torch.unflatten(dof_vel, 1, (-1, 3))).flatten(1)


class Scene:
    """Controls and resets an Isaac Lab scene, and reads it as a `SceneState`."""

    def __init__(
        self, scene: InteractiveScene, reference: ReferenceData, object_offset: tuple[float, float, float]
    ) -> None:
        device = scene.device
        self.reference = reference
        self.humanoid = scene["humanoid"]
        self.object = scene["object"]
        self._body_sensor = scene["body_contacts"]
        self._object_sensor = scene["object_contacts"]
        self._object_offset = torch.tensor(object_offset, device=device)
        # Isaac Lab names a ball joint's DOFs `L_Hip:0` to `L_Hip:2`.
        self.actuator_names = [f"{name[:-2]}_{'xyz'[int(name[-1])]}" for name in self.humanoid.joint_names]
        # The first converts the task's order to Isaac Lab's, and the others convert Isaac Lab's to the task's.
        self._actuator_order = compute_permutation(DOFS, self.actuator_names).to(device)
        self._dof_order = compute_permutation(self.actuator_names, DOFS).to(device)
        self._body_order = compute_permutation(self.humanoid.body_names, BODIES).to(device)
        self._sensor_order = compute_permutation(self._body_sensor.sensor_names, BODIES).to(device)
        filter_names = (OBJECT_BODY, *SUPPORT_BODIES)
        self._filter_order = compute_permutation(self._body_sensor.filter_object_names, filter_names).to(device)
        self._support_order = compute_permutation(self._object_sensor.filter_object_names, SUPPORT_BODIES).to(device)
        hand_link_indices = reference.get_body_indices(*ALL_HAND_LINKS).view(len(SIDES), -1)
        self._hand_sensor_indices = self._sensor_order[hand_link_indices]

    def set_targets(self, targets: Tensor) -> None:
        """Set the PD `targets` [B, 153], in radians and in the order of `actuator_names`."""
        self.humanoid.actuators.target_command.set_position_index(value=targets)

    def reset(self, env_ids: Tensor, frame: Tensor) -> None:
        """Reset the environments `env_ids` to the reference at `frame`, which has an entry for each of them.

        The humanoid gets the reference's velocities, and the object is at rest.
        """
        target = self.reference.trajectory.select_frames(frame)
        motion = self.reference.motion
        root_pos, root_rot, root_vel, root_ang_vel = (values[:, 0] for values in target.bodies)
        root_velocity = torch.cat([root_vel, root_ang_vel], 1)
        object_pose = torch.cat([motion.object_pos[frame] + self._object_offset, motion.object_rot[frame]], 1)
        _write_root_state(self.humanoid, env_ids, torch.cat([root_pos, root_rot], 1), root_velocity)
        _write_root_state(self.object, env_ids, object_pose, torch.zeros_like(root_velocity))
        self.humanoid.write_joint_state_to_sim_index(
            position=target.dof_pos[:, self._actuator_order],
            velocity=_rotate_dof_vel(target.dof_vel, target.dof_pos)[:, self._actuator_order],
            env_ids=env_ids,
        )

    def read_state(self) -> SceneState:
        """Return a copy of the state, because Isaac Lab modifies its arrays in place."""
        humanoid = self.humanoid.data
        object_data = self.object.data
        contacts = self._body_sensor.data
        dof_pos = humanoid.joint_pos.torch[:, self._dof_order]
        # Isaac Lab reports the force on the sensing body, and the terms expect the force that it exerts.
        hand_forces = -contacts.force_matrix_w.torch[:, self._hand_sensor_indices][:, :, :, self._filter_order]
        return SceneState(
            bodies=Bodies(
                pos=humanoid.body_link_pos_w.torch[:, self._body_order],
                rot=humanoid.body_link_quat_w.torch[:, self._body_order],
                vel=humanoid.body_link_lin_vel_w.torch[:, self._body_order],
                ang_vel=humanoid.body_link_ang_vel_w.torch[:, self._body_order],
            ),
            dof_pos=dof_pos,
            dof_vel=_rotate_dof_vel(humanoid.joint_vel.torch[:, self._dof_order], -dof_pos),
            object_pos=object_data.root_link_pos_w.torch.clone(),
            object_rot=object_data.root_link_quat_w.torch.clone(),
            object_vel=object_data.root_link_lin_vel_w.torch.clone(),
            hand_on_object=hand_forces[:, :, :, 0],
            hand_on_support=hand_forces[:, :, :, 1:].movedim(3, 1),
            object_on_support=-self._object_sensor.data.force_matrix_w.torch[:, 0, self._support_order],
            body_force=contacts.net_forces_w_history.torch.norm(dim=-1).amax(1)[:, self._sensor_order],
        )


def _write_root_state(asset: Any, env_ids: Tensor, pose: Tensor, velocity: Tensor) -> None:
    asset.write_root_link_pose_to_sim_index(root_pose=pose, env_ids=env_ids)
    asset.write_root_link_velocity_to_sim_index(root_velocity=velocity, env_ids=env_ids)
