"""The replay ring. It stores each row once and reads windows of consecutive rows."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu.in_place import in_place
from jaxrl.errors import UsageError
from jaxrl.replay.kept import KeptIfRead
from jaxrl.replay.samplers import Sampler, Span, Uniform
from jaxrl.settings import count
from jaxrl.sharding import on_every_device, split_over_devices, varying
from jaxrl.types import PyTree, Rollout, Step, TimeStep, valid_transitions

NO_ARRIVAL = -1.0  # No discount is negative.


@dataclass(frozen=True, kw_only=True)
class Window:
    """The rows that an agent reads around a sampled row.

    Attributes:
        before: Earlier rows, for frame stacks.
        after: Later rows, for n-step targets and sequences.
        stride: Only every `stride`-th row is sampled, and only these keep the agent's memory.
            It divides the rollout length.
        is_sequence: The later rows are learned from too, so a dead first row does not matter.
    """

    before: int = 0
    after: int = 1
    stride: int = 1
    is_sequence: bool = False


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class ReplayState:
    """Row `r` of environment `e` lies at `r * num_envs + e`.

    The write position is not stored. It follows from the step, which all seeds share, so a
    write is one slice under `vmap` too.

    Attributes:
        arrival: The reward and discount of the row that will be written next, `[2, num_envs]`, as
            the rollout that ended on it gave them. A wrapper may have changed them there.
        probability: The chance that each action had when it was taken, if it is kept.
        end: Where windows wrap around, if the rows from there on must not be read.
        notes: The task's "info" and the agent's "extras" on each row.
    """

    timestep: TimeStep
    action: Array
    memory: PyTree
    sampler: PyTree
    rollout_length: int = field(metadata={"static": True})
    num_envs: int = field(metadata={"static": True})
    arrival: Array | None = None
    probability: Array | None = None
    end: Array | None = None
    notes: KeptIfRead = field(default_factory=lambda: KeptIfRead({"info": None, "extras": None}))

    @property
    def rows(self) -> int:
        """Rows held for each environment."""
        return self.action.shape[0] // self.num_envs


@dataclass(frozen=True)
class Sample:
    """A batch of slots, their importance weights, and the index of each one's row, `[batch]`."""

    slots: Array
    weights: Array
    index: Array


@dataclass(frozen=True)
class Replay:
    """A ring of the latest `capacity` steps, rounded up to whole rollouts.

    Every method's `step` is that of the iteration whose rollout was added last. The agent sets
    `window`.
    """

    capacity: Annotated[int, count("How many steps replay keeps, over all environments.")] = 100_000
    sampler: Sampler = field(default_factory=Uniform)
    window: Window = field(default_factory=Window)

    @property
    def least_rows(self) -> int:
        """Rows that each environment must have given before there is a whole window."""
        return self.window.before + self.window.after + 2 * self.window.stride - 1

    def init(
        self,
        timestep: TimeStep,
        action: Array,
        rollout_length: int,
        memory: PyTree = None,
        probability: Array | None = None,
        extras: PyTree = None,
    ) -> ReplayState:
        """An empty ring shaped after one row of B environments.

        It keeps the agent's `memory`, and each action's `probability`, if it is given examples.
        It has room for the row's info and these `extras` too, which a learner drops unless
        something reads them from `rollout`.
        """
        envs = len(action)
        rows = -(-self.capacity // (envs * rollout_length)) * rollout_length
        least = max(self.least_rows, rollout_length)
        if rows < least:
            raise UsageError(
                f"replay_capacity {self.capacity} is too small: {envs} environments with windows "
                f"of {self.least_rows} rows need at least {least * envs}"
            )

        def storage(row: PyTree, count: int) -> PyTree:
            return jax.tree.map(lambda x: jnp.zeros((count * envs, *x.shape[1:]), x.dtype), row)

        slot_rows = rows // self.window.stride
        return ReplayState(
            timestep=storage(replace(timestep, info=None), rows),
            action=storage(action, rows),
            memory=storage(memory, slot_rows),
            sampler=self.sampler.init(slot_rows * envs),
            rollout_length=rollout_length,
            num_envs=envs,
            arrival=jnp.full((2, envs), NO_ARRIVAL, jnp.float32),
            probability=storage(probability, rows),
            notes=KeptIfRead(storage({"info": timestep.info, "extras": extras}, rows)),
        )

    def add(
        self,
        state: ReplayState,
        rollout: Rollout,
        step: Step,
        memory: PyTree = None,
        probability: Array | None = None,
    ) -> ReplayState:
        """Write a rollout's first T rows.

        The `memory` before each row and the `probability` of its action are `[T, B]`, if kept.
        """
        stride, written = self.window.stride, _write_row(state, step)

        def write(old: Array, new: Array, stride: int = 1) -> Array:
            new = new[: state.rollout_length : stride].reshape(-1, *old.shape[1:])
            return jax.lax.dynamic_update_slice_in_dim(
                old, new, written // stride * state.num_envs, 0
            )

        # Each device keeps the whole ring, so that any of them can read any sample.
        rollout, memory, probability = on_every_device((rollout, memory, probability))
        rows = replace(rollout.timestep, info=None)
        arrivals = jnp.stack([rows.reward, rows.discount], axis=1)
        if state.arrival is not None:
            known = state.arrival[1:] != NO_ARRIVAL
            head = jnp.where(known, state.arrival, arrivals[0])
            arrivals = jnp.concatenate([head[None], arrivals[1:]])
        rows = replace(rows, reward=arrivals[:, 0], discount=arrivals[:, 1])

        def write_all(stored: PyTree) -> PyTree:
            notes = {"info": rollout.timestep.info, "extras": rollout.extras}
            return (
                jax.tree.map(write, stored[0], (rows, rollout.action, probability)),
                jax.tree.map(partial(write, stride=stride), stored[1], memory),
                stored[2].written(write, notes),
            )

        stored = (state.timestep, state.action, state.probability), state.memory, state.notes
        (timestep, action, chances), kept, notes = in_place(write_all, varying(stored))
        arrival = None if state.arrival is None else arrivals[-1]
        state = replace(state, timestep=timestep, action=action, probability=chances)
        state = replace(state, memory=kept, arrival=arrival, notes=notes)
        return replace(state, sampler=self._renew_slots(state, step))

    def draw(self, key: Array, state: ReplayState, step: Step, shape: tuple[int, ...]) -> Array:
        """The random numbers for `shape[:-1]` calls of `sample`, each of `shape[-1]` rows."""
        return self.sampler.draw(key, self._span(state, step), shape)

    def sample(self, state: ReplayState, draws: Array, step: Step) -> Sample:
        """One batch. No window holds an unwritten row or spans the write position."""
        slots, weights = self.sampler.choose(state.sampler, draws, step.fraction)
        return Sample(*split_over_devices((slots, weights, self._index(state, slots))))

    def read(self, state: ReplayState, index: Array, offsets: range) -> tuple[TimeStep, Array]:
        """The rows and actions at `offsets` from the rows at `index`: `[len(offsets), batch]`."""
        return _take((state.timestep, state.action), _around(state, index, offsets))

    def rollout(self, state: ReplayState, index: Array, offsets: range) -> Rollout:
        """What `read` gives, as a rollout with the task's info and the agent's extras."""
        rows, action = self.read(state, index, offsets)
        notes = state.notes.read(partial(_take, indices=_around(state, index, offsets)))
        action, extras = jax.tree.map(lambda x: x[:-1], (action, notes["extras"]))
        return Rollout(timestep=replace(rows, info=notes["info"]), action=action, extras=extras)

    def probabilities(self, state: ReplayState, index: Array, offsets: range) -> Array | None:
        """The chances of the actions that `read` gives, or None if they are not kept."""
        return _take(state.probability, _around(state, index, offsets))  # type: ignore[no-any-return]

    def rows_held(self, state: ReplayState, index: Array, step: Step) -> tuple[Array, Array]:
        """How many earlier and later rows of its environment the ring holds for each `index`."""
        head, filled = _head_and_filled(state, step)
        later = (head - 1 - index // state.num_envs) % state.rows
        return filled - 1 - later, later

    def memory(self, state: ReplayState, sample: Sample) -> PyTree:
        """The memory that the agent had before each sampled row."""
        return _take(state.memory, sample.slots)

    def update(self, state: ReplayState, sample: Sample, errors: Array) -> ReplayState:
        """Give the sampler the errors, `[batch]`, that learning met."""
        return replace(state, sampler=self.sampler.update(state.sampler, sample.slots, errors))

    def _index(self, state: ReplayState, slots: Array) -> Array:
        if self.window.stride == 1:
            return slots
        slot_row, env = jnp.divmod(slots, state.num_envs)
        return slot_row * self.window.stride * state.num_envs + env

    def _span(self, state: ReplayState, step: Step) -> Span:
        window, envs = self.window, state.num_envs
        head, filled = _head_and_filled(state, step)
        first = (head - filled) // window.stride + -(-window.before // window.stride)
        last = (head - 1 - window.after) // window.stride
        size = state.rows // window.stride * envs
        return Span(first * envs % size, jnp.maximum(last - first + 1, 0) * envs, size)

    def _renew_slots(self, state: ReplayState, step: Step) -> PyTree:
        """Open the windows that the new rows complete, and close those that they overwrote."""
        window, envs, span = self.window, state.num_envs, self._span(state, step)
        behind, ahead = -(-window.after // window.stride), -(-window.before // window.stride)
        count = min((behind + state.rollout_length // window.stride + ahead) * envs, span.size)
        start = (_write_row(state, step) // window.stride - behind) * envs
        slots = (start + jnp.arange(count)) % span.size
        usable = (slots - span.start) % span.size < span.count
        if not window.is_sequence:
            usable &= valid_transitions(self.read(state, self._index(state, slots), range(2))[0])[0]
        return self.sampler.reset(state.sampler, slots, usable)


def _write_row(state: ReplayState, step: Step) -> Array:
    return step.iteration % (state.rows // state.rollout_length) * state.rollout_length


def _head_and_filled(state: ReplayState, step: Step) -> tuple[Array, Array]:
    """The row after the latest one, and how many rows have been written."""
    length = state.rollout_length
    filled = (jnp.minimum(step.iteration, state.rows // length - 1) + 1) * length
    return _write_row(state, step) + length, filled


def _around(state: ReplayState, index: Array, offsets: range) -> Array:
    shifts = jnp.arange(offsets.start, offsets.stop, offsets.step) * state.num_envs
    return (index[None] + shifts[:, None]) % (len(state.action) if state.end is None else state.end)


def _take(storage: PyTree, indices: Array) -> PyTree:
    return jax.tree.map(
        lambda x: x.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False), storage
    )
