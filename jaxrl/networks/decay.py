"""Weight decay on kernels, and on no bias, scale or embedding."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.types import PyTree


def weight_decay_mask(params: PyTree) -> PyTree:
    """True for each parameter whose name ends in "kernel": the `mask` of `optax.adamw`.

    Example:
        >>> optimizer = optax.adamw(1e-3, mask=weight_decay_mask)
    """
    return jax.tree.map_with_path(
        lambda path, _: jax.tree_util.keystr(path[-1:], simple=True).endswith("kernel"), params
    )


def weight_decay_losses(params: Mapping[str, PyTree], scale: float = 3e-4) -> dict[str, Array]:
    """`scale * |W|^2 / 2` over the kernels of each top-level module, by its name.

    Args:
        params: A module's parameters, or all its variables.
        scale: The strength.

    Example:
        >>> penalty = sum(weight_decay_losses(params, 1e-4).values())
    """
    params = params.get("params", params)
    squares = jax.tree.map(
        lambda is_kernel, leaf: jnp.sum(jnp.square(leaf), dtype=jnp.float32) if is_kernel else None,
        weight_decay_mask(params),
        params,
    )
    return {
        name: scale / 2 * sum(jax.tree.leaves(part), jnp.float32(0))
        for name, part in squares.items()
    }
