"""The batches that an update reads from replay: transitions, or sequences of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.rewards import RewardsOf
from jaxrl.agents.parts.updates import or_zero
from jaxrl.agents.parts.windows import windows_of
from jaxrl.errors import UsageError
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Features, Inputs, Network, Weights, merge_time
from jaxrl.networks.observations import stack_frames
from jaxrl.replay import Replay, ReplayState, Sample, Window
from jaxrl.settings import About, count
from jaxrl.types import PyTree, Rollout, valid_transitions


@dataclass(frozen=True, kw_only=True)
class Samples:
    """The states that a gradient step learns about, which are called sources, `[samples]`.

    Attributes:
        action: The one taken at the source.
        valid: False for a reset between episodes, which no mean may count.
        weight: The importance weight.
        sources: `(network, weights, mode, key) -> Features` of the sources.
        steps: From a horizon to that many steps after each source, with raw frame stacks.
    """

    action: Array
    valid: Array
    weight: Array
    sources: Callable[[Network, Weights, Mode, Array], Features]
    steps: Callable[[int], Rollout]

    @property
    def info(self) -> dict[str, Array] | None:
        """What the task reported after each action, `[samples]`."""
        return jax.tree.map(itemgetter(1), self.steps(1).timestep.info)  # type: ignore[no-any-return]

    @property
    def extras(self) -> PyTree:
        """What `act` returned beside each action, `[samples, ...]`."""
        return jax.tree.map(itemgetter(0), self.steps(1).extras)

    def mean(self, values: Array) -> Array:
        """The mean over the transitions that count."""
        return losses.masked_mean(values, self.valid)

    def weighted_mean(self, values: Array) -> Array:
        """The same with importance weights, for a loss."""
        return self.mean(self.weight * values)


@dataclass(frozen=True, kw_only=True)
class Batch(Samples):
    """Transitions of up to n steps from a source state to a destination, `[samples]`.

    Attributes:
        reward: The discounted sum of up to n rewards.
        discount: What the value of the destination is multiplied by.
        mask: The legal actions at the source.
        next_mask: Those at the destination.
        destinations: `(network, weights, key) -> [samples, F]`, in `TARGET` mode.
        both: As `sources`, for one pass over the sources and then the destinations.
        stacks: Gives the raw frame stacks of the sources and of the destinations.
        length: The samples are `[length, sequences]`, flattened; 1 unless sequences are replayed.
        probability: The chance that each action had when it was taken, if replay keeps it.
    """

    reward: Array
    discount: Array
    mask: Array | None
    next_mask: Array | None
    destinations: Callable[[Network, Weights, Array], Array]
    both: Callable[[Network, Weights, Mode, Array], Features]
    stacks: Callable[[], tuple[PyTree, PyTree]]
    length: int = 1
    probability: Array | None = None


@dataclass(frozen=True)
class TransitionReader:
    """Makes a `Batch` of sampled windows. A network without memory runs two rows of each.

    Attributes:
        horizon: How many later steps the agent's parts ask for.
        n_step_limit: If given, a target sums at most this many rewards. It may be traced.
    """

    n_step: Annotated[int, count("How many rewards a target sums.", at_most=100)] = 1
    frame_stack: int = 1
    horizon: int = 0
    n_step_limit: Array | None = None

    @property
    def window(self) -> Window:
        return Window(before=self.frame_stack - 1, after=max(self.n_step, self.horizon))

    def _steps(
        self, read: Callable[[range], Rollout], rewards_of: RewardsOf, sources: range, horizon: int
    ) -> Rollout:
        """The windows from the rows at the offsets `sources`."""
        past, stop = self.frame_stack - 1, min(sources.stop + horizon, self.window.after + 1)
        rollout = read(range(sources.start - past, stop))
        stacks = stack_frames(rollout.timestep.obs, rollout.timestep.first, self.frame_stack)
        rollout = jax.tree.map(lambda x: x[past:], rollout)
        index = jnp.arange(len(sources) * rollout.valid.shape[1])
        return windows_of(rollout, stacks, rewards_of, index, horizon)

    def __call__(
        self, replay: Replay, state: ReplayState, sample: Sample, rewards_of: RewardsOf
    ) -> Batch:
        def inputs_at(index: Array) -> tuple[Inputs, Array | None]:
            rows, _ = replay.read(state, index, range(1 - self.frame_stack, 1))
            stacks = stack_frames(rows.obs, rows.first, self.frame_stack)
            return Inputs(stacks, rows.first[-1:]), jax.tree.map(lambda x: x[-1], rows.action_mask)

        rows, actions = replay.read(state, sample.index, range(self.n_step + 1))
        valid = valid_transitions(rows)
        reward, discount, length = losses.n_step_window(
            *rewards_of(rows), valid=valid, limit=self.n_step_limit, stop_gradient=False
        )
        source, mask = inputs_at(sample.index)
        ahead = length if self.n_step > 1 else 1
        destination, next_mask = inputs_at(sample.index + ahead * state.num_envs)

        def both(network: Network, weights: Weights, mode: Mode, key: Array) -> Features:
            inputs = jax.tree.map(lambda *ends: jnp.concatenate(ends, 1), source, destination)
            return network.features(weights, inputs, mode, key, jnp.tile(valid[:1], (1, 2)))

        return Batch(
            action=or_zero(actions[0], valid[0]),
            reward=reward,
            discount=discount,
            valid=valid[0],
            weight=sample.weights,
            mask=mask,
            next_mask=next_mask,
            sources=lambda network, weights, mode, key: network.features(
                weights, source, mode, key, valid[:1]
            ),
            destinations=lambda network, weights, key: (
                network.features(weights, destination, Mode.TARGET, key).rows
            ),
            both=both,
            stacks=lambda: merge_time((source.stacks, destination.stacks)),
            steps=partial(
                self._steps, partial(replay.rollout, state, sample.index), rewards_of, range(1)
            ),
        )


@dataclass(frozen=True, kw_only=True)
class SequenceReader(TransitionReader):
    """The same for a network with memory (Kapturowski et al., 2019).

    A sequence starts from the stored memory, which `burn_in` steps refresh without gradient
    before `length` steps are learned from. Memory resets where an episode starts inside it.
    With `reads_actions`, the core is also given the action before each row.
    """

    length: Annotated[int, count("How many steps of a replayed sequence are learned from.")] = 16
    burn_in: Annotated[int, About("How many earlier steps refresh memory.", at_least=0)] = 4
    rollout_length: int
    reads_actions: bool = False

    def __post_init__(self) -> None:
        if self.n_step > self.length:
            raise UsageError(
                f"n_step ({self.n_step}) exceeds sequence_length ({self.length}); "
                "lower the first or raise the second"
            )

    @property
    def window(self) -> Window:
        before, after = max(self.frame_stack - 1, self.reads_actions), self.burn_in + self.length
        # Sequences overlap by half or more, and start at the same rows of every rollout.
        strides = range(1, max(self.length // 2, 1) + 1)
        stride = max(stride for stride in strides if self.rollout_length % stride == 0)
        return Window(before=int(before), after=after, stride=stride, is_sequence=True)

    def __call__(
        self, replay: Replay, state: ReplayState, sample: Sample, rewards_of: RewardsOf
    ) -> Batch:
        past, start = self.frame_stack - 1, self.frame_stack - 1 + self.burn_in
        rows, actions = replay.read(state, sample.index, range(-past, self.window.after + 1))
        whole = Inputs(stack_frames(rows.obs, rows.first, self.frame_stack), rows.first[past:])
        if self.reads_actions:
            earlier = replay.read(state, sample.index, range(-1, self.window.after))[1]
            whole = replace(whole, action=or_zero(earlier, ~whole.first))
        burn_in = jax.tree.map(lambda x: x[: self.burn_in], whole)
        learned = jax.tree.map(lambda x: x[self.burn_in :], whole)
        rows = jax.tree.map(lambda x: x[start:], rows)
        valid = valid_transitions(rows)
        reward, discount, length = losses.n_step_windows(
            *rewards_of(rows),
            self.n_step,
            valid=valid,
            limit=self.n_step_limit,
            stop_gradient=False,
        )
        size = len(sample.index)
        destination = jnp.arange(valid.size) + merge_time(length) * size

        def unroll(network: Network, weights: Weights, mode: Mode, key: Array) -> Features:
            core = replay.memory(state, sample)
            if self.burn_in:
                fixed = jax.lax.stop_gradient(weights)
                core = network.features(fixed, replace(burn_in, core=core), Mode.TARGET, key).core
            counted = jnp.pad(valid, ((0, 1), (0, 0)))
            return network.features(weights, replace(learned, core=core), mode, key, counted)

        def sources(network: Network, weights: Weights, mode: Mode, key: Array) -> Features:
            return unroll(network, weights, mode, key).first(valid.size)

        def both(network: Network, weights: Weights, mode: Mode, key: Array) -> Features:
            features = unroll(network, weights, mode, key)
            rows = jnp.concatenate([features.rows[:-size], features.rows[destination]])
            return replace(features, rows=rows)

        def at_both_ends(of_rows: PyTree) -> tuple[PyTree, PyTree]:
            merged, ends = merge_time(of_rows), (slice(-size), destination)
            return tuple(jax.tree.map(itemgetter(end), merged) for end in ends)

        mask, next_mask = at_both_ends(rows.action_mask)
        return Batch(
            action=or_zero(merge_time(actions[start:-1]), merge_time(valid)),
            reward=merge_time(reward),
            discount=merge_time(discount),
            valid=merge_time(valid),
            weight=jnp.tile(sample.weights, self.length),
            mask=mask,
            next_mask=next_mask,
            sources=sources,
            destinations=lambda network, weights, key: unroll(
                network, weights, Mode.TARGET, key
            ).rows[destination],
            both=both,
            stacks=lambda: at_both_ends(learned.stacks),
            steps=partial(
                self._steps,
                partial(replay.rollout, state, sample.index),
                rewards_of,
                range(self.burn_in, self.window.after),
            ),
            length=self.length,
            probability=merge_time(
                replay.probabilities(state, sample.index, range(self.burn_in, self.window.after))
            ),
        )
