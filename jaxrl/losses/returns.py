"""Returns and advantages along time, which is the first axis.

Every array has the same shape, `[T, ...]`, and entry t describes the transition from row t of a
rollout to row t + 1:

- `rewards[t]` is earned on it, and `next_values[t]` is the value of its destination.
- `discounts[t]` is gamma, or 0 if the destination is terminal.
- `valid[t]` is false where it is a reset and not a transition; by default all are valid.

A return runs on from t to t + 1 only where `valid[t + 1]`. Elsewhere, and at the end of the
array, it bootstraps from `next_values[t]`. An invalid transition gives 0 and its inputs are never
read. The results are targets, so they carry no gradient, unless `stop_gradient=False` asks for one,
as a meta-gradient in gamma or lambda does.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.errors import UsageError
from jaxrl.losses._arrays import constant_if, same_shape


def discounted_returns(
    rewards: ArrayLike,
    discounts: ArrayLike,
    *,
    valid: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> Array:
    """The reward to go, `G[t] = r[t] + discount[t] * G[t + 1]`, with no bootstrap; `[T, ...]`."""
    valid, rewards, discounts = _transitions(stop_gradient, valid, rewards, discounts)
    return _sum_backwards(rewards, discounts)


def lambda_returns(
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_values: ArrayLike,
    lambda_: ArrayLike,
    *,
    valid: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> Array:
    """`G[t] = r[t] + discount[t] * ((1 - lambda) * next_values[t] + lambda * G[t + 1])`.

    With the largest next action value as `next_values`, this is Peng's Q(lambda).

    Args:
        rewards: `[T, ...]`.
        discounts: Gamma, or 0 where the destination is terminal, `[T, ...]`.
        next_values: Of each transition's destination, `[T, ...]`.
        lambda_: From 0 (one step) to 1 (as far as the episode goes); a scalar or `[T, ...]`.
        valid: False at resets, `[T, ...]`. A return bootstraps before one, and is 0 at it.
        stop_gradient: Whether the returns are constants. Turn it off for a meta-gradient.
    """
    valid, rewards, discounts, next_values = _transitions(
        stop_gradient, valid, rewards, discounts, next_values
    )
    onward = _onward(discounts, constant_if(stop_gradient, lambda_), valid)
    return _sum_backwards(rewards + (discounts - onward) * next_values, onward)


def gae(
    rewards: ArrayLike,
    discounts: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    lambda_: ArrayLike,
    *,
    valid: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> Array:
    """Generalised advantages, `A[t] = td_error[t] + discount[t] * lambda * A[t + 1]`.

    From Schulman et al. (2016). `values`, `[T, ...]`, are those of the source rows; the other
    arguments are as in `lambda_returns`, which equals `A + values`.
    """
    valid, rewards, discounts, values, next_values = _transitions(
        stop_gradient, valid, rewards, discounts, values, next_values
    )
    errors = rewards + discounts * next_values - values
    return _sum_backwards(errors, _onward(discounts, constant_if(stop_gradient, lambda_), valid))


def n_step_window(
    rewards: ArrayLike,
    discounts: ArrayLike,
    *,
    valid: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> tuple[Array, Array, Array]:
    """Fold one window of n transitions, `[n, ...]`, into one. It stops before the first reset.

    Returns:
        The discounted sum of the rewards; the discount of the bootstrap; and the number of
        transitions used (int32), which is the row to bootstrap from. Each is `[...]`, and all
        are 0 if the first transition is invalid.
    """
    valid, rewards, discounts = _transitions(stop_gradient, valid, rewards, discounts)
    running, total, discount = valid[0], rewards[0], discounts[0]
    length = running.astype(jnp.int32)
    for step in range(1, len(rewards)):  # Unrolled, so that it fuses with the replay gather.
        running &= valid[step]
        total = jnp.where(running, total + discount * rewards[step], total)
        discount = jnp.where(running, discount * discounts[step], discount)
        length += running
    return total, discount, length


def n_step_windows(
    rewards: ArrayLike,
    discounts: ArrayLike,
    n: int,
    *,
    valid: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> tuple[Array, Array, Array]:
    """`n_step_window` from every t, each `[T, ...]`. Windows shorten at the end of the array.

    Transition t bootstraps from row `t + length[t]`. `n` is static.
    """
    if n < 1:
        raise UsageError(f"an n-step return needs n of at least 1, not {n}")

    def windows(array: Array) -> Array:
        return jnp.stack([_ahead(array, step) for step in range(min(n, len(array)))])

    valid, rewards, discounts = map(windows, _transitions(stop_gradient, valid, rewards, discounts))
    return n_step_window(rewards, discounts, valid=valid, stop_gradient=False)


def n_step_returns(
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_values: ArrayLike,
    n: int,
    *,
    valid: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> Array:
    """Up to `n` discounted rewards from every t, then the value reached; `[T, ...]`.

    The arguments are as in `lambda_returns`; `n` is static.
    """
    valid, rewards, discounts, next_values = _transitions(
        stop_gradient, valid, rewards, discounts, next_values
    )
    total, discount, length = n_step_windows(
        rewards, discounts, n, valid=valid, stop_gradient=False
    )
    start = jax.lax.broadcasted_iota(jnp.int32, length.shape, 0)
    return total + discount * jnp.take_along_axis(next_values, start + (length - 1).clip(0), 0)


def _transitions(stop_gradient: bool, valid: ArrayLike | None, *values: ArrayLike) -> list[Array]:
    """`valid`, then each of `values` as floats that are 0 where it is false."""
    if valid is None:
        valid = jnp.ones(jnp.asarray(values[0]).shape, bool)
    valid, *arrays = same_shape(valid, *values)
    kept = (jnp.where(valid, constant_if(stop_gradient, array), 0.0) for array in arrays)
    return [valid.astype(bool), *kept]


def _ahead(array: Array, steps: int) -> Array:
    """`array[t + steps]` at each t; 0 or false past the end."""
    return jnp.concatenate([array[steps:], jnp.zeros_like(array[:steps])])


def _onward(discounts: Array, lambda_: ArrayLike, valid: Array) -> Array:
    """The weight of entry t + 1 in entry t of a lambda trace."""
    if jnp.ndim(lambda_):
        same_shape(discounts, lambda_)
    return jnp.where(valid & _ahead(valid, 1), discounts * lambda_, 0)


def _sum_backwards(terms: Array, weights: Array) -> Array:
    """Solve `x[t] = terms[t] + weights[t] * x[t + 1]`, with `x[T] = 0`."""

    def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        term, weight = row
        # A weight of 0 shuts out a later NaN, but must keep its own derivative.
        total = term + weight * jnp.where((weight == 0) & ~jnp.isfinite(later), 0, later)
        return total, total

    after_end = jnp.zeros_like(terms[0] * weights[0])
    return jax.lax.scan(step, after_end, (terms, weights), reverse=True)[1]
