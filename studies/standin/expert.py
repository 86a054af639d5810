"""The teacher of the stand-ins: an analytic controller that balances on both feet while it tracks a reference."""

import mujoco
import numpy as np
import torch
from torch import Tensor

from controllers.smplx import BODIES, DOFS, SIDES
from envs.common.body import FREE_JOINT_NV, Humanoid, compute_joint_state
from envs.common.mujoco_simulator import compute_kinematics
from envs.common.reference import Trajectory
from envs.common.skeleton import DAMPING_SECONDS, get_stiffness

ANKLE_INDICES = [BODIES.index(f"{side}_Ankle") for side in SIDES]
ANKLE_PITCH_DOFS = [DOFS.index(f"{side}_Ankle_x") for side in SIDES]
ANKLE_ROLL_DOFS = [DOFS.index(f"{side}_Ankle_z") for side in SIDES]
# Feedback from the centre of mass to the ankle targets.
COM_POSITION_GAIN = 2.0  # rad per m
COM_VELOCITY_GAIN = 0.6  # rad per m/s
MAX_ANKLE_CORRECTION = 0.15  # rad


class ExpertController:
    """Feedforward tracking of `trajectory` with gravity compensation, and ankle feedback for balance."""

    def __init__(self, model: mujoco.MjModel, trajectory: Trajectory) -> None:
        """`model` contains only the default humanoid."""
        self._trajectory = trajectory
        self._body_masses = torch.tensor([model.body(body).mass[0] for body in BODIES], dtype=torch.float32)
        stiffness = torch.tensor([get_stiffness(dof[:-2]) for dof in DOFS])
        gravity_torque, com_pos = compute_gravity_compensation(model, trajectory)
        self._feedforward = trajectory.dof_pos + DAMPING_SECONDS * trajectory.dof_vel + gravity_torque / stiffness
        self._target_com_offset = com_pos - trajectory.bodies.pos[:, ANKLE_INDICES].mean(1)

    def compute_targets(self, humanoid: Humanoid, target_rows: Tensor) -> Tensor:
        """Return the actuator targets [B, 153], in radians and in the controllers' order, that track `target_rows`.

        The humanoid must face world +X.
        """
        bodies = humanoid.read_bodies()
        com_offset = humanoid.read_centre_of_mass() - bodies.pos[:, ANKLE_INDICES].mean(1)
        position_error = com_offset - self._target_com_offset[target_rows]
        body_velocity_errors = bodies.vel - self._trajectory.bodies.vel[target_rows]
        velocity_error = body_velocity_errors.mT @ self._body_masses / self._body_masses.sum()
        correction = COM_POSITION_GAIN * position_error + COM_VELOCITY_GAIN * velocity_error
        correction = correction.clamp(-MAX_ANKLE_CORRECTION, MAX_ANKLE_CORRECTION)
        targets = self._feedforward[target_rows]
        targets[:, ANKLE_PITCH_DOFS] += correction[:, :1]
        targets[:, ANKLE_ROLL_DOFS] -= correction[:, 1:2]
        return targets


def compute_gravity_compensation(model: mujoco.MjModel, trajectory: Trajectory) -> tuple[Tensor, Tensor]:
    """Return the joint torques [T, 153] that hold each pose statically on both feet, and the centre of mass [T, 3]."""
    data = mujoco.MjData(model)
    # [foot, translation or rotation, 3, nv]
    foot_jacobians = np.zeros((len(SIDES), 2, 3, model.nv))
    torques = []
    com_positions = []
    frame_qpos, _ = compute_joint_state(trajectory)
    for qpos in frame_qpos.numpy():
        data.qpos[:] = qpos
        compute_kinematics(model, data)
        mujoco.mj_rne(model, data, 0, data.qfrc_bias)
        for foot_jacobian, side in zip(foot_jacobians, SIDES, strict=True):
            mujoco.mj_jacBody(model, data, *foot_jacobian, model.body(f"{side}_Ankle").id)
        # The root is unactuated, so the floor supports it. These are the minimum-norm foot wrenches that do.
        jacobian = foot_jacobians.reshape(-1, model.nv)
        wrenches = np.linalg.lstsq(jacobian[:, :FREE_JOINT_NV].T, data.qfrc_bias[:FREE_JOINT_NV])[0]
        torques.append((data.qfrc_bias - jacobian.T @ wrenches)[FREE_JOINT_NV:])
        com_positions.append(data.body(BODIES[0]).subtree_com.copy())
    return (
        torch.tensor(np.array(torques), dtype=torch.float32),
        torch.tensor(np.array(com_positions), dtype=torch.float32),
    )
