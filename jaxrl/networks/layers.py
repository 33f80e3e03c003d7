"""Small layers and conventions that the other modules share."""

import inspect
import math
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer
from jax.typing import ArrayLike

from jaxrl.errors import UsageError, unknown
from jaxrl.types import PyTree

Activation: TypeAlias = str | Callable[[Array], Array]

# tanh(x) = x * P(x^2) / Q(x^2) to float32's precision, highest power first. It is 1 from _FLAT.
_TANH_P = 1.34198732e-08, 2.06612997e-05, 0.00349899834, 0.133839822, 1.0
_TANH_Q = 7.80475041e-07, 0.000329104207, 0.025890215, 0.467173037, 1.0
_FLAT = 9.0
_NARROW = 4  # Inputs or outputs of a layer.


def _rational_tanh(x: Array) -> Array:
    x = jnp.where(x > _FLAT, _FLAT, jnp.where(x < -_FLAT, -_FLAT, x))
    square = x * x

    def polynomial(coefficients: tuple[Any, ...]) -> Array:
        return reduce(lambda total, coefficient: total * square + coefficient, coefficients)

    return x * polynomial(_TANH_P) / polynomial(_TANH_Q)


@jax.custom_jvp
def tanh(x: Array) -> Array:
    """`jnp.tanh` within 3e-7. XLA's own does not vectorise on a CPU, and takes ten times longer."""
    if x.dtype != jnp.float32:
        return jnp.tanh(x)
    return jax.lax.platform_dependent(x, cpu=_rational_tanh, default=jnp.tanh)


tanh.defjvps(lambda tangent, y, _: tangent * (1 - y * y))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "tanh": tanh,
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
    """Raise a `UsageError` that names the argument unless `array` has one of `ranks`."""
    try:
        chex.assert_rank(array, set(ranks))
    except AssertionError:
        expected = " or ".join(map(str, ranks))
        raise UsageError(
            f"{name} has shape {array.shape}, of rank {array.ndim}; expected rank {expected}"
        ) from None


def call(module: nn.Module, *args: Any, train: bool) -> Any:
    """Call a submodule, with `train` if it takes that."""
    takes_train = "train" in inspect.signature(module.__call__).parameters
    return module(*args, train=train) if takes_train else module(*args)


def _by_vectors(rows: Array, kernel: Array) -> Array:
    """`rows @ kernel`, one vector of the kernel's shorter side at a time.

    On a CPU XLA compiles these products and their gradients in line, whereas it sends a product
    of matrices to a library that pads the short side to a whole tile.
    """
    if kernel.shape[1] <= kernel.shape[0]:
        return jnp.stack([rows @ column for column in jnp.unstack(kernel, axis=1)], axis=1)
    pairs = zip(jnp.unstack(rows, axis=1), jnp.unstack(kernel), strict=True)
    return reduce(jnp.add, [jnp.tensordot(column, row, axes=0) for column, row in pairs])


@jax.custom_jvp
def _wide(rows: Array, kernel: Array) -> Array:
    """`rows @ kernel`, whose gradient for the kernel starts from a transposed copy of the rows.

    XLA's quicker CPU library takes no product that sums down the columns of its left side.
    """
    return rows @ kernel


def _along_kernel(tangent: Array, _: Array, rows: Array, kernel: Array) -> Array:
    columns = jax.lax.platform_dependent(
        rows.T, cpu=jax.lax.optimization_barrier, default=lambda x: x
    )
    return jnp.tensordot(columns, tangent, axes=(0, 0))


_wide.defjvps(lambda tangent, _, rows, kernel: tangent @ kernel, _along_kernel)


def matmul(x: Array, kernel: Array, *_: Any, **options: Any) -> Array:
    """`[..., F] @ [F, G]` as a product of two matrices.

    With more axes XLA's CPU back end transposes the cotangent to get the kernel's gradient, which
    then takes twice as long.
    """
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    if not rows.dtype == kernel.dtype == jnp.float32 or any(options.values()):
        product = jnp.matmul(rows, kernel, **options)
    elif 0 < min(kernel.shape) <= _NARROW:
        product = jax.lax.platform_dependent(rows, kernel, cpu=_by_vectors, default=jnp.matmul)
    else:
        # Without `jit`, a `custom_jvp` fails where a NumPy array is vmapped inside a trace.
        product = jax.jit(_wide, inline=True)(rows, kernel)
    return product.reshape(*x.shape[:-1], kernel.shape[-1])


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
            normal = jax.random.normal(self.make_rng("noise"), (fan_in + self.features,))
            noise = (jnp.sign(normal) * jnp.sqrt(jnp.abs(normal))).astype(kernel.dtype)
            kernel = kernel + kernel_scale * jnp.outer(noise[:fan_in], noise[fan_in:])
            bias = bias + bias_scale * noise[fan_in:]
        return matmul(x, kernel) + bias
