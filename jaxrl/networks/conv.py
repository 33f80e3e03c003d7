"""A convolution that stays fast inside `lax.scan` on a CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

Padding = str | Sequence[tuple[int, int]]


def _by_patches(images: Array, kernel: Array, strides: Sequence[int], padding: Padding) -> Array:
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(images.shape[1:3], kernel.shape[:2], strides, padding)
    images = lax.pad(
        images, jnp.zeros((), images.dtype), [(0, 0, 0), *((*p, 0) for p in padding), (0, 0, 0)]
    )
    if tuple(strides) != (1, 1):
        images, kernel = _fold_strides(images, kernel, strides)
    # Without this XLA repeats whatever made the images (a replay gather, a cast) for each slice.
    images = lax.optimization_barrier(images)
    rows, columns = kernel.shape[:2]
    height, width = images.shape[1] - rows + 1, images.shape[2] - columns + 1
    patches = jnp.concatenate(
        [images[:, i : i + height, j : j + width] for i in range(rows) for j in range(columns)], -1
    )
    outputs = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return outputs.reshape(len(images), height, width, kernel.shape[-1])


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
    spare = [(0, blocks[0] * block[0] - height, 0), (0, blocks[1] * block[1] - width, 0)]
    images = lax.pad(images, jnp.zeros((), images.dtype), [(0, 0, 0), *spare, (0, 0, 0)])
    images = images.reshape(batch, blocks[0], block[0], blocks[1], block[1] * channels)
    return images.swapaxes(2, 3).reshape(batch, *blocks, block[0] * block[1] * channels)


def _convolve(
    images: Array, kernel: Array, strides: Sequence[int], padding: Padding, **options: Any
) -> Array:
    native = partial(lax.conv_general_dilated, window_strides=strides, padding=padding, **options)
    dilations = (*options["lhs_dilation"], *options["rhs_dilation"])
    if images.ndim != 4 or options["feature_group_count"] != 1 or set(dilations) != {1}:
        return native(images, kernel)
    by_patches = partial(_by_patches, strides=strides, padding=padding)
    return lax.platform_dependent(images, kernel, cpu=by_patches, default=native)


class Conv(nn.Conv):
    """`flax.linen.Conv`, with the same arguments, parameters and results.

    XLA's CPU convolution is several times slower inside a loop than outside. So on a CPU a plain
    two-dimensional convolution is computed as patches and one matrix product. Accelerators, and
    dilated or grouped convolutions, use the native operation.
    """

    conv_general_dilated: Callable[..., Array] | None = _convolve
