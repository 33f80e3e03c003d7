"""The pieces of control flow that updates share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.types import Metrics, PyTree

Update = Callable[[PyTree, PyTree], tuple[PyTree, Metrics]]


def repeat(
    update: Update, state: PyTree, inputs: PyTree, ready: Array | None = None
) -> tuple[PyTree, Metrics]:
    """Run `update(state, input)` for each of `inputs`, `[updates]`, and average the metrics.

    Args:
        update: One gradient step.
        state: What it changes.
        inputs: What differs between steps.
        ready: If given and false, do nothing. It must not depend on the seed.
    """
    count = len(jax.tree.leaves(inputs)[0])

    def at(index: Array | int) -> PyTree:
        return jax.tree.map(lambda x: x[index], inputs)

    def accumulate(index: Array, carry: tuple[PyTree, Metrics]) -> tuple[PyTree, Metrics]:
        state, metrics = traced_once(carry[0], at(index))
        return state, jax.tree.map(lambda total, x: total + x / count, carry[1], metrics)

    traced_once = jax.jit(update, inline=True)
    zeros = jax.tree.map(jnp.zeros_like, traced_once.eval_shape(state, at(0))[1])
    # A loop that may run no times leaves the state in place, where a `cond` would copy it.
    updates = count if ready is None else jnp.where(ready, count, 0)
    state, metrics = jax.lax.fori_loop(0, updates, accumulate, (state, zeros))
    return state, {**metrics, "updates": jnp.int32(updates)}


def when(condition: Array, change: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
    """`change(state)` if a condition that does not depend on the seed holds, else `state`."""
    return jax.lax.fori_loop(0, condition.astype(jnp.int32), lambda _, x: change(x), state)


def or_zero(rows: Array, valid: Array) -> Array:
    """Zero the dead rows, whose arbitrary contents must not reach a gradient even times 0."""
    return jnp.where(jnp.expand_dims(valid, range(valid.ndim, rows.ndim)), rows, 0)
