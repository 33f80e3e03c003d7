"""Small layers and conventions that the other modules share."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer
from jax.typing import ArrayLike

from jaxrl.cpu import random
from jaxrl.cpu.matmul import matmul
from jaxrl.errors import UsageError, unknown
from jaxrl.types import PyTree

Activation: TypeAlias = str | Callable[[Array], Array]


@jax.custom_jvp
def _relu(x: Array) -> Array:
    """`max(x, 0)` with a slope of 1 at 0.

    Biases start at 0, and so does a constant observation once it is normalised. With the usual
    slope of 0 there, no gradient would ever reach a hidden layer.
    """
    return jnp.maximum(x, 0)


_relu.defjvps(lambda tangent, _, x: jax.lax.select(x >= 0, tangent, jnp.zeros_like(tangent)))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": _relu,
    "tanh": jnp.tanh,
    "selu": nn.selu,
    "elu": nn.elu,
    "gelu": nn.gelu,
    "silu": nn.silu,
    "leaky_relu": nn.leaky_relu,
}
KERNEL_INIT: Initializer = nn.initializers.lecun_normal()
BIAS_INIT: Initializer = nn.initializers.zeros


def activate(activation: Activation, x: Array) -> Array:
    """Apply an activation that is given by name or as a function."""
    if callable(activation):
        return activation(x)
    if activation not in ACTIVATIONS:
        raise unknown("activation", activation, ACTIVATIONS)
    return ACTIVATIONS[activation](x)


def as_float(x: Array) -> Array:
    """Floats as they are, uint8 pixels divided by 255, and anything else cast to float32."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return x
    return x.astype(jnp.float32) / 255 if x.dtype == jnp.uint8 else x.astype(jnp.float32)


def flattened(obs: PyTree) -> Array:
    """The leaves of a batch as floats, side by side: `[B, F]`."""
    leaves = [as_float(leaf).reshape(len(leaf), -1) for leaf in jax.tree.leaves(obs)]
    return jnp.concatenate(leaves, axis=-1)


def describe(obs: PyTree) -> str:
    """A batch of observations, for an error message."""
    return (
        f"inputs of shape {obs.shape[1:]}" if hasattr(obs, "shape") else f"a {type(obs).__name__}"
    )


def length_mask(lengths: ArrayLike | None, batch: int, steps: int) -> Array:
    """Which rows of padded sequences are real, `[batch, steps]`; all if there are no lengths."""
    if lengths is None:
        return jnp.ones((batch, steps), bool)
    lengths = jnp.asarray(lengths)
    if lengths.shape != (batch,):
        raise UsageError(f"lengths has shape {lengths.shape}; {batch} sequences need ({batch},)")
    return jnp.arange(steps)[None] < lengths[:, None]


def check_rank(name: str, array: Array, *ranks: int) -> None:
    """Raise a `UsageError` that names the argument unless `array` has one of `ranks`.

    Example:
        >>> check_rank("images", jnp.zeros((8, 84, 84, 4)), 4)
    """
    if array.ndim not in ranks:
        expected = " or ".join(map(str, ranks))
        raise UsageError(
            f"{name} has shape {array.shape}, of rank {array.ndim}; expected rank {expected}"
        )


def train_keyword(module: nn.Module, train: bool) -> dict[str, Any]:
    """`train` as a keyword for a module that takes it, and nothing for any other."""
    return {"train": train} if "train" in inspect.signature(module.__call__).parameters else {}


class Dense(nn.Dense):
    """`flax.linen.Dense`, by `matmul`."""

    dot_general: Callable[..., Array] | None = matmul


class LayerNorm(nn.LayerNorm):
    """`flax.linen.LayerNorm` with the centred variance, whose gradient is cheaper on a CPU."""

    use_fast_variance: bool = False


class Part(nn.Module, kw_only=True):
    """A module whose layers all take its initialisers."""

    kernel_init: Initializer = KERNEL_INIT
    bias_init: Initializer = BIAS_INIT

    @property
    def inits(self) -> dict[str, Any]:
        """The initialisers as keywords for a layer or another part."""
        return {"kernel_init": self.kernel_init, "bias_init": self.bias_init}


class NoisyDense(Part):
    """A dense layer with learned, factorised Gaussian noise (Fortunato et al., 2018).

    The kernel is `kernel + kernel_scale * outer(f(u), f(v))` and the bias is
    `bias + bias_scale * f(v)`, for standard normal u, v and `f(x) = sign(x) sqrt|x|`. One draw
    serves the whole batch. Without a "noise" rng it is a plain dense layer.

    Attributes:
        features: The output width.
        initial_scale: The noise scales start at this over the square root of the input width.
    """

    features: int
    initial_scale: float = 0.5

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """`[..., F] -> [..., features]`."""
        fan_in = x.shape[-1]
        scale_init = nn.initializers.constant(self.initial_scale / fan_in**0.5)
        kernel = self.param("kernel", self.kernel_init, (fan_in, self.features))
        bias = self.param("bias", self.bias_init, (self.features,))
        kernel_scale = self.param("kernel_scale", scale_init, kernel.shape)
        bias_scale = self.param("bias_scale", scale_init, bias.shape)
        if self.has_rng("noise"):
            normal = jax.random.normal(
                random.fused(self.make_rng("noise")), (fan_in + self.features,)
            )
            noise = (jnp.sign(normal) * jnp.sqrt(jnp.abs(normal))).astype(kernel.dtype)
            kernel = kernel + kernel_scale * jnp.outer(noise[:fan_in], noise[fan_in:])
            bias = bias + bias_scale * noise[fan_in:]
        return matmul(x, kernel) + bias
