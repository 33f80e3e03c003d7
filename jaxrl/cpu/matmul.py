"""The product of a dense layer, in the forms that XLA's CPU back end runs fastest."""

import math
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_NARROW = 4  # Inputs or outputs of a layer.


def _by_vectors(rows: Array, kernel: Array) -> Array:
    """`rows @ kernel`, one vector of the kernel's shorter side at a time.

    On a CPU XLA compiles these products and their gradients in line, whereas it sends a product
    of matrices to a library that pads the short side to a whole tile.
    """
    if kernel.shape[1] <= kernel.shape[0]:
        return jnp.stack([rows @ column for column in jnp.unstack(kernel, axis=1)], axis=1)
    pairs = zip(jnp.unstack(rows, axis=1), jnp.unstack(kernel), strict=True)
    return reduce(jnp.add, [jnp.tensordot(column, row, axes=0) for column, row in pairs])


def matmul(x: Array, kernel: Array, *_: Any, **options: Any) -> Array:
    """`[..., F] @ [F, G]` as a product of two matrices.

    With more axes XLA's CPU back end transposes the cotangent to get the kernel's gradient, which
    then takes twice as long.
    """
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    is_plain = rows.dtype == kernel.dtype == jnp.float32 and not any(options.values())
    if is_plain and 0 < min(kernel.shape) <= _NARROW:
        product = jax.lax.platform_dependent(rows, kernel, cpu=_by_vectors, default=jnp.matmul)
    else:
        product = jnp.matmul(rows, kernel, **options)
    return product.reshape(*x.shape[:-1], kernel.shape[-1])
