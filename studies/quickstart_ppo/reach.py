"""The task: move a two-link arm's fingertip to a random target within two seconds."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import torch
from mujoco.rollout import rollout
from numpy.typing import NDArray
from rsl_rl.env import VecEnv
from tensordict import TensorDict

EPISODE_STEPS = 50
PHYSICS_STEPS_PER_ACTION = 2

# Targets lie in a half ring around the fingertip's initial bearing, inside the arm's 0.4 m reach.
TARGET_RADIUS_RANGE = (0.15, 0.35)
TARGET_BEARING_RANGE = (-np.pi / 4, 3 * np.pi / 4)

# Typical magnitudes, which scale observations and rewards to about 1.
LENGTH_SCALE = 0.2
SPEED_SCALE = 4.0

# Columns of the sensor data, in the order of arm.xml.
ANGLES = slice(0, 2)
SPEEDS = slice(2, 4)
FINGERTIP = slice(4, 6)


class ReachEnv(VecEnv):
    """`num_envs` arms. The penalty at each step is the scaled distance to the target, raised to `distance_power`."""

    def __init__(self, num_envs: int, seed: int, distance_power: float = 1.0) -> None:
        self._model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("arm.xml")))
        self._data = mujoco.MjData(self._model)
        self._rng = np.random.default_rng(seed)
        self._distance_power = distance_power

        self.cfg = {"seed": seed, "distance_power": distance_power}
        self.device = "cpu"
        self.num_envs = num_envs
        self.num_actions = self._model.nu
        self.max_episode_length = EPISODE_STEPS
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)

        state_type = mujoco.mjtState.mjSTATE_FULLPHYSICS
        mujoco.mj_forward(self._model, self._data)
        self._initial_state = np.empty(mujoco.mj_stateSize(self._model, state_type))
        mujoco.mj_getState(self._model, self._data, self._initial_state, state_type)
        self._initial_sensors = self._data.sensordata.copy()

        self._states = np.tile(self._initial_state, (num_envs, 1))
        self._sensors = np.tile(self._initial_sensors, (num_envs, 1))
        self._targets = self._sample_targets(num_envs)

    def get_observations(self) -> TensorDict:
        """Return the joint angles, joint speeds and target offsets as the group `policy`."""
        angles = self._sensors[:, ANGLES]
        speeds = self._sensors[:, SPEEDS] / SPEED_SCALE
        features = np.hstack([np.sin(angles), np.cos(angles), speeds, self._get_target_offsets() / LENGTH_SCALE])
        return TensorDict({"policy": torch.from_numpy(features).float()}, batch_size=[self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        """Apply `actions` as torques and reset finished arms. Return the observations, rewards, dones and extras."""
        torques = np.repeat(actions.numpy()[:, None], PHYSICS_STEPS_PER_ACTION, axis=1)
        states, sensors = rollout(self._model, self._data, self._states, torques)
        self._states = states[:, -1]
        self._sensors = sensors[:, -1]

        distances = torch.from_numpy(np.linalg.norm(self._get_target_offsets(), axis=1)).float()
        rewards = -((distances / LENGTH_SCALE) ** self._distance_power)

        self.episode_length_buf += 1
        dones = self.episode_length_buf >= self.max_episode_length
        extras: dict[str, Any] = {"time_outs": dones}
        if dones.any():
            extras["log"] = {"error": distances[dones]}
            self._reset_arms(dones)
        return self.get_observations(), rewards, dones, extras

    def _get_target_offsets(self) -> NDArray[np.float64]:
        return self._targets - self._sensors[:, FINGERTIP]

    def _reset_arms(self, dones: torch.Tensor) -> None:
        arm_indices = np.flatnonzero(dones.numpy())
        self._states[arm_indices] = self._initial_state
        self._sensors[arm_indices] = self._initial_sensors
        self._targets[arm_indices] = self._sample_targets(len(arm_indices))
        self.episode_length_buf[dones] = 0

    def _sample_targets(self, count: int) -> NDArray[np.float64]:
        radii = self._rng.uniform(*TARGET_RADIUS_RANGE, count)
        bearings = self._rng.uniform(*TARGET_BEARING_RANGE, count)
        return np.column_stack([radii * np.cos(bearings), radii * np.sin(bearings)])
