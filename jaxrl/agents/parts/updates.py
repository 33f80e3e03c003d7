"""The pieces of control flow that updates share."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.cpu.in_place import fold
from jaxrl.loops import packed_scan
from jaxrl.losses import masked_mean
from jaxrl.replay.samplers import Priorities
from jaxrl.sharding import varying
from jaxrl.types import Metrics, PyTree

Update = Callable[[PyTree, PyTree], tuple[PyTree, Metrics]]


def repeat(
    update: Update, state: PyTree, inputs: PyTree, ready: Array | None = None
) -> tuple[PyTree, Metrics]:
    """Run `update(state, input)` for each of `inputs`, `[updates]`, and average the metrics.

    Once a gradient is not finite, later updates add nothing, so the metrics show the first fault.

    Args:
        update: One gradient step.
        state: What it changes.
        inputs: What differs between steps.
        ready: If given and false, change nothing. A CPU skips the updates, unless this differs
            between seeds. An accelerator would wait for the host to branch, so it computes them
            and drops the result, except for `Priorities`, which `update` must leave as they are.
    """
    count = len(jax.tree.leaves(inputs)[0])

    def accumulate(carry: tuple[PyTree, Metrics], one: PyTree) -> tuple[PyTree, Metrics]:
        state, metrics = traced_once(carry[0], one)
        norms = [total for name, total in carry[1].items() if name.endswith("gradient_norm")]
        is_healthy = jnp.isfinite(sum(norms, 0.0))

        def add(total: Array, term: Array) -> Array:
            return jnp.where(is_healthy, total + term / count, total) if count > 1 else total + term

        return state, jax.tree.map(add, carry[1], metrics)

    def skipping(carry: tuple[PyTree, Metrics]) -> tuple[PyTree, Metrics]:
        run = partial(fold, accumulate, inputs=inputs)
        return run(carry) if ready is None else jax.lax.cond(ready, run, lambda x: x, carry)

    def dropping(old: tuple[PyTree, Metrics], one: PyTree) -> tuple[PyTree, None]:
        new = accumulate(old, one)
        return new if ready is None else _chosen(ready, new, old), None

    traced_once = jax.jit(update)
    shapes = traced_once.eval_shape(state, jax.tree.map(lambda x: x[0], inputs))[1]
    start = varying((state, jax.tree.map(lambda x: jnp.zeros(x.shape), shapes)))
    state, metrics = jax.lax.platform_dependent(
        start, cpu=skipping, default=lambda carry: packed_scan(dropping, carry, inputs)[0]
    )
    updates = count if ready is None else jnp.where(ready, count, 0)
    return state, {**metrics, "updates": jnp.int32(updates)}


def _chosen(ready: Array, new: PyTree, old: PyTree) -> PyTree:
    def choose(new: PyTree, old: PyTree) -> PyTree:
        # Choosing between priorities would cost as much as the replay is long.
        return new if isinstance(new, Priorities) else jax.lax.select(ready, new, old)

    return jax.tree.map(choose, new, old, is_leaf=lambda part: isinstance(part, Priorities))


def masked_means(each: Metrics, valid: Array) -> Metrics:
    """The mean of each of some quantities over the samples that count, by one reduction."""
    means = jax.vmap(masked_mean, (0, None))(jnp.stack([*each.values()]), valid)
    return dict(zip(each, jnp.unstack(means), strict=True))


def or_zero(samples: Array, valid: Array) -> Array:
    """Zero the dead samples, whose arbitrary contents must not reach a gradient even times 0."""
    return jnp.where(jnp.expand_dims(valid, range(valid.ndim, samples.ndim)), samples, 0)
