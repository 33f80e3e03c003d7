"""Fitting the states and observations of another library to the contract of an `Env`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jax import Array

from jaxrl.spaces import array_dtype, space_tree
from jaxrl.types import EnvSpec, PyTree

RAW_KEY = jax.ShapeDtypeStruct((2,), np.uint32)


def raw_key(key: Array) -> Array:
    """A key as two integers, for a state that keeps one: it can be saved like any array."""
    return jax.random.bits(key, RAW_KEY.shape, jnp.uint32)


def numbers_in(metrics: Any, *, skipping: tuple[str, ...] = ()) -> dict[str, Array]:
    """Those of a library's own metrics that are single numbers, under names that `info` allows."""
    return {
        f"task_{name}" if name in ("return", "length") else name: jnp.reshape(value, ())
        for name, value in (metrics or {}).items()
        if name not in skipping and not hasattr(value, "items") and jnp.size(value) == 1
    }


def strongly_typed(leaf: Any) -> Array:
    """An array without a weak type, which a loop would otherwise change."""
    array = jnp.asarray(leaf)
    return array.astype(array.dtype)


def in_dtypes_of(before: PyTree, after: PyTree) -> PyTree:
    """`after` in the dtypes of `before`, since a loop's state may not change its types."""
    return jax.tree.map(lambda old, new: jnp.asarray(new).astype(old.dtype), before, after)


def conform(spec: EnvSpec, obs: PyTree) -> PyTree:
    """An observation in the shapes and dtypes of the spec."""
    return jax.tree.map(
        lambda space, leaf: jnp.reshape(leaf, space.shape).astype(array_dtype(space)),
        space_tree(spec.observation_space),
        dict(obs) if isinstance(spec.observation_space, spaces.Dict) else obs,
    )


def space_of(example: PyTree) -> Space[Any]:
    """The widest space of observations that are shaped like `example`."""
    if hasattr(example, "items"):
        return spaces.Dict({name: space_of(part) for name, part in example.items()})
    if example.dtype == np.bool_:
        return spaces.Box(0, 1, example.shape, example.dtype)
    if example.dtype == np.uint8:
        return spaces.Box(0, 255, example.shape, example.dtype)
    return spaces.Box(-np.inf, np.inf, example.shape)
