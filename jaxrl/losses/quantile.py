"""Return distributions as quantiles: the losses and embedding of QR-DQN, IQN and FQF."""

import numbers

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.cpu.cosine import cosine_of_turns
from jaxrl.cpu.quantile_sums import quantile_sums
from jaxrl.errors import UsageError
from jaxrl.losses._arrays import constant_if, same_shape
from jaxrl.losses.value import huber

_ALMOST_ZERO = 2.0**-50  # Stands for kappa 0, so that one formula serves a traced kappa.


def quantile_huber(
    quantiles: ArrayLike,
    taus: ArrayLike,
    targets: ArrayLike,
    kappa: ArrayLike = 1.0,
    *,
    stop_gradient: bool = True,
) -> Array:
    """The quantile Huber loss (Dabney et al., 2018), summed over N and averaged over M.

    With `u = target - quantile`, a pair costs `|tau - (u < 0)| * huber(u, kappa) / kappa`.
    Only kappa 0, the plain quantile loss, has the true quantiles as its minimiser: a larger one
    pulls the tails inwards.

    Args:
        quantiles: The estimates, `[..., N]`.
        taus: The fraction, from 0 to 1, that each one estimates, `[..., N]` or `[N]`.
        targets: Equally likely samples of the return, `[..., M]`.
        kappa: Where the loss turns from quadratic to linear; a scalar, 0 or more.
        stop_gradient: Whether the targets are constants. Turn it off for a meta-gradient.

    Returns:
        The loss of each sample, `[...]`.

    Example:
        >>> quantiles, taus = jnp.array([0.0, 1]), jnp.array([0.25, 0.75])
        >>> print(f"{quantile_huber(quantiles, taus, jnp.array([0.5, 2, 4]), 1.0):.4f}")
        1.1875
    """
    if isinstance(kappa, numbers.Real) and not float(kappa) >= 0:
        raise UsageError(f"kappa must be at least 0, not {kappa}")
    quantiles, taus, targets, kappa = map(jnp.asarray, (quantiles, taus, targets, kappa))
    chex.assert_shape(taus, quantiles.shape[-1:] if taus.ndim == 1 else quantiles.shape)
    chex.assert_shape(targets, (*quantiles.shape[:-1], None))
    chex.assert_rank(kappa, 0)
    dtype = jnp.result_type(quantiles, taus, targets, jnp.float32)
    arguments = (quantiles, jnp.broadcast_to(taus, quantiles.shape), targets, kappa)
    quantiles, taus, targets, kappa = (array.astype(dtype) for array in arguments)
    return _loss(quantiles, taus, constant_if(stop_gradient, targets), kappa)


def _sum_over_targets(quantiles: Array, taus: Array, targets: Array, kappa: Array) -> Array:
    errors = targets[..., None, :] - quantiles[..., None]
    return (jnp.where(errors < 0, 1 - taus[..., None], taus[..., None]) * huber(errors, kappa)).sum(
        -1
    )


@jax.jit
def _loss(quantiles: Array, taus: Array, targets: Array, kappa: Array) -> Array:
    kappa = jnp.where(kappa < _ALMOST_ZERO, _ALMOST_ZERO, kappa)
    sums = quantile_sums(_sum_over_targets, quantiles, taus, targets, kappa)
    return sums.sum(-1) / (kappa * targets.shape[-1])


def cosine_embedding(taus: ArrayLike, size: int) -> Array:
    """IQN's features of a fraction, `cos(pi * i * tau)` for i from 0: `[...] -> [..., size]`.

    Args:
        taus: Fractions from 0 to 1.
        size: The number of cosines; 64 in Dabney et al. (2018).

    Example:
        >>> cosine_embedding(jnp.array(1.0), 3).round().tolist()
        [1.0, -1.0, 1.0]
    """
    taus = jnp.asarray(taus)
    dtype = jnp.result_type(taus, jnp.float32)
    turns = jax.lax.expand_dims(jnp.arange(size, dtype=dtype) / 2, range(taus.ndim))
    turns = taus[..., None].astype(dtype) * turns
    return cosine_of_turns(turns)


def fraction_loss(
    inner_taus: ArrayLike, quantiles_at_inner_taus: ArrayLike, quantiles_at_midpoints: ArrayLike
) -> Array:
    """FQF's loss for its proposed fractions (Yang et al., 2019), `[...]`.

    Its gradient is that of the 1-Wasserstein distance between a quantile function F and its
    staircase, `2 F(tau_i) - F(midpoint_i) - F(midpoint_{i-1})`. Its value means nothing.

    Args:
        inner_taus: The increasing fractions strictly between 0 and 1, `[..., N - 1]`.
        quantiles_at_inner_taus: F at each, `[..., N - 1]`; treated as constants.
        quantiles_at_midpoints: F midway along each interval, `[..., N]`; treated as constants.

    Example:
        >>> float(fraction_loss(jnp.array([0.5]), jnp.array([3.0]), jnp.array([0.0, 4])))
        1.0
    """
    midpoints = jnp.asarray(quantiles_at_midpoints)
    taus, inner, below, above = same_shape(
        inner_taus, quantiles_at_inner_taus, midpoints[..., :-1], midpoints[..., 1:]
    )
    return (taus * jax.lax.stop_gradient(2 * inner - below - above)).sum(-1)
