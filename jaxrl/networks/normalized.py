"""The dense stacks of CrossQ, DroQ, XQC and FlashSAC: batch norm, dropout and residual blocks."""

from dataclasses import dataclass
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.cpu import random
from jaxrl.networks.layers import Activation, Dense, LayerNorm, Part, activate, flattened
from jaxrl.settings import About
from jaxrl.types import PyTree

_MOST_RATIO, _MOST_SHIFT = 3.0, 5.0
_EXPANSION = 4  # How much wider a residual block is inside.
_MOST_PASSES = 2**31 - 2


class BatchRenorm(nn.BatchNorm):
    """Batch norm over `[R, F]`, which may turn into batch renormalisation (Ioffe, 2017).

    That corrects a batch's statistics towards the running ones: the normalised input is multiplied
    by `clip(std_batch / std, 1/3, 3)` and shifted by `clip((mean_batch - mean) / std, -5, 5)`.
    No gradient flows into either correction.

    Attributes:
        plain_passes: The training passes before the corrections start; None is never.
    """

    plain_passes: int | None = None

    @nn.compact
    def __call__(
        self, x: Array, use_running_average: bool | None = None, *, mask: Array | None = None
    ) -> Array:
        width = x.shape[-1]
        scale = self.param("scale", self.scale_init, (width,))
        bias = self.param("bias", self.bias_init, (width,))
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, width)
        running_variance = self.variable("batch_stats", "var", jnp.ones, width)
        passes = self.variable("batch_stats", "passes", jnp.zeros, (), jnp.int32)
        per_deviation = jax.lax.rsqrt(running_variance.value + self.epsilon)
        if use_running_average:
            return (x - running_mean.value[None]) * (per_deviation * scale)[None] + bias[None]

        counted = jnp.ones(len(x)) if mask is None else mask[:, 0].astype(jnp.float32)
        shares = counted / counted.sum()
        mean = jnp.matmul(shares, x, precision="highest")
        centred = x - mean[None]
        variance = jnp.matmul(shares, centred**2, precision="highest")
        gain = jax.lax.rsqrt(variance + self.epsilon)
        if self.plain_passes is not None:
            ratio, shift = jax.lax.stop_gradient(
                (per_deviation / gain, (mean - running_mean.value) * per_deviation)
            )
            corrects = passes.value >= self.plain_passes
            gain *= jnp.where(corrects, ratio.clip(1 / _MOST_RATIO, _MOST_RATIO), 1.0)
            bias += scale * jnp.where(corrects, shift.clip(-_MOST_SHIFT, _MOST_SHIFT), 0.0)
        for running, latest in (running_mean, mean), (running_variance, variance):
            running.value = self.momentum * running.value + (1 - self.momentum) * latest
        passes.value = jnp.minimum(passes.value, _MOST_PASSES) + 1
        return centred * (gain * scale)[None] + bias[None]


@dataclass(frozen=True)
class BatchNorms:
    """Where a `NormalizedMLP` has batch norm, besides its input, and of which kind.

    Attributes:
        after_activation: Each norm follows the activation. Otherwise it comes before, and replaces
            the dense layer's bias.
    """

    after_activation: bool = False
    epsilon: Annotated[
        float, About("The number that batch norm adds to the variance.", above=0)
    ] = 1e-3
    plain_passes: Annotated[
        int | None, About("Turn to batch renormalisation after so many passes.", at_least=0)
    ] = None


class NormalizedMLP(Part):
    """Flatten and join the leaves of the input, then apply dense layers or residual blocks.

    A layer is dense, dropout, layer norm, batch norm, activation, each if it is asked for.

    Attributes:
        hidden: The widths of the layers, or of the blocks, which must then be equal.
        activation: A name or a function.
        layer_norm: Normalise each sample before the activation.
        batch_norms: Normalise the input and each layer by the statistics of a batch.
        dropout: The share of units dropped. It counts as parameter noise, so unlike the dropout of
            an `MLP` it stays on in targets (Hiraoka et al., 2022).
        residual: After one dense layer, each block adds two layers to its input, of which the
            first is four times as wide. An RMS norm ends the stack.
    """

    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "relu"
    layer_norm: bool = False
    batch_norms: BatchNorms | None = None
    dropout: Any = None
    residual: bool = False

    @nn.compact
    def __call__(self, obs: PyTree, train: bool = False) -> Array:
        norms = self.batch_norms
        norms_first = norms is not None and not norms.after_activation

        def batch_norm(x: Array) -> Array:
            if norms is None:
                return x
            return BatchRenorm(epsilon=norms.epsilon, plain_passes=norms.plain_passes)(x, not train)

        def dense(x: Array, width: int) -> Array:
            return Dense(width, use_bias=not norms_first, **self.inits)(x)

        def layer(x: Array, width: int) -> Array:
            x = self._dropped(dense(x, width))
            x = LayerNorm()(x) if self.layer_norm else x
            if norms_first:
                return activate(self.activation, batch_norm(x))
            return batch_norm(activate(self.activation, x))

        x = batch_norm(flattened(obs))
        if not self.residual:
            for width in self.hidden:
                x = layer(x, width)
            return x
        x = dense(x, self.hidden[0])
        for width in self.hidden:
            x = x + layer(layer(x, _EXPANSION * width), width)
        return nn.RMSNorm()(x)

    def _dropped(self, x: Array) -> Array:
        if self.dropout is None or not self.has_rng("noise"):
            return x
        draws = jax.random.uniform(random.fused(self.make_rng("noise")), x.shape)
        return jnp.where(draws < self.dropout, 0, x / (1 - self.dropout))
