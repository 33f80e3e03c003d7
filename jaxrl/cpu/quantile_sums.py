"""The quantile Huber loss and its slope, summed over the targets without storing the pairs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

Plain = Callable[[Array, Array, Array, Array], Array]

_TARGETS_PER_STEP = 16
_WORTH_THREADS = 20_000  # Quantiles in a batch.


def quantile_sums(plain: Plain, *arguments: Array) -> Array:
    """`plain(quantiles, taus, targets, kappa)`: kappa times each quantile's loss, `[..., N]`."""
    return _sums(plain, *arguments)[0]


def _pair_terms(quantiles: Array, taus: Array, targets: Array, kappa: Array) -> tuple[Array, Array]:
    """Kappa times the loss of each pair of quantile and target, and its slope in the target."""
    errors = targets - quantiles
    # Each select is one vector instruction on a CPU, where `clip` takes several.
    clipped = jnp.where(errors > kappa, kappa, errors)
    clipped = jnp.where(clipped < -kappa, -kappa, clipped)
    slopes = jnp.where(errors < 0, 1 - taus, taus) * clipped
    return slopes * (errors - 0.5 * clipped), slopes


def _all_pairs(plain: Plain, quantiles: Array, *others: Array) -> tuple[Array, Array]:
    """`_pair_terms` summed over the targets, each `[..., N]`, from the plain form."""
    return jax.jvp(lambda x: plain(x, *others), (quantiles,), (-jnp.ones_like(quantiles),))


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


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sums(plain: Plain, *arguments: Array) -> tuple[Array, Array]:
    all_pairs = functools.partial(_all_pairs, plain)
    return jax.lax.platform_dependent(*arguments, cpu=_running_sums, default=all_pairs)


@functools.partial(_sums.defjvp, symbolic_zeros=True)
def _sums_jvp(plain: Plain, primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> Any:
    """The slopes are the losses' derivative. Whatever else is asked for takes the plain form."""
    constant = [isinstance(tangent, SymbolicZero) for tangent in tangents]
    tangents = tuple(
        jnp.zeros_like(primal) if is_constant else tangent
        for primal, tangent, is_constant in zip(primals, tangents, constant, strict=True)
    )
    sums, sum_tangents = jax.jvp(functools.partial(_all_pairs, plain), primals, tangents)
    if not all(constant[1:]):
        return sums, sum_tangents
    losses, slopes = _sums(plain, *primals)
    return (losses, slopes), (-slopes * tangents[0], sum_tangents[1])
