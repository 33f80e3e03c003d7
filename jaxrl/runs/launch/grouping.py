"""Dealing runs into batches that share a program and fit in memory."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxrl.errors import UsageError
from jaxrl.learner import Learner, Plan, Trainee
from jaxrl.learner.footprint import Footprint
from jaxrl.runs.launch.cache import TraceCache
from jaxrl.runs.spec.experiment import Experiment
from jaxrl.runs.store.policy_file import describe_spec

Run = Mapping[str, Any]

_GB = 1e9
_USABLE_SHARE = 0.85
_MOST_HOST_RUNS = 16  # Their simulators' memory is unknown.


class Programs:
    """Remembers what was traced and compiled, so that batches of one program share it.

    Args:
        keep_traces: Share traces with later processes too. Only a process that has imported none
            of the user's code may, since that could change a trace in ways that no key shows.
    """

    def __init__(self, *, keep_traces: bool = False) -> None:
        self._keep_traces = keep_traces
        self._trainees: dict[str, Trainee] = {}
        self._latest: Learner | None = None

    @cached_property
    def _traces(self) -> TraceCache | None:
        return TraceCache.of_process() if self._keep_traces else None

    def trainee(self, experiment: Experiment, runs: Sequence[Run]) -> tuple[Plan, Trainee]:
        """The plan of runs that share a program, and its trainee."""
        plan = experiment.plan([run["settings"] for run in runs], [run["seed"] for run in runs])
        program = experiment.split(runs[0]["settings"])[0]
        if experiment.is_built_in and self._traces:
            spec = plan.example[1].spec
            facts = experiment.describe(), program, describe_spec(spec), spec.settings
            plan = replace(plan, recall=self._traces.within(*facts))
        return plan, self._trainees.setdefault(program, Trainee(plan))

    def learner(self, experiment: Experiment, runs: Sequence[Run]) -> Learner:
        """The learner of a batch."""
        self._latest = Learner(*self.trainee(experiment, runs), like=self._latest)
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


def deal(
    experiment: Experiment, runs: Sequence[Run], programs: Programs, processes: int, sharing: int
) -> tuple[list[Run], list[list[int]]]:
    """The runs with their parameter counts, and their batches as indices into them.

    Args:
        experiment: What the runs belong to.
        runs: Each one's seed and varied settings.
        programs: Keeps what is traced here.
        processes: There are at least as many batches, if there are as many runs.
        sharing: How many batches will be in this machine's memory at once.
    """
    groups: dict[str, list[int]] = {}
    for index, run in enumerate(runs):
        groups.setdefault(experiment.split(run["settings"])[0], []).append(index)
    counted, batches = list(runs), []
    for group in groups.values():
        _, trainee = programs.trainee(experiment, [runs[index] for index in group])
        needed, free = _room(trainee.footprint, experiment.options.max_memory_gb, sharing)
        if needed > free:
            raise _too_large(trainee.footprint, needed, free)
        most = min(int(free // needed), _MOST_HOST_RUNS if experiment.on_host else len(group))
        waves = max(-(-len(group) // most), min(-(-processes // len(groups)), len(group)))
        batches += [
            group[len(group) * i // waves : len(group) * (i + 1) // waves] for i in range(waves)
        ]
        parameters = trainee.parameters
        for index in group:
            counted[index] = {**runs[index], "parameters": parameters}
    return counted, batches
