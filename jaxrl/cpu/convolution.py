"""Convolution and its gradients, in the forms that XLA runs fastest on a CPU.

Inside a loop XLA computes the gradients of its own convolution one number at a time, and the
convolution itself is slow over few channels. Slices and one matrix product avoid both.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Padding = str | Sequence[tuple[int, int]]
_CACHED_NUMBERS = 2**20  # About as many as a processor's caches keep close at hand.


def _on_cpu(images: Array, kernel: Array, strides: Sequence[int], padding: Padding) -> Array:
    """`[B, H, W, C]` convolved with `[rows, columns, C, filters]`."""
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(images.shape[1:3], kernel.shape[:2], strides, padding)
    images = pad(images, padding)
    convolve_group = partial(_unpadded, kernel=kernel, strides=strides)
    batch, size = len(images), _group_size(images, kernel, strides)
    if batch <= 2 * size:
        return convolve_group(images)
    # A few images at a time keep their patches in the cache. The gradient cuts the patches again,
    # which is faster than fetching them from memory.
    filled = jnp.pad(images, [(0, -batch % size), (0, 0), (0, 0), (0, 0)])
    groups = filled.reshape(-1, size, *images.shape[1:])
    outputs = lax.map(jax.checkpoint(convolve_group), groups)
    return outputs.reshape(-1, *outputs.shape[2:])[:batch]


def _group_size(images: Array, kernel: Array, strides: Sequence[int]) -> int:
    """How many images' patches fit in the cache, as a power of two."""
    sides = zip(images.shape[1:3], kernel.shape[:2], strides, strict=True)
    patches = math.prod((side - window) // stride + 1 for side, window, stride in sides)
    # Each group reads the whole kernel and adds to its gradient, so a large one needs large groups.
    numbers = max(_CACHED_NUMBERS, 16 * kernel.size)
    return 1 << (numbers // (2 * patches * math.prod(kernel.shape[:3]))).bit_length()


def _unpadded(images: Array, kernel: Array, strides: Sequence[int]) -> Array:
    if tuple(strides) != (1, 1):
        images, kernel = _fold_strides(images, kernel, strides)
    return _by_matmul(images, kernel)


def _by_matmul(images: Array, kernel: Array) -> Array:
    """An unpadded convolution at stride 1, by one matrix product."""
    # Without this XLA repeats whatever made the images (a replay gather, a cast) for each slice.
    images = lax.optimization_barrier(images)
    rows, columns, channels, filters = kernel.shape
    batch, height, width = len(images), images.shape[1] - rows + 1, images.shape[2] - columns + 1
    taps = [(i, j) for i in range(rows) for j in range(columns)]
    if height == width == 1:  # The image is its own patch, and many slices compile slowly.
        return (images.reshape(batch, -1) @ kernel.reshape(-1, filters))[:, None, None]

    # Moving memory costs as much as multiplying, so shift whichever side is smaller.
    if math.prod(images.shape[1:3]) * filters < height * width * channels:
        products = images.reshape(-1, channels) @ jnp.moveaxis(kernel, 2, 0).reshape(channels, -1)
        by_tap = jnp.split(products.reshape(*images.shape[:3], -1), len(taps), axis=-1)
        shifted = [
            x[:, i : i + height, j : j + width] for x, (i, j) in zip(by_tap, taps, strict=True)
        ]
        return reduce(jnp.add, shifted)
    patches = jnp.concatenate([images[:, i : i + height, j : j + width] for i, j in taps], axis=-1)
    outputs = patches.reshape(-1, len(taps) * channels) @ kernel.reshape(-1, filters)
    return outputs.reshape(batch, height, width, filters)


def pad(images: Array, padding: Sequence[Sequence[int]], value: float = 0) -> Array:
    """Pad before and after the height and the width; a negative amount crops."""
    amounts = [(0, 0, 0), *((before, after, 0) for before, after in padding), (0, 0, 0)]
    return lax.pad(images, jnp.asarray(value, images.dtype), amounts)


def _fold_strides(images: Array, kernel: Array, strides: Sequence[int]) -> tuple[Array, Array]:
    """Images and kernel whose convolution at stride 1 equals the strided one."""
    taps = [-(-side // stride) for side, stride in zip(kernel.shape[:2], strides, strict=True)]
    blocks = [
        (images.shape[1 + axis] - kernel.shape[axis]) // strides[axis] + taps[axis]
        for axis in range(2)
    ]
    kernel = _space_to_depth(jnp.moveaxis(kernel, -1, 0), taps, strides)
    return _space_to_depth(images, blocks, strides), jnp.moveaxis(kernel, 0, -1)


def _space_to_depth(images: Array, blocks: Sequence[int], block: Sequence[int]) -> Array:
    """Crop or zero-pad to `blocks` blocks a side, and move each block into the channels."""
    batch, height, width, channels = images.shape
    images = pad(images, [(0, blocks[0] * block[0] - height), (0, blocks[1] * block[1] - width)])
    images = images.reshape(batch, blocks[0], block[0], blocks[1], block[1] * channels)
    return images.swapaxes(2, 3).reshape(batch, *blocks, block[0] * block[1] * channels)


def convolve(
    images: Array, kernel: Array, strides: Sequence[int], padding: Padding, **options: Any
) -> Array:
    """`lax.conv_general_dilated` as Flax calls it."""
    native: Any = partial(
        lax.conv_general_dilated, window_strides=strides, padding=padding, **options
    )
    dilations = (*options["lhs_dilation"], *options["rhs_dilation"])
    if images.ndim != 4 or options["feature_group_count"] != 1 or set(dilations) != {1}:
        return native(images, kernel)
    on_cpu = partial(_on_cpu, strides=strides, padding=padding)
    return lax.platform_dependent(images, kernel, cpu=on_cpu, default=native)
