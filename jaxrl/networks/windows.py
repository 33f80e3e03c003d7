"""Torsos that read a stack of frames in order, from a blank memory each time."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.errors import UsageError
from jaxrl.networks.cores import GRUCore, LSTMCore
from jaxrl.networks.images import as_images
from jaxrl.networks.layers import Part, as_float
from jaxrl.networks.torsos import CNN, MLP, Stage


def _read(core: GRUCore | LSTMCore, window: Array) -> Array:
    """A core's outputs over `[B, T, F]`."""
    batch, length = window.shape[:2]
    never_first = jnp.zeros((length, batch), bool)
    return core(core.initial_memory(batch), window.swapaxes(0, 1), never_first)[1].swapaxes(0, 1)


class FrameGRU(Part):
    """Each stacked frame alone through one CNN, then stacked GRUs; the last output.

    Attributes:
        sizes: The widths of the GRUs.
        stages: The CNN; the default gives 784 features from 84x84.
        frame_channels: The channels of one frame in `[B, H, W, frames * channels]`. Input
            `[B, frames, H, W, channels]` does not need it.
    """

    sizes: tuple[int, ...] = (128, 128)
    stages: tuple[Stage, ...] = (Stage(8, 8, 4), Stage(16, 4, 2), Stage(16, 3))
    frame_channels: int = 1

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        images = as_images(obs, self)
        batch, height, width, depth = images.shape
        channels = obs.shape[-1] if obs.ndim == 5 else self.frame_channels
        if depth % channels:
            raise UsageError(f"{depth} channels do not split into frames of {channels} channels")
        frames = jnp.moveaxis(images.reshape(batch, height, width, -1, channels), 3, 1)
        cnn = CNN(self.stages, channels_first=False, **self.inits)
        x = cnn(frames.reshape(-1, height, width, channels)).reshape(batch, depth // channels, -1)
        for size in self.sizes:
            x = _read(GRUCore(size, **self.inits), x)
        return x[:, -1]


class WindowLSTM(Part):
    """LSTMs, each with batch norm, over `[B, T, ...]`; then dense layers on the last step.

    Attributes:
        sizes: The widths of the LSTMs.
        hidden: The widths of the dense layers.
        dropout: The share of their units dropped when `train`.
    """

    sizes: tuple[int, ...] = (128, 128, 128)
    hidden: tuple[int, ...] = (100,)
    dropout: float = 0.25

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        x = as_sequences(obs, self)
        for size in self.sizes:
            x = _read(LSTMCore(size, **self.inits), x)
            x = nn.BatchNorm(use_running_average=not train)(x)
        return MLP(self.hidden, dropout=self.dropout, **self.inits)(x[:, -1], train)


def as_sequences(obs: Array, network: nn.Module) -> Array:
    """`[B, T, ...]` as floats `[B, T, F]`."""
    if getattr(obs, "ndim", 0) < 3:
        given = f"shape {obs.shape[1:]}" if hasattr(obs, "shape") else f"a {type(obs).__name__}"
        raise UsageError(
            f"{type(network).__name__} needs observations of shape (rows, features), not {given}; "
            "for a window of vectors, set frame_stack above 1"
        )
    return as_float(obs).reshape(*obs.shape[:2], -1)
