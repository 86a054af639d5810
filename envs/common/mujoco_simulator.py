"""The plain MuJoCo backend, which steps the environments sequentially on the CPU and compiles no kernels."""

from __future__ import annotations

from typing import override

import mujoco
import numpy as np
import torch
from torch import Tensor

from envs.common.simulator import INPUT_ARRAYS, KINEMATIC_ARRAYS, Simulator
from envs.common.skeleton import DECIMATION


def compute_kinematics(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Update the body poses and velocities in `data` from its `qpos` and `qvel`, without solving contacts."""
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_comVel(model, data)


class MujocoSimulator(Simulator):
    """Simulates `num_envs` environments by loading each in turn into one `MjData`."""

    def __init__(self, model: mujoco.MjModel, num_envs: int) -> None:
        self.model = model
        self._data = mujoco.MjData(model)
        self._arrays = {}
        for name in (*INPUT_ARRAYS, *KINEMATIC_ARRAYS):
            self._arrays[name] = np.repeat(getattr(self._data, name)[None], num_envs, 0).astype(np.float32)
            setattr(self, name, torch.from_numpy(self._arrays[name]))
        self.overflow = torch.zeros(num_envs, dtype=torch.int32)

    @override
    def step(self) -> Tensor:
        data = self._data
        sensor_data = np.empty((DECIMATION, len(self.qpos), self.model.nsensordata), np.float32)
        for env_index in range(len(self.qpos)):
            self._load_arrays(env_index, INPUT_ARRAYS)
            data.time = 1
            for substep in range(DECIMATION):
                mujoco.mj_step(self.model, data)
                sensor_data[substep, env_index] = data.sensordata
            if data.time < 1:
                # MuJoCo reset a diverged state, and its time with it. NaN lets the task detect the divergence.
                data.qpos[:] = np.nan
            self._store_arrays(env_index, ("qpos", "qvel", "qacc_warmstart"))
        return torch.from_numpy(sensor_data)

    @override
    def update_kinematics(self) -> None:
        for env_index in range(len(self.qpos)):
            self._load_arrays(env_index, ("qpos", "qvel"))
            compute_kinematics(self.model, self._data)
            self._store_arrays(env_index, KINEMATIC_ARRAYS)

    def _load_arrays(self, env_index: int, names: tuple[str, ...]) -> None:
        for name in names:
            getattr(self._data, name)[:] = self._arrays[name][env_index]

    def _store_arrays(self, env_index: int, names: tuple[str, ...]) -> None:
        for name in names:
            self._arrays[name][env_index] = getattr(self._data, name)
