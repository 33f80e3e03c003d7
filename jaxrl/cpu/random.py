"""JAX's own random numbers, bit for bit, at a fraction of the cost on a CPU.

There JAX runs its Threefry cipher as a loop, which XLA cannot fuse, so each draw takes about a
hundred small kernels. A fused key runs the same twenty rounds as one expression.

Some functions refuse a fused key, so none may reach a user's code: `split` and `fold_in` return
ordinary keys, and `fused` is called only where numbers are drawn.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)
_ORDINARY = "threefry2x32"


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
    counter = jnp.asarray(data, jnp.uint32)
    return lax.platform_dependent(key, counter, cpu=_in_one_kernel, default=_stacked)


def _stacked(key: Array, counter: Array) -> Array:
    return jnp.stack(_threefry(key, counter), -1)


def _in_one_kernel(key: Array, counter: Array) -> Array:
    """Both halves of a new key from one kernel, in which each lane keeps its own half."""
    counter = jnp.broadcast_to(counter[..., None], (*counter.shape, 2))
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


_FUSED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jnp.stack([jnp.uint32(0), seed.astype(jnp.uint32)]),
    split=lambda key, shape: _fold_in(key, _counters(shape)),
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="fused_threefry",
    tag="fused",
)


def fused(key: Array) -> Array:
    """The same key in the fused form, to pass straight to a function of `jax.random`.

    With another cipher it stays as it is.
    """
    is_usual = (
        jax.random.key_impl(key) == _ORDINARY and jax.config.values["jax_threefry_partitionable"]
    )
    if not is_usual:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_FUSED)


def _ordinary(derived: Array, parent: Array) -> Array:
    return jax.random.wrap_key_data(jax.random.key_data(derived), impl=jax.random.key_impl(parent))


def split(key: Array, num: int | tuple[int, ...] = 2) -> Array:
    """`jax.random.split`."""
    return _ordinary(jax.random.split(fused(key), num), key)


def fold_in(key: Array, data: Array | int) -> Array:
    """`jax.random.fold_in`."""
    return _ordinary(jax.random.fold_in(fused(key), data), key)


def seed_key(seed: Array | int) -> Array:
    """`jax.random.key(seed)` for a seed of 32 bits, whichever cipher the process prefers."""
    words = jnp.stack([jnp.uint32(0), jnp.asarray(seed, jnp.uint32)])
    return jax.random.wrap_key_data(words, impl=_ORDINARY)
