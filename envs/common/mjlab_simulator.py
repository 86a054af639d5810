"""The mjlab backend, which steps all environments in parallel on any device.

It does not use mjlab's entities and managers. They assume one coordinate per joint, which excludes ball joints, and
they synchronise with the device on every step to find the terminated environments.
"""

from __future__ import annotations

from typing import override

import mujoco
import mujoco_warp
import torch
import warp
from mjlab.sim import MujocoCfg, Simulation, SimulationCfg
from torch import Tensor

from envs.common.box_contacts import filter_spurious_contacts
from envs.common.simulator import INPUT_ARRAYS, KINEMATIC_ARRAYS, MAX_CONSTRAINTS, MAX_CONTACTS, Simulator
from envs.common.skeleton import DECIMATION


class MjlabSimulator(Simulator):
    """Simulates `num_envs` environments in MuJoCo Warp. The tensors share memory with its arrays."""

    def __init__(self, model: mujoco.MjModel, num_envs: int, device: str) -> None:
        warp.config.log_level = warp.LOG_WARNING
        self.model = model
        options = MujocoCfg(
            timestep=model.opt.timestep, iterations=model.opt.iterations, ls_iterations=model.opt.ls_iterations
        )
        config = SimulationCfg(nconmax=MAX_CONTACTS, njmax=MAX_CONSTRAINTS, contact_sensor_maxmatch=32, mujoco=options)
        self._simulation = Simulation(num_envs, config, model, device)
        self._simulation.wp_model.callback.contactfilter = filter_spurious_contacts
        self._simulation.create_graph()
        for name in (*INPUT_ARRAYS, *KINEMATIC_ARRAYS, "overflow"):
            setattr(self, name, warp.to_torch(getattr(self._simulation.wp_data, name)))
        self._sensor_data = warp.to_torch(self._simulation.wp_data.sensordata)

    @override
    def step(self) -> Tensor:
        sensor_data = []
        for _ in range(DECIMATION):
            self._simulation.step()
            sensor_data.append(self._sensor_data.clone())
        return torch.stack(sensor_data)

    @override
    def update_kinematics(self) -> None:
        # mjlab's `forward` would also solve contacts, which costs as much as a physics step.
        with warp.ScopedDevice(self._simulation.wp_device):
            for compute_stage in (mujoco_warp.kinematics, mujoco_warp.com_pos, mujoco_warp.com_vel):
                compute_stage(self._simulation.wp_model, self._simulation.wp_data)
