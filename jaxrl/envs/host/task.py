"""The `HostEnv` that all of jaxrl's tasks outside JAX are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from jaxrl.envs.wrappers import hide_in_row
from jaxrl.types import EnvSpec, HostBatch, TimeStep


class Instances(HostBatch, Protocol):
    """A `HostBatch` that can be drawn."""

    def render(self) -> np.ndarray:
        """A picture of each instance, uint8 `[B, H, W, 3]`."""


@dataclass(frozen=True, eq=False)
class HostTask:
    """A `HostEnv`.

    Attributes:
        start: Makes the instances, given their seeds and whether they will be drawn.
        kept: The indices of the observation that stay, or None for all of it.
        fingerprint: Tells the task from others, where its name and settings cannot.
        vectorized: Its instances are members of vector environments.
        divisible: `start` also takes the index of the first instance, so that a share of them can
            be made alone.
        thread_free: Any thread may step it, which is not so of one that holds a graphics context.
    """

    spec: EnvSpec
    start: Callable[..., Instances]
    kept: np.ndarray | None = None
    fingerprint: Callable[[], str] | None = None
    vectorized: bool = False
    divisible: bool = False
    thread_free: bool = False

    def open(self, seeds: Sequence[int], *, render: bool = False) -> Any:
        """Make one instance for each seed; with `render`, ones that `batch.render()` can draw."""
        return self._hiding(self.start([int(seed) for seed in seeds], render))

    def open_share(self, seeds: Sequence[int], first: int) -> Any:
        """Make the instances that `open` would have from the index `first` on."""
        return self._hiding(self.start(seeds, False, first))

    def _hiding(self, instances: Instances) -> Any:
        return instances if self.kept is None else _Hidden(instances, self.kept)


@dataclass(frozen=True, eq=False)
class _Hidden:
    instances: Instances
    kept: np.ndarray

    def __getattr__(self, name: str) -> Any:
        return getattr(self.instances, name)

    def reset(self) -> TimeStep:
        return hide_in_row(self.instances.reset(), self.kept)

    def step(self, actions: Any) -> TimeStep:
        return hide_in_row(self.instances.step(actions), self.kept)
