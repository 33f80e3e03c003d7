"""Settings that change over a run."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

__all__ = ["cosine", "exponential", "linear"]


def linear(fraction: ArrayLike, start: ArrayLike, end: ArrayLike, over: ArrayLike = 1.0) -> Array:
    """Go from `start` to `end` in a straight line, then stay there.

    Args:
        fraction: The share of the run that has passed, `Step.fraction`.
        start: The value at fraction 0.
        end: The value from fraction `over` on.
        over: The share of the run that the change takes; 0 gives `end` at once.

    Example:
        >>> float(linear(jnp.float32(0.25), 1.0, 0.0, 0.5))
        0.5
    """
    progress = jnp.divide(fraction, jnp.maximum(over, 1e-30))
    return jnp.where(jnp.less(fraction, over), (1 - progress) * start + progress * end, end)


def cosine(fraction: ArrayLike, start: ArrayLike, end: ArrayLike, over: ArrayLike = 1.0) -> Array:
    """As `linear`, along half a cosine.

    Example:
        >>> print(f"{cosine(0.25, 1.0, 0.0):.3f}")
        0.854
    """
    return linear((1 - jnp.cos(jnp.pi * linear(fraction, 0.0, 1.0, over))) / 2, start, end)


def exponential(
    fraction: ArrayLike, start: ArrayLike, end: ArrayLike, over: ArrayLike = 1.0
) -> Array:
    """As `linear`, by a constant factor. The two ends must have the same sign.

    Example:
        >>> print(f"{exponential(0.5, 100.0, 1.0):.1f}")
        10.0
    """
    return jnp.divide(end, start) ** linear(fraction, 0.0, 1.0, over) * start
