"""Learning from replay: when updates happen, and what they sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.batch import Batch, Reader
from jaxrl.agents.parts.hindsight import Hindsight
from jaxrl.agents.parts.rewards import RewardsOf
from jaxrl.agents.parts.updates import repeat
from jaxrl.cpu import random
from jaxrl.networks.network import merge_time
from jaxrl.replay import Replay, ReplayState, Sample
from jaxrl.types import Metrics, PyTree, Rollout, Step

_HINDSIGHT_KEY = 2**29  # Far from the keys that an update splits from the same one.
_WEIGHT_OF_WORST_ERROR = 0.9  # In a sequence's priority (Kapturowski et al., 2019).


@dataclass(frozen=True, kw_only=True)
class ReplayLoop:
    """After a warm-up, `updates` gradient steps follow each rollout."""

    replay: Replay
    batch_size: int
    updates: int
    warmup_steps: int
    hindsight: Hindsight | None = None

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
        """Call `update(state, batch, key, number) -> (state, errors [samples], metrics)`.

        `number` counts updates from the start of the run, warm-up included, modulo 2**32.
        """

        def update_on(carry: PyTree, drawn: PyTree) -> tuple[PyTree, Metrics]:
            (state, sampler), (draws, key, number) = carry, drawn
            current = replace(ring, sampler=sampler)
            sample = self.replay.sample(current, draws, step)
            batch = reader(self.replay, *self._hooked(key, current, sample, step), rewards_of)
            state, errors, metrics = update(state, batch, key, number)
            sampler = self.replay.update(current, sample, self._priorities(errors, batch)).sampler
            return (state, sampler), metrics

        draws = self.replay.draw(key, ring, step, (self.updates, self.batch_size))
        keys = random.split(random.fold_in(key, 2), self.updates)
        numbers = (step.iteration * self.updates + jnp.arange(self.updates)).astype(jnp.uint32)
        ready = step.reached(max(self.warmup_steps + 1, self.replay.least_rows * ring.num_envs))
        (state, sampler), metrics = repeat(
            update_on, (state, ring.sampler), (draws, keys, numbers), ready
        )
        return state, replace(ring, sampler=sampler), metrics

    def _hooked(
        self, key: Array, ring: ReplayState, sample: Sample, step: Step
    ) -> tuple[ReplayState, Sample]:
        """The sampled windows after hindsight and the wrappers' hooks, as a ring of their own."""
        if not step.batch_hooks and self.hindsight is None:
            return ring, sample
        window, size = self.replay.window, len(sample.index)
        offsets = range(-window.before, window.after + 1)
        rows, action = self.replay.read(ring, sample.index, offsets)
        if self.hindsight is not None:
            own_key = random.fold_in(key, _HINDSIGHT_KEY)
            rows = self.hindsight(own_key, self.replay, ring, sample.index, step, rows)
        batch = step.on_batch(key, Rollout(timestep=rows, action=action[:-1]))
        rows, action = merge_time((batch.timestep, jnp.concatenate([batch.action, action[-1:]])))
        probability = merge_time(self.replay.probabilities(ring, sample.index, offsets))
        ring = replace(ring, timestep=rows, action=action, probability=probability, num_envs=size)
        return ring, replace(sample, index=window.before * size + jnp.arange(size))

    def _priorities(self, errors: Array, batch: Batch) -> Array:
        """For each window, a mix of its worst and its mean error; for one transition, its own."""
        valid = batch.valid.reshape(-1, self.batch_size)
        errors = jnp.abs(jax.lax.stop_gradient(errors)).reshape(valid.shape)
        worst = jnp.where(valid, errors, 0.0).max(0)
        mean = jax.vmap(losses.masked_mean, 1)(errors, valid)
        return _WEIGHT_OF_WORST_ERROR * worst + (1 - _WEIGHT_OF_WORST_ERROR) * mean
