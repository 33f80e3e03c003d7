"""Argument checks and action selection that the losses share."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def same_shape(*values: ArrayLike) -> list[Array]:
    """The arguments as arrays. Unequal shapes are refused: `[B]` and `[B, 1]` would broadcast."""
    arrays = [jnp.asarray(value) for value in values]
    chex.assert_equal_shape(arrays)
    return arrays


def without_illegal(values: ArrayLike, mask: ArrayLike | None) -> Array:
    """`[..., A]` with illegal actions at minus infinity. A row with none legal is left whole."""
    if mask is None:
        return jnp.asarray(values)
    values, mask = same_shape(values, mask)
    mask = mask.astype(bool)
    return jnp.where(mask | ~mask.any(-1, keepdims=True), values, -jnp.inf)


def of_action(values: ArrayLike, actions: ArrayLike) -> Array:
    """Each action's entry, `[..., A], [...] -> [...]`; NaN for an action out of range."""
    values, actions = jnp.asarray(values), jnp.asarray(actions)
    chex.assert_shape(actions, values.shape[:-1])
    # A gather's gradient would be a scatter, which XLA cannot fuse.
    taken = actions[..., None] == jnp.broadcast_to(jnp.arange(values.shape[-1]), values.shape)
    in_range = (actions >= 0) & (actions < values.shape[-1])
    return jnp.where(in_range, jnp.where(taken, values, 0).sum(-1), jnp.nan)


def constant_if(stop_gradient: bool, values: Any) -> Any:
    """`values`, through which no gradient flows if `stop_gradient` is set."""
    return jax.lax.stop_gradient(values) if stop_gradient else values
