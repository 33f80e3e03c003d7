"""The loop for tasks outside JAX: Python steps the environments, one compiled call a step."""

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
from jaxrl.learner.run import RunState, Trainee, iteration_keys
from jaxrl.spaces import to_env_action, zero_timestep
from jaxrl.types import HostBatch, PyTree, Rollout, TimeStep

_BLOCK_STEPS = 64


@register_dataclass
@dataclass(frozen=True)
class Draft:
    """A rollout being filled in on the device, and the agent's memory after its latest row."""

    rollout: Rollout
    memory: PyTree


def _set_row(rows: PyTree, index: Array | int, row: PyTree) -> PyTree:
    return jax.tree.map(
        lambda xs, x: jax.lax.dynamic_update_index_in_dim(xs, x, index, 0), rows, row
    )


def by_run(rows: PyTree, runs: int) -> PyTree:
    """`[runs * B, ...] -> [runs, B, ...]`."""
    return jax.tree.map(lambda x: x.reshape(runs, -1, *x.shape[1:]), rows)


def for_host(actions: Array) -> Array:
    """`[runs, B, ...] -> [runs * B, ...]`. A diverged run must not feed NaN to a simulator."""
    return jnp.nan_to_num(actions).reshape(-1, *actions.shape[2:])


class HostLoop:
    """Steps all runs' environments together. Learning and the next action are one call."""

    def __init__(self, trainee: Trainee, layout: Layout) -> None:
        self._trainee, self._plan, self._layout = trainee, trainee.plan, layout
        self.block = max(1, _BLOCK_STEPS // self._plan.iteration_size)
        self.init = trainee.init
        self._blank = compiled(layout.over_runs(self._blank_draft), layout)
        self._act = compiled(self._act_all, layout, donate=1)
        self._learn_and_act = compiled(self._learn_and_act_all, layout, donate=(0, 1))
        self._envs: HostBatch | None = None
        self._draft: Draft | None = None
        self._actions: Any = None

    def lower(self, state: RunState) -> list[jax.stages.Lowered]:
        """The loop's programs for a placed state, which may be abstract."""
        draft = self._blank.lower(state).compile().out_info
        rows = self._layout.runs * self._plan.num_envs
        timestep = jax.tree.map(np.asarray, zero_timestep(self._plan.example[1].spec, rows))
        clock = np.zeros(2, np.int32)
        return [
            self._act.lower(self._actor(state), draft, timestep, clock),
            self._learn_and_act.lower(state, draft, timestep, clock),
        ]

    def start(self, state: RunState, iteration: int) -> RunState:
        """Start fresh episodes. Their first rows keep any transition from spanning a restart."""
        self.close()
        seeds = self._plan.host_seeds(Stream.RESET, self._plan.num_envs, iteration)
        self._envs = self._plan.example[1].open(seeds)
        clock = np.array([iteration, 0], np.int32)
        self._draft, self._actions = self._act(
            self._actor(state), self._blank(state), self._envs.reset(), clock
        )
        unfinished = self._layout.place(np.zeros(state.tally.unfinished.shape, np.float32))
        return replace(state, tally=replace(state.tally, unfinished=unfinished))

    def advance(self, state: RunState, start: int, stop: int) -> RunState:
        """Run iterations `start` to `stop - 1`.

        If an environment fails, the error carries the latest whole `state` and its `iteration`,
        since the state that was passed in has been donated.
        """
        agent, env = self._plan.example
        envs, space, length = self._envs, env.spec.action_space, agent.rollout_length
        assert envs is not None, "start() opens the environments"
        for iteration in range(start, stop):
            actor = self._actor(state) if length > 1 else None
            for row in range(1, length + 1):
                try:
                    timestep = envs.step(to_env_action(space, np.array(self._actions)))
                except Exception as error:
                    error.state, error.iteration = state, iteration  # type: ignore[attr-defined]
                    raise
                clock = np.array([iteration, row], np.int32)
                if row < length:
                    self._draft, self._actions = self._act(actor, self._draft, timestep, clock)
            state, self._draft, self._actions = self._learn_and_act(
                state, self._draft, timestep, clock
            )
        return state

    def close(self) -> None:
        """Release the environments."""
        if self._envs is not None:
            self._envs.close()
            self._envs = None

    def _actor(self, state: RunState) -> tuple[Identity, PyTree]:
        return state.identity, self._trainee.policy(state)

    def _blank_draft(self, state: RunState) -> Draft:
        rollout = self._trainee.blank_rollout(*self._actor(state))
        return Draft(rollout, rollout.memory)

    def _act_all(
        self, actor: tuple[Identity, PyTree], draft: Draft, timestep: TimeStep, clock: Array
    ) -> tuple[Draft, Array]:
        runs = actor, draft, by_run(timestep, self._layout.runs)
        draft, actions = self._layout.over_runs(self._act_one)(runs, *clock)
        return draft, for_host(actions)

    def _act_one(self, run: PyTree, iteration: Array, row: Array) -> tuple[Draft, Array]:
        (identity, policy), draft, timestep = run
        key = jax.random.fold_in(iteration_keys(identity, iteration)[0], row)
        action, memory, extras = self._trainee.act(
            identity, key, policy, draft.memory, timestep, self._plan.step(iteration)
        )
        rollout = replace(
            draft.rollout,
            timestep=_set_row(draft.rollout.timestep, row, timestep),
            action=_set_row(draft.rollout.action, row, action),
            extras=_set_row(draft.rollout.extras, row, extras),
        )
        return Draft(rollout, memory), action

    def _learn_and_act_all(
        self, state: RunState, draft: Draft, timestep: TimeStep, clock: Array
    ) -> tuple[RunState, Draft, Array]:
        runs = state, draft, by_run(timestep, self._layout.runs)
        state, draft = self._layout.over_runs(self._learn_one)(runs, clock[0])
        next_clock = jnp.array([clock[0] + 1, 0])
        return state, *self._act_all(self._actor(state), draft, timestep, next_clock)

    def _learn_one(self, run: PyTree, iteration: Array) -> tuple[RunState, Draft]:
        state, draft, timestep = run
        rows = _set_row(draft.rollout.timestep, len(draft.rollout.action), timestep)
        rollout = replace(draft.rollout, timestep=rows)
        key = iteration_keys(state.identity, iteration)[2]
        state = self._trainee.learn(key, state, rollout, self._plan.step(iteration))
        return state, replace(draft, rollout=replace(rollout, memory=draft.memory))
