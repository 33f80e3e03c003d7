"""The loop for JAX tasks: acting, stepping and learning in one compiled program."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.learner.batching import Collector, reset_envs, step_envs
from jaxrl.learner.devices import Layout
from jaxrl.learner.footprint import size_in_bytes
from jaxrl.learner.plan import Identity, Plan
from jaxrl.learner.run import RunState, Trainee, iteration_keys
from jaxrl.sharding import split_over_devices
from jaxrl.types import Env, PyTree, Rollout, Step, TimeStep

_BLOCK_STEPS = 1024
# Larger episode starts, such as a physics engine's, are not worth holding for a whole block.
_MOST_BYTES_PER_EARLY_START = 256


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Draws:
    """What one step needs that depends on keys alone. `starts` is None if left to the step."""

    act_key: Array
    step_keys: Array
    reset_keys: Array
    starts: tuple[PyTree, TimeStep] | None


def _where_rows(condition: Array, chosen: PyTree, otherwise: PyTree) -> PyTree:
    def where(a: Array, b: Array) -> Array:
        return jnp.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(where, chosen, otherwise)


class ScanLoop:
    """Trains in blocks: a block's keys and episode starts are drawn at once, outside the step.

    Blocks sit at fixed iterations and each call runs any part of one, so there is a single
    compiled program and no result depends on where training pauses.
    """

    def __init__(self, trainee: Trainee, plan: Plan, layout: Layout) -> None:
        self._trainee, self._plan = trainee, plan
        self.block = max(1, _BLOCK_STEPS // plan.iteration_size)
        self.train_block = layout.jit("train", layout.over_runs(self._train_block), donate=(0,))

    def lower(self, state: RunState) -> list[jax.stages.Lowered]:
        """The loop's programs for a lane, which may be abstract."""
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
            iteration = jnp.asarray(iteration)  # Without jit the loop counts in Python's ints.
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
        step_keys, reset_keys = jax.random.split(env_key, (2, *shape))
        starts = jax.vmap(lambda keys: reset_envs(env, keys))(reset_keys)
        size = size_in_bytes(starts)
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
