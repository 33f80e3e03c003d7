"""The thing that a report compares: one setting of one run folder, over its seeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.analysis import Interval, bootstrap_interval, iqm
from jaxrl.errors import UsageError, unknown
from jaxrl.runs.spec.options import budget_name
from jaxrl.runs.spec.values import plain_name
from jaxrl.runs.store.curves import RETURN, Curve
from jaxrl.runs.store.folder import describe_point

SAMPLED = "sampled_return"

_RESAMPLES = 2000
_X_LABELS = {"steps": "Environment steps", "time": "Seconds of training"}


@dataclass(frozen=True, kw_only=True)
class View:
    """What to show of the runs: the arguments of `write_report` with these names."""

    metric: str = RETURN
    window: int | None = None
    x_axis: str = "steps"

    def __post_init__(self) -> None:
        if self.x_axis not in _X_LABELS:
            raise unknown("x_axis", str(self.x_axis), _X_LABELS)
        if self.window is not None and not self.window >= 1:
            raise UsageError(f"window must be at least 1 episode, not {self.window}")

    @property
    def is_return(self) -> bool:
        """Whether the metric is the return, so that a run's score is its `score`."""
        return plain_name(self.metric) in (RETURN, "return", "eval_return", SAMPLED)

    @property
    def score(self) -> str:
        """The entry of a run's summary that holds its final return."""
        return SAMPLED if plain_name(self.metric) == SAMPLED else "eval_return"

    @property
    def final_noun(self) -> str:
        """What a final score is of."""
        return "return" if self.is_return and self.score != SAMPLED else self.noun

    @property
    def is_success(self) -> bool:
        """Whether the metric says how often the task was achieved."""
        return self.noun.endswith("success")

    @property
    def noun(self) -> str:
        """The metric, in words."""
        return plain_name(self.metric).replace("_", " ")

    def x_label(self, entries: "Iterable[Entry]") -> str:
        """Of these entries' curves. The steps of an offline run are updates."""
        counted = {budget_name(entry.config) for entry in entries}
        if self.x_axis != "steps" or "updates" not in counted:
            return _X_LABELS[self.x_axis]
        return "Environment steps, or updates offline" if "steps" in counted else "Updates"


@dataclass(frozen=True, kw_only=True)
class Entry:
    """The seeds of one setting, as a `View` shows them.

    Attributes:
        owner: Its folder, or the sweep's if these are its fresh seeds.
        source: What the report calls its owner: a label, or its agent and what sets it apart.
        task: `env`, and its settings and data set where they differ among the entries.
        config: Its folder's, with the task's settings that a sweep gave it.
        benchmark: The labels and the suite that a benchmark gave it.
        point: What a sweep varied in the agent.
        runs: Their entries in the summary, by index. Of a population, only its winner.
        members: Every run of the folder, if they trained as populations.
        column: The metric's in `metrics.csv`, if the folder logged it.
        curves: Those of the runs that have any, by index.
        window: The episodes that a point of a curve averages, if the metric is one of episodes.
        finals: The metric at the end of each run that has it, by index.
        is_evaluated: Whether those are from the final evaluation, or else from training.
        together: The sizes of the groups that its runs trained in.
        best: The summary's record of its fresh seeds, if this is the setting that its sweep chose.
        lowest: The lowest value of the metric that was seen on the task.
        lowest_return: The same of final returns, or the floor if that is a return.
        floor: What a run without a score counts as. Only returns and success rates have one.
        is_floor_known: It is as low as random play, so it can stand for a whole entry.
        is_greedy: False if its scores are sampled returns.
    """

    folder: Path
    owner: Path
    source: str = ""
    agent: str
    env: str
    task: str = ""
    config: Mapping[str, Any]
    benchmark: Mapping[str, Any]
    point: Mapping[str, Any]
    runs: Mapping[int, Mapping[str, Any]]
    members: Sequence[Mapping[str, Any]] = ()
    column: str | None
    curves: Mapping[int, Curve]
    window: int | None
    finals: Mapping[int, float]
    is_evaluated: bool
    together: frozenset[int]
    best: Mapping[str, Any] | None
    lowest: float
    lowest_return: float = np.nan
    floor: float = np.nan
    is_floor_known: bool = False
    is_greedy: bool = True

    @property
    def name(self) -> str:
        """Its source and its point."""
        return f"{self.source} ({describe_point(self.point)})" if self.point else self.source

    @property
    def dataset(self) -> str | None:
        """The hash of the data set, if the runs learned from nothing else."""
        is_offline = budget_name(self.config) == "updates"
        return self.config["provenance"]["dataset"] if is_offline else None

    @property
    def steps(self) -> int:
        """Those of its longest run."""
        return max(run["steps"] for run in self.runs.values())

    def count(self, *statuses: str) -> int:
        """How many runs have one of these statuses."""
        return sum(run["status"] in statuses for run in self.runs.values())

    @property
    def has_outcome(self) -> bool:
        """Whether any run has a score, or has gone wrong. Else there is nothing to judge yet."""
        return bool(self.finals or self.count("diverged", "failed"))

    @cached_property
    def by_run(self) -> dict[int, float]:
        """Each run's score, or else the floor: leaving it out would flatter the rest."""
        if not (self.finals or (self.has_outcome and self.is_floor_known)):
            return {}
        every = {index: float(self.finals.get(index, self.floor)) for index in self.runs}
        return {index: score for index, score in every.items() if np.isfinite(score)}

    @cached_property
    def scores(self) -> np.ndarray:
        """`by_run` as an array."""
        return np.array([*self.by_run.values()], float)

    @cached_property
    def interval(self) -> Interval:
        """The IQM of the scores."""
        return iqm_interval(self.scores)

    @cached_property
    def merit(self) -> float:
        """The IQM of its returns, whatever the metric, since a higher loss is not a better one."""
        returns = [run["eval_return"] for run in self.runs.values()]
        if not (known := [x for x in returns if x is not None]):
            return -np.inf
        worst = np.fmin(self.lowest_return, min(known))
        return float(iqm([worst if x is None else x for x in returns]))


def iqm_interval(scores: np.ndarray) -> Interval:
    """The IQM of `[runs]` or `[..., runs, tasks]`, with its 95% interval; NaN without runs."""
    if not scores.size:
        return Interval(np.nan, np.nan, np.nan)
    return bootstrap_interval(iqm, scores, resamples=_RESAMPLES, vectorized=True)
