"""Each agent over all tasks, by the statistics of Agarwal et al. (2021)."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxrl import analysis
from jaxrl.analysis import Interval
from jaxrl.report.curves import shared_steps, values_at
from jaxrl.report.entry import Entry
from jaxrl.report.scales import Leaders, Scale

HEADINGS = {"iqm": "IQM", "median": "Median", "mean": "Mean", "optimality_gap": "Optimality gap"}
CURVE = "aggregate-curve"
_CURVE_RESAMPLES = 1000
_MOST_REPEATS = 50  # Beyond it, two runs of a task may differ in weight by up to 2%.


@dataclass(frozen=True)
class Aggregate:
    """The sources that have an outcome on every task, on one scale. Every task weighs the same."""

    tasks: Leaders
    scale: Scale

    @cached_property
    def _sources(self) -> list[str]:
        return [*dict.fromkeys(source for own in self.tasks.values() for source in own)]

    @cached_property
    def scores(self) -> dict[str, list[np.ndarray]]:
        """For each task, every run's normalised score. One without has the lowest, at most 0."""
        by_task = [self._normalised(task) for task in self.tasks]
        return {
            source: [own[source] for own in by_task]
            for source in self._sources
            if all(source in own for own in by_task)
        }

    def _normalised(self, task: str) -> dict[str, np.ndarray]:
        low, high = self.scale.ends[task]
        scores = {
            source: (np.array([x.by_run.get(i, np.nan) for i in x.runs]) - low) / (high - low)
            for source, x in self.tasks[task].items()
            if x.has_outcome
        }
        least = np.fmin.reduce(np.concatenate([[0], *scores.values()]))
        return {source: np.nan_to_num(own, nan=least) for source, own in scores.items()}

    def interval(
        self, statistic: Callable[..., Any], *sources: str, resamples: int = 10_000
    ) -> Interval:
        """A statistic of each source's `[..., runs, tasks]`, with its stratified 95% interval."""
        columns = [x[:, None] for source in sources for x in self.scores[source]]
        return self._interval(statistic, columns, resamples)

    def _interval(
        self, statistic: Callable[..., Any], columns: Sequence[np.ndarray], resamples: int
    ) -> Interval:
        count = len(self.tasks)

        def of_columns(*own: np.ndarray) -> Any:
            return statistic(*(_evened(own[i : i + count]) for i in range(0, len(own), count)))

        return analysis.bootstrap_interval(  # type: ignore[no-any-return]
            of_columns, *columns, resamples=resamples, vectorized=True
        )

    @cached_property
    def curves(self) -> dict[str, tuple[np.ndarray, Interval]]:
        """Each source's steps, and the IQM of its normalised curves there.

        A finished run keeps its last level while the tasks with larger budgets go on.
        """
        found = {}
        for source in self.scores:
            entries = {task: own[source] for task, own in self.tasks.items()}
            if len(grid := shared_steps([*entries.values()], holding=True)):
                columns = [self._normalised_curves(task, x, grid) for task, x in entries.items()]
                found[source] = grid, self._interval(analysis.iqm, columns, _CURVE_RESAMPLES)
        return found

    def _normalised_curves(self, task: str, entry: Entry, grid: np.ndarray) -> np.ndarray:
        low, high = self.scale.ends[task]
        floor = low if np.isnan(entry.floor) else entry.floor
        return (values_at(replace(entry, floor=floor), grid)[..., None] - low) / (high - low)

    def curve_rows(self, x_name: str) -> list[Mapping[str, Any]]:
        """Those of `aggregate-curve.csv`."""
        return [
            {"name": source, x_name: int(x) if x_name == "step" else float(x)}
            | dict(zip(("iqm", "low", "high"), map(finite, numbers), strict=True))
            for source, (grid, interval) in self.curves.items()
            for x, *numbers in zip(grid, *interval, strict=True)
        ]

    @cached_property
    def intervals(self) -> dict[str, dict[str, Interval]]:
        """For each statistic, each source's value and its interval."""
        statistics = {name: getattr(analysis, name) for name in HEADINGS}
        if len(self.tasks) == 1:  # The median over tasks of their means.
            statistics["median"] = analysis.mean
        return {
            name: {source: self.interval(statistic, source) for source in self.scores}
            for name, statistic in statistics.items()
        }

    def rows(self) -> list[dict[str, Any]]:
        """Those of `aggregate.csv`."""
        return [
            {"name": source, "statistic": statistic}
            | dict(zip(("value", "low", "high"), map(finite, own[source]), strict=True))
            for source in self.scores
            for statistic, own in self.intervals.items()
        ]

    def score_rows(self) -> list[Mapping[str, Any]]:
        """Every normalised score that the statistics were taken over."""
        return [
            {"name": source, "task": task, "seed": run["seed"], "score": float(score)}
            for source, scores in self.scores.items()
            for (task, own), column in zip(self.tasks.items(), scores, strict=True)
            for run, score in zip(own[source].runs.values(), column, strict=True)
        ]

    def cautions(self) -> list[str]:
        """What was left out, and whether the scale is the runs' own."""
        notes = [self.scale.meaning] if self.scale.is_relative and self.scores else []
        if partial := [source for source in self._sources if source not in self.scores]:
            notes.append(
                f"Left out of the scores over all tasks, for want of a score on each: "
                f"{', '.join(partial)}."
            )
        return notes


def _evened(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Each task's `[..., runs, 1]`, repeated to one length so that the tasks weigh the same."""
    counts = [column.shape[-2] for column in columns]
    length = min(math.lcm(*counts), _MOST_REPEATS * max(counts))
    return np.concatenate(
        [x[..., np.arange(length) * n // length, :] for x, n in zip(columns, counts, strict=True)],
        -1,
    )


def finite(value: Any) -> float | None:
    """A number for a table, in which a missing one is None."""
    return float(value) if np.isfinite(value) else None
