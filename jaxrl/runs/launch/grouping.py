"""Sorting runs into groups that share a program and fit in memory."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxrl.errors import UsageError
from jaxrl.learner.footprint import Footprint
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import RunProgram
from jaxrl.learner.trainer import Trainer
from jaxrl.runs.spec.experiment import Experiment

Run = Mapping[str, Any]

_GB = 1e9
_USABLE_SHARE = 0.85
_MOST_HOST_RUNS = 16  # Their simulators' memory is unknown.


class Programs:
    """Remembers what was traced and compiled, so that groups of one program share it."""

    def __init__(self) -> None:
        self._programs: dict[str, RunProgram] = {}
        self._latest: Trainer | None = None

    def program(self, experiment: Experiment, runs: Sequence[Run]) -> tuple[Plan, RunProgram]:
        """The plan of runs that share a program, and that program."""
        plan = experiment.plan([run["settings"] for run in runs], [run["seed"] for run in runs])
        name = experiment.split(runs[0]["settings"])[0]
        return plan, self._programs.setdefault(name, RunProgram(plan))

    def trainer(self, experiment: Experiment, runs: Sequence[Run]) -> Trainer:
        """The trainer of a group."""
        self._latest = Trainer(*self.program(experiment, runs), like=self._latest)
        return self._latest


def _free_host_bytes() -> float:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # A container's limit, which psutil does not see.
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return _USABLE_SHARE * free


def _room(footprint: Footprint, most_gb: float | None, sharing: int) -> tuple[float, float]:
    """The bytes that a run needs and those that there are, where memory is tightest."""
    host = (most_gb * _GB if most_gb else _free_host_bytes()) / sharing
    devices = [device.memory_stats() or {} for device in jax.local_devices()]
    if not all("bytes_limit" in stats for stats in devices):
        return 2 * footprint.state + footprint.working, host  # The checkpoint's snapshot is a copy.
    free = _USABLE_SHARE * sum(stats["bytes_limit"] - stats["bytes_in_use"] for stats in devices)
    needs = (footprint.state + footprint.working, min(free, (most_gb or free) * _GB))
    return min(needs, (footprint.state, host), key=lambda pair: pair[1] / pair[0])


def _too_large(footprint: Footprint, needed: float, free: float) -> UsageError:
    if 2 * footprint.replay > needed / 2:
        setting = "replay_capacity"
    elif footprint.working > needed / 2:
        setting = "batch_size" if footprint.replay else "num_envs or rollout_length"
    else:
        setting = "hidden or num_envs"
    return UsageError(
        f"one run needs about {needed / _GB:.3g} GB, its checkpoint included, but "
        f"{free / _GB:.3g} GB are available; lower {setting}"
    )


def group_runs(
    experiment: Experiment, runs: Sequence[Run], programs: Programs, processes: int, sharing: int
) -> tuple[list[Run], list[list[int]]]:
    """The runs with their parameter counts, and their groups as indices into them.

    Args:
        experiment: What the runs belong to.
        runs: Each one's seed and varied settings.
        programs: Keeps what is traced here.
        processes: There are at least as many groups, if there are as many runs.
        sharing: How many groups will be in this machine's memory at once.
    """
    by_program: dict[str, list[int]] = {}
    for index, run in enumerate(runs):
        by_program.setdefault(experiment.split(run["settings"])[0], []).append(index)
    counted, groups = list(runs), []
    for alike in by_program.values():
        _, program = programs.program(experiment, [runs[index] for index in alike])
        needed, free = _room(program.footprint, experiment.options.max_memory_gb, sharing)
        if needed > free:
            raise _too_large(program.footprint, needed, free)
        most = min(int(free // needed), _MOST_HOST_RUNS if experiment.on_host else len(alike))
        waves = max(-(-len(alike) // most), min(-(-processes // len(by_program)), len(alike)))
        groups += [
            alike[len(alike) * i // waves : len(alike) * (i + 1) // waves] for i in range(waves)
        ]
        for index in alike:
            counted[index] = {**runs[index], "parameters": program.parameters}
    return counted, groups
