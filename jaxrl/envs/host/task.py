"""The `HostEnv` that all of jaxrl's tasks outside JAX are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jaxrl.envs.wrappers import hide_in_spec
from jaxrl.types import EnvSpec


@dataclass(frozen=True, eq=False)
class HostTask:
    """A `HostEnv`.

    Attributes:
        start: Makes the instances, given their seeds and whether they will be drawn.
        fingerprint: Tells the task from others, where its name and settings cannot.
        vectorized: Its instances are members of vector environments.
        divisible: `start` also takes the index of the first instance, so that a share of them can
            be made alone.
        thread_free: Any thread may step it, which is not so of one that holds a graphics context.
        original: The `Original` that its instances are copies of, if the user gave a ready one.
    """

    spec: EnvSpec
    start: Callable[..., Any]
    fingerprint: Callable[[], str] | None = None
    vectorized: bool = False
    divisible: bool = False
    thread_free: bool = False
    original: Any = None

    def open(self, seeds: Sequence[int], *, render: bool = False) -> Any:
        """Make one instance for each seed.

        With `render`, the batch's `render()` gives a picture of each, uint8 `[B, H, W, 3]`.
        """
        return self.start([int(seed) for seed in seeds], render)

    def hiding(self) -> "HostTask":
        """The task without the indices of the observation that its setting `hide` names."""
        spec, kept = hide_in_spec(self.spec, self.spec.settings.get("hide", ()))
        if kept is None:
            return self
        start = self.start  # Workers are sent this, and not the fingerprint.
        return replace(self, spec=spec, start=lambda *arguments: start(*arguments).keeping(kept))
