"""Arrays that an agent stores only if something reads them, such as a task's info."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr
from jax.tree_util import keystr, register_dataclass, register_static

from jaxrl.errors import UsageError
from jaxrl.types import PyTree


@register_static
@dataclass(frozen=True)
class Unread:
    """Stands for an array that is not stored."""

    shape: tuple[int, ...]
    dtype: Any


def _is_unread(part: Any) -> bool:
    return isinstance(part, Unread)


@register_dataclass
@dataclass(frozen=True)
class KeptIfRead:
    """A pytree in an agent's state, from which the learner drops each array that has no effect."""

    arrays: PyTree

    def written(self, write: Callable[[Array, Array], Array], new: PyTree) -> "KeptIfRead":
        """After `write(stored, new)` for each array that is kept."""
        by_path = dict(jax.tree.leaves_with_path(new))

        def of_array(path: Any, stored: Array) -> Array:
            if path not in by_path:
                name = keystr(path, simple=True, separator="/")
                raise UsageError(f"the agent stores {name}, which this rollout lacks; pass it on")
            return write(stored, by_path[path])

        return KeptIfRead(jax.tree.map_with_path(of_array, self.arrays))

    def read(self, take: Callable[[Array], Array] = jnp.asarray) -> PyTree:
        """`take` of each array. A dropped one gives a filler, which is infinite if it can be."""

        def of_array(stored: Array | Unread) -> Array:
            if not isinstance(stored, Unread):
                return take(stored)
            like = jax.eval_shape(take, jax.ShapeDtypeStruct(stored.shape, stored.dtype))
            return jnp.full_like(like, jnp.inf if jnp.issubdtype(like.dtype, jnp.floating) else 0)

        return jax.tree.map(of_array, self.arrays, is_leaf=_is_unread)


def without_unread(learn: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
    """The state, less each array in a `KeptIfRead` that no other result of `learn(state)` needs."""

    def are_optional(tree: PyTree) -> list[bool]:
        parts = jax.tree.leaves(tree, is_leaf=lambda part: isinstance(part, KeptIfRead))
        return [isinstance(part, KeptIfRead) for part in parts for _ in jax.tree.leaves(part)]

    if not any(optional := are_optional(state)):
        return state
    traced, results = jax.make_jaxpr(learn, return_shape=True)(state)
    needed = dce_jaxpr(traced.jaxpr, [not one for one in are_optional(results)])[1]
    leaves, structure = jax.tree.flatten(state)
    return jax.tree.unflatten(
        structure,
        (
            Unread(leaf.shape, leaf.dtype) if is_optional and not is_needed else leaf
            for leaf, is_optional, is_needed in zip(leaves, optional, needed, strict=True)
        ),
    )
