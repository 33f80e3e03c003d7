"""B instances of a JAX task, reset and stepped together."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.sharding import varying
from jaxrl.spaces import array_dtype, space_tree, to_env_action
from jaxrl.types import Agent, Env, PyTree, Simulator, TimeStep


@register_dataclass
@dataclass(frozen=True)
class Collector:
    """B environments, their latest row, and the agent's memory before that row."""

    envs: PyTree
    timestep: TimeStep
    memory: PyTree


def loop_ready(tree: PyTree) -> PyTree:
    """A pytree as arrays whose types a loop will not change.

    A weak type would also be lost in a checkpoint, and so cause a second compilation.
    """

    def strong(leaf: PyTree) -> Array:
        array = jnp.asarray(leaf)
        return array.astype(array.dtype) if jax.typeof(array).weak_type else array

    return varying(jax.tree.map(strong, tree))


def _conformed(env: Env, state: PyTree, row: TimeStep) -> tuple[PyTree, TimeStep]:
    """Give one instance's row the dtypes and the info that the spec promises."""
    spec, (state, row) = env.spec, loop_ready((state, row))
    if (row.to_move is not None) != spec.turns:
        raise UsageError("a game of turns needs turns=True in its spec, and to_move in every row")
    if row.reward.shape:
        raise UsageError(f"a row's reward must be one number, not of shape {row.reward.shape}")
    spaces = space_tree(spec.observation_space)
    obs = jax.tree.map(lambda x, space: x.astype(array_dtype(space)), row.obs, spaces)
    info = {name: jnp.float32((row.info or {}).get(name, 0)).reshape(()) for name in spec.info}
    return state, replace(row, obs=obs, info=loop_ready(info) or None)


def reset_env(env: Env, key: Array) -> tuple[PyTree, TimeStep]:
    """Start an episode in one instance."""
    return _conformed(env, *env.reset(key))


def reset_envs(env: Env, keys: Array) -> tuple[PyTree, TimeStep]:
    """Start an episode for each key, `[B]`."""
    return jax.vmap(lambda key: reset_env(env, key))(keys)


def step_envs(env: Env, keys: Array, states: PyTree, actions: Array) -> tuple[PyTree, TimeStep]:
    """Step B environments with an agent's actions."""
    actions = to_env_action(env.spec.action_space, actions)
    return jax.vmap(lambda *one: _conformed(env, *env.step(*one)))(keys, states, actions)


def row_with_simulator(env: Env, row: TimeStep, states: PyTree) -> TimeStep:
    """A row in which moves can be tried from the instances' `states`."""
    return replace(row, simulator=Simulator(states, partial(step_envs, env)))


def with_simulator(agent: Agent, env: Env, row: TimeStep, states: PyTree = None) -> TimeStep:
    """A row as `act` takes it. Without `states`, new episodes stand in, which give the shapes."""
    if not getattr(agent, "reads_simulator", False):
        return row
    if states is None:
        states = reset_envs(env, random.split(random.seed_key(0), len(row.first)))[0]
    return row_with_simulator(env, row, states)
