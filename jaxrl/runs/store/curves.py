"""A column of `metrics.csv` as a curve for each run.

A line of the file averages the episodes that ended since the line before. When all environments
time out together, the lines in between hold only the few that failed, so the raw curve dips. A
window of at least one episode for each environment always spans such a burst.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Curve = tuple[np.ndarray, np.ndarray]

EPISODE = "episode_"
RETURN = "episode_return"
LEAST_WINDOW = 20


class Lines(NamedTuple):
    """One run's lines, `[lines]`.

    Attributes:
        values: NaN where there was nothing to average.
        episodes: How many each value is the mean of; NaN if it is no mean over episodes.
    """

    steps: np.ndarray
    values: np.ndarray
    episodes: np.ndarray


def lines_by_run(metrics: Mapping[str, np.ndarray], column: str = RETURN) -> dict[int, Lines]:
    """The lines of each run that has a value in `column`."""
    if column not in metrics:
        return {}
    is_counted = column.startswith(EPISODE) and "episodes" in metrics
    totals = metrics["episodes"] if is_counted else np.full(len(metrics[column]), np.nan)
    runs, starts = np.unique(metrics["run"], return_index=True)
    parts = (np.split(x, starts[1:]) for x in (metrics["step"], metrics[column], totals))
    return {
        run: Lines(steps, values, np.diff(ended, prepend=0))
        for run, steps, values, ended in zip(runs.tolist(), *parts, strict=False)
        if not np.isnan(values).all()
    }


def default_window(settings: Mapping[str, Any]) -> int:
    """The episodes to average in a run with these settings."""
    return max(LEAST_WINDOW, settings.get("num_envs") or 0)


def averaged(lines: Lines, window: int) -> Curve:
    """At each line, the mean of the latest `window` episodes, or of the line's own if it has more.

    The oldest line in the window counts in part. Other metrics are left as they were logged.
    """
    known = ~np.isnan(lines.values)
    if np.isnan(lines.episodes).any():
        return lines.steps[known], lines.values[known]
    counts = np.where(known, lines.episodes, 0)
    ended = np.cumsum([0, *counts])
    sums = np.cumsum([0, *np.where(known, counts * lines.values, 0)])
    spans = np.minimum(np.maximum(window, counts), ended[1:])
    totals = sums[1:] - np.interp(ended[1:] - spans, ended, sums)
    return lines.steps[spans > 0], totals[spans > 0] / spans[spans > 0]
