"""`jnp.tanh` as a ratio of polynomials. XLA's own `tanh` does not vectorise on a CPU."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# tanh(x) = x * P(x^2) / Q(x^2) to float32's precision, highest power first. It is 1 from _FLAT.
_TANH_P = 1.34198732e-08, 2.06612997e-05, 0.00349899834, 0.133839822, 1.0
_TANH_Q = 7.80475041e-07, 0.000329104207, 0.025890215, 0.467173037, 1.0
_FLAT = 9.0


def _rational_tanh(x: Array) -> Array:
    x = jnp.where(x > _FLAT, _FLAT, jnp.where(x < -_FLAT, -_FLAT, x))
    square = x * x

    def polynomial(coefficients: tuple[Any, ...]) -> Array:
        return reduce(lambda total, coefficient: total * square + coefficient, coefficients)

    return x * polynomial(_TANH_P) / polynomial(_TANH_Q)


@jax.custom_jvp
def tanh(x: Array) -> Array:
    """`jnp.tanh` within 3e-7."""
    if x.dtype != jnp.float32:
        return jnp.tanh(x)
    return jax.lax.platform_dependent(x, cpu=_rational_tanh, default=jnp.tanh)


tanh.defjvps(lambda tangent, y, _: tangent * (1 - y * y))
