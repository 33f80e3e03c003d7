"""The instances of a host task for several runs at once, as one batch."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.types import HostBatch, HostEnv, PyTree, TimeStep


def open_for_runs(env: HostEnv, seeds: Sequence[Sequence[int]]) -> HostBatch:
    """One instance for each of `seeds`, `[runs, B]`. No run shares a vector environment."""
    if len(seeds) > 1 and getattr(env, "vectorized", False):
        return _Joined([env.open(own) for own in seeds], env.spec.info)
    return env.open([seed for own in seeds for seed in own])


def reported_by(envs: HostBatch, names: Sequence[str]) -> set[str]:
    """Those of the `names` in a task's spec that its instances have given a value for."""
    return set(getattr(envs, "reported", names))


def by_run(rows: PyTree, runs: int) -> PyTree:
    """`[runs * B, ...] -> [runs, B, ...]`."""
    return jax.tree.map(lambda x: x.reshape(runs, -1, *x.shape[1:]), rows)


def for_host(actions: Array) -> Array:
    """`[runs, B, ...] -> [runs * B, ...]`. A diverged run must not feed NaN to a simulator."""
    return jnp.nan_to_num(actions).reshape(-1, *actions.shape[2:])


class _Joined:
    """Equal batches of instances, one after another."""

    def __init__(self, batches: Sequence[HostBatch], info: Sequence[str]) -> None:
        self._batches, self._info = batches, info

    @property
    def reported(self) -> set[str]:
        return {name for batch in self._batches for name in reported_by(batch, self._info)}

    def reset(self) -> TimeStep:
        return _concatenated([batch.reset() for batch in self._batches])

    def step(self, actions: Any) -> TimeStep:
        shares = zip(self._batches, np.split(actions, len(self._batches)), strict=True)
        return _concatenated([batch.step(own) for batch, own in shares])

    def close(self) -> None:
        for batch in self._batches:
            batch.close()


def _concatenated(rows: Sequence[TimeStep]) -> TimeStep:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *rows)
