"""The loop for JAX tasks: acting, stepping and learning in one compiled program."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.learner.compiling import compiled
from jaxrl.learner.devices import Layout
from jaxrl.learner.plan import Identity, Stream
from jaxrl.learner.run import RunState, Trainee, iteration_keys, strongly_typed
from jaxrl.sharding import split_over_devices
from jaxrl.spaces import array_dtype, space_tree, to_env_action
from jaxrl.types import Env, PyTree, Rollout, Step, TimeStep

_BLOCK_STEPS = 1024
# Larger episode starts, such as a physics engine's, are not worth holding for a whole block.
_MOST_BYTES_PER_EARLY_START = 256


@register_dataclass
@dataclass(frozen=True)
class Collector:
    """B environments, their latest row, and the agent's memory before that row."""

    envs: PyTree
    timestep: TimeStep
    memory: PyTree


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Draws:
    """What one step needs that depends on keys alone. `starts` is None if left to the step."""

    act_key: Array
    step_keys: Array
    reset_keys: Array
    starts: tuple[PyTree, TimeStep] | None


def _conformed(env: Env, result: tuple[PyTree, TimeStep]) -> tuple[PyTree, TimeStep]:
    """Give a task's output the dtypes that its spec promises, so that it can be carried."""
    state, timestep = strongly_typed(result)
    spaces = space_tree(env.spec.observation_space)
    obs = jax.tree.map(lambda x, space: x.astype(array_dtype(space)), timestep.obs, spaces)
    return state, replace(timestep, obs=obs)


def reset_envs(env: Env, keys: Array) -> tuple[PyTree, TimeStep]:
    """Start an episode for each key, `[B]`."""
    return _conformed(env, jax.vmap(env.reset)(keys))


def step_envs(env: Env, keys: Array, states: PyTree, actions: Array) -> tuple[PyTree, TimeStep]:
    """Step B environments with an agent's actions."""
    actions = to_env_action(env.spec.action_space, actions)
    return _conformed(env, jax.vmap(env.step)(keys, states, actions))


def _where_rows(condition: Array, chosen: PyTree, otherwise: PyTree) -> PyTree:
    def where(a: Array, b: Array) -> Array:
        return jnp.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(where, chosen, otherwise)


class ScanLoop:
    """Trains in blocks: a block's keys and episode starts are drawn at once, outside the step.

    Blocks sit at fixed iterations and each call runs any part of one, so there is a single
    compiled program and no result depends on where training pauses.
    """

    def __init__(self, trainee: Trainee, layout: Layout) -> None:
        self._trainee, self._plan, self._layout = trainee, trainee.plan, layout
        self.block = max(1, _BLOCK_STEPS // self._plan.iteration_size)
        self.train_block = compiled(layout.over_runs(self._train_block), layout, donate=0)

    def init(self, identity: Identity) -> RunState:
        """One run's state before training."""
        _, env = self._plan.build(identity.floats)
        keys = jax.random.split(identity.key(Stream.RESET), self._plan.num_envs)
        collector = Collector(*reset_envs(env, keys), self._trainee.initial_memory())
        return replace(self._trainee.init(identity), collector=collector)

    def lower(self, state: RunState) -> list[jax.stages.Lowered]:
        """The loop's programs for a placed state, which may be abstract."""
        return [self.train_block.lower(state, *self._bounds(0, 0))]

    def start(self, state: RunState, iteration: int) -> RunState:
        """Nothing lives outside the state, so it carries on as it is."""
        return state

    def advance(self, state: RunState, start: int, stop: int) -> RunState:
        """Run iterations `start` to `stop - 1`."""
        while start < stop:
            end = min(stop, start - start % self.block + self.block)
            state = self.train_block(state, *self._bounds(start, end))
            start = end
        return state

    def close(self) -> None:
        """There is nothing to release."""

    def _bounds(self, start: int, stop: int) -> tuple[Any, ...]:
        return np.int32(start), np.int32(stop), np.int32(self._plan.iterations)

    def _train_block(self, state: RunState, start: Array, stop: Array, budget: Array) -> RunState:
        identity = state.identity
        _, env = self._plan.build(identity.floats)
        first = start - start % self.block
        drawn = jax.vmap(lambda i: self._draw(identity, env, i))(first + jnp.arange(self.block))

        def iterate(iteration: Array, state: RunState) -> RunState:
            draws, learn_key = jax.tree.map(lambda x: x[iteration - first], drawn)
            step = Step(iteration=iteration, iterations=budget, size=self._plan.iteration_size)
            collector, rollout = self._collect(state, env, draws, step)
            state = self._trainee.learn(learn_key, state, rollout, step)
            return replace(state, collector=collector)

        # A scan whose length is given at run time.
        return jax.lax.fori_loop(start, stop, iterate, state)

    def _draw(self, identity: Identity, env: Env, iteration: Array) -> tuple[Draws, Array]:
        """An iteration's draws, `[T]`, and its key for learning."""
        shape = (self._plan.example[0].rollout_length, self._plan.num_envs)
        act_key, env_key, learn_key = iteration_keys(identity, iteration)
        step_keys, reset_keys = (jax.random.split(key, shape) for key in jax.random.split(env_key))
        starts = jax.vmap(lambda keys: reset_envs(env, keys))(reset_keys)
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(starts))
        draws = Draws(
            act_key=jax.random.split(act_key, shape[0]),
            step_keys=step_keys,
            reset_keys=reset_keys,
            starts=starts if size <= _MOST_BYTES_PER_EARLY_START * reset_keys.size else None,
        )
        return draws, learn_key

    def _collect(
        self, state: RunState, env: Env, draws: Draws, step: Step
    ) -> tuple[Collector, Rollout]:
        policy = self._trainee.policy(state)

        def take_step(now: Collector, draw: Draws) -> tuple[Collector, PyTree]:
            now = split_over_devices(now)
            action, memory, extras = self._trainee.act(
                state.identity, draw.act_key, policy, now.memory, now.timestep, step
            )
            stepped = step_envs(env, draw.step_keys, now.envs, action)
            starts = draw.starts or reset_envs(env, draw.reset_keys)
            envs, timestep = _where_rows(now.timestep.last, starts, stepped)
            return Collector(envs, timestep, memory), (now.timestep, action, extras)

        collector, (rows, action, extras) = jax.lax.scan(take_step, state.collector, draws)
        timestep = jax.tree.map(lambda xs, x: jnp.concat([xs, x[None]]), rows, collector.timestep)
        return collector, Rollout(
            timestep=timestep, action=action, extras=extras, memory=state.collector.memory
        )
