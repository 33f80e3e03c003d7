"""The pieces of control flow that updates share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.cpu.in_place import fold
from jaxrl.sharding import varying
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
        ready: If given and false, do nothing. It must not depend on the seed, or under `vmap`
            the updates would be computed anyway.
    """
    count = len(jax.tree.leaves(inputs)[0])

    def accumulate(carry: tuple[PyTree, Metrics], one: PyTree) -> tuple[PyTree, Metrics]:
        state, metrics = traced_once(carry[0], one)
        return state, jax.tree.map(lambda total, x: total + x / count, carry[1], metrics)

    def run(carry: tuple[PyTree, Metrics]) -> tuple[PyTree, Metrics]:
        return fold(accumulate, carry, inputs)

    traced_once = jax.jit(update, inline=True)
    shapes = traced_once.eval_shape(state, jax.tree.map(lambda x: x[0], inputs))[1]
    start = varying((state, jax.tree.map(lambda x: jnp.zeros(x.shape), shapes)))
    state, metrics = run(start) if ready is None else jax.lax.cond(ready, run, lambda x: x, start)
    updates = count if ready is None else jnp.where(ready, count, 0)
    return state, {**metrics, "updates": jnp.int32(updates)}


def or_zero(samples: Array, valid: Array) -> Array:
    """Zero the dead samples, whose arbitrary contents must not reach a gradient even times 0."""
    return jnp.where(jnp.expand_dims(valid, range(valid.ndim, samples.ndim)), samples, 0)
