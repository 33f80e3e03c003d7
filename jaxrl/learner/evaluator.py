"""Scoring the policies of a group of runs, on either kind of task."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import count, islice
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl.cpu import random
from jaxrl.learner.host_batches import by_run, for_host, open_for_runs, reported_by
from jaxrl.learner.keys import Stream
from jaxrl.learner.layout import Layout
from jaxrl.learner.plan import Plan
from jaxrl.learner.playing import (
    DEFAULT_MAX_STEPS,
    Opponent,
    Scores,
    final_choice,
    most_steps,
    play_in_jax,
    play_on_host,
    rounds_of,
)
from jaxrl.spaces import to_env_action
from jaxrl.types import HostBatch, PyTree, TimeStep

_MOST_HOST_EPISODES_AT_ONCE = 20


class Evaluator:
    """Plays each of a plan's runs on episodes that training never saw.

    Outside JAX each episode has a seed of its own, and a run opens at most `num_envs` instances.
    In a game of turns an odd number of episodes is rounded up, so that each side starts as often.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        episodes: int,
        max_steps: int | None = None,
        opponent: Opponent | None = None,
    ) -> None:
        self._plan = plan = replace(plan, dataset=None) if plan.dataset else plan
        self._spec, self._opponent = plan.source.env.spec, opponent
        self._episodes = episodes = episodes + (episodes % 2 if self._spec.turns else 0)
        self._layout = layout = Layout.of(replace(plan, data_parallel=False))
        self._max_steps = most_steps(self._spec, max_steps)
        # A host task enforces its own limit, which may be longer than the one that was seen.
        self._host_steps = max_steps or max(self._max_steps, DEFAULT_MAX_STEPS)
        self._rounds, self._size = rounds_of(episodes)
        if plan.source.on_host:
            self._rounds = -(-episodes // min(plan.num_envs, _MOST_HOST_EPISODES_AT_ONCE))
            self._size = -(-episodes // self._rounds)
        self._play_in_jax = layout.jit(layout.over_runs(self._play_one))
        self._act_for_host = layout.jit(self._act_all)

    def __call__(self, policies: PyTree, *, sample: bool = False) -> list[Scores]:
        """Evaluate one policy for each run; `policies` has a leading axis of runs.

        With `sample`, a policy that is a distribution draws its actions.
        """
        actors = self._layout.place((*self._plan.runs, policies))
        if self._plan.source.on_host:
            rounds, names = self._play_on_host(actors[0], sample)
        else:
            rounds = [self._play_round(actors, number, sample) for number in range(self._rounds)]
            names = set(rounds[0].info or ())
        scores = jax.tree.map(lambda *x: np.concatenate(x, 1)[:, : self._episodes], *rounds)
        info = {name: scores.info[name].astype(float) for name in sorted(names)}
        scores = replace(scores, returns=scores.returns.astype(float), info=info)
        return [jax.tree.map(itemgetter(run), scores) for run in range(len(self._plan.seeds))]

    def _play_round(self, actors: list[PyTree], number: int, sample: bool) -> Scores:
        def play(lane: PyTree) -> Scores:
            return self._play_in_jax(lane, np.int32(number), np.bool_(sample))

        first = self._layout.each(play, actors[:1])  # Alone, so that it compiles only once.
        return self._layout.fetch(first + self._layout.each(play, actors[1:]))

    def _play_one(self, actor: PyTree, number: Array, sample: Array) -> Scores:
        seed, floats, policy = actor
        (agent, env), key = self._plan.built(floats), random.seed_key(seed)
        return play_in_jax(
            agent,
            env,
            key,
            policy,
            number,
            size=self._size,
            max_steps=self._max_steps,
            sample=sample,
            opponent=self._opponent,
        )

    def _act_all(
        self, actors: PyTree, memory: PyTree, timestep: TimeStep, time: Array, sample: bool
    ) -> tuple[Array, PyTree]:
        def act(run: PyTree) -> tuple[Array, PyTree]:
            (seed, floats, policy), memory, row = run
            agent = self._plan.built(floats)[0]
            key = random.fold_in(random.fold_in(random.seed_key(seed), Stream.EVALUATION), time)
            return final_choice(agent, key, policy, memory, row, sample)

        runs = actors, memory, by_run(timestep, self._layout.width)
        actions, memory = self._layout.over_runs(act)(runs)
        return for_host(actions), memory

    def _play_on_host(self, actors: PyTree, sample: bool) -> tuple[list[Scores], set[str]]:
        env, rounds, names = self._plan.in_workers[0], [], set()
        seeds = self._plan.host_seeds(Stream.EVALUATION, self._rounds * self._size)
        envs: Any = None
        with ExitStack() as stack:
            for number, own in enumerate(
                np.reshape(seeds, (-1, self._rounds, self._size)).swapaxes(0, 1)
            ):
                if hasattr(envs, "reseed"):
                    envs.reseed(own.ravel().tolist())
                else:
                    stack.close()
                    envs = stack.enter_context(closing(open_for_runs(env, own.tolist())))
                rounds.append(self._play_round_on_host(envs, actors, number, sample))
                names |= reported_by(envs, env.spec.info)
        return rounds, names

    def _play_round_on_host(
        self, envs: HostBatch, actors: PyTree, number: int, sample: bool
    ) -> Scores:
        times = count(number * self._max_steps)

        def act(row: TimeStep, memory: PyTree) -> PyTree:
            time = np.uint32(next(times) % 2**32)
            actions, memory = self._act_for_host(actors, memory, row, time, np.bool_(sample))
            return to_env_action(self._spec.action_space, np.array(actions)), memory

        (memory,) = self._layout.place(self._plan.first_memories(self._size))
        played = play_on_host(envs, act, memory)
        row, _ = next(played)
        playing, info = np.ones(len(row.first), bool), row.info
        returns, lengths = np.zeros(len(playing)), np.zeros(len(playing), np.int32)
        for row, _ in islice(played, self._host_steps):
            returns, lengths = returns + np.where(playing, row.reward, 0), lengths + playing
            info = jax.tree.map(partial(np.where, playing), row.info, info)
            playing = playing & ~np.asarray(row.last)
            if not playing.any():
                break
        scores = Scores(returns=returns, lengths=lengths, info=info, playing=playing)
        return by_run(scores, self._layout.width)
