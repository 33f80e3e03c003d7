"""Sorting runs into groups that share a program and fit in memory."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.learner.footprint import Footprint
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import Program
from jaxrl.learner.trainer import Trainer
from jaxrl.runs.launch.memory import Room, largest_setting
from jaxrl.runs.spec.experiment import Experiment

Run = Mapping[str, Any]

_MOST_HOST_RUNS = 16  # Their simulators' memory is unknown.


class Programs:
    """Remembers what was traced and compiled, so that groups of one program share it."""

    def __init__(self) -> None:
        self._programs: dict[str, Program] = {}
        self._latest: Trainer | None = None
        self._seconds = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts with none."""
        return Programs, ()

    def clear(self) -> None:
        """Let go of them all."""
        self._programs, self._latest = {}, None

    def program(self, experiment: Experiment, runs: Sequence[Run]) -> tuple[Plan, Program]:
        """The plan of runs that share a program, and that program."""
        started = time.perf_counter()
        plan = experiment.plan([run["settings"] for run in runs], [run["seed"] for run in runs])
        name = experiment.split(runs[0]["settings"])[0]
        program = self._programs.setdefault(name, Program(plan))
        _ = program.footprint  # Finding it traces the program.
        self._seconds += time.perf_counter() - started
        return plan, program

    def footprint(self, experiment: Experiment, runs: Sequence[Run], room: Room) -> Footprint:
        """What one of some runs needs. Unless they plainly fit, one is compiled and XLA says."""
        bounded = self.program(experiment, runs)[1].footprint
        if room.holds(bounded, len(runs)):
            return bounded
        started = time.perf_counter()
        working = self.trainer(experiment, runs[:1], across_machines=False).temporary_bytes()
        self._seconds += time.perf_counter() - started
        return replace(bounded, working=working)

    def take_seconds(self) -> float:
        """The time spent on tracing and measuring since this was last asked."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def trainer(
        self, experiment: Experiment, runs: Sequence[Run], *, across_machines: bool
    ) -> Trainer:
        """The trainer of a group."""
        plan, program = self.program(experiment, runs)
        self._latest = Trainer(
            replace(plan, across_machines=across_machines), program, self._latest
        )
        return self._latest


def group_runs(
    experiment: Experiment, runs: Sequence[Run], programs: Programs, processes: int, room: Room
) -> tuple[list[Run], list[list[int]]]:
    """The runs with their parameter counts, and their groups as indices into them.

    Args:
        experiment: What the runs belong to.
        runs: Each one's seed and varied settings.
        programs: Keeps what is traced here.
        processes: There are at least as many groups, if there are as many runs.
        room: What each group may use.
    """
    by_program: dict[str, list[int]] = {}
    for index, run in enumerate(runs):
        by_program.setdefault(experiment.split(run["settings"])[0], []).append(index)
    counted, groups = list(runs), []
    for alike in by_program.values():
        members = [runs[index] for index in alike]
        plan, program = programs.program(experiment, members)
        one_device = plan.source.on_host or experiment.options.data_parallel
        # A state that is too large is refused before anything is compiled.
        room.most_runs(replace(program.footprint, working=0), one_device=one_device)
        most = room.most_runs(programs.footprint(experiment, members, room), one_device=one_device)
        units = _inseparable(experiment, runs, alike)
        if most < len(units[0]):
            raise UsageError(
                f"a population trains as one, but only {most} of its {len(units[0])} members fit "
                f"in memory; lower samples or {largest_setting(program.footprint)}"
            )
        most = min(most, _MOST_HOST_RUNS) if plan.source.on_host else most
        most_units = max(most // len(units[0]), 1)
        waves = max(-(-len(units) // most_units), min(-(-processes // len(by_program)), len(units)))
        for wave in range(waves):
            together = units[len(units) * wave // waves : len(units) * (wave + 1) // waves]
            groups.append(sorted(index for unit in together for index in unit))
        for index in alike:
            counted[index] = {**runs[index], "parameters": program.parameters}
    return counted, groups


def _inseparable(experiment: Experiment, runs: Sequence[Run], alike: list[int]) -> list[list[int]]:
    """The indices in sets that must share a group: each run alone, or each seed's population."""
    units: dict[int, list[int]] = {}
    for index in alike:
        unit = runs[index]["seed"] if experiment.options.sampler == "pbt" else index
        units.setdefault(unit, []).append(index)
    return list(units.values())
