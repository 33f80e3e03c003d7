"""Learning from replay: when updates happen, and the batches that they read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.rewards import RewardsOf
from jaxrl.agents.parts.updates import or_zero, repeat
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Features, Inputs, Network, Weights, merge_time
from jaxrl.networks.observations import stack_frames
from jaxrl.replay import Replay, ReplayState, Sample, Window
from jaxrl.types import Metrics, PyTree, Step, valid_transitions

_WEIGHT_OF_WORST_ERROR = 0.9  # In a sequence's priority (Kapturowski et al., 2019).


@dataclass(frozen=True, kw_only=True)
class Batch:
    """n-step transitions, flattened to `[rows]`.

    Attributes:
        reward: The discounted sum of up to n rewards.
        discount: What the value of the destination is multiplied by.
        weight: The importance weight.
        mask: The legal actions at the source.
        next_mask: Those at the destination.
        sources: `(network, weights, mode, key) -> Features` of the source rows.
        destinations: `(network, weights, key) -> [rows, F]`, in `TARGET` mode.
    """

    action: Array
    reward: Array
    discount: Array
    valid: Array
    weight: Array
    mask: Array | None
    next_mask: Array | None
    sources: Callable[[Network, Weights, Mode, Array], Features]
    destinations: Callable[[Network, Weights, Array], Array]

    def mean(self, values: Array) -> Array:
        """The mean over the transitions that count."""
        return losses.masked_mean(values, self.valid)

    def weighted_mean(self, values: Array) -> Array:
        """The same with importance weights, for a loss."""
        return self.mean(self.weight * values)


class Reader(Protocol):
    """Makes a `Batch` of the windows that replay sampled."""

    @property
    def window(self) -> Window: ...

    def __call__(
        self, replay: Replay, state: ReplayState, sample: Sample, rewards_of: RewardsOf
    ) -> Batch: ...


@dataclass(frozen=True)
class TransitionReader:
    """For a network without memory: of each window it runs only two rows."""

    n_step: int = 1
    frame_stack: int = 1

    @property
    def window(self) -> Window:
        return Window(before=self.frame_stack - 1, after=self.n_step)

    def __call__(
        self, replay: Replay, state: ReplayState, sample: Sample, rewards_of: RewardsOf
    ) -> Batch:
        def inputs_at(index: Array) -> tuple[Inputs, Array | None]:
            rows, _ = replay.read(state, index, range(1 - self.frame_stack, 1))
            stacks = stack_frames(rows.obs, rows.first, self.frame_stack)
            return Inputs(stacks, rows.first[-1:]), jax.tree.map(lambda x: x[-1], rows.action_mask)

        rows, actions = replay.read(state, sample.index, range(self.n_step + 1))
        valid = valid_transitions(rows)
        reward, discount, length = losses.n_step_window(*rewards_of(rows), valid=valid)
        source, mask = inputs_at(sample.index)
        ahead = length if self.n_step > 1 else 1
        destination, next_mask = inputs_at(sample.index + ahead * state.num_envs)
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
        )


@dataclass(frozen=True, kw_only=True)
class SequenceReader:
    """For a network with memory (Kapturowski et al., 2019).

    A sequence starts from the stored memory, which `burn_in` steps refresh without gradient
    before `length` steps are learned from. Memory resets where an episode starts inside it.
    """

    length: int
    burn_in: int
    stride: int
    n_step: int = 1
    frame_stack: int = 1

    @property
    def window(self) -> Window:
        after = self.burn_in + self.length
        return Window(
            before=self.frame_stack - 1, after=after, stride=self.stride, is_sequence=True
        )

    def __call__(
        self, replay: Replay, state: ReplayState, sample: Sample, rewards_of: RewardsOf
    ) -> Batch:
        past, start = self.frame_stack - 1, self.frame_stack - 1 + self.burn_in
        rows, actions = replay.read(state, sample.index, range(-past, self.window.after + 1))
        whole = Inputs(stack_frames(rows.obs, rows.first, self.frame_stack), rows.first[past:])
        burn_in = jax.tree.map(lambda x: x[: self.burn_in], whole)
        learned = jax.tree.map(lambda x: x[self.burn_in :], whole)
        rows = jax.tree.map(lambda x: x[start:], rows)
        valid = valid_transitions(rows)
        reward, discount, length = losses.n_step_windows(
            *rewards_of(rows), self.n_step, valid=valid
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
            features = unroll(network, weights, mode, key)
            return replace(features, rows=features.rows[:-size])

        masks = merge_time(rows.action_mask)
        return Batch(
            action=or_zero(merge_time(actions[start:-1]), merge_time(valid)),
            reward=merge_time(reward),
            discount=merge_time(discount),
            valid=merge_time(valid),
            weight=jnp.tile(sample.weights, self.length),
            mask=jax.tree.map(lambda x: x[:-size], masks),
            next_mask=jax.tree.map(lambda x: x[destination], masks),
            sources=sources,
            destinations=lambda network, weights, key: unroll(
                network, weights, Mode.TARGET, key
            ).rows[destination],
        )


@dataclass(frozen=True, kw_only=True)
class ReplayLoop:
    """After a warm-up, `updates` gradient steps follow each rollout."""

    replay: Replay
    batch_size: int
    updates: int
    warmup_steps: int

    def warming_up(self, step: Step) -> Array:
        """Whether actions should still be uniformly random."""
        return ~step.reached(self.warmup_steps + 1)

    def run(
        self,
        update: Callable[[PyTree, Batch, Array, Array], tuple[PyTree, Array, Metrics]],
        key: Array,
        state: PyTree,
        ring: ReplayState,
        step: Step,
        reader: Reader,
        rewards_of: RewardsOf,
    ) -> tuple[PyTree, ReplayState, Metrics]:
        """Call `update(state, batch, key, number) -> (state, errors [rows], metrics)`.

        `number` counts updates from the start of the run, warm-up included, modulo 2**32.
        """

        def update_on(carry: PyTree, drawn: PyTree) -> tuple[PyTree, Metrics]:
            (state, sampler), (draws, key, number) = carry, drawn
            current = replace(ring, sampler=sampler)
            sample = self.replay.sample(current, draws, step)
            batch = reader(self.replay, current, sample, rewards_of)
            state, errors, metrics = update(state, batch, key, number)
            sampler = self.replay.update(current, sample, self._priorities(errors, batch)).sampler
            return (state, sampler), metrics

        draws = self.replay.draw(key, ring, step, (self.updates, self.batch_size))
        keys = jax.random.split(jax.random.fold_in(key, 2), self.updates)
        numbers = (step.iteration * self.updates + jnp.arange(self.updates)).astype(jnp.uint32)
        ready = step.reached(max(self.warmup_steps + 1, self.replay.least_rows * ring.num_envs))
        (state, sampler), metrics = repeat(
            update_on, (state, ring.sampler), (draws, keys, numbers), ready
        )
        return state, replace(ring, sampler=sampler), metrics

    def _priorities(self, errors: Array, batch: Batch) -> Array:
        """For each window, a mix of its worst and its mean error; for one transition, its own."""
        valid = batch.valid.reshape(-1, self.batch_size)
        errors = jnp.abs(errors).reshape(valid.shape)
        worst = jnp.where(valid, errors, 0.0).max(0)
        mean = jax.vmap(losses.masked_mean, 1)(errors, valid)
        return _WEIGHT_OF_WORST_ERROR * worst + (1 - _WEIGHT_OF_WORST_ERROR) * mean
