"""Greedy episodes with a trained policy, in either loop."""

from contextlib import closing
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.learner.batching import reset_envs, step_envs
from jaxrl.learner.devices import Layout
from jaxrl.learner.host import by_run, for_host
from jaxrl.learner.plan import Identity, Plan, Stream
from jaxrl.spaces import to_env_action
from jaxrl.types import PyTree, Step, TimeStep

DEFAULT_MAX_STEPS = 27_000  # For a task with no limit; Atari's 30 minutes.
_MOST_JAX_EPISODES_AT_ONCE = 128
_MOST_HOST_EPISODES_AT_ONCE = 20


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One policy's episodes.

    Attributes:
        returns: Undiscounted and unclipped, `[episodes]`.
        lengths: `[episodes]`.
        cut: How many episodes were stopped at `max_steps`.
    """

    returns: np.ndarray
    lengths: np.ndarray
    cut: int


@register_dataclass
@dataclass(frozen=True)
class _Scores:
    """Each environment plays exactly one episode, so short ones are not favoured."""

    returns: PyTree
    lengths: PyTree
    playing: PyTree

    def after(self, timestep: TimeStep) -> "_Scores":
        where = jnp.where if isinstance(self.playing, Array) else np.where
        return _Scores(
            self.returns + where(self.playing, timestep.reward, 0),
            self.lengths + self.playing,
            self.playing & ~timestep.last,
        )


def _no_scores(count: int) -> _Scores:
    return _Scores(np.zeros(count), np.zeros(count, np.int32), np.ones(count, bool))


class Evaluator:
    """Plays each of a plan's runs on episodes that training never saw."""

    def __init__(self, plan: Plan, *, episodes: int, max_steps: int | None = None) -> None:
        self._plan, self._episodes = plan, episodes
        self._layout = layout = Layout.of(replace(plan, data_parallel=False))
        self._max_steps = max_steps or plan.example[1].spec.max_episode_steps or DEFAULT_MAX_STEPS
        most = _MOST_HOST_EPISODES_AT_ONCE if plan.on_host else _MOST_JAX_EPISODES_AT_ONCE
        self._rounds = -(-episodes // most)
        self._batch = -(-episodes // self._rounds)
        name = f"play {self._batch} episodes of {self._max_steps} steps"
        self._play_in_jax = layout.jit(name, layout.over_runs(self._play_one))
        self._act_for_host = layout.jit("act greedily", self._act_all)

    def __call__(self, policies: PyTree) -> list[Evaluation]:
        """Evaluate one policy for each run; `policies` has a leading axis of runs."""
        actors = self._layout.place((self._plan.identities(), policies))
        if self._plan.on_host:
            rounds = self._play_on_host(actors[0])
        else:
            rounds = [self._play_round(actors, index) for index in range(self._rounds)]
        scores = jax.tree.map(lambda *x: np.concatenate(x, 1)[:, : self._episodes], *rounds)
        return [
            Evaluation(returns=returns.astype(float), lengths=lengths, cut=int(playing.sum()))
            for returns, lengths, playing in zip(
                scores.returns, scores.lengths, scores.playing, strict=True
            )
        ]

    def _play_round(self, actors: list[PyTree], index: int) -> _Scores:
        def play(lane: PyTree) -> _Scores:
            return self._play_in_jax(lane, np.int32(index))

        first = self._layout.each(play, actors[:1])  # Alone, so that it compiles only once.
        return self._layout.fetch(first + self._layout.each(play, actors[1:]))

    def _act_one(self, run: PyTree, key: Array) -> tuple[Array, PyTree]:
        (identity, policy), memory, timestep = run
        agent, _ = self._plan.build(identity.floats)
        return agent.act(key, policy, memory, timestep, Step.final(), explore=False)[:2]

    def _play_one(self, actor: tuple[Identity, PyTree], round_index: Array) -> _Scores:
        agent, env = self._plan.build(actor[0].floats)
        key = jax.random.fold_in(actor[0].key(Stream.EVALUATION), round_index)
        reset_key, play_key = jax.random.split(key)

        def goes_on(carry: PyTree) -> Array:
            time, scores, *_ = carry
            return (time < self._max_steps) & scores.playing.any()

        def take_step(carry: PyTree) -> PyTree:
            time, scores, memory, envs, timestep = carry
            keys = jax.random.split(jax.random.fold_in(play_key, time), self._batch + 1)
            action, memory = self._act_one((actor, memory, timestep), keys[0])
            envs, timestep = step_envs(env, keys[1:], envs, action)
            return time + 1, scores.after(timestep), memory, envs, timestep

        starts = reset_envs(env, jax.random.split(reset_key, self._batch))
        carry = 0, _no_scores(self._batch), agent.initial_memory(self._batch), *starts
        return jax.lax.while_loop(goes_on, take_step, carry)[1]

    def _act_all(
        self, actors: PyTree, memory: PyTree, timestep: TimeStep, time: Array
    ) -> tuple[Array, PyTree]:
        def act(run: PyTree) -> tuple[Array, PyTree]:
            return self._act_one(run, jax.random.fold_in(run[0][0].key(Stream.EVALUATION), time))

        runs = actors, memory, by_run(timestep, self._layout.width)
        actions, memory = self._layout.over_runs(act)(runs)
        return for_host(actions), memory

    def _play_on_host(self, actors: PyTree) -> list[_Scores]:
        agent, env = self._plan.example
        runs, rounds, time = self._layout.width, [], 0
        no_memory = jax.tree.map(lambda x: np.stack([x] * runs), agent.initial_memory(self._batch))
        with closing(env.open(self._plan.host_seeds(Stream.EVALUATION, self._batch))) as envs:
            for _ in range(self._rounds):
                timestep, memory = envs.reset(), self._layout.place(no_memory)[0]
                scores = _no_scores(runs * self._batch)
                while scores.playing.any() and scores.lengths.max() < self._max_steps:
                    actions, memory = self._act_for_host(actors, memory, timestep, np.int32(time))
                    timestep = envs.step(to_env_action(env.spec.action_space, np.array(actions)))
                    scores, time = scores.after(timestep), time + 1
                rounds.append(by_run(scores, runs))
        return rounds
