"""Inception-v3 (Szegedy et al., 2016)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.networks.conv import Conv, check_fits, max_pool
from jaxrl.networks.layers import Part
from jaxrl.networks.zoo.classifiers import Classifier, Layer

_Function: TypeAlias = Callable[[Array], Array]
_SQUARE, _ROW, _COLUMN = (3, 3), (1, 7), (7, 1)
_UNPADDED, _HALVING = (3, 1), (3, 2)
_WINDOWS_TO_STAGE_6 = [_HALVING, _UNPADDED, _HALVING, _UNPADDED, _HALVING, _HALVING]


class _Unit(Part):
    """A bias-free convolution, batch norm and ReLU."""

    filters: int
    kernel: tuple[int, int]
    stride: int
    padding: str
    momentum: float

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        conv = Conv(
            self.filters, self.kernel, self.stride, self.padding, use_bias=False, **self.inits
        )
        return nn.relu(nn.BatchNorm(not train, momentum=self.momentum, epsilon=1e-3)(conv(x)))


def _chain(steps: Sequence[_Function], x: Array) -> Array:
    for step in steps:
        x = step(x)
    return x


def _branches(*branches: Sequence[_Function]) -> _Function:
    return lambda x: jnp.concatenate([_chain(branch, x) for branch in branches], axis=-1)


class InceptionV3(Classifier):
    """Inception-v3, for images of at least 75x75.

    The endpoints are the stem's `Conv2d_1a_3x3` to `MaxPool_5a_3x3`, then `Mixed_5b` to
    `Mixed_5d`, `Mixed_6a` to `Mixed_6e`, `Mixed_7a` to `Mixed_7c`, `PreLogits` and `Logits`.

    Attributes:
        aux_logits: Add the head on `Mixed_6e`, as the endpoint `AuxLogits`. It needs 107x107.
        momentum: The decay of batch norm's running statistics.
    """

    dropout: float = 0.2
    aux_logits: bool = False
    momentum: float = 0.9

    @nn.nowrap
    def _unit(
        self,
        train: bool,
        filters: int,
        kernel: tuple[int, int] = (1, 1),
        stride: int = 1,
        padding: str = "SAME",
    ) -> _Function:
        unit = _Unit(self._scaled(filters), kernel, stride, padding, self.momentum, **self.inits)
        return partial(unit, train=train)

    @nn.nowrap
    def _layers(self, train: bool) -> list[Layer]:
        conv = partial(self._unit, train)
        halve = partial(conv, kernel=_SQUARE, stride=2, padding="VALID")
        pool = partial(max_pool, side=3)
        blur = partial(nn.avg_pool, window_shape=_SQUARE, padding="SAME", count_include_pad=False)

        def stage_5(pooled: int) -> _Function:
            return _branches(
                [conv(64)],
                [conv(48), conv(64, (5, 5))],
                [conv(64), conv(96, _SQUARE), conv(96, _SQUARE)],
                [blur, conv(pooled)],
            )

        def stage_6(c: int) -> _Function:
            return _branches(
                [conv(192)],
                [conv(c), conv(c, _ROW), conv(192, _COLUMN)],
                [conv(c), conv(c, _COLUMN), conv(c, _ROW), conv(c, _COLUMN), conv(192, _ROW)],
                [blur, conv(192)],
            )

        def fork() -> _Function:
            return _branches([conv(384, (1, 3))], [conv(384, (3, 1))])

        def stage_7() -> _Function:
            return _branches(
                [conv(320)],
                [conv(384), fork()],
                [conv(448), conv(384, _SQUARE), fork()],
                [blur, conv(192)],
            )

        def enter_6() -> _Function:
            return _branches([halve(384)], [conv(64), conv(96, _SQUARE), halve(96)], [pool])

        def enter_7() -> _Function:
            return _branches(
                [conv(192), halve(320)],
                [conv(192), conv(192, _ROW), conv(192, _COLUMN), halve(192)],
                [pool],
            )

        dropout = nn.Dropout(self.dropout, deterministic=not train)
        return [
            Layer("Conv2d_1a_3x3", halve(32), _HALVING),
            Layer("Conv2d_2a_3x3", conv(32, _SQUARE, padding="VALID"), _UNPADDED),
            Layer("Conv2d_2b_3x3", conv(64, _SQUARE)),
            Layer("MaxPool_3a_3x3", pool, _HALVING),
            Layer("Conv2d_3b_1x1", conv(80)),
            Layer("Conv2d_4a_3x3", conv(192, _SQUARE, padding="VALID"), _UNPADDED),
            Layer("MaxPool_5a_3x3", pool, _HALVING),
            Layer("Mixed_5b", stage_5(32)),
            Layer("Mixed_5c", stage_5(64)),
            Layer("Mixed_5d", stage_5(64)),
            Layer("Mixed_6a", enter_6(), _HALVING),
            Layer("Mixed_6b", stage_6(128)),
            Layer("Mixed_6c", stage_6(160)),
            Layer("Mixed_6d", stage_6(160)),
            Layer("Mixed_6e", stage_6(192)),
            Layer("Mixed_7a", enter_7(), _HALVING),
            Layer("Mixed_7b", stage_7()),
            Layer("Mixed_7c", stage_7()),
            Layer("PreLogits", lambda x: nn.avg_pool(x, (min(x.shape[1], 8), min(x.shape[2], 8)))),
            Layer("Logits", lambda x: self._classify(dropout(x), "Logits")),
        ]

    @nn.nowrap
    def _extra_logits(self, images: Array, maps: dict[str, Array], train: bool) -> dict[str, Array]:
        if not self.aux_logits or "Mixed_6e" not in maps:
            return {}
        check_fits(images, [*_WINDOWS_TO_STAGE_6, (5, 3)], self)
        x = self._unit(train, 128)(nn.avg_pool(maps["Mixed_6e"], (5, 5), (3, 3)))
        # A smaller map meets only a corner of the kernel, so the weights fit any image size.
        x = jnp.pad(x, [(0, 0), *((0, max(5 - side, 0)) for side in x.shape[1:3]), (0, 0)])
        x = self._unit(train, 768, (5, 5), padding="VALID")(x)
        return {"AuxLogits": self._classify(x, "AuxLogits")}
