"""A value as logits over bins, learned by HL-Gauss (Farebrother et al., 2024)."""

from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.errors import UsageError
from jaxrl.settings import About

Lowest = Annotated[float, About("The lowest return that can be represented.")]
Highest = Annotated[float, About("The highest return that can be represented.")]
BEYOND_SUPPORT = "beyond_support"


def is_beyond(support: tuple[float, float], values: Array) -> Array:
    """1 for each value that the support would cut by more than rounding, and else 0."""
    low, high = support
    return 1.0 * (jnp.abs(2 * values - low - high) > 1.0001 * (high - low))


def check_support(low: float, high: float) -> None:
    """Refuse ends that are out of order. Traced ones pass unchecked."""
    if not any(isinstance(end, jax.core.Tracer) for end in (low, high)) and low >= high:
        raise UsageError(f"support_min ({low}) must be below support_max ({high})")


@dataclass(frozen=True)
class Histogram:
    """Equal bins from `low` to `high`. `sigma` is as in `losses.hl_gauss`."""

    low: Lowest = -100.0
    high: Highest = 100.0
    sigma: Annotated[float, About("The deviation of a target, in widths of a bin.", above=0)] = 0.75

    def __post_init__(self) -> None:
        check_support(self.low, self.high)

    @property
    def support(self) -> tuple[float, float]:
        """Its two ends."""
        return self.low, self.high

    def mean(self, logits: Array) -> Array:
        """The value that logits stand for: `[..., K] -> [...]`."""
        bins = logits.shape[-1]
        centres = self.low + (self.high - self.low) * (jnp.arange(bins) + 0.5) / bins
        return jax.nn.softmax(logits) @ centres

    def loss(self, logits: Array, targets: Array, before: Array | None = None) -> Array:
        """`[R, K], [R] -> [R]`. It is never clipped, so it ignores the values `before`."""
        ends = self.low, self.high
        return losses.hl_gauss(logits, targets, *ends, self.sigma, stop_gradient=False)
