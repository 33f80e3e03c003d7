"""Confidence intervals by the stratified percentile bootstrap."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxrl.analysis.statistics import Floats, Scores, as_scores
from jaxrl.analysis.tables import by_name
from jaxrl.errors import UsageError

_NUMBERS_AT_ONCE = 200_000


class Interval(NamedTuple):
    """A statistic and the ends of its confidence interval: three numbers, or three arrays."""

    estimate: Floats
    low: Floats
    high: Floats


def bootstrap_interval(
    statistic: Callable[..., ArrayLike],
    *scores: Scores,
    confidence: float = 0.95,
    resamples: int = 10_000,
    seed: int = 0,
    vectorized: bool = False,
) -> Any:
    """A statistic's `Interval`, from redrawing the runs of each task with replacement.

    With fewer than about ten runs the interval is too narrow. One run says nothing of the spread,
    so the ends are then NaN.

    Args:
        statistic: A function of as many arrays as `scores` has, such as `iqm`.
        *scores: Each `[runs]` or `[..., runs, tasks]`, and each redrawn on its own. A run is
            drawn with all its entries on the leading axes, such as a whole learning curve.
            Scores by name give an `Interval` for each name, and a name's tuple of arrays
            counts as that many arguments, as in rliable.
        confidence: The share of the redrawn statistics that the interval holds.
        resamples: How many times the runs are redrawn.
        seed: Of the draws.
        vectorized: Whether `statistic` keeps a further leading axis of `[..., runs, tasks]`, as
            those of this package do. It is then called on many redraws at once, which is faster.

    Example:
        >>> [float(x) for x in bootstrap_interval(np.mean, np.array([1.0, 3]))]
        [2.0, 1.0, 3.0]
    """
    if not 0 < confidence < 1:
        raise UsageError(f"confidence must lie between 0 and 1, as 0.95 does, not {confidence}")
    if resamples < 1:
        raise UsageError(f"resamples must be at least 1, not {resamples}")
    if not scores:
        raise UsageError("bootstrap_interval needs scores after the statistic")

    def interval(*own: ArrayLike) -> Interval:
        arrays = [as_scores(array) for array in own]
        shapes = [np.shape(array) for array in (arrays if vectorized else own)]

        def measure(*samples: Floats) -> Floats:
            return np.asarray(statistic(*map(np.reshape, samples, shapes)), np.float64)[()]

        estimate = measure(*arrays)
        if min(array.shape[-2] for array in arrays) == 1:
            return Interval(estimate, estimate * np.nan, estimate * np.nan)
        random = np.random.default_rng(seed)
        at_once = max(1, _NUMBERS_AT_ONCE // sum(array.size for array in arrays))
        redrawn = []
        for done in range(0, resamples, at_once):
            samples = [_redraw(random, array, min(at_once, resamples - done)) for array in arrays]
            redrawn.append(statistic(*samples) if vectorized else list(map(measure, *samples)))
        tail = (1 - confidence) / 2
        return Interval(estimate, *np.quantile(np.concatenate(redrawn), [tail, 1 - tail], axis=0))

    def of_one_name(own: Any) -> Any:
        is_several = isinstance(own, tuple) and all(getattr(x, "ndim", 0) for x in own)
        return by_name(interval, *own) if is_several else interval(own)

    is_by_name = len(scores) == 1 and isinstance(scores[0], Mapping)
    return by_name(of_one_name if is_by_name else interval, *scores)


def _redraw(random: np.random.Generator, scores: Floats, count: int) -> Floats:
    """`[..., runs, tasks] -> [count, ..., runs, tasks]`."""
    runs, tasks = scores.shape[-2:]
    drawn = random.integers(runs, size=(count, runs, tasks))
    return np.moveaxis(scores[..., drawn, np.arange(tasks)], -3, 0)
