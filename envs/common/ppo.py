"""rsl_rl's PPO with GRAIL's update, and gradient accumulation over micro-batches to save memory."""

from __future__ import annotations

from pathlib import Path

import torch
from rsl_rl.algorithms import PPO
from rsl_rl.models import MLPModel
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict
from torch import Tensor

from envs.common.config import PpoConfig
from envs.common.task import Policy, ResidualTask
from ledger.errors import BadInput, Diagnostic

# The value of `--policy` that selects the frozen controller without a residual.
ZERO_POLICY = "zero"
_LOSS_NAMES = ("surrogate", "value", "entropy", "latent_l2", "kl")


def create_actor(observations: TensorDict, action_dim: int, config: PpoConfig) -> MLPModel:
    """Return an untrained Gaussian policy for the "policy" group of `observations`."""
    distribution_config = {
        "class_name": "GaussianDistribution",
        "init_std": config.init_noise_std,
        "std_range": (config.std_clamp_min, config.std_clamp_max),
    }
    return _create_mlp(observations, "policy", action_dim, config, distribution_config)


def load_actor(checkpoint_path: Path, observations: TensorDict, action_dim: int, config: PpoConfig) -> MLPModel:
    """Return the actor in `checkpoint_path`, in eval mode. Calling it returns the mean action.

    Unlike rsl_rl's loader, this executes no pickled code.
    Raise `BadInput` if the file is corrupted or does not match `config`.
    """
    actor = create_actor(observations, action_dim, config)
    try:
        checkpoint = torch.load(checkpoint_path, map_location="cpu", weights_only=True)
        actor.load_state_dict(checkpoint["actor_state_dict"])
    except Exception as error:  # The unpickler can raise almost any exception on a corrupted file.
        cause = f"{type(error).__name__}: {str(error)[:300]}"
        raise BadInput(Diagnostic(f"{checkpoint_path} is not a policy trained with this config", cause)) from error
    return actor.eval()


def load_policy(policy_name: str, task: ResidualTask, config: PpoConfig) -> Policy:
    """Return the deterministic policy for `task` that `policy_name` names: a checkpoint path or `ZERO_POLICY`.

    Raise `BadInput` if the checkpoint is corrupted or does not match `config`.
    """
    if policy_name == ZERO_POLICY:
        return task.create_zero_policy()
    actor: Policy = load_actor(Path(policy_name), task.get_observations(), task.num_actions, config)
    return actor


def _create_mlp(
    observations: TensorDict, group: str, output_dim: int, config: PpoConfig, distribution_config: object = None
) -> MLPModel:
    model = MLPModel(
        observations,
        {group: [group]},
        group,
        output_dim,
        config.hidden_dims,
        activation="swish",  # rsl_rl's name for SiLU
        obs_normalization=config.normalise_observations,
        distribution_cfg=distribution_config,
    )
    return model.to(observations[group].device)


class GrailPpo(PPO):  # type: ignore[misc]
    """PPO that differs from rsl_rl's in four ways.

    Mini-batches consist of whole rollouts and are reshuffled every epoch, the actor's mean has an L2 penalty, one
    gradient clip covers both networks, and the learning rate is bounded.
    """

    learning_rate: float

    def __init__(self, observations: TensorDict, action_dim: int, config: PpoConfig, micro_batch_size: int) -> None:
        """`micro_batch_size` is the number of environments per backward pass, and does not affect the result.

        Raise `BadInput` if it is less than 1, or if the environments do not divide into equal mini-batches.
        """
        num_envs = len(observations)
        if num_envs % config.num_mini_batches:
            message = f"num_envs = {num_envs} is not divisible by ppo.num_mini_batches = {config.num_mini_batches}"
            raise BadInput(Diagnostic(message))
        if micro_batch_size < 1:
            raise BadInput(Diagnostic(f"the micro-batch size must be at least 1, not {micro_batch_size}"))
        self.config = config
        self.micro_batch_size = micro_batch_size
        device = str(observations["policy"].device)
        super().__init__(
            create_actor(observations, action_dim, config),
            _create_mlp(observations, "critic", 1, config),
            RolloutStorage("rl", num_envs, config.num_steps_per_env, observations, [action_dim], device),
            gamma=config.gamma,
            lam=config.lam,
            learning_rate=config.actor_learning_rate,
            device=device,
        )

    def update(self) -> dict[str, float]:
        """Train on the stored rollout, clear it, and return the mean of each loss and of the gradient norm."""
        statistics = []
        for _ in range(self.config.num_learning_epochs):
            shuffled_envs = torch.randperm(self.storage.num_envs, device=self.device)
            for env_indices in shuffled_envs.chunk(self.config.num_mini_batches):
                statistics.append(self._update_mini_batch(env_indices))
        self.storage.clear()
        means = torch.stack(statistics).mean(0).tolist()
        return dict(zip((*_LOSS_NAMES, "gradient_norm"), means, strict=True))

    def _update_mini_batch(self, env_indices: Tensor) -> Tensor:
        """Take one optimiser step, and return the values of `_LOSS_NAMES` followed by the gradient norm."""
        config = self.config
        self.optimizer.zero_grad()
        partial_losses = []
        for micro_batch in torch.split(env_indices, self.micro_batch_size):
            partial_losses.append(self._accumulate_gradient(micro_batch, len(micro_batch) / len(env_indices)))
        losses = torch.stack(partial_losses).sum(0)
        self._adapt_learning_rate(losses[_LOSS_NAMES.index("kl")].item())
        parameters = [*self.actor.parameters(), *self.critic.parameters()]
        gradient_norm = torch.nn.utils.clip_grad_norm_(parameters, config.max_grad_norm)
        self.optimizer.step()
        with torch.no_grad():
            # Outside its bounds the standard deviation has no gradient, and could never return.
            self.actor.distribution.std_param.clamp_(config.std_clamp_min, config.std_clamp_max)
        return torch.cat([losses, gradient_norm[None]])

    def _accumulate_gradient(self, env_indices: Tensor, fraction: float) -> Tensor:
        """Backpropagate the loss of `env_indices`, and return the values of `_LOSS_NAMES`.

        Both are scaled by `fraction`, the micro-batch's size relative to the mini-batch.
        """
        config, storage = self.config, self.storage
        observations = storage.observations[:, env_indices]
        # Calling the actor would also sample. On a GPU each call advances the generator, and changes later shuffles.
        self.actor.distribution.update(self.actor.mlp(self.actor.get_latent(observations)))
        surrogate_loss = self._compute_surrogate_loss(env_indices)
        value_loss = self._compute_value_loss(env_indices, self.critic(observations))
        entropy = self.actor.output_entropy.mean()
        latent_l2 = self.actor.output_mean.square().mean()
        loss = surrogate_loss + config.value_loss_coef * value_loss - config.entropy_coef * entropy
        loss = loss + config.latent_l2_coef * latent_l2
        torch.autograd.backward(fraction * loss)
        with torch.no_grad():
            old_parameters = tuple(values[:, env_indices] for values in storage.distribution_params)
            kl = self.actor.get_kl_divergence(old_parameters, self.actor.output_distribution_params).mean()
            return fraction * torch.stack([surrogate_loss, value_loss, entropy, latent_l2, kl])

    def _compute_surrogate_loss(self, env_indices: Tensor) -> Tensor:
        clip = self.config.clip_param
        log_prob = self.actor.get_output_log_prob(self.storage.actions[:, env_indices])
        ratio = (log_prob - self.storage.actions_log_prob[:, env_indices, 0]).exp()
        advantage = self.storage.advantages[:, env_indices, 0]
        return -torch.minimum(advantage * ratio, advantage * ratio.clamp(1 - clip, 1 + clip)).mean()

    def _compute_value_loss(self, env_indices: Tensor, values: Tensor) -> Tensor:
        clip = self.config.clip_param
        old_values = self.storage.values[:, env_indices]
        returns = self.storage.returns[:, env_indices]
        clipped_values = old_values + (values - old_values).clamp(-clip, clip)
        return torch.maximum((values - returns).square(), (clipped_values - returns).square()).mean()

    def _adapt_learning_rate(self, kl: float) -> None:
        config = self.config
        if kl > 2 * config.desired_kl:
            self.learning_rate = max(config.adaptive_lr_min, self.learning_rate / 1.5)
        # Before the first step the KL divergence is only rounding error, which depends on the micro-batch size.
        elif 1e-8 < kl < config.desired_kl / 2:
            self.learning_rate = min(config.adaptive_lr_max, self.learning_rate * 1.5)
        for parameter_group in self.optimizer.param_groups:
            parameter_group["lr"] = self.learning_rate
