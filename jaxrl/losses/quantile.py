"""Return distributions as quantiles: the losses and embedding of QR-DQN, IQN and FQF."""

import functools
import numbers
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from jaxrl.errors import UsageError
from jaxrl.losses._arrays import same_shape

_ALMOST_ZERO = 2.0**-50  # Stands for kappa 0, so that one formula serves a traced kappa.
_TARGETS_PER_STEP = 16
_WORTH_THREADS = 20_000  # Quantiles in a batch.
# cos(2 pi x) for |x| <= 1/2 as a polynomial in x^2, highest power first. It is within 2e-8.
_COSINE = (6.542755756, -25.97905657, 60.17121231, -85.45067688, 64.93915665, -19.73920572, 1.0)


def quantile_huber(
    quantiles: ArrayLike, taus: ArrayLike, targets: ArrayLike, kappa: ArrayLike = 1.0
) -> Array:
    """The quantile Huber loss (Dabney et al., 2018), summed over N and averaged over M.

    With `u = target - quantile`, a pair costs `|tau - (u < 0)| * huber(u, kappa) / kappa`.
    Only kappa 0, the plain quantile loss, has the true quantiles as its minimiser: a larger one
    pulls the tails inwards.

    Args:
        quantiles: The estimates, `[..., N]`.
        taus: The fraction, from 0 to 1, that each one estimates, `[..., N]` or `[N]`.
        targets: Equally likely samples of the return, `[..., M]`; treated as constants.
        kappa: Where the loss turns from quadratic to linear; a scalar, 0 or more.

    Returns:
        The loss of each sample, `[...]`.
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
    return _loss(quantiles, taus, jax.lax.stop_gradient(targets), kappa)


@jax.jit
def _loss(quantiles: Array, taus: Array, targets: Array, kappa: Array) -> Array:
    kappa = jnp.where(kappa < _ALMOST_ZERO, _ALMOST_ZERO, kappa)
    return _sums(quantiles, taus, targets, kappa)[0].sum(-1) / (kappa * targets.shape[-1])


def _pair_terms(quantiles: Array, taus: Array, targets: Array, kappa: Array) -> tuple[Array, Array]:
    """Kappa times the loss of each pair of quantile and target, and its slope in the target."""
    errors = targets - quantiles
    # Each select is one vector instruction on a CPU, where `clip` takes several.
    clipped = jnp.where(errors > kappa, kappa, errors)
    clipped = jnp.where(clipped < -kappa, -kappa, clipped)
    slopes = jnp.where(errors < 0, 1 - taus, taus) * clipped
    return slopes * (errors - 0.5 * clipped), slopes


def _all_pairs(quantiles: Array, taus: Array, targets: Array, kappa: Array) -> tuple[Array, Array]:
    """`_pair_terms` summed over the targets, each `[..., N]`, by way of `[..., N, M]`."""
    terms = _pair_terms(quantiles[..., None], taus[..., None], targets[..., None, :], kappa)
    return terms[0].sum(-1), terms[1].sum(-1)


def _running_sums(
    quantiles: Array, taus: Array, targets: Array, kappa: Array
) -> tuple[Array, Array]:
    """`_all_pairs` in O(N + M) memory. XLA's CPU back end would store the pairs to sum them."""
    rows = len(quantiles)

    def add(sums: Array, block: Array) -> tuple[Array, None]:
        # A fused CPU loop has one output, so the two sums travel as one complex number.
        terms = [_pair_terms(quantiles, taus, target[..., None], kappa) for target in block]
        losses, slopes = (functools.reduce(jnp.add, part) for part in zip(*terms, strict=True))
        total = sums[:rows] + jax.lax.complex(losses, slopes)
        return jax.lax.dynamic_update_slice_in_dim(sums, total, 0, 0) if spare else total, None

    # Waking a second thread costs more than a small step does, and XLA keeps an update of part
    # of an array on one thread: hence a spare row.
    spare = int(quantiles.size < _WORTH_THREADS)
    dtype = jnp.result_type(quantiles, jnp.complex64)
    sums = jnp.zeros_like(quantiles, dtype, (rows + spare, *quantiles.shape[1:]))
    targets = jnp.moveaxis(targets, -1, 0)
    steps, rest = divmod(len(targets), _TARGETS_PER_STEP)
    if steps:
        blocks = targets[rest:].reshape(steps, _TARGETS_PER_STEP, *targets.shape[1:])
        sums, _ = jax.lax.scan(add, sums, blocks)
    if rest:
        sums, _ = add(sums, targets[:rest])
    return sums[:rows].real, sums[:rows].imag


@jax.custom_jvp
def _sums(quantiles: Array, taus: Array, targets: Array, kappa: Array) -> tuple[Array, Array]:
    return jax.lax.platform_dependent(
        quantiles, taus, targets, kappa, cpu=_running_sums, default=_all_pairs
    )


@functools.partial(_sums.defjvp, symbolic_zeros=True)
def _sums_jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    """The slopes are the losses' derivative. Whatever else is asked for takes the plain form."""
    constant = [isinstance(tangent, SymbolicZero) for tangent in tangents]
    tangents = tuple(
        jnp.zeros_like(primal) if is_constant else tangent
        for primal, tangent, is_constant in zip(primals, tangents, constant, strict=True)
    )
    plain, plain_tangents = jax.jvp(_all_pairs, primals, tangents)
    if not all(constant[1:]):
        return plain, plain_tangents
    losses, slopes = _sums(*primals)
    return (losses, slopes), (-slopes * tangents[0], plain_tangents[1])


def cosine_embedding(taus: ArrayLike, size: int) -> Array:
    """IQN's features of a fraction, `cos(pi * i * tau)` for i from 0: `[...] -> [..., size]`."""
    taus = jnp.asarray(taus)
    dtype = jnp.result_type(taus, jnp.float32)
    turns = jax.lax.expand_dims(jnp.arange(size, dtype=dtype) / 2, range(taus.ndim))
    turns = taus[..., None].astype(dtype) * turns
    if dtype != jnp.float32:
        return _library_cosine(turns)
    return jax.lax.platform_dependent(turns, cpu=_polynomial_cosine, default=_library_cosine)


def _library_cosine(turns: Array) -> Array:
    return jnp.cos(2 * jnp.pi * turns)


def _polynomial_cosine(turns: Array) -> Array:
    """`cos(2 pi turns)` in a form that vectorises on a CPU, which XLA's own cosine does not."""
    square = (turns - jnp.round(turns)) ** 2
    total = jnp.full_like(square, _COSINE[0])
    for coefficient in _COSINE[1:]:
        total = total * square + coefficient
    return total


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
    """
    midpoints = jnp.asarray(quantiles_at_midpoints)
    taus, inner, below, above = same_shape(
        inner_taus, quantiles_at_inner_taus, midpoints[..., :-1], midpoints[..., 1:]
    )
    return (taus * jax.lax.stop_gradient(2 * inner - below - above)).sum(-1)
