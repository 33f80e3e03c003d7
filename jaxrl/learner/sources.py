"""Where a learner's experience comes from: a JAX task, a host task or a data set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import loops
from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.learner.instances import Collector, loop_ready, reset_envs, step_envs, with_simulator
from jaxrl.learner.resets import restart
from jaxrl.replay import Dataset
from jaxrl.sharding import split_over_devices
from jaxrl.spaces import zero_timestep
from jaxrl.types import Agent, HostEnv, PyTree, Rollout, TimeStep

# From a key, a memory and a row to the actions, the next memory and the agent's extras.
Act = Callable[[Array, PyTree, TimeStep], tuple[Array, PyTree, PyTree]]

_NEED_ROLLOUTS = "rnd_scale", "redo_period_steps"


@dataclass(frozen=True)
class Source:
    """An agent's experience of a task, in rollouts of `num_envs` environments.

    Attributes:
        on_host: Whether Python collects the rollouts, outside the learner.
    """

    agent: Agent
    env: Any
    num_envs: int
    on_host: ClassVar[bool] = False

    @property
    def instances(self) -> int:
        """How many instances of the task a run steps."""
        return self.num_envs

    @property
    def iteration_size(self) -> int:
        """How much of the budget one iteration spends."""
        return self.agent.rollout_length * self.num_envs

    @property
    def episode_measures(self) -> tuple[str, ...]:
        """What is measured of each episode that ends in training. Self-play has no return."""
        return *["return"] * (not self.env.spec.turns), "length", *self.env.spec.info

    def start(self, key: Array) -> Collector | None:
        """The part of the source that the learner's state holds, if there is any."""
        return None

    def collect(self, collector: Any, act: Act, keys: Array) -> tuple[Any, Rollout]:
        """The collector after one rollout, and that rollout. `keys` are for acting and the task."""
        raise NotImplementedError

    def blank_rollout(self, act: Act) -> Rollout:
        """A rollout of zeros, in which no transition counts."""
        memory = loop_ready(self.agent.initial_memory(self.num_envs))
        row = loop_ready(zero_timestep(self.env.spec, self.num_envs))
        action, _, extras = jax.eval_shape(act, jax.random.key(0), memory, row)
        return Rollout.blank(self.agent.rollout_length, row, action, extras, memory)


class JaxSource(Source):
    """A task whose steps are compiled with the learner."""

    def start(self, key: Array) -> Collector:
        envs, row = reset_envs(self.env, random.split(key, self.num_envs))
        return Collector(envs, row, self.agent.initial_memory(self.num_envs))

    def collect(self, collector: Collector, act: Act, keys: Array) -> tuple[Collector, Rollout]:
        def take_step(now: Collector, keys: PyTree) -> tuple[Collector, PyTree]:
            now, (act_key, step_keys, reset_keys) = split_over_devices(now), keys
            seen = with_simulator(self.agent, self.env, now.timestep, now.envs)
            action, memory, extras = act(act_key, now.memory, seen)
            stepped = step_envs(self.env, step_keys, now.envs, action)
            # A reset takes a step of its own, so an episode's last observation keeps its row.
            envs, row = restart(self.env, now.timestep.last, reset_keys, stepped, action)
            taken = Collector(envs, row, loop_ready(memory)), (now.timestep, action, extras)
            return jax.lax.stop_gradient(taken)

        length = self.agent.rollout_length
        each = random.split(keys[0], length), *random.split(keys[1], (2, length, self.num_envs))
        after, (rows, action, extras) = loops.scan(take_step, collector, each)
        rows = jax.tree.map(lambda xs, x: jnp.concat([xs, x[None]]), rows, after.timestep)
        return after, Rollout(timestep=rows, action=action, extras=extras, memory=collector.memory)


class HostSource(Source):
    """A task that Python steps. Its instances cannot be stored, so no state holds them."""

    on_host = True

    def collect(self, collector: None, act: Act, keys: Array) -> tuple[None, Rollout]:
        raise UsageError(f"{self.env.spec.name} is stepped by Python; use jaxrl.train")


class DatasetSource(Source):
    """A data set alone. The agent samples it through the `Step`, and an iteration is one update."""

    instances, iteration_size, episode_measures = 0, 1, ()

    def start(self, key: Array) -> None:
        for name in _NEED_ROLLOUTS:
            if self.agent.settings.get(name) is not None:
                raise UsageError(f"{name} needs the agent's own steps; leave it out offline")

    def collect(self, collector: None, act: Act, keys: Array) -> tuple[None, Rollout]:
        return None, self.blank_rollout(act)


def source_of(agent: Agent, env: Any, num_envs: int, dataset: Dataset | None) -> Source:
    """The source for a task and a data set. One with a `share` only adds to the task's steps."""
    if dataset is not None and dataset.share is None:
        return DatasetSource(agent, env, num_envs=1)
    return (HostSource if isinstance(env, HostEnv) else JaxSource)(agent, env, num_envs)
