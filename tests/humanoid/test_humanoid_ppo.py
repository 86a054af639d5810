"""GRAIL's PPO update on synthetic rollouts."""

import copy

import pytest
import torch
from humanoid_data import build_pick_place_config, compute_max_error
from rsl_rl.algorithms import PPO
from tensordict import TensorDict
from torch.nn.utils import parameters_to_vector

from envs.common.ppo import GrailPpo, load_actor
from envs.humanoid.config import parse_config
from ledger import BadInput


@pytest.fixture(autouse=True)
def double_precision():
    """In float64, a difference between two updates is a bug and not rounding error."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def create_ppo_with_rollout(num_envs, micro_batch_size, **overrides):
    def sample_observations():
        return TensorDict({"policy": torch.randn(num_envs, 12), "critic": torch.randn(num_envs, 14)}, [num_envs])

    torch.manual_seed(0)
    config = parse_config(build_pick_place_config(ppo={"hidden_dims": [8, 8]} | overrides)).ppo
    ppo = GrailPpo(sample_observations(), 48, config, micro_batch_size)
    with torch.no_grad():
        for _ in range(config.num_steps_per_env):
            actions = ppo.act(sample_observations())
            observations = sample_observations()
            reward = actions[:, 0] + torch.randn(num_envs)
            ppo.process_env_step(observations, reward, torch.rand(num_envs) < 0.1, {})
        ppo.compute_returns(sample_observations())
    return ppo


def get_weights(ppo):
    return parameters_to_vector([*ppo.actor.parameters(), *ppo.critic.parameters()]).detach()


def run_full_size_update(micro_batch_size):
    """Return the losses, the change of the weights and the final learning rate."""
    ppo = create_ppo_with_rollout(4096, micro_batch_size, num_steps_per_env=2)
    initial_weights = get_weights(ppo)
    losses = ppo.update()
    assert {state["step"].item() for state in ppo.optimizer.state.values()} == {5 * 4}
    return losses, get_weights(ppo) - initial_weights, ppo.learning_rate


@pytest.mark.parametrize("micro_batch_size", [128, 300])
def test_micro_batches_give_same_update_as_whole_mini_batch(micro_batch_size):
    losses, weight_change, learning_rate = run_full_size_update(micro_batch_size)
    expected_losses, expected_change, expected_rate = run_full_size_update(1024)
    assert expected_change.abs().max() > 1e-4
    assert compute_max_error(weight_change, expected_change) < 1e-12
    assert losses == pytest.approx(expected_losses, rel=1e-9)
    assert learning_rate == expected_rate != 2e-5


def test_update_uses_random_generator_only_for_shuffles():
    """A GPU's generator advances per call, so sampling in each micro-batch would make their size affect the result."""
    ppo = create_ppo_with_rollout(16, 2)
    torch.manual_seed(1)
    ppo.update()
    state_after_update = torch.get_rng_state()
    torch.manual_seed(1)
    for _ in range(ppo.config.num_learning_epochs):
        torch.randperm(16)
    assert torch.equal(torch.get_rng_state(), state_after_update)


def test_update_matches_rsl_rl_when_grail_changes_are_disabled():
    fixed_rate = dict.fromkeys(("actor_learning_rate", "adaptive_lr_min", "adaptive_lr_max"), 3e-3)
    ppo = create_ppo_with_rollout(32, 4, num_mini_batches=1, latent_l2_coef=0, max_grad_norm=1e9, **fixed_rate)
    actor, critic, storage = copy.deepcopy((ppo.actor, ppo.critic, ppo.storage))
    upstream = PPO(actor, critic, storage, num_mini_batches=1, learning_rate=3e-3, max_grad_norm=1e9, schedule="fixed")
    assert ppo.update()["kl"] > 0.1, "the policy must change enough for clipping to matter"
    upstream.update()
    assert compute_max_error(get_weights(ppo), get_weights(upstream)) < 1e-10


def test_latent_penalty_shrinks_action_mean():
    unpenalised = create_ppo_with_rollout(16, 4, latent_l2_coef=0).update()
    penalised = create_ppo_with_rollout(16, 4, latent_l2_coef=1000).update()
    assert penalised["latent_l2"] < unpenalised["latent_l2"]


@pytest.mark.parametrize(("desired_kl", "expected_rate"), [(1e3, 2e-4), (1e-9, 1e-5)])
def test_learning_rate_and_action_std_stay_within_bounds(desired_kl, expected_rate):
    ppo = create_ppo_with_rollout(16, 4, desired_kl=desired_kl, init_noise_std=0.5, entropy_coef=100)
    ppo.update()
    assert ppo.optimizer.param_groups[0]["lr"] == expected_rate
    assert ppo.actor.distribution.std_param.max() == 0.5


@pytest.mark.parametrize(
    ("num_envs", "micro_batch_size", "message"),
    [(6, 1, "num_envs = 6 is not divisible by ppo.num_mini_batches = 4"), (4, 0, "must be at least 1, not 0")],
)
def test_ppo_rejects_invalid_batch_sizes(num_envs, micro_batch_size, message):
    with pytest.raises(BadInput, match=message):
        create_ppo_with_rollout(num_envs, micro_batch_size)


def test_loader_rejects_actor_of_other_shape(tmp_path):
    ppo = create_ppo_with_rollout(4, 1)
    torch.save(ppo.save(), tmp_path / "model.pt")
    with pytest.raises(BadInput, match="size mismatch"):
        load_actor(tmp_path / "model.pt", ppo.storage.observations[0], 65, ppo.config)
