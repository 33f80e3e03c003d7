"""Learning from replay: when updates happen, and what they sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl import losses
from jaxrl.agents.parts.batch import Batch, TransitionReader
from jaxrl.agents.parts.hindsight import MISMATCH, Hindsight
from jaxrl.agents.parts.rewards import ReturnStatistics, RewardsOf
from jaxrl.agents.parts.updates import repeat
from jaxrl.agents.parts.weights import NetworkState
from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.networks.network import merge_time
from jaxrl.replay import Dataset, Replay, ReplayState, Sample, Uniform
from jaxrl.replay.kept import KeptIfRead
from jaxrl.settings import About, count
from jaxrl.types import Metrics, PyTree, Rollout, Step

_HINDSIGHT_KEY, _DATASET_KEY = 2**29, 2**28  # Far from those that an update splits from its key.
_WEIGHT_OF_WORST_ERROR = 0.9  # In a sequence's priority (Kapturowski et al., 2019).

Drawn = tuple[ReplayState, Sample]


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class ReplayingState(NetworkState):
    """One network with its target and optimizer, reward statistics, replay and its parts' state."""

    returns: ReturnStatistics | None
    replay: ReplayState | None
    parts: PyTree = None


@dataclass(frozen=True, kw_only=True)
class ReplayLoop:
    """After a warm-up, `updates` gradient steps follow each rollout.

    Offline there is no ring and no warm-up, and each call makes one update from `step.dataset`.

    Attributes:
        storage: The replay, but for its window, which the reader sets.
        best_fraction: Only this share of a data set's episodes, the best, is learned from.
    """

    storage: Replay
    reader: TransitionReader
    batch_size: Annotated[int, count("How many transitions, or sequences, an update samples.")] = 64
    updates: Annotated[int, count("How many gradient steps follow each rollout.", 10**6)] = 1
    warmup_steps: Annotated[
        int, About("How many random steps come before learning.", at_least=0)
    ] = 1000
    hindsight: Hindsight | None = None
    best_fraction: float | None = None

    @cached_property
    def replay(self) -> Replay:
        """The replay that serves the reader's windows."""
        return replace(self.storage, window=self.reader.window)

    def reaching(self, horizon: int) -> "ReplayLoop":
        """The loop whose batches hold this many steps after each sample."""
        return replace(self, reader=replace(self.reader, horizon=horizon))

    def warming_up(self, step: Step) -> Array:
        """Whether actions should still be uniformly random."""
        return ~step.reached(self.warmup_steps + 1)

    def shown(self, rollout: Rollout) -> Rollout:
        """The observations and rewards that updates will meet, and so the normalisers must."""
        return self.hindsight.with_new_goals(rollout) if self.hindsight else rollout

    def ring_beside(self, ring: ReplayState | None, dataset: Dataset) -> ReplayState | None:
        """The ring that is needed with a data set, which offline is none."""
        if ring is not None and ring.probability is not None:
            raise UsageError(
                "retrace needs the chance that each action had, which a data set lacks; "
                "leave it out"
            )
        if dataset.share is not None:
            if not 0 < self._logged_samples(dataset) < self.batch_size:
                raise UsageError(
                    f"a dataset_share of {dataset.share} leaves none of a batch of "
                    f"{self.batch_size} to the data set or to replay; change either"
                )
            return ring
        if not isinstance(self.replay.sampler, Uniform):
            raise UsageError("a data set is sampled uniformly; give --no-prioritized")
        return None

    def add(
        self, ring: ReplayState | None, rollout: Rollout, step: Step, *kept: PyTree
    ) -> ReplayState | None:
        """The ring, if there is one, with a rollout and what is `kept` beside it."""
        return ring and self.replay.add(ring, rollout, step, *kept)

    def run(
        self,
        update: Callable[[PyTree, Batch, Array, Step, Array], tuple[PyTree, Array, Metrics]],
        key: Array,
        state: PyTree,
        step: Step,
        rewards_of: RewardsOf,
        first_core: PyTree = None,
    ) -> tuple[PyTree, Metrics]:
        """Call `update(state, batch, key, step, number) -> (state, errors [samples], metrics)`.

        The batches come from `state.replay`, which `update` does not see. `number` counts updates
        from the start of the run, warm-up included, modulo 2**32. A data set's sequences start
        from `first_core`, the state of the memory core before any row, `[1]`.
        """
        state, ring = replace(state, replay=None), state.replay
        logged = self._logged_samples(step.dataset)
        own = self.batch_size - logged

        def update_on(carry: PyTree, drawn: PyTree) -> tuple[PyTree, Metrics]:
            (state, sampler), (draws, key, number) = carry, drawn
            current, parts = ring and replace(ring, sampler=sampler), []
            if current is not None:
                parts.append((current, self.replay.sample(current, draws, step)))
            if logged:
                own_key = random.fold_in(key, _DATASET_KEY)
                parts.append(step.dataset.sample(own_key, logged, self.best_fraction, first_core))
            joined, of_hindsight = self._joined(key, parts, step)
            batch = self.reader(self.replay, *joined, rewards_of)
            state, errors, metrics = update(state, batch, key, step, number)
            if current is not None:
                priorities = jnp.where(ready, self._priorities(errors, batch)[:own], jnp.nan)
                sampler = self.replay.update(current, parts[0][1], priorities).sampler
            return (state, sampler), metrics | of_hindsight

        updates, draws = 1, None
        ready: Any = None
        if ring is not None:
            updates, draws = self.updates, self.replay.draw(key, ring, step, (self.updates, own))
            least = self.replay.least_rows * step.size // ring.rollout_length
            ready = step.reached(max(self.warmup_steps + 1, least))
        keys = random.split(random.fold_in(key, 2), updates)
        numbers = (step.iteration * updates + jnp.arange(updates)).astype(jnp.uint32)
        (state, sampler), metrics = repeat(
            update_on, (state, ring and ring.sampler), (draws, keys, numbers), ready
        )
        return replace(state, replay=ring and replace(ring, sampler=sampler)), metrics

    def _logged_samples(self, dataset: Dataset | None) -> int:
        if dataset is None:
            return 0
        return self.batch_size if dataset.share is None else round(dataset.share * self.batch_size)

    def _joined(self, key: Array, parts: Sequence[Drawn], step: Step) -> tuple[Drawn, Metrics]:
        """The sampled windows after hindsight and the wrappers' hooks, as a ring of their own."""
        if len(parts) == 1 and not step.batch_hooks and self.hindsight is None:
            return parts[0], {}
        window, size = self.replay.window, self.batch_size
        offsets, mismatches = range(-window.before, window.after + 1), []

        def read(number: int, ring: ReplayState, sample: Sample) -> PyTree:
            # A batch has only the notes that all its sources have, and a data set comes last.
            ring = replace(ring, notes=parts[-1][0].notes)
            rollout = self.replay.rollout(ring, sample.index, offsets)
            if self.hindsight is not None:
                own_key, rows = random.fold_in(key, _HINDSIGHT_KEY + number), rollout.timestep
                rows, wrong = self.hindsight(own_key, self.replay, ring, sample.index, step, rows)
                rollout = replace(rollout, timestep=rows)
                mismatches.append(wrong)
            in_time = rollout, self.replay.probabilities(ring, sample.index, offsets)
            return in_time, (self.replay.memory(ring, sample), sample.weights)

        in_time, by_sample = zip(*(read(i, *part) for i, part in enumerate(parts)), strict=True)
        batch, probability = jax.tree.map(lambda *x: jnp.concatenate(x, 1), *in_time)
        memory, weights = jax.tree.map(lambda *x: jnp.concatenate(x), *by_sample)
        batch = step.on_batch(key, batch)
        # A ring has an action on every row. That of a window's last row is never read.
        action, extras = jax.tree.map(
            lambda x: jnp.concatenate([x, x[-1:]]), (batch.action, batch.extras)
        )
        ring = replace(
            parts[0][0],
            timestep=merge_time(replace(batch.timestep, info=None)),
            action=merge_time(action),
            probability=merge_time(probability),
            notes=KeptIfRead(merge_time({"info": batch.timestep.info, "extras": extras})),
            memory=memory,
            num_envs=size,
            end=None,
        )
        sample = Sample(jnp.arange(size), weights, window.before * size + jnp.arange(size))
        return (ring, sample), {MISMATCH: jnp.stack(mismatches).max()} if mismatches else {}

    def _priorities(self, errors: Array, batch: Batch) -> Array:
        """For each window, a mix of its worst and its mean error; for one transition, its own."""
        valid = batch.valid.reshape(-1, self.batch_size)
        errors = jnp.abs(jax.lax.stop_gradient(errors)).reshape(valid.shape)
        worst = jnp.where(valid, errors, 0.0).max(0)
        mean = jax.vmap(losses.masked_mean, 1)(errors, valid)
        return _WEIGHT_OF_WORST_ERROR * worst + (1 - _WEIGHT_OF_WORST_ERROR) * mean
