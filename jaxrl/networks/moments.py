"""Running mean and variance."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

_MOST_DEVIATIONS = 10.0
_EPSILON = 1e-8


@register_dataclass
@dataclass(frozen=True)
class Moments:
    """The mean and variance of all samples so far. Before any, normalising changes nothing."""

    count: Array
    mean: Array
    variance: Array

    @staticmethod
    def empty(shape: tuple[int, ...] = ()) -> "Moments":
        """The moments of no samples of `shape`."""
        return Moments(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def update(self, samples: Array, mask: Array) -> "Moments":
        """Add the samples, `[..., *shape]`, where `mask`, `[...]`, is true.

        Merges centred sums (Chan et al., 1979), so a large mean costs no precision.
        """
        axes = tuple(range(mask.ndim))
        kept = jnp.expand_dims(mask, range(mask.ndim, samples.ndim))
        added = mask.sum()

        def average(values: Array) -> Array:
            return jnp.where(kept, values, 0.0).sum(axes) / jnp.maximum(added, 1)

        mean = average(samples)
        variance = average(jnp.square(samples - jnp.expand_dims(mean, axes)))
        share = added / jnp.maximum(self.count + added, 1)
        shift = mean - self.mean
        return Moments(
            count=self.count + added,
            mean=self.mean + share * shift,
            variance=(1 - share) * (self.variance + share * shift**2) + share * variance,
        )

    def or_else(self, other: "Moments") -> "Moments":
        """These, or the `other` ones if these have no samples."""
        return jax.tree.map(lambda a, b: jnp.where(self.count > 0, a, b), self, other)  # type: ignore[no-any-return]

    def normalize(self, samples: Array) -> Array:
        """`(x - mean) / std`, clipped to 10 standard deviations."""
        axes = range(samples.ndim - self.mean.ndim)
        mean, variance = jnp.expand_dims(self.mean, axes), jnp.expand_dims(self.variance, axes)
        normalized = (samples - mean) / jnp.sqrt(variance + _EPSILON)
        return jnp.clip(normalized, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
