"""Statistics over the entries that count. Whatever the other entries hold is never read."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.losses._arrays import same_shape

_SMALLEST_STD = 1e-8


def masked_mean(values: ArrayLike, mask: ArrayLike) -> Array:
    """The mean of `values` where `mask` is true, or 0 if it is true nowhere.

    Args:
        values: `[...]`. A NaN in a masked entry does not reach the result.
        mask: Booleans of the same shape.

    Returns:
        A scalar.

    Example:
        >>> float(masked_mean(jnp.array([1.0, 3, 99]), jnp.array([True, True, False])))
        2.0
    """
    values, mask = same_shape(values, mask)
    return jnp.where(mask, values, 0).sum() / jnp.maximum(jnp.count_nonzero(mask), 1)


def standardize(values: ArrayLike, mask: ArrayLike) -> Array:
    """`(values - mean) / std` over the unmasked entries, `[...]`, and 0 at the masked ones.

    The deviation is the population's. One sample, or many equal ones, give 0.

    Args:
        values: Advantages, for example, `[...]`.
        mask: True for the entries that count, `[...]`.

    Example:
        >>> standardize(jnp.array([1.0, 3, 99]), jnp.array([True, True, False])).round().tolist()
        [-1.0, 1.0, 0.0]
    """
    deviations = _deviations(values, mask)
    return deviations * jax.lax.rsqrt(masked_mean(deviations**2, mask) + _SMALLEST_STD**2)


def explained_variance(predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike) -> Array:
    """`1 - Var(targets - predictions) / Var(targets)` over the unmasked entries, a scalar.

    It is 1 for a perfect critic and 0 for a constant one. Where the ratio is undefined, as with
    constant targets, it is 0, so that this diagnostic never marks a run as diverged.

    Args:
        predictions: A critic's values, `[...]`.
        targets: `[...]`.
        mask: True for the entries that count, `[...]`.

    Example:
        >>> float(explained_variance(jnp.array([0.0, 1]), jnp.array([0.0, 2]), jnp.ones(2, bool)))
        0.75
    """
    predictions, targets = jax.lax.stop_gradient(same_shape(predictions, targets))
    unexplained = masked_mean(_deviations(targets - predictions, mask) ** 2, mask)
    ratio = unexplained / masked_mean(_deviations(targets, mask) ** 2, mask)
    return jnp.where(jnp.isfinite(ratio), 1 - ratio, 0)


def _deviations(values: ArrayLike, mask: ArrayLike) -> Array:
    # The second pass removes the mean's rounding error, which a small variance would magnify.
    rough = values - masked_mean(values, mask)
    return jnp.where(mask, rough - masked_mean(rough, mask), 0)
