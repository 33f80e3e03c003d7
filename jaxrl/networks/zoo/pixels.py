"""Heads that predict each pixel's value as a class."""

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.errors import UsageError
from jaxrl.networks.layers import Dense, Part, check_rank


class ImageSoftmaxHead(Part):
    """Logits for one image: `[B, H, W, D] -> [B, H, W, channels, values]`."""

    channels: int = 3
    values: int = 256

    @nn.compact
    def __call__(self, features: Array) -> Array:
        check_rank("features", features, 4)
        logits = Dense(self.channels * self.values, **self.inits)(features)
        return logits.reshape(*features.shape[:3], self.channels, self.values)


class VideoSoftmaxHead(Part):
    """Logits for several images: `[B, H, W, D] -> [B, frames, H, W, channels, values]`."""

    frames: int
    channels: int = 3
    values: int = 256

    @nn.compact
    def __call__(self, features: Array) -> Array:
        logits = ImageSoftmaxHead(self.frames * self.channels, self.values, **self.inits)(features)
        logits = logits.reshape(*features.shape[:3], self.frames, self.channels, self.values)
        return jnp.moveaxis(logits, 3, 1)


def pixel_preview(logits: Array) -> Array:
    """Each pixel's likeliest value, `[..., V] -> [...]`: uint8 if the values fit, else int32.

    Example:
        >>> pixel_preview(jnp.zeros((8, 8, 256))).shape
        (8, 8)
    """
    return jnp.argmax(logits, axis=-1).astype(jnp.uint8 if logits.shape[-1] <= 256 else jnp.int32)


def pixel_cross_entropy(logits: Array, pixels: Array) -> Array:
    """The loss of each pixel, `[...]`, from logits `[..., V]` and whole numbers `[...]` below V.

    Example:
        >>> pixel_cross_entropy(jnp.zeros((8, 8, 256)), jnp.zeros((8, 8), int)).shape
        (8, 8)
    """
    if pixels.shape != logits.shape[:-1]:
        raise UsageError(
            f"pixels has shape {pixels.shape}, but the logits need {logits.shape[:-1]}"
        )
    if jnp.issubdtype(pixels.dtype, jnp.floating):
        raise UsageError(
            f"pixels must be whole numbers from 0 to {logits.shape[-1] - 1}, not {pixels.dtype}"
        )
    return optax.softmax_cross_entropy_with_integer_labels(logits, pixels.astype(jnp.int32))
