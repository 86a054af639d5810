"""Reads and writes a simulated humanoid's state in the controllers' order and conventions."""

from __future__ import annotations

import torch
from torch import Tensor

from controllers.observation import Bodies
from controllers.rotations import invert_quat, quat_to_rotvec, rotate_vector, rotvec_to_quat, wxyz_to_xyzw, xyzw_to_wxyz
from controllers.smplx import BODIES
from envs.common.reference import Trajectory
from envs.common.simulator import Simulator

# The number of `qpos` and `qvel` entries of each joint type.
FREE_JOINT_NQ, FREE_JOINT_NV = 7, 6
BALL_JOINT_NQ, BALL_JOINT_NV = 4, 3


def assign_masked(array: Tensor, env_mask: Tensor, columns: Tensor, values: Tensor) -> None:
    """Write `values` [B, len(columns)] to `array[:, columns]` in the environments where `env_mask` [B] is true.

    Indexing by the mask instead would synchronise the host with the device.
    """
    array[:, columns] = torch.where(env_mask[:, None], values, array[:, columns])


def ball_qpos_to_dof_pos(qpos: Tensor) -> Tensor:
    """Return the rotation vectors [B, 3n] of n ball joints from their `qpos` [B, 4n]."""
    joint_quats = torch.unflatten(qpos, 1, (-1, BALL_JOINT_NQ))
    return quat_to_rotvec(wxyz_to_xyzw(joint_quats)).flatten(1)


def compute_joint_state(frames: Trajectory) -> tuple[Tensor, Tensor]:
    """Return MuJoCo's `qpos` and `qvel` for each row of `frames`, with the joints in the controllers' order."""
    root_pos, root_rot, root_vel, root_ang_vel = (values[:, 0] for values in frames.bodies)
    joint_quats = rotvec_to_quat(torch.unflatten(frames.dof_pos, 1, (-1, 3)))
    qpos = torch.cat([root_pos, xyzw_to_wxyz(root_rot), xyzw_to_wxyz(joint_quats).flatten(1)], 1)
    # A free joint's angular velocity is in the body frame.
    qvel = torch.cat([root_vel, rotate_vector(invert_quat(root_rot), root_ang_vel), frames.dof_vel], 1)
    return qpos, qvel


class KinematicTree:
    """The bodies `body_names` of `simulator`. The first has a free joint, and each other has a ball joint."""

    def __init__(self, simulator: Simulator, body_names: tuple[str, ...]) -> None:
        self.simulator = simulator
        model = simulator.model
        qpos_columns: list[int] = []
        qvel_columns: list[int] = []
        for index, name in enumerate(body_names):
            joint = model.joint(model.body(name).jntadr[0])
            nq, nv = (FREE_JOINT_NQ, FREE_JOINT_NV) if index == 0 else (BALL_JOINT_NQ, BALL_JOINT_NV)
            qpos_columns += range(joint.qposadr[0], joint.qposadr[0] + nq)
            qvel_columns += range(joint.dofadr[0], joint.dofadr[0] + nv)
        body_ids = [model.body(name).id for name in body_names]
        device = simulator.qpos.device
        self.root_id: int = body_ids[0]
        self.body_ids = torch.tensor(body_ids, device=device)
        self.qpos_columns = torch.tensor(qpos_columns, device=device)
        self.qvel_columns = torch.tensor(qvel_columns, device=device)

    def read_bodies(self) -> Bodies:
        """Return the pose and velocity of each body, as of the last `Simulator.update_kinematics`."""
        pos = self.simulator.xpos[:, self.body_ids]
        rot = wxyz_to_xyzw(self.simulator.xquat[:, self.body_ids])
        cvel = self.simulator.cvel[:, self.body_ids]
        ang_vel = cvel[..., :3]
        # MuJoCo expresses each body's linear velocity at the tree's centre of mass.
        vel = cvel[..., 3:] + torch.cross(ang_vel, pos - self.read_centre_of_mass()[:, None], dim=-1)
        return Bodies(pos, rot, vel, ang_vel)

    def read_centre_of_mass(self) -> Tensor:
        """Return the tree's centre of mass [B, 3] in the world frame."""
        return self.simulator.subtree_com[:, self.root_id]

    def write_joint_state(self, env_mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        """Set `qpos` and `qvel`, and clear the solver's warm start, in the environments where `env_mask` is true."""
        assign_masked(self.simulator.qpos, env_mask, self.qpos_columns, qpos)
        assign_masked(self.simulator.qvel, env_mask, self.qvel_columns, qvel)
        assign_masked(self.simulator.qacc_warmstart, env_mask, self.qvel_columns, torch.zeros_like(qvel))


class Humanoid(KinematicTree):
    """The SMPL-X bodies of `simulator`, and their actuators."""

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator, BODIES)
        self.actuator_names = [simulator.model.actuator(index).name for index in range(simulator.model.nu)]

    def read_dof_pos(self) -> Tensor:
        """Return the joints' rotation vectors [B, 153], in radians."""
        return ball_qpos_to_dof_pos(self.simulator.qpos[:, self.qpos_columns[FREE_JOINT_NQ:]])

    def read_dof_vel(self) -> Tensor:
        """Return the joints' angular velocities [B, 153], in rad/s in each child's frame."""
        return self.simulator.qvel[:, self.qvel_columns[FREE_JOINT_NV:]]

    def set_targets(self, targets: Tensor) -> None:
        """Set the PD `targets` [B, 153], in radians and in the order of `actuator_names`."""
        self.simulator.ctrl.copy_(targets)

    def reset_to_frames(self, env_mask: Tensor, frames: Trajectory) -> None:
        """Set the state to `frames`, which has a row for every environment, where `env_mask` is true.

        Call `Simulator.update_kinematics` before `read_bodies`.
        """
        self.write_joint_state(env_mask, *compute_joint_state(frames))
