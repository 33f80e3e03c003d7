"""Fitting the states and observations of another library to the contract of an `Env`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jax import Array

from jaxrl.spaces import array_dtype, space_tree
from jaxrl.types import EnvSpec, PyTree, TimeStep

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


def in_dtypes_of(before: PyTree, after: PyTree) -> PyTree:
    """`after` in the dtypes of `before`, none of them weak, since a loop may not change a type."""
    return jax.tree.map(lambda a, b: jnp.asarray(b).astype(jnp.asarray(a).dtype), before, after)


def space_of(example: PyTree) -> Space[Any]:
    """The widest space of observations that are shaped like `example`."""
    if hasattr(example, "items"):
        return spaces.Dict({name: space_of(part) for name, part in example.items()})
    if example.dtype == np.bool_:
        return spaces.Box(0, 1, example.shape, example.dtype)
    if example.dtype == np.uint8:
        return spaces.Box(0, 255, example.shape, example.dtype)
    return spaces.Box(-np.inf, np.inf, example.shape)


@dataclass(frozen=True, eq=False)
class Adapter(ABC):
    """Another library's `env` as an `Env`: its rows fit the spec, and its state keeps its types."""

    env: Any
    spec: EnvSpec

    @abstractmethod
    def _start(self, key: Array) -> tuple[PyTree, TimeStep]:
        """`reset`, in the library's own shapes and dtypes."""

    @abstractmethod
    def _advance(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        """`step`, likewise."""

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state, row = self._start(key)
        return in_dtypes_of(state, state), self._fitted(row)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        after, row = self._advance(key, state, action)
        return in_dtypes_of(state, after), self._fitted(row)

    def _fitted(self, row: TimeStep) -> TimeStep:
        obs = jax.tree.map(
            lambda space, leaf: jnp.reshape(leaf, space.shape).astype(array_dtype(space)),
            space_tree(self.spec.observation_space),
            dict(row.obs) if isinstance(self.spec.observation_space, spaces.Dict) else row.obs,
        )
        reward, discount, last = (x.reshape(()) for x in (row.reward, row.discount, row.last))
        return replace(row, obs=obs, reward=reward, discount=discount, last=last)
