"""Distributions over continuous actions of any shape. Every method works element by element."""

from __future__ import annotations

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betaln, digamma
from jax.tree_util import register_dataclass

from jaxrl.cpu import random
from jaxrl.errors import UsageError

_LOG_STD_LIMIT = math.log(1e6)
_EDGE = 1e-6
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

    def sample(
        self, key: Array, temperature: Array | float = 1.0, sample_shape: tuple[int, ...] = ()
    ) -> Array:
        """`mean + std * temperature * noise`, differentiable and not clipped to any bounds."""
        if isinstance(temperature, tuple):
            raise UsageError("a Gaussian takes a temperature after the key; write sample_shape=")
        noise = self._noise(key, sample_shape)
        mean, log_std, noise = _same_rank(*self._parameters(), noise)
        return mean + jnp.exp(log_std) * temperature * noise

    def mode(self) -> Array:
        """The mean."""
        return self._parameters()[0]

    def log_prob(self, action: Array) -> Array:
        """`-z^2 / 2 - log std - log(2 pi) / 2`, with `z = (action - mean) / std`."""
        mean, log_std, action = _same_rank(*self._parameters(), action)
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

    def _noise(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        mean = self.mode()
        return jax.random.normal(random.fused(key), (*sample_shape, *mean.shape), mean.dtype)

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

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """A differentiable action within the bounds."""
        return self._squash(self._gaussian().sample(key, sample_shape=sample_shape))

    def sample_and_log_prob(
        self, key: Array, sample_shape: tuple[int, ...] = ()
    ) -> tuple[Array, Array]:
        """`sample(key)` and its log-density, which stays exact where tanh rounds to 1."""
        gaussian = self._gaussian()
        noise = gaussian._noise(key, sample_shape)
        mean, std, noise = _same_rank(gaussian.mode(), gaussian.std, noise)
        pre_tanh = mean + std * noise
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
        return _same_rank(array, self.center, self.radius)


@register_dataclass
@dataclass(frozen=True)
class Beta:
    """`low + (high - low) * x` for a Beta-distributed x, which is bounded (Chou et al., 2017).

    Densities are those of the scaled action. All four arrays broadcast.

    Attributes:
        alpha: The concentration that pulls towards `high`, `[...]`. A policy usually makes it
            `1 + softplus(output)`, so that the density has one peak.
        beta: The one that pulls towards `low`.
    """

    alpha: Array
    beta: Array
    low: Array | float = 0.0
    high: Array | float = 1.0

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """A differentiable action, just inside the bounds."""
        alpha, beta, low, width = self._parameters()
        unit = jax.random.beta(key, alpha, beta, (*sample_shape, *alpha.shape))
        low, width, unit = _same_rank(low, width, unit)
        return low + width * unit.clip(_EDGE, 1 - _EDGE)

    def mode(self) -> Array:
        """The mean, which is the greedy action, since a flat density has no peak."""
        alpha, beta, low, width = self._parameters()
        return low + width * alpha / (alpha + beta)

    def log_prob(self, action: Array) -> Array:
        """The log-density of an action. One on or past a bound counts as just inside it."""
        alpha, beta, low, width, action = _same_rank(*self._parameters(), action)
        unit = jnp.clip((action - low) / width, _EDGE, 1 - _EDGE)
        shape = (alpha - 1) * jnp.log(unit) + (beta - 1) * jnp.log1p(-unit)
        return shape - betaln(alpha, beta) - jnp.log(width)

    def entropy(self) -> Array:
        """In nats."""
        alpha, beta, _, width = self._parameters()
        return self._surprise(alpha, beta) + jnp.log(width)

    def kl(self, other: Beta) -> Array:
        """KL(self || other), for two distributions with the same bounds."""
        return self._surprise(*other._parameters()[:2]) - self._surprise(*self._parameters()[:2])

    def _surprise(self, alpha: Array, beta: Array) -> Array:
        """The cross-entropy on [0, 1] to the distribution with these concentrations."""
        ours = self._parameters()[:2]
        log_x, log_rest = (digamma(one) - digamma(ours[0] + ours[1]) for one in ours)
        return betaln(alpha, beta) - (alpha - 1) * log_x - (beta - 1) * log_rest

    def _parameters(self) -> list[Array]:
        arrays = _same_rank(self.alpha, self.beta, self.low, self.high)
        alpha, beta, low, high = (1.0 * one for one in jnp.broadcast_arrays(*arrays))
        return [alpha, beta, low, high - low]


def _same_rank(*values: Array | float) -> list[Array]:
    """The arguments with leading axes of 1, so that they broadcast where JAX is told not to."""
    arrays = [jnp.asarray(each) for each in values]
    rank = max(each.ndim for each in arrays)
    return [jax.lax.broadcast_to_rank(each, rank) for each in arrays]
