"""Torsos: observations `[B, ...]` to features `[B, F]`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer

from jaxrl.errors import UsageError, unknown
from jaxrl.networks.conv import (
    Conv,
    adaptive_max_pool,
    as_images,
    check_fits,
    image_sides,
    max_pool,
)
from jaxrl.networks.layers import (
    KERNEL_INIT,
    Activation,
    Dense,
    LayerNorm,
    Part,
    activate,
    flattened,
    train_keyword,
)
from jaxrl.networks.nnx import as_linen
from jaxrl.settings import About, count
from jaxrl.types import PyTree

_SMALLEST_IMAGE = 4
_SMALLEST_PLANE = 8  # Below this a two-dimensional array is more likely a stack of vectors.
SMALLEST_LARGE_IMAGE = 36
_POOLED_SIDE, _SPECTRAL_BLOCKS = 6, 2


class MLP(Part):
    """Flatten and join the leaves of the input, then apply dense layers.

    Each layer is dense, layer norm, dropout, activation. With no layers it only flattens.

    Attributes:
        hidden: The widths of the layers.
        activation: A name such as "relu", "tanh" or "selu", or a function.
        layer_norm: Normalise before each activation.
        dropout: The share of units dropped when `train`.
    """

    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "relu"
    layer_norm: bool = False
    dropout: float = 0.0

    @nn.compact
    def __call__(self, obs: PyTree, train: bool = False) -> Array:
        x = flattened(obs)
        for width in self.hidden:
            x = Dense(width, **self.inits)(x)
            if self.layer_norm:
                x = LayerNorm()(x)
            if self.dropout:
                x = nn.Dropout(self.dropout, deterministic=not train)(x)
            x = activate(self.activation, x)
        return x


@dataclass(frozen=True)
class Stage:
    """One convolution of a `CNN`, and what follows it.

    Attributes:
        width: The number of filters.
        kernel: Their side.
        stride: Their stride.
        padding: "VALID" or "SAME".
        pool: The side of a max-pool of stride 2, padded SAME; 0 for none.
        residual_blocks: How many pre-activation blocks of two 3x3 convolutions follow.
    """

    width: int
    kernel: int
    stride: int = 1
    padding: str = "VALID"
    pool: int = 0
    residual_blocks: int = 0

    @property
    def windows(self) -> list[tuple[int, int]]:
        """The side and stride of each step that shrinks the map; a padded side counts as 1."""
        convolution = (self.kernel if self.padding == "VALID" else 1, self.stride)
        return [convolution, (1, 2)] if self.pool else [convolution]


class CNN(Part):
    """Convolutional stages, then dense layers on the flattened map.

    It takes `[B, H, W, C]`, `[B, C, H, W]`, `[B, H, W]` or `[B, frames, H, W, C]`, and divides
    uint8 by 255.

    Attributes:
        stages: The convolutions.
        hidden: The widths of the dense layers.
        activation: A name or a function.
        layer_norm: Normalise after each stage's convolution and each dense layer.
        channels_first: The layout of three-axis images; None infers it from their shape.
    """

    stages: tuple[Stage, ...]
    hidden: tuple[int, ...] = ()
    activation: Activation = "relu"
    layer_norm: bool = False
    channels_first: bool | None = None

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        x = self.feature_map(as_images(obs, self, channels_first=self.channels_first))
        return MLP(self.hidden, self.activation, self.layer_norm, **self.inits)(x)

    @nn.nowrap
    def feature_map(self, x: Array) -> Array:
        """The stages alone, on floats `[B, H, W, C]`."""
        check_fits(x, [window for stage in self.stages for window in stage.windows], self)
        for index, stage in enumerate(self.stages):
            kernel = (stage.kernel, stage.kernel)
            x = Conv(stage.width, kernel, stage.stride, stage.padding, **self.inits)(x)
            if self.layer_norm:
                x = LayerNorm()(x)
            if stage.pool:
                x = max_pool(x, stage.pool, "SAME")
            for _ in range(stage.residual_blocks):
                inner = Conv(stage.width, (3, 3), **self.inits)(activate(self.activation, x))
                x = x + Conv(stage.width, (3, 3), **self.inits)(activate(self.activation, inner))
            # A residual stream stays linear until it leaves the stack.
            if not stage.residual_blocks or index == len(self.stages) - 1:
                x = activate(self.activation, x)
        return x


class MinAtarCNN(CNN):
    """16 filters of 3x3, then 128 units (Young and Tian, 2019)."""

    stages: tuple[Stage, ...] = (Stage(16, 3),)
    hidden: tuple[int, ...] = (128,)


class NatureCNN(CNN):
    """Three strided convolutions, 3136 features from 84x84, then 512 units (Mnih et al., 2015)."""

    stages: tuple[Stage, ...] = (Stage(32, 8, 4), Stage(64, 4, 2), Stage(64, 3))
    hidden: tuple[int, ...] = (512,)


class ImpalaCNN(CNN):
    """Three pooled residual stages, then 256 units (Espeholt et al., 2018)."""

    stages: tuple[Stage, ...] = tuple(
        Stage(width, 3, padding="SAME", pool=3, residual_blocks=2) for width in (16, 32, 32)
    )
    hidden: tuple[int, ...] = (256,)


class SpectralImpalaCNN(Part):
    """Pooled residual stages, a max-pool to 6x6 and a ReLU: 2,304 features from 84x84.

    It is the torso of Beyond The Rainbow (Clark et al., 2025).

    Attributes:
        spectral_norm: Divide the kernel of each convolution in a block by its largest singular
            value, which each training pass follows by one power iteration (Miyato et al., 2018).
    """

    channels: Annotated[tuple[int, ...], count("The width of each residual stage.")] = (32, 64, 64)
    spectral_norm: Annotated[bool, About("Normalise the residual blocks' convolutions.")] = True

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
            for _ in range(_SPECTRAL_BLOCKS):
                x = x + in_block(in_block(x))
        return nn.relu(adaptive_max_pool(x, _POOLED_SIDE)).reshape(len(x), -1)


class MultiInput(Part):
    """A torso for dict and tuple observations: encode each entry, join them, then dense layers.

    Attributes:
        torsos: Torsos for some entries, by key or position. In the other entries an image goes
            through its default CNN and anything else is flattened.
        hidden: The widths of the layers on the joined features.
        activation: A name or a function.
        layer_norm: Normalise before each activation.
    """

    torsos: Mapping[Any, nn.Module] | None = None
    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "relu"
    layer_norm: bool = False

    @nn.compact
    def __call__(self, obs: PyTree, train: bool = False) -> Array:
        if not isinstance(obs, Mapping | tuple | list):
            raise UsageError(f"MultiInput needs a dict or tuple, not one array {obs.shape[1:]}")
        entries = dict(sorted(obs.items()) if isinstance(obs, Mapping) else enumerate(obs))
        torsos = self.torsos or {}
        for key in torsos:
            if key not in entries:
                raise unknown("observation entry", str(key), map(str, entries))
        options: dict[str, Any] = {"activation": self.activation, "layer_norm": self.layer_norm}
        features = []
        for key, entry in entries.items():
            if key in torsos:
                torso = as_linen(torsos[key])
                features.append(torso(entry, **train_keyword(torso, train)))
                continue
            for leaf in jax.tree.leaves(entry):
                cnn = _cnn_for(leaf.shape[1:], leaf.dtype)
                features.append(cnn(**options, **self.inits)(leaf) if cnn else leaf)
        return MLP(self.hidden, **options, **self.inits)(features)


def _cnn_for(shape: tuple[int, ...], dtype: Any) -> type[MinAtarCNN | NatureCNN] | None:
    """The CNN that suits one unbatched array, or None if it is no image worth convolving."""
    if len(shape) == 2:
        is_image = dtype in (jnp.uint8, jnp.bool_) and min(shape) >= _SMALLEST_PLANE
    else:
        is_image = len(shape) in (3, 4) and min(image_sides(shape)) >= _SMALLEST_IMAGE
    if not is_image:
        return None
    return NatureCNN if min(image_sides(shape)) >= SMALLEST_LARGE_IMAGE else MinAtarCNN


def default_torso(
    example: PyTree,
    *,
    hidden: Annotated[
        tuple[int, ...] | None,
        count("The widths of the torso's dense layers. By default they suit the task."),
    ] = None,
    activation: Activation = "relu",
    layer_norm: Annotated[bool, About("Normalise the torso's hidden layers.")] = False,
    kernel_init: Initializer | None = None,
) -> nn.Module:
    """The torso that suits an observation.

    That is `NatureCNN` for an image of at least 36 pixels a side, `MinAtarCNN` for one of at
    least 4, `MultiInput` for a dict or tuple that holds an image, and `MLP` for anything else.

    Args:
        example: One observation as the torso will see it, unbatched; shapes and dtypes suffice.
        hidden: The widths of the dense layers; None keeps the chosen torso's own.
        activation: A name or a function.
        layer_norm: Normalise before each activation.
        kernel_init: The initialiser of every kernel; None is LeCun normal.

    Example:
        >>> torso = default_torso(jax.ShapeDtypeStruct((84, 84, 4), "uint8"))
    """
    options: dict[str, Any] = {
        "activation": activation,
        "layer_norm": layer_norm,
        "kernel_init": kernel_init or KERNEL_INIT,
        **({} if hidden is None else {"hidden": tuple(hidden)}),
    }
    cnns = [cnn for leaf in jax.tree.leaves(example) if (cnn := _cnn_for(leaf.shape, leaf.dtype))]
    if not cnns:
        return MLP(**options)
    return cnns[0](**options) if hasattr(example, "shape") else MultiInput(**options)
