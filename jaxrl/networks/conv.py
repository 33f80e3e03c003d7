"""Convolution and pooling that stay fast inside `lax.scan` on a CPU."""

from collections.abc import Callable
from functools import reduce

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from jaxrl.cpu.convolution import convolve, pad


class Conv(nn.Conv):
    """`flax.linen.Conv`, with the same arguments, parameters and results.

    On a CPU the gradients of XLA's convolution are many times slower inside a loop than outside.
    So there a plain two-dimensional convolution is computed by slices and one matrix product.
    Accelerators, and dilated or grouped convolutions, use the native operation.
    """

    conv_general_dilated: Callable[..., Array] | None = convolve


def max_pool(images: Array, side: int, padding: str = "VALID") -> Array:
    """The maxima of square windows at stride 2, over `[B, H, W, C]`.

    Slices make the gradient much cheaper on a CPU than that of `flax.linen.max_pool`. Where
    maxima tie, they share it.
    """
    amounts = lax.padtype_to_pads(images.shape[1:3], (side, side), (2, 2), padding)
    images = pad(images, amounts, -jnp.inf)
    for axis in (1, 2):
        starts = images.shape[axis] - side + 1
        slices = [lax.slice_in_dim(images, i, i + starts, 2, axis) for i in range(side)]
        images = reduce(jnp.maximum, slices)
    return images


def adaptive_max_pool(images: Array, side: int) -> Array:
    """The maxima of `side` by `side` windows that cover `[B, H, W, C]`. A smaller map stays."""
    for axis in (1, 2):
        if (size := images.shape[axis]) > side:
            spans = [(i * size // side, -(-(i + 1) * size // side)) for i in range(side)]
            parts = [lax.slice_in_dim(images, *span, axis=axis).max(axis) for span in spans]
            images = jnp.stack(parts, axis)
    return images
