"""Starting new episodes in the instances whose last ones have ended.

A cheap reset is computed for every instance at every step, since a branch would cost more. A dear
one is computed only where it is needed. Either way an episode starts from its own step's key, so
the choice changes no result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.learner.footprint import count_operations
from jaxrl.learner.instances import reset_env, reset_envs, step_envs
from jaxrl.sharding import varying
from jaxrl.types import Env, PyTree

_LEAST_DEAR_OPERATIONS = 20_000
_LEAST_DEAR_SHARE_OF_A_STEP = 0.5
_MOST_CHUNKS = 16


def restart(env: Env, ended: Array, keys: Array, stepped: PyTree, action: Array) -> PyTree:
    """The states and rows of B instances: a fresh start where `ended`, and else `stepped`.

    Args:
        env: The task.
        ended: `[B]`.
        keys: For the resets, `[B]`.
        stepped: Each instance's state and row after a step.
        action: The actions of that step, which show what a step costs.
    """
    traced = jax.make_jaxpr(partial(reset_env, env))(keys[0])
    operations = count_operations(traced.jaxpr)
    if operations > _LEAST_DEAR_OPERATIONS:
        step = jax.make_jaxpr(partial(step_envs, env))(keys, stepped[0], action)
        if operations * len(keys) > _LEAST_DEAR_SHARE_OF_A_STEP * count_operations(step.jaxpr):
            return _restart_dear(traced, ended, keys, stepped)

    def where(start: Array, going_on: Array) -> Array:
        return jnp.where(ended.reshape(-1, *[1] * (start.ndim - 1)), start, going_on)

    return jax.tree.map(where, reset_envs(env, keys), stepped)


def _restart_dear(traced: Any, ended: Array, keys: Array, stepped: PyTree) -> PyTree:
    # A task's traced settings may differ between runs, so each instance carries its own.
    places = [i for i, value in enumerate(traced.consts) if isinstance(value, jax.core.Tracer)]
    settings = [
        jnp.broadcast_to(traced.consts[i], (len(keys), *traced.consts[i].shape)) for i in places
    ]

    def reset(key: Array, settings: list[Array]) -> list[Array]:
        own = dict(zip(places, settings, strict=True))
        consts = [own.get(place, value) for place, value in enumerate(traced.consts)]
        return jax.core.eval_jaxpr(traced.jaxpr, consts, key)

    leaves, structure = jax.tree.flatten(stepped)
    operands = varying(jax.lax.stop_gradient((ended, (keys, settings), leaves)))
    return jax.tree.unflatten(structure, _across_runs(partial(_replace_ended, reset))(*operands))


def _replace_ended(
    reset: Callable[..., PyTree], ended: Array, arguments: PyTree, current: PyTree
) -> PyTree:
    """Queue the ended instances in chunks, and reset only the chunks that hold any."""
    count = len(ended)
    size = -(-count // _MOST_CHUNKS)

    def reset_chunk(chunk: Array, current: PyTree) -> PyTree:
        starts = jax.vmap(reset)(*jax.tree.map(lambda x: x[chunk.clip(max=count - 1)], arguments))
        return jax.tree.map(lambda x, start: x.at[chunk].set(start, mode="drop"), current, starts)

    def take_chunk(current: PyTree, chunk: Array) -> tuple[PyTree, None]:
        return jax.lax.cond(
            chunk[0] < count, partial(reset_chunk, chunk), lambda x: x, current
        ), None

    def take_queue(current: PyTree) -> PyTree:
        (queue,) = jnp.nonzero(ended, size=-(-count // size) * size, fill_value=count)
        return jax.lax.scan(take_chunk, current, queue.reshape(-1, size))[0]

    return jax.lax.cond(ended.any(), take_queue, lambda x: x, current)


def _across_runs(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """A function of instances, which under `vmap` takes all runs' instances as one batch.

    Plain `vmap` would turn its branches into selects, and so compute every reset.
    """
    pooled: Any = jax.custom_batching.custom_vmap(function)

    @pooled.def_vmap
    def over_runs(runs: int, batched: PyTree, *operands: PyTree) -> tuple[PyTree, PyTree]:
        def merged(x: Array, has_runs: bool) -> Array:
            x = x if has_runs else jnp.broadcast_to(x, (runs, *x.shape))
            return x.reshape(runs * x.shape[1], *x.shape[2:])

        results = _across_runs(function)(*jax.tree.map(merged, operands, tuple(batched)))
        results = jax.tree.map(lambda x: x.reshape(runs, len(x) // runs, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return pooled
