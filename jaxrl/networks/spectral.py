"""The torso of Beyond The Rainbow (Clark et al., 2025)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from jaxrl.networks.conv import Conv, max_pool
from jaxrl.networks.images import as_images
from jaxrl.networks.layers import Part

_POOLED_SIDE = 6
_BLOCKS = 2


def adaptive_max_pool(images: Array, side: int) -> Array:
    """The maxima of `side` by `side` windows that cover `[B, H, W, C]`. A smaller map stays."""
    for axis in (1, 2):
        if (size := images.shape[axis]) > side:
            spans = [(i * size // side, -(-(i + 1) * size // side)) for i in range(side)]
            parts = [lax.slice_in_dim(images, *span, axis=axis).max(axis) for span in spans]
            images = jnp.stack(parts, axis)
    return images


class SpectralImpalaCNN(Part):
    """Pooled residual stages, a max-pool to 6x6 and a ReLU: 2,304 features from 84x84.

    Attributes:
        channels: The width of each stage.
        spectral_norm: Divide the kernel of each convolution in a block by its largest singular
            value, which each training pass follows by one power iteration (Miyato et al., 2018).
    """

    channels: tuple[int, ...] = (32, 64, 64)
    spectral_norm: bool = True

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        def in_block(x: Array) -> Array:
            convolve = Conv(x.shape[-1], (3, 3), **self.inits)
            if not self.spectral_norm:
                return convolve(nn.relu(x))
            return nn.SpectralNorm(convolve)(nn.relu(x), update_stats=train)

        x = as_images(obs, self)
        for width in self.channels:
            x = max_pool(Conv(width, (3, 3), **self.inits)(x), 3, "SAME")
            for _ in range(_BLOCKS):
                x = x + in_block(in_block(x))
        return nn.relu(adaptive_max_pool(x, _POOLED_SIDE)).reshape(len(x), -1)
