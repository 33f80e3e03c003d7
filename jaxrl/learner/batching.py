"""B instances of a JAX task, reset and stepped together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu.random import key_for
from jaxrl.spaces import array_dtype, space_tree, to_env_action
from jaxrl.types import Env, PyTree, TimeStep


@register_dataclass
@dataclass(frozen=True)
class Collector:
    """B environments, their latest row, and the agent's memory before that row."""

    envs: PyTree
    timestep: TimeStep
    memory: PyTree


@register_dataclass
@dataclass(frozen=True)
class _KeyData:
    """Keys that a task keeps in its state, as the integers that a checkpoint can hold."""

    data: Array


def strongly_typed(tree: PyTree) -> PyTree:
    """Drop weak types, which a checkpoint would lose and so cause a second compilation."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), tree)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _batched(
    env: Env, method: Callable[..., Any], keys: Array, *arguments: PyTree
) -> tuple[PyTree, TimeStep]:
    """Call a task's method on B instances, and give the row the dtypes that its spec promises."""
    state, timestep = jax.vmap(method)(key_for(env.spec.name, keys), *arguments)
    state = jax.tree.map(lambda x: _KeyData(jax.random.key_data(x)) if _is_key(x) else x, state)
    state, timestep = strongly_typed((state, timestep))
    spaces = space_tree(env.spec.observation_space)
    obs = jax.tree.map(lambda x, space: x.astype(array_dtype(space)), timestep.obs, spaces)
    return state, replace(timestep, obs=obs)


def reset_envs(env: Env, keys: Array) -> tuple[PyTree, TimeStep]:
    """Start an episode for each key, `[B]`."""
    return _batched(env, env.reset, keys)


def step_envs(env: Env, keys: Array, states: PyTree, actions: Array) -> tuple[PyTree, TimeStep]:
    """Step B environments with an agent's actions."""
    states = jax.tree.map(
        lambda x: jax.random.wrap_key_data(x.data) if isinstance(x, _KeyData) else x,
        states,
        is_leaf=lambda x: isinstance(x, _KeyData),
    )
    return _batched(env, env.step, keys, states, to_env_action(env.spec.action_space, actions))
