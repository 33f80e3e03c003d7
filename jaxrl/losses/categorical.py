"""Return distributions as probabilities on a fixed support (Bellemare, Dabney and Munos, 2017)."""

import math

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.losses._arrays import constant_if, same_shape


def categorical_projection(support: ArrayLike, atoms: ArrayLike, probs: ArrayLike) -> Array:
    """Move a distribution onto `support`, sharing each atom's mass between its two neighbours.

    An atom that lies on the support keeps all its mass there; one beyond it goes to the end.

    Args:
        support: Increasing values, not always evenly spaced, `[K]` or `[..., K]`.
        atoms: Where the mass lies, such as `reward + discount * support`, `[..., J]`.
        probs: The mass of each atom, `[..., J]`.

    Returns:
        The mass on each value of the support, `[..., K]`.

    Example:
        >>> support = jnp.array([0.0, 1, 2])
        >>> categorical_projection(support, jnp.array([0.25]), jnp.ones(1)).tolist()
        [0.75, 0.25, 0.0]
    """
    atoms, probs = same_shape(atoms, probs)
    support = jnp.asarray(support)
    if support.ndim != 1:
        chex.assert_shape(support, (*atoms.shape[:-1], None))
    # From here on the axes are [..., J, K].
    support = support[..., None, :][(None,) * (atoms.ndim - support.ndim)]
    slopes, unused = 1 / jnp.diff(support), jnp.ones_like(support[..., :1])
    above, below = jnp.concatenate([slopes, unused], -1), jnp.concatenate([unused, slopes], -1)
    offsets = jnp.clip(atoms, support[..., 0], support[..., -1])[..., None] - support
    shares = 1 - offsets * jnp.where(offsets < 0, -below, above)
    shares = jnp.where(shares < 0, 0, shares)
    return (shares * probs[..., None]).sum(-2)


def categorical_cross_entropy(
    logits: ArrayLike, target_probs: ArrayLike, *, stop_gradient: bool = True
) -> Array:
    """`-sum(target_probs * log_softmax(logits))`: `[..., K], [..., K] -> [...]`.

    It exceeds the KL divergence by the entropy of the targets. They are constants, unless
    `stop_gradient` is off.

    Args:
        logits: The prediction.
        target_probs: The distribution to learn.
        stop_gradient: Whether the targets are constants. Turn it off for a meta-gradient.

    Example:
        >>> print(f"{categorical_cross_entropy(jnp.zeros(2), jnp.array([1.0, 0])):.3f}")
        0.693
    """
    logits, target_probs = same_shape(logits, constant_if(stop_gradient, target_probs))
    return -(target_probs * jnp.where(target_probs == 0, 0, jax.nn.log_softmax(logits))).sum(-1)


def hl_gauss(
    logits: ArrayLike,
    targets: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    sigma: ArrayLike = 0.75,
    *,
    stop_gradient: bool = True,
) -> Array:
    """Regression as classification, against a Gaussian about the target (Farebrother et al., 2024).

    `[low, high]` is cut into K equal bins. The loss is the cross-entropy with the Gaussian's share
    of each. The value that the logits stand for is the softmax mean of the bins' centres. It is
    biased within about three deviations of an end, so leave room there.

    Args:
        logits: `[..., K]`.
        targets: `[...]`. One beyond the range counts as lying at its end.
        low: Where the first bin starts.
        high: Where the last one ends.
        sigma: The Gaussian's deviation, in widths of a bin.
        stop_gradient: Whether the targets are constants. Turn it off for a meta-gradient.

    Returns:
        The loss of each sample, `[...]`.

    Example:
        >>> print(f"{hl_gauss(jnp.zeros(4), 0.3, -1.0, 1.0):.3f}")  # Uniform logits cost log 4.
        1.386
    """
    logits, targets = jnp.asarray(logits), jnp.asarray(constant_if(stop_gradient, targets))
    chex.assert_shape(targets, logits.shape[:-1])
    bins = logits.shape[-1]
    places = jnp.clip((targets - low) / jnp.subtract(high, low), 0, 1)[..., None] * bins
    edges = jax.lax.broadcast_to_rank(jnp.arange(bins + 1), logits.ndim)
    shares = jnp.diff(jax.lax.erf((edges - places) / (math.sqrt(2) * sigma))).clip(0)
    probs = shares / shares.sum(-1, keepdims=True)
    return categorical_cross_entropy(logits, probs, stop_gradient=stop_gradient)


def two_hot(values: ArrayLike, bins: ArrayLike) -> Array:
    """Share each value between the two bins around it, so that their weighted mean is the value.

    Args:
        values: `[...]`. One beyond the bins counts as lying at their end.
        bins: Increasing values, not always evenly spaced, `[K]`.

    Returns:
        Probabilities, `[..., K]`, for `categorical_cross_entropy`. To decode, take `probs @ bins`.

    Example:
        >>> two_hot(0.25, jnp.array([-1.0, 0, 1])).tolist()
        [0.0, 0.75, 0.25]
    """
    atoms = jnp.asarray(values, jnp.result_type(values, float))[..., None]
    return categorical_projection(bins, atoms, jnp.ones_like(atoms))
