"""Playing a policy: one loop for JAX tasks, and one for host tasks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu import random
from jaxrl.distributions import Categorical
from jaxrl.errors import UsageError
from jaxrl.learner.episodes import add_exactly
from jaxrl.learner.instances import (
    loop_ready,
    reset_envs,
    row_with_simulator,
    step_envs,
    with_simulator,
)
from jaxrl.learner.keys import Stream
from jaxrl.spaces import mask_size
from jaxrl.types import (
    Agent,
    Env,
    EnvSpec,
    HostBatch,
    PyTree,
    Step,
    TimeStep,
    is_stochastic,
)

DEFAULT_MAX_STEPS = 27_000  # For a task with no limit; Atari's 30 minutes.
_MOST_EPISODES_AT_ONCE = 128
RESULTS = {"wins": 1, "draws": 0, "losses": -1}  # Of a game, by the sign of its return.

Opponent = Callable[[Array, TimeStep], Array]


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

    if sample is False or not (is_stochastic(agent) or row.to_move is not None):
        return act(False)
    return jax.lax.cond(sample, partial(act, True), partial(act, False))


def check_opponent(spec: EnvSpec, opponent: Opponent | None) -> None:
    """Refuse an opponent where there is no other side to play."""
    if opponent is not None and not spec.turns:
        raise UsageError(f"an opponent needs a game of turns, which {spec.name} is not")


def random_opponent(spec: EnvSpec) -> Opponent:
    """The player for whom every legal move is as likely."""

    def move(key: Array, row: TimeStep) -> Array:
        logits = jnp.zeros((len(row.first), mask_size(spec.action_space)))
        return Categorical(logits, row.action_mask).sample(key)

    return move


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
    opponent: Opponent | None = None,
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
        opponent: Plays the other side in a game of turns, by default at random. The agent starts
            every other game. A return is then the agent's, and the info has the `RESULTS`.
    """
    check_opponent(env.spec, opponent)
    reset_key, play_key = random.split(
        random.fold_in(random.fold_in(key, Stream.EVALUATION), number)
    )

    def goes_on(carry: PyTree) -> Array:
        time, scores, *_ = carry
        return (time < max_steps) & scores.playing.any()

    def take_step(carry: PyTree) -> PyTree:
        time, scores, memory, envs, row = carry
        keys = random.split(random.fold_in(play_key, time), size + 1)
        seen = with_simulator(agent, env, row, envs)
        action, memory = final_choice(agent, keys[0], policy, memory, seen, sample)
        sign: Array | float = 1.0
        if env.spec.turns:
            is_own = (row.to_move == first_mover) == starts
            seen = row_with_simulator(env, row, envs)
            reply = (opponent or random_opponent(env.spec))(random.fold_in(keys[0], 1), seen)
            action, sign = jnp.where(is_own, action, reply), jnp.where(is_own, 1.0, -1.0)
        envs, row = step_envs(env, keys[1:], envs, action)
        return time + 1, _after(scores, replace(row, reward=sign * row.reward)), memory, envs, row

    envs, row = reset_envs(env, random.split(reset_key, size))
    first_mover, starts = row.to_move, (number * size + jnp.arange(size)) % 2 == 0
    blank = Scores(
        returns=jnp.zeros((2, size), jnp.float32),
        lengths=jnp.zeros(size, jnp.int32),
        info=row.info,
        playing=jnp.ones(size, bool),
    )
    start = loop_ready((0, blank, agent.initial_memory(size), envs, row))
    scores = jax.lax.while_loop(goes_on, take_step, start)[1]
    scores = replace(scores, returns=scores.returns[0])
    if not env.spec.turns:
        return scores
    results = {name: 1.0 * (jnp.sign(scores.returns) == sign) for name, sign in RESULTS.items()}
    return replace(scores, info=(scores.info or {}) | results)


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
