"""Shuffling by sorting one array. XLA sorts the pairs of `jax.random.permutation` slowly."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.cpu import random

_MOST_INDEX_BITS = 16


def permutations(key: Array, number: int, count: int) -> Array:
    """`number` random orders of `count` indices, `[number, count]`.

    Each index sits under random high bits. Rare ties leave two neighbours in order.
    """
    index_bits = (count - 1).bit_length()
    if index_bits > _MOST_INDEX_BITS:
        keys = random.fused(random.split(key, number))
        return jax.vmap(lambda key: jax.random.permutation(key, count))(keys)
    high = jax.random.bits(random.fused(key), (number, count), jnp.uint32) << index_bits
    packed = jax.lax.sort(high | jnp.arange(count, dtype=jnp.uint32)[None], is_stable=False)
    return (packed & (2**index_bits - 1)).astype(jnp.int32)
