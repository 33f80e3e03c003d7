"""Sampling in proportion to weights, in logarithmic time.

A tree is a tuple of levels, leaves first, each `[groups, 16]`; a node is the sum of its group
of children. Wide nodes keep the tree shallow, and every level is one vector operation.
"""

from typing import TypeAlias

import jax.numpy as jnp
from jax import Array

SumTree: TypeAlias = tuple[Array, ...]

_WIDTH = 16


def empty(size: int) -> SumTree:
    """A tree of `size` weights, all 0."""
    groups = -(-size // _WIDTH)
    return (jnp.zeros((groups, _WIDTH)), *(empty(groups) if groups > 1 else ()))


def total(tree: SumTree) -> Array:
    """The sum of all weights."""
    return tree[-1].sum()


def get(tree: SumTree, indices: Array) -> Array:
    """The weights at `indices`."""
    return tree[0][indices // _WIDTH, indices % _WIDTH]


def set_weights(tree: SumTree, indices: Array, weights: Array) -> SumTree:
    """Set weights, `[n]`. Parents are summed afresh, so errors never build up."""
    levels = []
    for level in tree:
        groups = indices // _WIDTH
        levels.append(level.at[groups, indices % _WIDTH].set(weights))
        indices, weights = groups, levels[-1][groups].sum(-1)
    return tuple(levels)


def find(tree: SumTree, fractions: Array) -> Array:
    """The leaves at `fractions`, `[n]`, of the total weight; never one of weight 0."""
    remaining = fractions * total(tree)
    indices = jnp.zeros(fractions.shape, jnp.int32)
    position = jnp.arange(_WIDTH)[None]
    is_earlier = (position > position.T).astype(jnp.float32)
    for level in reversed(tree):
        children = level[indices]
        before = jnp.matmul(children, is_earlier, precision="highest")  # Quicker than a cumsum.
        # The last live child that starts in time: rounding cannot lead past it or to a dead one.
        child = jnp.where((before <= remaining[:, None]) & (children > 0), position, 0).max(-1)
        remaining -= jnp.take_along_axis(before, child[:, None], -1)[:, 0]
        indices = indices * _WIDTH + child
    return indices
