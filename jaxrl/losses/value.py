"""Errors and losses of scalar values."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.errors import UsageError
from jaxrl.losses._arrays import constant_if, of_action, same_shape, without_illegal

_RESCALE_SLOPE = 1e-3


def huber(errors: ArrayLike, delta: ArrayLike = 1.0) -> Array:
    """`e^2 / 2` where `|e| <= delta`, else `delta * (|e| - delta / 2)`; `[...] -> [...]`.

    Its gradient is the error clipped to `[-delta, delta]`.

    Args:
        errors: `[...]`.
        delta: Where the loss turns from a square into a line (Huber, 1964).

    Example:
        >>> huber(jnp.array([0.5, -3.0])).tolist()
        [0.125, 2.5]
    """
    errors = jnp.asarray(errors)
    clipped = jnp.where(jnp.abs(errors) > delta, jnp.sign(errors) * delta, errors)
    return clipped * (errors - 0.5 * clipped)


def td_error(
    values: ArrayLike,
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_values: ArrayLike,
    *,
    stop_gradient: bool = True,
) -> Array:
    """The temporal-difference error, `r + discount * v' - v`.

    Args:
        values: Of the source states, `[...]`.
        rewards: `[...]`.
        discounts: Gamma, or 0 where the destination is terminal, `[...]`.
        next_values: Of the destination states, `[...]`.
        stop_gradient: Whether the target's terms are constants. Turn it off for a meta-gradient.

    Example:
        >>> float(td_error(2.0, 1.0, 0.5, 6.0))
        2.0
    """
    values, rewards, discounts, next_values = same_shape(values, rewards, discounts, next_values)
    return constant_if(stop_gradient, rewards + discounts * next_values) - values


def q_learning_error(
    q: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_q: ArrayLike,
    *,
    next_mask: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> Array:
    """`r + discount * max_b Q'(s', b) - Q(s, a)` (Watkins, 1989), `[...]`.

    Args:
        q: Action values of the source states, `[..., A]`.
        actions: Those taken, integers from 0, `[...]`.
        rewards: `[...]`.
        discounts: Gamma, or 0 where the destination is terminal, `[...]`.
        next_q: Action values of the destination states, `[..., A]`.
        next_mask: The legal actions there, `[..., A]`. A row with none counts as unmasked.
        stop_gradient: Whether the target's terms are constants. Turn it off for a meta-gradient.

    Example:
        >>> float(q_learning_error(jnp.zeros(2), 0, 1.0, 0.5, jnp.array([2.0, 6])))
        4.0
    """
    q, next_q = same_shape(q, next_q)
    best = without_illegal(next_q, next_mask).max(-1)
    return td_error(of_action(q, actions), rewards, discounts, best, stop_gradient=stop_gradient)


def double_q_learning_error(
    q: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_q: ArrayLike,
    next_q_online: ArrayLike,
    *,
    next_mask: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> Array:
    """`q_learning_error`, but `next_q_online`, `[..., A]`, picks the action that `next_q` values.

    From van Hasselt, Guez and Silver (2016).

    Example:
        >>> next_q = jnp.array([2.0, 6])
        >>> float(double_q_learning_error(jnp.zeros(2), 0, 1.0, 0.5, next_q, -next_q))
        2.0
    """
    q, next_q, next_q_online = same_shape(q, next_q, next_q_online)
    best = without_illegal(next_q_online, next_mask).argmax(-1)
    taken, after = of_action(q, actions), of_action(next_q, best)
    return td_error(taken, rewards, discounts, after, stop_gradient=stop_gradient)


def value_loss(
    values: ArrayLike,
    targets: ArrayLike,
    *,
    old_values: ArrayLike | None = None,
    clip: ArrayLike | None = None,
    stop_gradient: bool = True,
) -> Array:
    """Half the squared error of a critic, `[...]`.

    Args:
        values: `[...]`.
        targets: `[...]`.
        old_values: The critic's values when it acted, `[...]`; read only with `clip`.
        clip: If given, the loss is the larger of the plain one and that of `values` held within
            `clip` of `old_values`, as in PPO. It is in the units of the return.
        stop_gradient: Whether targets and old values are constants; off for a meta-gradient.

    Example:
        >>> float(value_loss(1.0, 4.0))
        4.5
    """
    values, targets = same_shape(values, constant_if(stop_gradient, targets))
    loss = 0.5 * (values - targets) ** 2
    if clip is None:
        return loss
    if old_values is None:
        raise UsageError("value_loss clips around old_values; pass them, or leave clip out")
    values, old_values = same_shape(values, constant_if(stop_gradient, old_values))
    held = jnp.clip(values, old_values - clip, old_values + clip)
    return jnp.maximum(loss, 0.5 * (held - targets) ** 2)


def rescale_value(x: ArrayLike) -> Array:
    """R2D2's squashing of values, `sign(x) * (sqrt(|x| + 1) - 1) + 0.001 x` (Pohlen et al., 2018).

    This form and its inverse subtract nothing, so both keep float32's precision near 0.

    Example:
        >>> print(f"{rescale_value(99.0):.3f}")
        9.099
    """
    x = jnp.asarray(x)
    return x / (jnp.sqrt(jnp.abs(x) + 1) + 1) + _RESCALE_SLOPE * x


def unscale_value(x: ArrayLike) -> Array:
    """The inverse of `rescale_value`.

    Example:
        >>> print(f"{unscale_value(9.099):.1f}")
        99.0
    """
    # With s = sqrt(|value| + 1) - 1, |x| = slope * s^2 + (1 + 2 slope) * s.
    x, linear = jnp.asarray(x), 1 + 2 * _RESCALE_SLOPE
    root = 2 * x / (linear + jnp.sqrt(linear**2 + 4 * _RESCALE_SLOPE * jnp.abs(x)))
    return root * (jnp.abs(root) + 2)


def symlog(x: ArrayLike) -> Array:
    """`sign(x) * log(1 + |x|)` (Hafner et al., 2023). Its slope at 0 is 1.

    Example:
        >>> print(f"{symlog(-9.0):.3f}")
        -2.303
    """
    sign = _sign(x)
    return sign * jnp.log1p(sign * x)


def symexp(x: ArrayLike) -> Array:
    """`sign(x) * (exp(|x|) - 1)`, the inverse of `symlog`.

    Example:
        >>> print(f"{symexp(symlog(-9.0)):.1f}")
        -9.0
    """
    sign = _sign(x)
    return sign * jnp.expm1(sign * x)


def _sign(x: ArrayLike) -> Array:
    """It is 1 at 0, where `jnp.sign` would make the slope of a product 0."""
    return jnp.where(jnp.less(x, 0), -1.0, 1.0)
