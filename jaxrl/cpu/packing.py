"""A small pytree as one vector.

For a small network, a kernel for each array and each of Adam's moments costs more, to run and to
compile, than the arithmetic does.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from jaxrl.types import PyTree

_MOST_ENTRIES = 20_000


@register_dataclass
@dataclass(frozen=True)
class Packed:
    """The leaves of a pytree, end to end along the last axis of `vector`."""

    vector: Any
    structure: Any = field(metadata={"static": True})
    shapes: tuple[tuple[int, ...], ...] = field(metadata={"static": True})


def pack(tree: PyTree, most: float = _MOST_ENTRIES) -> PyTree:
    """A `Packed` if the pytree is small, else the pytree itself."""
    leaves, structure = jax.tree.flatten(tree)
    if not 0 < sum(leaf.size for leaf in leaves) <= most:
        return tree
    vector = jnp.concatenate([leaf.ravel() for leaf in leaves])
    return Packed(vector, structure, tuple(leaf.shape for leaf in leaves))


def unpack(tree: PyTree) -> PyTree:
    """The inverse of `pack`. Leading axes of the vector, such as one of runs, stay in front."""
    if not isinstance(tree, Packed):
        return tree
    ends = np.cumsum([math.prod(shape) for shape in tree.shapes])
    parts = (np if isinstance(tree.vector, np.ndarray) else jnp).split(tree.vector, ends[:-1], -1)
    pairs = zip(parts, tree.shapes, strict=True)
    leaves = [part.reshape((*part.shape[:-1], *shape)) for part, shape in pairs]
    return jax.tree.unflatten(tree.structure, leaves)


def squared_norm(tree: PyTree) -> jax.Array:
    """The sum of the squares of all entries, which an accelerator takes in one reduction."""

    def by_leaf(leaves: list[jax.Array]) -> jax.Array:
        return sum((jnp.vdot(leaf, leaf) for leaf in leaves), jnp.zeros(()))

    def joined(leaves: list[jax.Array]) -> jax.Array:
        return by_leaf([jnp.concatenate(leaves, None)] if leaves else [])

    return jax.lax.platform_dependent(jax.tree.leaves(tree), cpu=by_leaf, default=joined)
