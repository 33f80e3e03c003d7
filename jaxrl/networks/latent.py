"""The torso of BBF (Schwarzer et al., 2023): augmented images to a feature map within [0, 1]."""

from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.networks.conv import as_images, image_sides
from jaxrl.networks.torsos import CNN, SMALLEST_LARGE_IMAGE, Stage
from jaxrl.settings import About, count

_LEAST_RANGE = 1e-5


def unit_range(latents: Array) -> Array:
    """Each sample of `[R, ...]`, shifted and scaled so that its entries span [0, 1]."""
    flat = latents.reshape(len(latents), -1)

    # The gradient of `max` finds its place by equality, and is NaN if XLA rounds a copy otherwise.
    def entry(index: Array) -> Array:
        chosen = jnp.where(jax.nn.one_hot(index, flat.shape[1], dtype=bool), flat, 0).sum(1)
        return jnp.expand_dims(chosen, range(1, latents.ndim))

    low, high = entry(flat.argmin(1)), entry(flat.argmax(1))
    # A flat sample would multiply its gradient by 1e5, and a few steps of a model would overflow.
    return (latents - low) / jnp.where(high > low, high - low + _LEAST_RANGE, 1.0)


def augmented(key: Array, images: Array, shift: int, intensity: float) -> Array:
    """Each of `[B, H, W, C]` moved by up to `shift` pixels, with its edges repeated, and multiplied
    by `1 + intensity * clip(normal, -2, 2)` (Kostrikov et al., 2021).
    """
    shift_key, intensity_key = jax.random.split(key)
    offsets = jax.random.randint(shift_key, (2, len(images), 1), -shift, shift + 1)
    for axis, offset in enumerate(offsets, 1):
        places = jnp.clip(jnp.arange(images.shape[axis])[None] + offset, 0, images.shape[axis] - 1)
        images = jax.vmap(jnp.take, (0, 0, None))(images, places, axis - 1)
    noise = jax.random.normal(intensity_key, (len(images), 1, 1, 1)).clip(-2, 2)
    return images * (1 + intensity * noise)


class LatentCNN(CNN):
    """A `CNN` without dense layers, whose map `[B, H, W, C]` is scaled by `unit_range`.

    It takes `augmented` images in `LEARN` and `TARGET` mode, if `intensity` is given.
    """

    shift: int = 0
    intensity: Any = None

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        x = as_images(obs, self)
        if self.intensity is not None and self.has_rng("augment"):
            x = augmented(self.make_rng("augment"), x, self.shift, self.intensity)
        return unit_range(self.feature_map(x))


def latent_torso(
    example: Any,
    layer_norm: bool,
    channels: Annotated[tuple[int, ...], count("The width of each stage.")] = (64, 128, 128),
    augment_shift: Annotated[
        int, About("The most pixels that a large image is moved by in learning.", at_least=0)
    ] = 4,
    augment_intensity: Annotated[
        float, About("The deviation of the factor on a large image in learning.", at_least=0)
    ] = 0.05,
) -> LatentCNN:
    """Pooled residual stages on a large image. On a small one, where one cell can decide a game,
    each stage is one 3x3 convolution, and nothing is augmented.
    """
    if min(image_sides(example.shape)) < SMALLEST_LARGE_IMAGE:
        return LatentCNN(tuple(Stage(width, 3) for width in channels), layer_norm=layer_norm)
    stages = tuple(Stage(x, 3, padding="SAME", pool=3, residual_blocks=2) for x in channels)
    return LatentCNN(
        stages, layer_norm=layer_norm, shift=augment_shift, intensity=augment_intensity
    )
