"""Playing a policy: one loop for JAX tasks, and one for host tasks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu import random
from jaxrl.learner.episodes import add_exactly
from jaxrl.learner.instances import loop_ready, reset_envs, step_envs
from jaxrl.learner.keys import Stream
from jaxrl.types import Agent, Env, EnvSpec, HostBatch, PyTree, Step, TimeStep, is_stochastic

DEFAULT_MAX_STEPS = 27_000  # For a task with no limit; Atari's 30 minutes.
_MOST_EPISODES_AT_ONCE = 128


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Scores:
    """What each episode has come to, `[episodes]`.

    Attributes:
        returns: Undiscounted and unclipped.
        info: What the task reported on the latest step.
        playing: The episode has not ended.
    """

    returns: PyTree
    lengths: PyTree
    info: PyTree
    playing: PyTree

    @property
    def cut(self) -> int:
        """How many episodes were stopped before their end."""
        return int(self.playing.sum())


def most_steps(spec: EnvSpec, max_steps: int | None) -> int:
    """Where an evaluation cuts its episodes."""
    return max_steps or spec.max_episode_steps or DEFAULT_MAX_STEPS


def rounds_of(episodes: int) -> tuple[int, int]:
    """How many rounds the episodes are played in, and how many a round has."""
    rounds = -(-episodes // _MOST_EPISODES_AT_ONCE)
    return rounds, -(-episodes // rounds)


def final_choice(
    agent: Agent, key: Array, policy: PyTree, memory: PyTree, row: TimeStep, sample: Array | bool
) -> tuple[Array, PyTree]:
    """A trained policy's actions and next memory: greedy, or drawn if it can and is to `sample`."""

    def act(explore: bool) -> PyTree:
        return loop_ready(agent.act(key, policy, memory, row, Step.final(), explore=explore)[:2])

    if sample is False or not is_stochastic(agent):
        return act(False)
    return jax.lax.cond(sample, partial(act, True), partial(act, False))


def play_in_jax(
    agent: Agent,
    env: Env,
    key: Array,
    policy: PyTree,
    number: Array,
    *,
    size: int,
    max_steps: int,
    sample: Array | bool = False,
) -> Scores:
    """One episode in each of `size` instances, so that short episodes are not favoured.

    Args:
        agent: Acts as in `final_choice`.
        env: A JAX task.
        key: The run's key.
        policy: The part of the agent's state that acting needs.
        number: Which round this is.
        size: How many episodes it has.
        max_steps: Where they are cut.
        sample: Draw the actions, instead of taking the greedy ones.
    """
    reset_key, play_key = random.split(
        random.fold_in(random.fold_in(key, Stream.EVALUATION), number)
    )

    def goes_on(carry: PyTree) -> Array:
        time, scores, *_ = carry
        return (time < max_steps) & scores.playing.any()

    def take_step(carry: PyTree) -> PyTree:
        time, scores, memory, envs, row = carry
        keys = random.split(random.fold_in(play_key, time), size + 1)
        action, memory = final_choice(agent, keys[0], policy, memory, row, sample)
        envs, row = step_envs(env, keys[1:], envs, action)
        return time + 1, _after(scores, row), memory, envs, row

    envs, row = reset_envs(env, random.split(reset_key, size))
    blank = Scores(
        returns=jnp.zeros((2, size), jnp.float32),
        lengths=jnp.zeros(size, jnp.int32),
        info=row.info,
        playing=jnp.ones(size, bool),
    )
    start = loop_ready((0, blank, agent.initial_memory(size), envs, row))
    scores = jax.lax.while_loop(goes_on, take_step, start)[1]
    return replace(scores, returns=scores.returns[0])


def _after(scores: Scores, row: TimeStep) -> Scores:
    playing = scores.playing
    return Scores(
        returns=jnp.where(playing, add_exactly(scores.returns, row.reward), scores.returns),
        lengths=scores.lengths + playing,
        info=jax.tree.map(lambda new, old: jnp.where(playing, new, old), row.info, scores.info),
        playing=playing & ~row.last,
    )


def play_on_host(
    instances: HostBatch, act: Callable[[TimeStep, PyTree], PyTree], memory: PyTree = None
) -> Iterator[tuple[TimeStep, PyTree]]:
    """Each row, `[B]`, and the actions that are then taken on it, for as long as they are read.

    Args:
        instances: They are reset first, and start a new episode whenever one ends.
        act: From a row and a memory to actions that the task accepts, and the next memory.
        memory: That before the first row.
    """
    row = instances.reset()
    while True:
        actions, memory = act(row, memory)
        yield row, actions
        row = instances.step(actions)
