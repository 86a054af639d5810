"""The agent: a linear policy, and the evolution strategy that trains it."""

from functools import partial
from pathlib import Path

import numpy as np
from reach import ACTION_SIZE, OBSERVATION_SIZE, Array, compute_returns, sample_targets, simulate_episodes

TARGETS_PER_CANDIDATE = 4
NOISE_STD = 0.1
LEARNING_RATE = 0.1


def create_weights() -> Array:
    """Return the weights of the untrained policy, which applies no torque."""
    return np.zeros((ACTION_SIZE, OBSERVATION_SIZE))


def compute_torques(weights: Array, observations: Array) -> Array:
    """Return the torques for a batch of `observations`. `weights` is one matrix, or one for each observation."""
    return np.tanh(np.matvec(weights, observations))


def update_weights(
    weights: Array, rng: np.random.Generator, population_size: int, distance_power: float
) -> tuple[Array, Array]:
    """Take one step of the evolution strategy. Return the new weights and each candidate's mean return."""
    # Mirrored perturbations and shared targets reduce the variance of the gradient estimate.
    half_noise = rng.standard_normal((population_size // 2, *weights.shape))
    noise = np.concatenate([half_noise, -half_noise])
    targets = sample_targets(rng, TARGETS_PER_CANDIDATE)

    episode_weights = np.repeat(weights + NOISE_STD * noise, TARGETS_PER_CANDIDATE, axis=0)
    episode_targets = np.tile(targets, (len(noise), 1))
    distances = simulate_episodes(partial(compute_torques, episode_weights), episode_targets)
    returns = compute_returns(distances, distance_power).reshape(len(noise), -1).mean(axis=1)

    advantages = (returns - returns.mean()) / (returns.std() + 1e-8)
    gradient = np.tensordot(advantages, noise, axes=1) / len(noise)
    return weights + LEARNING_RATE * gradient, returns


def save_weights(checkpoint: Path, weights: Array) -> None:
    """Write `weights` to `checkpoint`, and create its directory if necessary."""
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    np.savez(checkpoint, weights=weights)


def load_weights(checkpoint: Path) -> Array:
    """Return the weights that `save_weights` wrote to `checkpoint`."""
    with np.load(checkpoint) as arrays:
        return arrays["weights"]
