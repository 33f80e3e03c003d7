"""Fully convolutional image classifiers: what they share, VGG and OverFeat."""

from collections.abc import Callable
from dataclasses import field
from functools import partial
from typing import ClassVar, NamedTuple

import flax.linen as nn
from jax import Array
from jax.nn.initializers import Initializer

from jaxrl.errors import UsageError, unknown
from jaxrl.networks.conv import Conv, as_images, check_fits, max_pool
from jaxrl.networks.layers import Part, check_rank


class Layer(NamedTuple):
    """A named step of a classifier. `window` is the side and stride by which it shrinks the map."""

    name: str
    function: Callable[[Array], Array]
    window: tuple[int, int] = (1, 1)


class Classifier(Part):
    """A classifier whose one set of weights serves any image size.

    Attributes:
        num_classes: The number of logits.
        width: Multiplies the number of filters of every hidden layer.
        dropout: The share of units dropped when `train`, before the last layers.
        squeeze: Give logits `[B, classes]`, averaged over positions, not `[B, h, w, classes]`.
        endpoints: Return `(output, {name: map})` with the output of every named layer.
        final_endpoint: Stop at this layer and give its map, `[B, h, w, C]`, as a torso would.
    """

    num_classes: int = 1000
    width: float = 1.0
    dropout: float = 0.5
    squeeze: bool = True
    endpoints: bool = False
    final_endpoint: str | None = None
    kernel_init: Initializer = field(default=nn.initializers.he_normal(), kw_only=True)

    @nn.compact
    def __call__(
        self,
        images: Array,
        train: bool = False,
        *,
        squeeze: bool | None = None,
        endpoints: bool | None = None,
    ) -> Array | tuple[Array, dict[str, Array]]:
        """Classify `[B, H, W, C]`. `squeeze` and `endpoints` override the attributes."""
        if not self.width > 0:
            raise UsageError(f"the width multiplier must be above 0, not {self.width}")
        if hasattr(images, "shape"):
            check_rank("images", images, 4, 5)
        x = images = as_images(images, self)
        layers = self._layers(train)
        names = [layer.name for layer in layers]
        if self.final_endpoint is not None:
            if self.final_endpoint not in names:
                raise unknown("endpoint", self.final_endpoint, names)
            layers = layers[: names.index(self.final_endpoint) + 1]
        check_fits(x, [layer.window for layer in layers], self)

        maps = {}
        for layer in layers:
            maps[layer.name] = x = layer.function(x)
        logits = {names[-1]: x} if len(layers) == len(names) else {}
        logits |= self._extra_logits(images, maps, train)
        if self.squeeze if squeeze is None else squeeze:
            logits = {name: value.mean(axis=(1, 2)) for name, value in logits.items()}
        maps |= logits
        output = maps[layers[-1].name]
        return (output, maps) if (self.endpoints if endpoints is None else endpoints) else output

    @nn.nowrap
    def _layers(self, train: bool) -> list[Layer]:
        """The steps in order; the last gives the logits."""
        raise NotImplementedError

    @nn.nowrap
    def _extra_logits(self, images: Array, maps: dict[str, Array], train: bool) -> dict[str, Array]:
        """The logits of auxiliary heads, by endpoint."""
        return {}

    @nn.nowrap
    def _scaled(self, filters: int) -> int:
        return max(round(filters * self.width), 1)

    @nn.nowrap
    def _classify(self, x: Array, name: str) -> Array:
        return Conv(self.num_classes, (1, 1), name=name, **self.inits)(x)


class _PlainClassifier(Classifier):
    """The layers that VGG and OverFeat are made of."""

    @nn.nowrap
    def _conv(
        self, name: str, filters: int, side: int, stride: int = 1, padding: str = "SAME"
    ) -> Layer:
        conv = Conv(self._scaled(filters), (side, side), stride, padding, name=name, **self.inits)
        return Layer(name, lambda x: nn.relu(conv(x)), (side if padding == "VALID" else 1, stride))

    @nn.nowrap
    def _top(self, filters: int, side: int, train: bool) -> list[Layer]:
        dropout = nn.Dropout(self.dropout, deterministic=not train)
        fc7 = self._conv("fc7", 4096, 1)
        return [
            self._conv("fc6", filters, side, padding="VALID"),
            Layer("fc7", lambda x: fc7.function(dropout(x))),
            Layer("fc8", lambda x: self._classify(dropout(x), "fc8")),
        ]


def _pool(name: str) -> Layer:
    return Layer(name, partial(max_pool, side=2), (2, 2))


class VGG11(_PlainClassifier):
    """VGG-11, or VGG-A (Simonyan and Zisserman, 2015), for images of at least 224x224.

    The endpoints are `conv1_1`, `pool1`, ..., `pool5`, `fc6`, `fc7` and `fc8`.
    """

    _repeats: ClassVar[tuple[int, ...]] = (1, 1, 2, 2, 2)

    @nn.nowrap
    def _layers(self, train: bool) -> list[Layer]:
        layers = []
        stages = zip((64, 128, 256, 512, 512), self._repeats, strict=True)
        for stage, (filters, repeats) in enumerate(stages, 1):
            layers += [self._conv(f"conv{stage}_{i + 1}", filters, 3) for i in range(repeats)]
            layers.append(_pool(f"pool{stage}"))
        return layers + self._top(4096, 7, train)


class VGG19(VGG11):
    """VGG-19: `VGG11` with 16 convolutions before the top, not 8."""

    _repeats: ClassVar[tuple[int, ...]] = (2, 2, 4, 4, 4)


class OverFeat(_PlainClassifier):
    """OverFeat (Sermanet et al., 2014), made for 231x231 images.

    The endpoints are `conv1` to `conv5`, `pool1`, `pool2`, `pool5`, `fc6`, `fc7` and `fc8`.
    """

    @nn.nowrap
    def _layers(self, train: bool) -> list[Layer]:
        return [
            self._conv("conv1", 64, 11, 4, "VALID"),
            _pool("pool1"),
            self._conv("conv2", 256, 5, 1, "VALID"),
            _pool("pool2"),
            self._conv("conv3", 512, 3),
            self._conv("conv4", 1024, 3),
            self._conv("conv5", 1024, 3),
            _pool("pool5"),
            *self._top(3072, 6, train),
        ]
