"""Scoring the policies of a group of runs, on either kind of task."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl.cpu import random
from jaxrl.learner.devices import Layout
from jaxrl.learner.evaluation import Scores, most_steps, play_round, rounds_of
from jaxrl.learner.host import by_run, for_host
from jaxrl.learner.keys import Stream, with_keys
from jaxrl.learner.opening import open_for_runs, reported_by
from jaxrl.learner.plan import Identity, Plan
from jaxrl.spaces import to_env_action
from jaxrl.types import HostBatch, PyTree, Step, TimeStep

_MOST_HOST_EPISODES_AT_ONCE = 20


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One policy's episodes.

    Attributes:
        returns: Undiscounted and unclipped, `[episodes]`.
        lengths: `[episodes]`.
        cut: How many episodes were stopped at `max_steps`.
        info: What the task reported on each episode's last step, `[episodes]` by name.
    """

    returns: np.ndarray
    lengths: np.ndarray
    cut: int
    info: dict[str, np.ndarray] = field(default_factory=dict)


class Evaluator:
    """Plays each of a plan's runs on episodes that training never saw.

    Outside JAX each episode has a seed of its own, and a run opens at most `num_envs` instances.
    """

    def __init__(self, plan: Plan, *, episodes: int, max_steps: int | None = None) -> None:
        self._plan = plan = replace(plan, dataset=None) if plan.dataset else plan
        self._episodes = episodes
        self._layout = layout = Layout.of(replace(plan, data_parallel=False))
        self._max_steps = most_steps(plan.example[1].spec, max_steps)
        self._rounds, self._size = rounds_of(episodes)
        if plan.on_host:
            self._rounds = -(-episodes // min(plan.num_envs, _MOST_HOST_EPISODES_AT_ONCE))
            self._size = -(-episodes // self._rounds)
        self._play_in_jax = layout.jit(layout.over_runs(self._play_one))
        self._act_for_host = layout.jit(self._act_all)

    def __call__(self, policies: PyTree) -> list[Evaluation]:
        """Evaluate one policy for each run; `policies` has a leading axis of runs."""
        actors = self._layout.place((self._plan.identities(), policies))
        if self._plan.on_host:
            rounds, names = self._play_on_host(actors[0])
        else:
            rounds = [self._play_round(actors, number) for number in range(self._rounds)]
            names = set(self._plan.example[1].spec.info)
        scores = jax.tree.map(lambda *x: np.concatenate(x, 1)[:, : self._episodes], *rounds)
        return [
            Evaluation(
                returns=scores.returns[run].astype(float),
                lengths=scores.lengths[run],
                cut=int(scores.playing[run].sum()),
                info={name: scores.info[name][run].astype(float) for name in sorted(names)},
            )
            for run in range(len(self._plan.seeds))
        ]

    def _play_round(self, actors: list[PyTree], number: int) -> Scores:
        def play(lane: PyTree) -> Scores:
            return self._play_in_jax(lane, np.int32(number))

        first = self._layout.each(play, actors[:1])  # Alone, so that it compiles only once.
        return self._layout.fetch(first + self._layout.each(play, actors[1:]))

    def _play_one(self, actor: tuple[Identity, PyTree], number: Array) -> Scores:
        identity, policy = with_keys(actor)
        agent, env = self._plan.build(identity.floats)
        return play_round(
            agent, env, identity.key, policy, number, size=self._size, max_steps=self._max_steps
        )

    def _act_all(
        self, actors: PyTree, memory: PyTree, timestep: TimeStep, time: Array
    ) -> tuple[Array, PyTree]:
        def act(run: PyTree) -> tuple[Array, PyTree]:
            (identity, policy), memory, row = with_keys(run)
            agent = self._plan.build(identity.floats)[0]
            key = random.fold_in(random.fold_in(identity.key, Stream.EVALUATION), time)
            return agent.act(key, policy, memory, row, Step.final(), explore=False)[:2]

        runs = actors, memory, by_run(timestep, self._layout.width)
        actions, memory = self._layout.over_runs(act)(runs)
        return for_host(actions), memory

    def _play_on_host(self, actors: PyTree) -> tuple[list[Scores], set[str]]:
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
                rounds.append(self._play_round_on_host(envs, actors, number))
                names |= reported_by(envs, env.spec.info)
        return rounds, names

    def _play_round_on_host(self, envs: HostBatch, actors: PyTree, number: int) -> Scores:
        def first_memory(identity: Identity) -> PyTree:
            return self._plan.build(identity.floats)[0].initial_memory(self._size)

        (memory,) = self._layout.place(jax.vmap(first_memory)(self._plan.identities()))
        row, space = envs.reset(), self._plan.example[1].spec.action_space
        playing, info = np.ones(len(row.first), bool), row.info
        returns, lengths = np.zeros(len(playing)), np.zeros(len(playing), np.int32)
        for time in range(self._max_steps):
            actions, memory = self._act_for_host(
                actors, memory, row, np.uint32((number * self._max_steps + time) % 2**32)
            )
            row = envs.step(to_env_action(space, np.array(actions)))
            returns, lengths = returns + np.where(playing, row.reward, 0), lengths + playing
            info = jax.tree.map(partial(np.where, playing), row.info, info)
            playing = playing & ~np.asarray(row.last)
            if not playing.any():
                break
        scores = Scores(returns=returns, lengths=lengths, info=info, playing=playing)
        return by_run(scores, self._layout.width)
