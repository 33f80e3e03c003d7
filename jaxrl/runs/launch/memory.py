"""How many runs fit in memory together, and what to lower when one does not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

import jax

from jaxrl.errors import UsageError
from jaxrl.learner.footprint import Footprint
from jaxrl.limits import free_memory
from jaxrl.runs.launch.hardware import gpu_share

GB = 1e9
USABLE_SHARE = 0.85


@dataclass(frozen=True, kw_only=True)
class Room:
    """The bytes that one group may use.

    Attributes:
        host: Of the machine's main memory.
        device: Of each accelerator, or None where a CPU trains.
        devices: How many accelerators a group's runs can be shared among.
        is_a_guess: The real sizes are unknown, so a run that seems too large is still tried.
    """

    host: float
    device: float | None = None
    devices: int = 1
    is_a_guess: bool = False

    def host_bytes(self, footprint: Footprint) -> int:
        """What a run takes of main memory at its peak, when a save or a resume holds a copy."""
        return 2 * footprint.state + (footprint.working if self.device is None else 0)

    def holds(self, footprint: Footprint, runs: int) -> bool:
        """Whether this many runs fit, even if they all live on one device."""
        on_device = runs * (footprint.state + footprint.working) + footprint.dataset
        return runs * self.host_bytes(footprint) <= self.host and on_device <= (self.device or inf)

    def most_runs(self, footprint: Footprint, *, one_device: bool) -> int:
        """How many runs fit. A run lives on one device, or with `one_device` they all do."""
        places = [
            (self.host_bytes(footprint), self.host, 1, "main memory, its checkpoint included")
        ]
        if self.device is not None:
            count = 1 if one_device else self.devices
            left = self.device - footprint.dataset
            if left <= 0 and not self.is_a_guess:
                raise UsageError(
                    f"the data set takes {footprint.dataset / GB:.3g} GB, but one device has "
                    f"{self.device / GB:.3g} GB; use fewer episodes, or a larger device"
                )
            places.append((footprint.state + footprint.working, left, count, "one device"))
        for needed, free, _, where in places:
            if needed > free and not self.is_a_guess:
                raise UsageError(
                    f"one run needs about {needed / GB:.3g} GB of {where}, but {free / GB:.3g} GB "
                    f"are available; lower {largest_setting(footprint)}"
                )
        return max(min(int(free // needed) * count for needed, free, count, _ in places), 1)


def room_here(most_gb: float | None, workers: int) -> Room:
    """The room of each of `workers` processes on this machine."""
    host = (most_gb * GB if most_gb else USABLE_SHARE * free_memory()) / workers
    stats = [device.memory_stats() or {} for device in jax.local_devices()]
    if not all("bytes_limit" in one for one in stats):
        return Room(host=host)
    free = USABLE_SHARE * min(one["bytes_limit"] - one["bytes_in_use"] for one in stats)
    free = min(free, most_gb * GB) if most_gb else free
    if workers > 1:
        return Room(host=host, device=free * gpu_share(workers))
    return Room(host=host, device=free, devices=len(stats))


def largest_setting(footprint: Footprint) -> str:
    """The setting that most of a run's memory goes to."""
    half = (footprint.state + footprint.largest) / 2
    if footprint.replay > half:
        return "replay_capacity"
    if footprint.largest > half:
        return "batch_size" if footprint.replay else "num_envs or rollout_length"
    return "hidden or num_envs"


@contextmanager
def naming_what_to_lower(footprint: Footprint, runs: int) -> Iterator[None]:
    """Turn running out of memory into an error that says what to do."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        fewer = f"set max_memory_gb, so that fewer than {runs} runs train at once, or " * (runs > 1)
        raise UsageError(
            f"the device ran out of memory; in a new out folder, {fewer}"
            f"lower {largest_setting(footprint)}"
        ) from error
