"""Convolution and pooling that stay fast inside `lax.scan` on a CPU, and the images they read."""

from collections.abc import Callable, Sequence
from functools import reduce

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from jaxrl.cpu.convolution import convolve, pad
from jaxrl.errors import UsageError
from jaxrl.networks.layers import as_float, describe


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


def looks_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether three axes read as a few channels before a square or a much larger picture."""
    first, side = shape[0], min(shape[1:])
    return first < side and (shape[1] == shape[2] or 4 * first <= side)


def image_sides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The height and width of one image in any layout that `as_images` takes."""
    leading = len(shape) == 4 or (len(shape) == 3 and looks_channels_first(shape))
    return shape[1:3] if leading else shape[:2]


def as_images(obs: Array, network: nn.Module, *, channels_first: bool | None = None) -> Array:
    """`[B, H, W]`, `[B, C, H, W]` or `[B, frames, H, W, C]` as floats `[B, H, W, C]`."""
    if getattr(obs, "ndim", 0) not in (3, 4, 5):
        raise UsageError(
            f"{type(network).__name__} needs a batch of images, each (height, width, channels), "
            f"not {describe(obs)}; choose another network"
        )
    if obs.ndim == 3:
        obs = obs[..., None]
    elif obs.ndim == 5:
        obs = jnp.moveaxis(obs, 1, 3).reshape(len(obs), *obs.shape[2:4], -1)
    elif looks_channels_first(obs.shape[1:]) if channels_first is None else channels_first:
        obs = jnp.moveaxis(obs, 1, 3)
    return as_float(obs)


def check_fits(images: Array, windows: Sequence[tuple[int, int]], network: nn.Module) -> None:
    """Refuse images, `[B, H, W, C]`, that unpadded `(side, stride)` windows shrink to nothing."""
    smallest = 1
    for side, stride in reversed(windows):
        smallest = (smallest - 1) * stride + side
    height, width = images.shape[1:3]
    if min(height, width) < smallest:
        raise UsageError(
            f"{type(network).__name__} needs images of at least {smallest}x{smallest}, "
            f"not {height}x{width}; enlarge them or choose a smaller network"
        )
