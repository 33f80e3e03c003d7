"""Collecting from a host task: Python steps the instances, and makes one compiled call a step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.learner.host_batches import by_run, for_host, open_for_runs, reported_by
from jaxrl.learner.keys import Stream
from jaxrl.learner.layout import Layout
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import Program
from jaxrl.learner.pure import LearnerState
from jaxrl.learner.stepper import Reached, Stepper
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


class HostStepper(Stepper):
    """Steps all runs' environments together. Learning and the next action are one call."""

    def __init__(self, program: Program, plan: Plan, layout: Layout) -> None:
        super().__init__(program, plan, layout)
        self._spec, self._length = plan.source.env.spec, plan.source.agent.rollout_length
        self._rows = layout.width * plan.num_envs
        self._act = layout.jit(self._act_all, donate=(1,))
        self._learn_and_act = layout.jit(self._learn_and_act_all, donate=(0, 1))
        self._actor = layout.jit(self._actors_of)
        self._envs: HostBatch | None = None
        self._reported: set[str] = set()
        self._draft: Draft | None = None
        self._actions: Any = None

    def lower(self, state: LearnerState) -> list[jax.stages.Lowered]:
        actor = self._layout.placed_shapes(self._actor.eval_shape(state))
        acting = actor, self._blank_draft(state), self._blank_row()
        learning = self._lower_learning(state, *acting)
        return [self._actor.lower(state), self._act.lower(*acting), *learning]

    def _lower_learning(
        self, state: LearnerState, actor: PyTree, draft: Draft, packed: PyTree
    ) -> list[jax.stages.Lowered]:
        return [self._learn_and_act.lower(state, draft, packed, self.dataset_for(state))]

    def start(self, state: LearnerState, iteration: int) -> LearnerState:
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

    def advance(self, state: LearnerState, iteration: int, stop: int) -> Reached:
        try:
            packed = self._collect(self._actor(state) if self._length > 1 else None, iteration)
        except Exception as failure:
            return state, iteration, failure
        state, self._draft, self._actions = self._learn_and_act(
            state, self._draft, packed, self.dataset_for(state)
        )
        return state, iteration + 1, None

    def _collect(self, actor: PyTree, iteration: int) -> PyTree:
        """Step through a rollout whose first actions are chosen, and give its last row."""
        for row in range(1, self._length + 1):
            packed = self._step_envs(self._actions, iteration, row)
            if row < self._length:
                self._draft, self._actions = self._act(actor, self._draft, packed)
        return packed

    def _step_envs(self, actions: Any, iteration: int, row: int) -> PyTree:
        assert self._envs is not None, "start() opens the environments"
        timestep = self._envs.step(to_env_action(self._spec.action_space, np.asarray(actions)))
        return pack_row(timestep, iteration, row)

    def reported(self) -> set[str]:
        if self._envs is not None:
            self._reported |= reported_by(self._envs, self._spec.info)
        return self._reported

    def close(self) -> None:
        if self._envs is not None:
            self.reported()
            self._envs.close()
            self._envs = None

    def _actors_of(self, state: LearnerState) -> PyTree:
        """What acting needs of each run."""
        return state.key, state.floats, self._layout.over_runs(self._program.policy)(state)

    def _blank_row(self) -> PyTree:
        return pack_row(_zeros(jax.eval_shape(lambda: zero_timestep(self._spec, self._rows))), 0, 0)

    def _blank_draft(self, state: LearnerState) -> Draft:
        """Zeros, but for the memory, which may start otherwise."""
        blank = jax.eval_shape(self._layout.over_runs(self._program.blank_rollout), state)
        memory = jax.tree.map(np.array, self._plan.first_memories(self._plan.num_envs))
        draft = Draft(
            rows=_copies(self._blank_row(), self._length + 1),
            choices=_zeros((blank.action, blank.extras)),
            first_memory=memory,
            memory=jax.tree.map(np.copy, memory),  # Both are donated.
        )
        return jax.device_put(draft, self._layout.shardings[0])

    def _timestep(self, packed: PyTree) -> TimeStep:
        return by_run(_unpacked(packed, self._rows, self._spec.info)[0], self._layout.width)

    def _act_all(self, actor: PyTree, draft: Draft, packed: PyTree) -> PyTree:
        _, iteration, row = _unpacked(packed, self._rows, self._spec.info)
        return self._act_on(actor, draft, packed, iteration, row)

    def _act_on(
        self, actor: PyTree, draft: Draft, packed: PyTree, iteration: Array, row: Array
    ) -> tuple[Draft, Array]:
        runs = *actor, draft.memory, self._timestep(packed)
        action, memory, extras = self._layout.over_runs(self._program.act)(runs, (iteration, row))
        choices = _set_row(draft.choices, row, (action, extras), axis=1)
        rows = _set_row(draft.rows, row, packed)
        return Draft(rows, choices, draft.first_memory, memory), for_host(action)

    def _whole(self, draft: Draft, packed: PyTree) -> tuple[Rollout, Draft, Array]:
        """The rollout that this last row completes, the draft of the next, and the iteration."""
        _, iteration, last_row = _unpacked(packed, self._rows, self._spec.info)
        draft = replace(draft, rows=_set_row(draft.rows, last_row, packed))
        action, extras = draft.choices
        timestep = jax.vmap(self._timestep, out_axes=1)(draft.rows)
        rollout = Rollout(
            timestep=timestep, action=action, extras=extras, memory=draft.first_memory
        )
        return rollout, replace(draft, first_memory=draft.memory), iteration

    def _learn_and_act_all(
        self, state: LearnerState, draft: Draft, packed: PyTree, dataset: PyTree
    ) -> PyTree:
        rollout, draft, iteration = self._whole(draft, packed)
        state = self._learn_all(state, rollout, iteration, dataset)
        actor = self._actors_of(state)
        return state, *self._act_on(actor, draft, packed, iteration + 1, jnp.int32(0))

    def _learn_all(
        self, state: LearnerState, rollout: Rollout, iteration: Array, dataset: PyTree
    ) -> LearnerState:
        def learn(run: tuple[LearnerState, Rollout]) -> LearnerState:
            budget = jnp.int32(self._plan.iterations)
            return self._program.iterate(run[0], iteration, budget, dataset, run[1])

        return self._layout.over_runs(learn)((state, rollout))
