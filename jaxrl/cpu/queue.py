"""Mapping over only those chunks of a queue that hold work."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.sharding import varying
from jaxrl.types import PyTree

_CHUNKS_AT_ONCE = 64


def map_first(
    function: Callable[[PyTree, Array], Array], arguments: PyTree, chunks: Array, count: Array
) -> Array:
    """`function(arguments, chunk)` for the first `count` of `chunks`; the others give anything.

    A loop that stops at a count known only at run time has no reverse-mode gradient, and stalls an
    accelerator. So gradients and accelerators take the plain twin, which maps over every chunk.
    """
    converted, closed_over = jax.closure_convert(function, arguments, chunks[0])

    def on_chunk(arguments: PyTree, chunk: Array) -> Array:
        return converted(arguments[0], chunk, *arguments[1])

    return _map_first(on_chunk, *varying(((arguments, closed_over), chunks, count)))


def _map_all(function: Callable[..., Array], arguments: PyTree, chunks: Array, _: Array) -> Array:
    at_once = min(_CHUNKS_AT_ONCE, len(chunks))
    return jax.lax.map(partial(function, arguments), chunks, batch_size=at_once)


def _map_some(
    function: Callable[..., Array], arguments: PyTree, chunks: Array, count: Array
) -> Array:
    def fill(number: Array, results: Array) -> Array:
        result = function(arguments, chunks[number])
        return jax.lax.dynamic_update_index_in_dim(results, result, number, 0)

    example = jax.eval_shape(function, arguments, chunks[0])
    results = varying(jnp.zeros((len(chunks), *example.shape), example.dtype))
    return jax.lax.fori_loop(0, count, fill, results)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _map_first(function: Callable[..., Array], *operands: PyTree) -> Array:
    some, every = partial(_map_some, function), partial(_map_all, function)
    return jax.lax.platform_dependent(*operands, cpu=some, default=every)


_map_first.defjvp(
    lambda function, primals, tangents: jax.jvp(partial(_map_all, function), primals, tangents)
)
