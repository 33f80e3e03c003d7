"""Random keys that give the same numbers as JAX's own, at a fraction of the cost on a CPU.

There JAX runs its Threefry cipher as a loop, which XLA cannot fuse: each draw takes about a
hundred small kernels. These keys run the same twenty rounds as one expression.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

from jaxrl.names import TASKS

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


@jax.jit  # Traced and lowered once for the five groups.
def _four_rounds(left: Array, right: Array, shifts: list[Array], words: list[Array]) -> list[Array]:
    for bits, rest in zip(shifts[:4], shifts[4:], strict=True):
        left = lax.add(left, right)
        rotated = lax.bitwise_or(lax.shift_left(right, bits), lax.shift_right_logical(right, rest))
        right = lax.bitwise_xor(left, rotated)
    return [lax.add(left, words[0]), lax.add(right, words[1])]


@jax.jit
def _threefry(key: Array, counter: Array) -> tuple[Array, Array]:
    """Threefry-2x32 (Salmon et al., 2011) of the blocks `(0, counter)`."""
    words = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    left, right = jnp.broadcast_to(words[0], counter.shape), counter + words[1]
    for group in range(1, 6):
        bits = np.array(_ROTATIONS[(group - 1) % 2], np.uint32)
        added = [words[group % 3], words[(group + 1) % 3] + np.uint32(group)]
        left, right = _four_rounds(left, right, [*bits, *(32 - bits)], added)
    return left, right


def _counters(shape: tuple[int, ...]) -> Array:
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _fold_in(key: Array, data: Array | int) -> Array:
    # Both halves of a new key come from one kernel, in which each lane keeps its own half.
    counter = jnp.broadcast_to(jnp.asarray(data, jnp.uint32)[..., None], (*jnp.shape(data), 2))
    is_left = lax.broadcasted_iota(np.uint32, counter.shape, counter.ndim - 1) == 0
    new = lax.select(is_left, *_threefry(key, counter))
    # XLA repeats a cheap-looking cipher in every kernel that reads the key, but never a division.
    return lax.div(new, lax.optimization_barrier(np.uint32(1)))


def _random_bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    dtype = jnp.dtype(f"uint{width}")
    left, right = _threefry(key, _counters(shape))
    if width == 64:
        return (left.astype(dtype) << 32) | right.astype(dtype)
    return (left ^ right).astype(dtype)


FUSED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jnp.stack([jnp.uint32(0), seed.astype(jnp.uint32)]),
    split=lambda key, shape: _fold_in(key, _counters(shape)),
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="fused_threefry",
    tag="fused",
)


def fused_key(seed: Array | int) -> Array:
    """`jax.random.key(seed)` for a seed of 32 bits."""
    return jax.random.key(seed, impl=FUSED)


def key_for(task: str, key: Array) -> Array:
    """A user's task gets the same keys in JAX's own type, which other libraries expect."""
    if task in TASKS:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")
