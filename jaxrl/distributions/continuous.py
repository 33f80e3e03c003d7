"""Distributions over continuous actions of any shape. Every method works element by element."""

from __future__ import annotations

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu import random

_LOG_STD_LIMIT = math.log(1e6)
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


@register_dataclass
@dataclass(frozen=True)
class Gaussian:
    """Independent normal distributions.

    Attributes:
        mean: `[...]`.
        log_std: Of the same shape, or one that broadcasts to it, as a free vector does. Every
            method clips it to `+-log(1e6)`; there is no other floor under the variance.
    """

    mean: Array
    log_std: Array

    @property
    def std(self) -> Array:
        """The standard deviation, after clipping."""
        return jnp.exp(self._parameters()[1])

    def sample(self, key: Array, temperature: Array | float = 1.0) -> Array:
        """`mean + std * temperature * noise`, differentiable and not clipped to any bounds."""
        mean, log_std = self._parameters()
        noise = jax.random.normal(random.fused(key), mean.shape, mean.dtype)
        return mean + jnp.exp(log_std) * temperature * noise

    def mode(self) -> Array:
        """The mean."""
        return self._parameters()[0]

    def log_prob(self, action: Array) -> Array:
        """`-z^2 / 2 - log std - log(2 pi) / 2`, with `z = (action - mean) / std`."""
        mean, log_std = self._parameters()
        return -0.5 * ((action - mean) * jnp.exp(-log_std)) ** 2 - log_std - _HALF_LOG_TWO_PI

    def entropy(self) -> Array:
        """`log std + log(2 pi e) / 2`."""
        return self._parameters()[1] + _HALF_LOG_TWO_PI + 0.5

    def kl(self, other: Gaussian) -> Array:
        """KL(self || other); exactly 0 between equal distributions, however narrow."""
        (mean, log_std), (other_mean, other_log_std) = self._parameters(), other._parameters()
        log_variance_ratio = 2 * (log_std - other_log_std)
        distance = (mean - other_mean) * jnp.exp(-other_log_std)
        return 0.5 * (jnp.expm1(log_variance_ratio) - log_variance_ratio + distance**2)

    def state_value(self) -> Array:
        """The soft value `V = -log std - log(2 pi) / 2`, the log of the integral of `exp Q`.

        It depends on the deviation alone, so it is no substitute for a critic.
        """
        return -self._parameters()[1] - _HALF_LOG_TWO_PI

    def action_value(self, action: Array) -> Array:
        """The soft value `Q = V + log_prob(action)`."""
        return self.state_value() + self.log_prob(action)

    def _parameters(self) -> tuple[Array, Array]:
        log_std = jnp.clip(jnp.asarray(self.log_std), -_LOG_STD_LIMIT, _LOG_STD_LIMIT)
        mean, log_std = jnp.broadcast_arrays(jnp.asarray(self.mean), log_std)
        return mean.astype(jnp.result_type(mean, log_std)), log_std


@register_dataclass
@dataclass(frozen=True)
class TanhGaussian:
    """`center + radius * tanh(x)` for a Gaussian x (Haarnoja et al., 2018).

    Densities are those of the scaled action, so they include `-log radius`.

    Attributes:
        mean: Of x, `[...]`.
        log_std: Of x, as in `Gaussian`.
        center: The middle of the bounds; it broadcasts to `mean`.
        radius: Half their width; it broadcasts to `mean`.
    """

    mean: Array
    log_std: Array
    center: Array | float = 0.0
    radius: Array | float = 1.0

    def sample(self, key: Array) -> Array:
        """A differentiable action within the bounds."""
        return self._squash(self._gaussian().sample(key))

    def sample_and_log_prob(self, key: Array) -> tuple[Array, Array]:
        """`sample(key)` and its log-density, which stays exact where tanh rounds to 1."""
        gaussian = self._gaussian()
        mean = gaussian.mode()
        noise = jax.random.normal(random.fused(key), mean.shape, mean.dtype)
        pre_tanh = mean + gaussian.std * noise
        # From the noise itself: `pre_tanh - mean` loses it when the deviation is tiny.
        log_prob = gaussian.log_prob(mean) - 0.5 * noise**2 - self._log_slope(pre_tanh)
        return self._squash(pre_tanh), log_prob

    def mode(self) -> Array:
        """The squashed mean, which is the median action and the one used for evaluation."""
        return self._squash(self._gaussian().mode())

    def log_prob(self, action: Array) -> Array:
        """The log-density of an action. One on or past a bound counts as just inside it.

        Squashing loses precision near the bounds: to learn, use `sample_and_log_prob`.
        """
        action, center, radius = self._with_bounds(action)
        unit = (action - center) / radius
        inside = 1 - jnp.finfo(unit.dtype).eps
        return self.pre_tanh_log_prob(jnp.arctanh(jnp.clip(unit, -inside, inside)))

    def pre_tanh_log_prob(self, pre_tanh: Array) -> Array:
        """The log-density of the action that `pre_tanh` is squashed to."""
        return self._gaussian().log_prob(pre_tanh) - self._log_slope(pre_tanh)

    def entropy(self) -> Array:
        """In nats. It has no closed form, so this is a sum over 97 values of the noise."""
        gaussian, noise = self._gaussian(), jnp.linspace(-6.0, 6.0, 97)
        slopes = jax.vmap(lambda z: self._log_slope(gaussian.mode() + gaussian.std * z))(noise)
        weights = jax.nn.softmax(-0.5 * noise**2)
        return gaussian.entropy() + jnp.tensordot(weights, slopes, 1, precision="highest")

    def _gaussian(self) -> Gaussian:
        return Gaussian(self.mean, self.log_std)

    def _squash(self, pre_tanh: Array) -> Array:
        pre_tanh, center, radius = self._with_bounds(pre_tanh)
        return center + radius * jnp.tanh(pre_tanh)

    def _log_slope(self, pre_tanh: Array) -> Array:
        """`log(radius * (1 - tanh(x)^2))`, in a form that never takes the log of 0."""
        pre_tanh, _, radius = self._with_bounds(pre_tanh)
        return jnp.log(4 * radius) - 2 * jnp.logaddexp(pre_tanh, -pre_tanh)

    def _with_bounds(self, array: Array) -> list[Array]:
        """`array`, the centre and the radius, at the same rank."""
        arrays = [jnp.asarray(each) for each in (array, self.center, self.radius)]
        rank = max(each.ndim for each in arrays)
        return [jax.lax.broadcast_to_rank(each, rank) for each in arrays]
