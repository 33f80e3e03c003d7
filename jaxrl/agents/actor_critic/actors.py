"""Actors: how a head's output becomes actions in [-1, 1]."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.cpu import random
from jaxrl.distributions import Gaussian, TanhGaussian
from jaxrl.networks.heads import Head, PolicyHead
from jaxrl.settings import About

_MOST_LOG_STD, _LEAST_STD = 2.0, 1e-6


class Actor(Protocol):
    """How a head's output for R samples becomes actions in [-1, 1]."""

    @property
    def has_target(self) -> bool:
        """Whether targets use a target network of the actor. If not, its entropy is logged."""

    def distribution(self, output: Any, centre: Any = 0.0, radius: Any = 1.0) -> Any:
        """What exploring draws from, scaled to the bounds; its mode is the greedy action."""

    def improve(self, output: Any, key: Array) -> tuple[Array, Array]:
        """Differentiable actions for the actor's loss, and their log-densities, `[R]`."""

    def target(self, output: Any, key: Array) -> tuple[Array, Array]:
        """The same for the critic's target."""


@dataclass(frozen=True)
class SoftActor:
    """A Gaussian squashed by tanh (Haarnoja et al., 2018)."""

    least_log_std: Annotated[
        float, About("The lower bound on the log of the actions' standard deviation.", below=2)
    ] = -20.0
    squash_log_std: Annotated[bool, About("Bound the log deviation by a tanh, not a clip.")] = False
    has_target = False

    def distribution(self, output: Gaussian, centre: Any = 0.0, radius: Any = 1.0) -> TanhGaussian:
        low, high = self.least_log_std, _MOST_LOG_STD
        if self.squash_log_std:
            log_std = low + (high - low) * (1 + jnp.tanh(output.log_std)) / 2
        else:
            log_std = jnp.clip(output.log_std, low, high)
        return TanhGaussian(output.mean, log_std, centre, radius)

    def improve(self, output: Gaussian, key: Array) -> tuple[Array, Array]:
        action, log_prob = self.distribution(output).sample_and_log_prob(key)
        return action, log_prob.reshape(len(action), -1).sum(-1)

    def target(self, output: Gaussian, key: Array) -> tuple[Array, Array]:
        return self.improve(output, key)


@dataclass(frozen=True)
class TanhMeanActor:
    """A Gaussian that is not squashed, around the tanh of a mean (Kostrikov et al., 2022).

    It gives a finite density to an action at a bound, where logged ones often lie. It only
    imitates, so it draws no actions for a critic.
    """

    least_log_std: float = -5.0
    has_target = False

    def distribution(self, output: Gaussian, centre: Any = 0.0, radius: Any = 1.0) -> Gaussian:
        log_std = jnp.clip(output.log_std, self.least_log_std, _MOST_LOG_STD)
        return Gaussian(centre + radius * jnp.tanh(output.mean), log_std + jnp.log(radius))


@dataclass(frozen=True)
class GaussianActor:
    """A Gaussian that is not squashed, as MPO has it. Its draws are clipped for the critics."""

    initial_std: Annotated[
        float,
        About("The actions' first deviation, in half-widths of the bounds.", above=0, once=True),
    ] = 0.5
    has_target = True

    def distribution(self, output: Gaussian, centre: Any = 0.0, radius: Any = 1.0) -> Gaussian:
        std = self.initial_std * jax.nn.softplus(output.log_std) / math.log(2) + _LEAST_STD
        return Gaussian(centre + radius * output.mean, jnp.log(radius * std))

    def improve(self, output: Gaussian, key: Array) -> tuple[Array, Array]:
        policy = self.distribution(output)
        action = policy.sample(key)
        return action.clip(-1.0, 1.0), policy.log_prob(action).reshape(len(action), -1).sum(-1)

    def target(self, output: Gaussian, key: Array) -> tuple[Array, Array]:
        return self.improve(output, key)


class ActionHead(Head):
    """Actions before tanh, close to 0 at first: `[R, F] -> [R, *action_shape]`."""

    action_shape: tuple[int, ...]

    @nn.compact
    def __call__(self, features: Array) -> Array:
        flat = PolicyHead(math.prod(self.action_shape))(self._hidden_layers(features))
        return flat.reshape(len(features), *self.action_shape)


@dataclass(frozen=True)
class DeterministicActor:
    """The tanh of a head, with noise to explore and to smooth targets (Fujimoto et al., 2018).

    Noise is in half-widths of the action bounds.
    """

    exploration_noise: Annotated[
        float, About("The standard deviation of the noise on actions in training.", above=0)
    ] = 0.1
    target_noise: Annotated[
        float,
        About("The standard deviation of the noise on the next action in a target.", at_least=0),
    ] = 0.2
    target_noise_clip: Annotated[
        float, About("The bound on the noise on the next action in a target.", at_least=0)
    ] = 0.5
    has_target = True

    def distribution(self, output: Array, centre: Any = 0.0, radius: Any = 1.0) -> Gaussian:
        log_std = jnp.broadcast_to(jnp.log(radius * self.exploration_noise), output.shape)
        return Gaussian(centre + radius * jnp.tanh(output), log_std)

    def improve(self, output: Array, key: Array) -> tuple[Array, Array]:
        return jnp.tanh(output), jnp.zeros(len(output))

    def target(self, output: Array, key: Array) -> tuple[Array, Array]:
        action, log_prob = self.improve(output, key)
        noise = self.target_noise * jax.random.normal(random.fused(key), action.shape)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        return jnp.clip(action + noise, -1.0, 1.0), log_prob
