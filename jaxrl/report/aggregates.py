"""Each agent over all tasks, by the statistics of Agarwal et al. (2021)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxrl import analysis
from jaxrl.analysis import Interval
from jaxrl.report.scales import Leaders, Scale

HEADINGS = {"iqm": "IQM", "median": "Median", "mean": "Mean", "optimality_gap": "Optimality gap"}


@dataclass(frozen=True)
class Aggregate:
    """The sources that have a score on every task, on one scale."""

    tasks: Leaders
    scale: Scale

    @cached_property
    def _counts(self) -> dict[str, list[int]]:
        """How many scores each source has on each task."""
        sources = dict.fromkeys(source for own in self.tasks.values() for source in own)
        return {
            source: [len(own[source].scores) if source in own else 0 for own in self.tasks.values()]
            for source in sources
        }

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """Normalised, `[runs, tasks]`. Every task weighs the same, so each gives as many runs."""
        low, high = np.transpose([self.scale.ends[task] for task in self.tasks])
        raw = {
            source: np.stack([own[source].scores[: min(counts)] for own in self.tasks.values()], -1)
            for source, counts in self._counts.items()
            if min(counts)
        }
        return {source: (scores - low) / (high - low) for source, scores in raw.items()}

    @cached_property
    def intervals(self) -> dict[str, dict[str, Interval]]:
        """For each statistic, each source's value and its stratified 95% interval."""
        statistics = {name: getattr(analysis, name) for name in HEADINGS}
        if len(self.tasks) == 1:  # The median over tasks of their means.
            statistics["median"] = analysis.mean
        return {
            name: analysis.bootstrap_interval(statistic, self.scores, vectorized=True)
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
            {"name": source, "task": task, "seed": seed, "score": float(score)}
            for source, scores in self.scores.items()
            for (task, own), column in zip(self.tasks.items(), scores.T, strict=True)
            for seed, score in zip(own[source].by_seed, column, strict=False)
        ]

    def cautions(self) -> list[str]:
        """What was left out, and whether the scale is the runs' own."""
        notes = [self.scale.meaning] if self.scale.is_relative and self.scores else []
        if partial := [source for source in self._counts if source not in self.scores]:
            notes.append(
                f"Left out of the scores over all tasks, for want of a score on each: "
                f"{', '.join(partial)}."
            )
        if uneven := [source for source in self.scores if len(set(self._counts[source])) > 1]:
            notes.append(
                f"{', '.join(uneven)} scored more seeds on some tasks than on others. Over all "
                "tasks, each task gives only as many of its first seeds as the scarcest has."
            )
        return notes


def finite(value: Any) -> float | None:
    """A number for a table, in which a missing one is None."""
    return float(value) if np.isfinite(value) else None
