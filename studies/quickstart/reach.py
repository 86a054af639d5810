"""The task: move a two-link arm's fingertip to a random target within 0.6 seconds."""

from collections.abc import Callable
from pathlib import Path

import mujoco
import numpy as np
from mujoco.rollout import rollout
from numpy.typing import NDArray

type Array = NDArray[np.float64]

EPISODE_STEPS = 15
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

OBSERVATION_SIZE = 6
ACTION_SIZE = 2

MODEL = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("arm.xml")))


def sample_targets(rng: np.random.Generator, count: int) -> Array:
    """Return `count` random target positions in metres, with shape (count, 2)."""
    radii = rng.uniform(*TARGET_RADIUS_RANGE, count)
    bearings = rng.uniform(*TARGET_BEARING_RANGE, count)
    return np.column_stack([radii * np.cos(bearings), radii * np.sin(bearings)])


def compute_observations(sensors: Array, targets: Array) -> Array:
    """Return each arm's joint speeds, and its offset to the target along and across each of its two links."""
    offset_x, offset_y = ((targets - sensors[:, FINGERTIP]) / LENGTH_SCALE).T[:, :, None]
    # The forearm is mounted at a right angle to the upper arm.
    link_bearings = np.cumsum(sensors[:, ANGLES], axis=1) + np.array([0, np.pi / 2])
    offsets_along = offset_x * np.cos(link_bearings) + offset_y * np.sin(link_bearings)
    offsets_across = offset_y * np.cos(link_bearings) - offset_x * np.sin(link_bearings)
    return np.hstack([sensors[:, SPEEDS] / SPEED_SCALE, offsets_along, offsets_across])


def simulate_episodes(policy: Callable[[Array], Array], targets: Array) -> Array:
    """Run one episode for each of `targets`, with `policy` mapping a batch of observations to torques.

    Return the fingertip's distance to the target in metres, with shape (episode, step).
    """
    data = mujoco.MjData(MODEL)
    mujoco.mj_forward(MODEL, data)
    state_type = mujoco.mjtState.mjSTATE_FULLPHYSICS
    initial_state = np.empty(mujoco.mj_stateSize(MODEL, state_type))
    mujoco.mj_getState(MODEL, data, initial_state, state_type)

    states = np.tile(initial_state, (len(targets), 1))
    sensors = np.tile(data.sensordata, (len(targets), 1))
    distances = np.empty((len(targets), EPISODE_STEPS))
    for step in range(EPISODE_STEPS):
        torques = policy(compute_observations(sensors, targets))
        controls = np.repeat(torques[:, None], PHYSICS_STEPS_PER_ACTION, axis=1)
        state_trajectories, sensor_trajectories = rollout(MODEL, data, states, controls)
        states = state_trajectories[:, -1]
        sensors = sensor_trajectories[:, -1]
        distances[:, step] = np.linalg.norm(targets - sensors[:, FINGERTIP], axis=1)
    return distances


def compute_returns(distances: Array, distance_power: float) -> Array:
    """Return each episode's total reward. The penalty at each step is the scaled distance to `distance_power`."""
    return -np.sum((distances / LENGTH_SCALE) ** distance_power, axis=1)
