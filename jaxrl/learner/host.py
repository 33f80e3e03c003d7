"""The loop for tasks outside JAX: Python steps the environments, one compiled call a step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.learner.devices import Layout
from jaxrl.learner.instances import loop_ready
from jaxrl.learner.keys import Stream
from jaxrl.learner.opening import open_for_runs, reported_by
from jaxrl.learner.plan import Identity, Plan
from jaxrl.learner.program import RunProgram, RunState
from jaxrl.spaces import to_env_action, zero_timestep
from jaxrl.types import HostBatch, PyTree, Rollout, TimeStep


@register_dataclass
@dataclass(frozen=True)
class Draft:
    """A rollout being filled in on the device, in few arrays, since each has a price at each call.

    Attributes:
        rows: The task's rows as they were sent, `[T + 1]`.
        choices: The agent's actions and extras, `[runs, T]`.
        first_memory: The agent's memory before the first row, `[runs]`.
        memory: That after the latest row.
    """

    rows: PyTree
    choices: PyTree
    first_memory: PyTree
    memory: PyTree


def pack_row(timestep: TimeStep, iteration: int, row: int) -> tuple[PyTree, PyTree, np.ndarray]:
    """A row and its place in as few arrays as may be, since each transfer has a price.

    The scalars share one array, which an observation that is a float vector joins.
    """
    obs = timestep.obs
    joins = isinstance(obs, np.ndarray) and obs.ndim == 2 and obs.dtype == np.float32
    info = [timestep.info[name] for name in sorted(timestep.info)] if timestep.info else ()
    floats = np.concatenate(
        [timestep.reward, timestep.discount, *info, obs.ravel() if joins else ()], dtype=np.float32
    )
    scalars = (iteration, row), timestep.first, timestep.last, floats.view(np.int32)
    return None if joins else obs, timestep.action_mask, np.concatenate(scalars, dtype=np.int32)


def _unpacked(
    packed: tuple[PyTree, PyTree, Array], rows: int, names: Sequence[str]
) -> tuple[TimeStep, Array, Array]:
    obs, mask, scalars = packed
    end = 2 + (4 + len(names)) * rows
    first, last, reward, discount, *info = scalars[2:end].reshape(-1, rows)
    if obs is None:
        obs = scalars[end:].view(jnp.float32).reshape(rows, -1)
    timestep = TimeStep(
        obs=obs,
        reward=reward.view(jnp.float32),
        discount=discount.view(jnp.float32),
        first=first != 0,
        last=last != 0,
        action_mask=mask,
        info={name: x.view(jnp.float32) for name, x in zip(sorted(names), info, strict=True)}
        or None,
    )
    return timestep, scalars[0], scalars[1]


def _zeros(shapes: PyTree) -> PyTree:
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


def _copies(tree: PyTree, count: int) -> PyTree:
    return jax.tree.map(lambda x: np.stack([x] * count), tree)


def _set_row(rows: PyTree, index: Array | int, row: PyTree, axis: int = 0) -> PyTree:
    return jax.tree.map(
        lambda xs, x: jax.lax.dynamic_update_index_in_dim(xs, x, index, axis), rows, row
    )


def by_run(rows: PyTree, runs: int) -> PyTree:
    """`[runs * B, ...] -> [runs, B, ...]`."""
    return jax.tree.map(lambda x: x.reshape(runs, -1, *x.shape[1:]), rows)


def for_host(actions: Array) -> Array:
    """`[runs, B, ...] -> [runs * B, ...]`. A diverged run must not feed NaN to a simulator."""
    return jnp.nan_to_num(actions).reshape(-1, *actions.shape[2:])


class HostLoop:
    """Steps all runs' environments together. Learning and the next action are one call."""

    def __init__(self, program: RunProgram, plan: Plan, layout: Layout) -> None:
        self._program, self._plan, self._layout = program, plan, layout
        self._rows, self._info = layout.width * plan.num_envs, plan.example[1].spec.info
        self._act = layout.jit(self._act_all, donate=(1,))
        self._learn_and_act = layout.jit(self._learn_and_act_all, donate=(0, 1))
        self._actor = layout.jit(layout.over_runs(self._actor_of))
        self._dataset = layout.share(plan.dataset)[0]
        self._envs: HostBatch | None = None
        self._reported: set[str] = set()
        self._draft: Draft | None = None
        self._actions: Any = None

    def lower(self, state: RunState) -> list[jax.stages.Lowered]:
        """The loop's programs for a lane, which may be abstract."""
        actor, draft, packed = self._examples(state)
        return [
            self._actor.lower(state),
            self._act.lower(actor, draft, packed),
            self._learn_and_act.lower(state, draft, packed, self._dataset),
        ]

    def dataset_for(self, state: RunState) -> PyTree:
        """The data set on the device, if there is one."""
        return self._dataset

    def _examples(self, state: RunState) -> tuple[PyTree, Draft, PyTree]:
        actor = self._layout.placed_shapes(jax.eval_shape(self._actor, state))
        return actor, self._blank_draft(state), self._blank_row()

    def start(self, state: RunState, iteration: int) -> RunState:
        """Start fresh episodes. Their first rows keep any transition from spanning a restart."""
        self.close()
        seeds = self._plan.host_seeds(Stream.RESET, self._plan.num_envs, iteration)
        self._envs = open_for_runs(
            self._plan.in_workers[0], np.reshape(seeds, (-1, self._plan.num_envs)).tolist()
        )
        self._draft, self._actions = self._act(
            self._actor(state), self._blank_draft(state), pack_row(self._envs.reset(), iteration, 0)
        )
        (episodes,) = self._layout.place(_zeros(state.episodes))
        return replace(state, episodes=episodes)

    def advance(self, state: RunState, start: int, stop: int) -> RunState:
        """Run iterations `start` to `stop - 1`.

        If an environment fails, the error carries the latest whole `state` and its `iteration`,
        since the state that was passed in has been donated.
        """
        is_long = self._plan.example[0].rollout_length > 1
        for iteration in range(start, stop):
            try:
                packed = self._collect(self._actor(state) if is_long else None, iteration)
            except Exception as error:
                error.state, error.iteration = state, iteration  # type: ignore[attr-defined]
                raise
            state, self._draft, self._actions = self._learn_and_act(
                state, self._draft, packed, self._dataset
            )
        return state

    def _collect(self, actor: PyTree, iteration: int) -> PyTree:
        """Step through a rollout whose first actions are chosen, and give its last row."""
        (agent, env), envs = self._plan.example, self._envs
        assert envs is not None, "start() opens the environments"
        for row in range(1, agent.rollout_length + 1):
            timestep = envs.step(to_env_action(env.spec.action_space, np.asarray(self._actions)))
            packed = pack_row(timestep, iteration, row)
            if row < agent.rollout_length:
                self._draft, self._actions = self._act(actor, self._draft, packed)
        return packed

    def reported(self) -> set[str]:
        """The names in the task's info that an instance has given a value for."""
        return self._reported | (
            set() if self._envs is None else reported_by(self._envs, self._info)
        )

    def close(self) -> None:
        """Release the environments."""
        if self._envs is not None:
            self._reported = self.reported()
            self._envs.close()
            self._envs = None

    def _actor_of(self, state: RunState) -> tuple[Identity, PyTree]:
        return state.identity, self._program.policy(state)

    def _blank_row(self) -> PyTree:
        shapes = jax.eval_shape(lambda: zero_timestep(self._plan.example[1].spec, self._rows))
        return pack_row(_zeros(shapes), 0, 0)

    def _blank_draft(self, state: RunState) -> Draft:
        """Zeros, but for the memory, which may start otherwise."""

        def choices(run: RunState) -> PyTree:
            rollout = self._program.blank_rollout(*self._actor_of(run))
            return rollout.action, rollout.extras

        def first_memory(identity: Identity) -> PyTree:
            agent = self._plan.build(identity.floats)[0]
            return loop_ready(agent.initial_memory(self._plan.num_envs))

        memory = jax.tree.map(np.array, jax.vmap(first_memory)(self._plan.identities()))
        draft = Draft(
            rows=_copies(self._blank_row(), self._plan.example[0].rollout_length + 1),
            choices=_zeros(jax.eval_shape(self._layout.over_runs(choices), state)),
            first_memory=memory,
            memory=jax.tree.map(np.copy, memory),  # Both are donated.
        )
        return jax.device_put(draft, self._layout.shardings[0])

    def _timestep(self, packed: PyTree) -> TimeStep:
        return by_run(_unpacked(packed, self._rows, self._info)[0], self._layout.width)

    def _act_all(self, actor: tuple[Identity, PyTree], draft: Draft, packed: PyTree) -> PyTree:
        return self._act_on(actor, draft, packed, *_unpacked(packed, self._rows, self._info)[1:])

    def _act_on(
        self, actor: PyTree, draft: Draft, packed: PyTree, iteration: Array, row: Array
    ) -> tuple[Draft, Array]:
        runs = actor, draft.memory, self._timestep(packed)
        action, memory, extras = self._layout.over_runs(self._act_one)(runs, iteration, row)
        choices = _set_row(draft.choices, row, (action, extras), axis=1)
        rows = _set_row(draft.rows, row, packed)
        return Draft(rows, choices, draft.first_memory, memory), for_host(action)

    def _act_one(self, run: PyTree, iteration: Array, row: Array) -> PyTree:
        (identity, policy), memory, timestep = run
        return self._program.act(identity, policy, memory, timestep, (iteration, row))

    def _whole(self, draft: Draft, packed: PyTree) -> tuple[Rollout, Draft, Array]:
        """The rollout that this last row completes, the draft of the next, and the iteration."""
        _, iteration, last_row = _unpacked(packed, self._rows, self._info)
        draft = replace(draft, rows=_set_row(draft.rows, last_row, packed))
        action, extras = draft.choices
        timestep = jax.vmap(self._timestep, out_axes=1)(draft.rows)
        rollout = Rollout(
            timestep=timestep, action=action, extras=extras, memory=draft.first_memory
        )
        return rollout, replace(draft, first_memory=draft.memory), iteration

    def _learn_and_act_all(
        self, state: RunState, draft: Draft, packed: PyTree, dataset: PyTree
    ) -> PyTree:
        rollout, draft, iteration = self._whole(draft, packed)
        state = self._layout.over_runs(self._learn_one)((state, rollout), iteration, dataset)
        actor = self._layout.over_runs(self._actor_of)(state)
        return state, *self._act_on(actor, draft, packed, iteration + 1, jnp.int32(0))

    def _learn_one(
        self, run: tuple[RunState, Rollout], iteration: Array, dataset: PyTree
    ) -> RunState:
        budget = jnp.int32(self._plan.iterations)
        return self._program.learn_and_tally(*run, iteration, budget, dataset)
