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
    """The reward to go, `G[t] = r[t] + discount[t] * G[t + 1]`, with no bootstrap; `[T, ...]`.

    Args:
        rewards: `[T, ...]`.
        discounts: Gamma, or 0 where a step arrives at a terminal state, `[T, ...]`.
        valid: The real transitions, `[T, ...]`; by default all.
        stop_gradient: Whether the result is a constant. Turn it off for a meta-gradient.

    Example:
        >>> discounted_returns(jnp.ones(3), jnp.full(3, 0.5)).tolist()
        [1.75, 1.5, 1.0]
    """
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

    Example:
        >>> ones, halves = jnp.ones(2), jnp.full(2, 0.5)
        >>> lambda_returns(ones, halves, 4 * ones, 0.5).tolist()
        [2.75, 3.0]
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

    Example:
        >>> ones, halves = jnp.ones(2), jnp.full(2, 0.5)
        >>> gae(ones, halves, 0 * ones, 0 * ones, 0.5).tolist()
        [1.25, 1.0]
    """
    valid, rewards, discounts, values, next_values = _transitions(
        stop_gradient, valid, rewards, discounts, values, next_values
    )
    errors = rewards + discounts * next_values - values
    return _sum_backwards(errors, _onward(discounts, constant_if(stop_gradient, lambda_), valid))


def vtrace(
    rewards: ArrayLike,
    discounts: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    log_ratios: ArrayLike,
    lambda_: ArrayLike = 1.0,
    *,
    ratio_clip: ArrayLike = 1.0,
    advantage_ratio_clip: ArrayLike = 1.0,
    valid: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> tuple[Array, Array]:
    """Value targets and advantages from the actions of an older policy (Espeholt et al., 2018).

    With the ratio `w = exp(log_ratios)`, the error of each value is
    `e[t] = min(ratio_clip, w[t]) * td_error[t] + discount[t] * lambda * min(1, w[t]) * e[t + 1]`.
    Where `w` is 1, the targets are `lambda_returns`.

    Args:
        rewards: `[T, ...]`.
        discounts: Gamma, or 0 where the destination is terminal, `[T, ...]`.
        values: Of each transition's source, `[T, ...]`.
        next_values: Of its destination, `[T, ...]`.
        log_ratios: The log-probability of each action now, less that when it was taken, `[T, ...]`.
        lambda_: As in `lambda_returns`.
        ratio_clip: The most that a ratio may weigh in a value's target.
        advantage_ratio_clip: The most that it may weigh in an advantage.
        valid: False at resets, `[T, ...]`. A trace stops before one, and both results are 0 at it.
        stop_gradient: Whether the results are constants. Turn it off for a meta-gradient.

    Returns:
        The targets `values + e`, and the advantages
        `min(advantage_ratio_clip, w[t]) * (td_error[t] + discount[t] * lambda * e[t + 1])`.

    Example:
        >>> ones, halves = jnp.ones(2), jnp.full(2, 0.5)
        >>> vtrace(ones, halves, 0 * ones, 0 * ones, 0 * ones)[0].tolist()
        [1.5, 1.0]
    """
    valid, rewards, discounts, values, next_values, log_ratios = _transitions(
        stop_gradient, valid, rewards, discounts, values, next_values, log_ratios
    )
    lambda_, *clips = constant_if(stop_gradient, (lambda_, ratio_clip, advantage_ratio_clip))
    in_trace, in_target, in_advantage = (_clipped_ratios(log_ratios, x) for x in (1.0, *clips))
    td_errors = rewards + discounts * next_values - values
    onward = _onward(discounts, lambda_, valid)
    errors = _sum_backwards(in_target * td_errors, onward * in_trace)
    return values + errors, in_advantage * (td_errors + onward * _ahead(errors, 1))


def off_policy_returns(
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_values: ArrayLike,
    next_action_values: ArrayLike,
    next_traces: ArrayLike,
    *,
    valid: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> Array:
    """Targets for action values from the actions of another policy (Munos et al., 2016).

    `G[t] = r[t] + discount[t] * (next_values[t] + c[t] * (G[t + 1] - next_action_values[t]))`.
    Let `pi` and `mu` be the next action's probabilities under the target policy and when it was
    taken. Then the trace `c` is `pi / mu` for importance sampling, `lambda` for Q(lambda),
    `lambda * pi` for tree backup, and `lambda * min(1, pi / mu)` for Retrace.

    Args:
        rewards: `[T, ...]`.
        discounts: Gamma, or 0 where the destination is terminal, `[T, ...]`.
        next_values: The target policy's average action value at each destination, `[T, ...]`.
        next_action_values: The value of the action that was taken there, `[T, ...]`.
        next_traces: That action's `c`, `[T, ...]`. Neither of these two is read where the trace
            stops.
        valid: False at resets, `[T, ...]`. A trace stops before one, and is 0 at it.
        stop_gradient: Whether the targets are constants. Turn it off for a meta-gradient.

    Example:
        >>> ones, halves = jnp.ones(2), jnp.full(2, 0.5)
        >>> off_policy_returns(ones, halves, jnp.array([2.0, 4]), ones, halves).tolist()
        [2.5, 3.0]
    """
    valid, rewards, discounts, next_values = _transitions(
        stop_gradient, valid, rewards, discounts, next_values
    )
    _, next_action_values, next_traces = _transitions(
        stop_gradient, valid & _ahead(valid, 1), next_action_values, next_traces
    )
    onward = discounts * next_traces
    return _sum_backwards(rewards + discounts * next_values - onward * next_action_values, onward)


def retrace(
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_values: ArrayLike,
    next_action_values: ArrayLike,
    next_log_ratios: ArrayLike,
    lambda_: ArrayLike,
    *,
    valid: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> Array:
    """`off_policy_returns` with the trace `lambda * min(1, exp(next_log_ratios))`.

    `next_log_ratios`, `[T, ...]`, are the log-probabilities of the next actions under the target
    policy, less those when they were taken. `lambda_` is as in `lambda_returns`.

    Example:
        >>> ones, halves = jnp.ones(2), jnp.full(2, 0.5)
        >>> retrace(ones, halves, 4 * ones, 4 * ones, 0 * ones, 1.0).tolist()
        [2.5, 3.0]
    """
    valid, _ = _transitions(stop_gradient, valid, rewards)
    _, log_ratios = _transitions(stop_gradient, valid & _ahead(valid, 1), next_log_ratios)
    traces = _onward(_clipped_ratios(log_ratios, 1.0), lambda_, valid)
    values = next_values, next_action_values
    return off_policy_returns(
        rewards, discounts, *values, traces, valid=valid, stop_gradient=stop_gradient
    )


def n_step_window(
    rewards: ArrayLike,
    discounts: ArrayLike,
    *,
    valid: ArrayLike | None = None,
    limit: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> tuple[Array, Array, Array]:
    """Fold one window of n transitions, `[n, ...]`, into one. It stops before the first reset.

    Args:
        rewards: `[n, ...]`.
        discounts: Gamma, or 0 where a step arrives at a terminal state, `[n, ...]`.
        valid: The real transitions, `[n, ...]`; by default all.
        limit: Use at most this many of them. It may be traced, so that n can change in a run.
        stop_gradient: Whether the result is a constant. Turn it off for a meta-gradient.

    Returns:
        The discounted sum of the rewards; the discount of the bootstrap; and the number of
        transitions used (int32), which is the row to bootstrap from. Each is `[...]`, and all
        are 0 if the first transition is invalid.

    Example:
        >>> [x.item() for x in n_step_window(jnp.ones(2), jnp.full(2, 0.5))]
        [1.5, 0.25, 2]
    """
    valid, rewards, discounts = _transitions(stop_gradient, valid, rewards, discounts)
    running, total, discount = valid[0], rewards[0], discounts[0]
    length = running.astype(jnp.int32)
    for step in range(1, len(rewards)):  # Unrolled, so that it fuses with the replay gather.
        running &= valid[step] if limit is None else valid[step] & jnp.less(step, limit)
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
    limit: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> tuple[Array, Array, Array]:
    """`n_step_window` from every t, each `[T, ...]`. Windows shorten at the end of the array.

    Transition t bootstraps from row `t + length[t]`. `n` is static.

    Args:
        rewards: `[T, ...]`.
        discounts: Gamma, or 0 where a step arrives at a terminal state, `[T, ...]`.
        n: The most steps in a window.
        valid: The real transitions, `[T, ...]`; by default all.
        limit: As in `n_step_window`.
        stop_gradient: Whether the result is a constant. Turn it off for a meta-gradient.

    Example:
        >>> [x.tolist() for x in n_step_windows(jnp.ones(2), jnp.full(2, 0.5), 2)]
        [[1.5, 1.0], [0.25, 0.5], [2, 1]]
    """
    if n < 1:
        raise UsageError(f"an n-step return needs n of at least 1, not {n}")

    def windows(array: Array) -> Array:
        return jnp.stack([_ahead(array, step) for step in range(min(n, len(array)))])

    valid, rewards, discounts = map(windows, _transitions(stop_gradient, valid, rewards, discounts))
    return n_step_window(rewards, discounts, valid=valid, limit=limit, stop_gradient=False)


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

    Example:
        >>> ones, halves = jnp.ones(2), jnp.full(2, 0.5)
        >>> n_step_returns(ones, halves, 4 * ones, 2).tolist()
        [2.5, 3.0]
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


def _clipped_ratios(log_ratios: Array, clip: ArrayLike) -> Array:
    return jnp.exp(jnp.minimum(log_ratios, jnp.log(clip)))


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
    return jax.lax.platform_dependent(terms, weights, cpu=_by_steps, default=_by_doubling)


def _by_steps(terms: Array, weights: Array) -> Array:
    def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = row[0] + _weighted(row[1], later)
        return total, total

    after_end = jnp.zeros_like(terms[0] * weights[0])
    return jax.lax.scan(step, after_end, (terms, weights), reverse=True)[1]


def _by_doubling(terms: Array, weights: Array) -> Array:
    """Each round doubles the span that an entry sums, so there is no loop."""
    for power in range(max(len(terms) - 1, 1).bit_length()):
        terms = terms + _weighted(weights, _ahead(terms, 2**power))
        weights = _weighted(weights, _ahead(weights, 2**power))
    return terms


def _weighted(weight: Array, later: Array) -> Array:
    # A weight of 0 shuts out a later NaN, but must keep its own derivative.
    return weight * jnp.where((weight == 0) & ~jnp.isfinite(later), 0, later)
