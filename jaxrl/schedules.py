"""Settings that change over a run."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

__all__ = ["linear"]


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
