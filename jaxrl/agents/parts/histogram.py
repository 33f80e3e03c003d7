"""A value as logits over bins, learned by HL-Gauss (Farebrother et al., 2024)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses


@dataclass(frozen=True)
class Histogram:
    """Equal bins from `low` to `high`. `sigma` is as in `losses.hl_gauss`."""

    low: float
    high: float
    sigma: float = 0.75

    def mean(self, logits: Array) -> Array:
        """The value that logits stand for: `[..., K] -> [...]`."""
        bins = logits.shape[-1]
        centres = self.low + (self.high - self.low) * (jnp.arange(bins) + 0.5) / bins
        return jax.nn.softmax(logits) @ centres

    def loss(self, logits: Array, targets: Array) -> Array:
        """`[R, K], [R] -> [R]`."""
        ends = self.low, self.high
        return losses.hl_gauss(logits, targets, *ends, self.sigma, stop_gradient=False)
