"""Torsos over a window of frames or a set of entities. They keep no memory between calls."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.errors import UsageError
from jaxrl.networks.attention import TransformerEncoder
from jaxrl.networks.conv import as_images
from jaxrl.networks.cores import GRUCore, LSTMCore
from jaxrl.networks.layers import Dense, Part, as_float, describe, train_keyword
from jaxrl.networks.torsos import CNN, MLP, Stage, default_torso

_SMALL_ENCODER = TransformerEncoder(num_blocks=2, width=64, num_heads=4, dropout=0.0)


def _as_rows(obs: Array, network: nn.Module) -> Array:
    """`[B, T, ...]` as floats `[B, T, F]`."""
    if getattr(obs, "ndim", 0) < 3:
        raise UsageError(
            f"{type(network).__name__} needs observations of shape (rows, features), "
            f"not {describe(obs)}; for a window of vectors, set frame_stack above 1"
        )
    return as_float(obs).reshape(*obs.shape[:2], -1)


def _as_frames(obs: Array, channels: int, network: nn.Module) -> Array:
    """Stacked images one by one: `[B * frames, H, W, channels]`."""
    images = as_images(obs, network)
    batch, height, width, depth = images.shape
    channels = obs.shape[-1] if obs.ndim == 5 else channels
    if depth % channels:
        raise UsageError(f"{depth} channels do not split into frames of {channels} channels")
    frames = jnp.moveaxis(images.reshape(batch, height, width, -1, channels), 3, 1)
    return frames.reshape(-1, height, width, channels)


def _read(core: nn.Module, window: Array) -> Array:
    """A core's outputs over `[B, T, F]`, from a blank memory."""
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
        frames = _as_frames(obs, self.frame_channels, self)
        x = CNN(self.stages, channels_first=False, **self.inits)(frames)
        x = x.reshape(len(obs), -1, x.shape[-1])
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
        x = _as_rows(obs, self)
        for size in self.sizes:
            x = _read(LSTMCore(size, **self.inits), x)
            x = nn.BatchNorm(use_running_average=not train)(x)
        return MLP(self.hidden, dropout=self.dropout, **self.inits)(x[:, -1], train)


class SetEncoder(Part):
    """A Transformer encoder over entities `[B, N, ...]`, averaged, so their order is ignored.

    Attributes:
        encoder: By default two blocks of width 64.
        skip_zero_rows: An entity that is all zeros is padding.
    """

    encoder: TransformerEncoder = _SMALL_ENCODER
    skip_zero_rows: bool = False

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        rows = _as_rows(obs, self)
        present = rows.any(axis=-1) | (not self.skip_zero_rows)
        x = Dense(self.encoder.width, **self.inits)(rows)
        x = self.encoder(x, mask=present, train=train)
        return x.sum(axis=1) / jnp.maximum(present.sum(axis=1, keepdims=True), 1)


class WindowEncoder(Part):
    """A Transformer encoder over a window of vectors `[B, T, F]` or stacked images; the last row.

    Each position adds a learned vector.

    Attributes:
        encoder: By default two blocks of width 64.
        frame_torso: Embeds each image; None takes the default torso for its size.
        frame_channels: As in `FrameGRU`.
    """

    encoder: TransformerEncoder = _SMALL_ENCODER
    frame_torso: nn.Module | None = None
    frame_channels: int = 1

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        if getattr(obs, "ndim", 0) > 3:
            frames = _as_frames(obs, self.frame_channels, self)
            torso = self.frame_torso or default_torso(frames[0], kernel_init=self.kernel_init)
            features = torso(frames, **train_keyword(torso, train))
            obs = features.reshape(len(obs), len(frames) // len(obs), -1)
        x = Dense(self.encoder.width, **self.inits)(_as_rows(obs, self))
        positions = self.param("positions", nn.initializers.normal(0.5), (1, *x.shape[1:]))
        return self.encoder(x + positions, train=train)[:, -1]
