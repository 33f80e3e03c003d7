"""A cosine as a polynomial. XLA's own cosine does not vectorise on a CPU."""

import jax
import jax.numpy as jnp
from jax import Array

# cos(2 pi x) for |x| <= 1/2 as a polynomial in x^2, highest power first. It is within 2e-8.
_COSINE = (6.542755756, -25.97905657, 60.17121231, -85.45067688, 64.93915665, -19.73920572, 1.0)


def cosine_of_turns(turns: Array) -> Array:
    """`cos(2 pi turns)`."""
    if turns.dtype != jnp.float32:
        return _library_cosine(turns)
    return jax.lax.platform_dependent(turns, cpu=_polynomial_cosine, default=_library_cosine)


def _library_cosine(turns: Array) -> Array:
    return jnp.cos(2 * jnp.pi * turns)


def _polynomial_cosine(turns: Array) -> Array:
    square = (turns - jnp.round(turns)) ** 2
    total = jnp.full_like(square, _COSINE[0])
    for coefficient in _COSINE[1:]:
        total = total * square + coefficient
    return total
