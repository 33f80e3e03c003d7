"""Losses that keep an agent close to logged data."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.losses._arrays import constant_if, of_action, same_shape, without_illegal


def expectile_loss(
    values: ArrayLike, targets: ArrayLike, expectile: ArrayLike, *, stop_gradient: bool = True
) -> Array:
    """`|expectile - 1[u < 0]| * u^2`, with `u = targets - values` (Kostrikov et al., 2022).

    At an expectile of 0.5 its minimiser is the mean of the targets. Towards 1 it nears their
    largest, which is how IQL takes a maximum over only the actions that the data holds.

    Args:
        values: `[...]`.
        targets: `[...]`.
        expectile: From 0 to 1.
        stop_gradient: Whether the targets are constants. Turn it off for a meta-gradient.

    Example:
        >>> expectile_loss(jnp.zeros(2), jnp.array([2.0, -2.0]), 0.75)
        Array([3., 1.], dtype=float32)
    """
    values, targets = same_shape(values, constant_if(stop_gradient, targets))
    errors = targets - values
    return jnp.abs(jnp.asarray(expectile) - (errors < 0)) * errors**2


def conservative_penalty(
    q: ArrayLike, actions: ArrayLike, *, mask: ArrayLike | None = None
) -> Array:
    """CQL's `logsumexp_b Q(s, b) - Q(s, a)` (Kumar et al., 2020), `[...]`.

    It lowers the values of the actions that the data does not take.

    Args:
        q: Action values, `[..., A]`.
        actions: Those that the data took, integers from 0, `[...]`.
        mask: The legal actions, `[..., A]`. A row with none counts as unmasked.

    Example:
        >>> conservative_penalty(jnp.zeros((1, 2)), jnp.array([0]))
        Array([0.6931472], dtype=float32)
    """
    q = jnp.asarray(q)
    return jax.nn.logsumexp(without_illegal(q, mask), -1) - of_action(q, actions)
