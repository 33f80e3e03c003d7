"""Summaries of scores, `[..., runs, tasks]`. Over several tasks, normalise the scores first."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxrl.analysis.tables import by_name, for_each_name
from jaxrl.errors import UsageError

Floats: TypeAlias = NDArray[np.float64] | Any  # A NumPy scalar where no axes are left.
Scores: TypeAlias = Any  # An array, a pandas table, or a dict of those by name.


def as_scores(scores: ArrayLike) -> Floats:
    """`scores` as finite floats, `[..., runs, tasks]`."""
    try:
        array = np.asarray(scores, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(
            "scores must be numbers shaped [runs, tasks], with as many runs for every task"
        ) from error
    if array.ndim == 0 or array.size == 0:
        raise UsageError(f"scores must be [runs] or [runs, tasks] and not empty, not {array.shape}")
    if not np.isfinite(array).all():
        raise UsageError(
            "scores must be finite; give a diverged run a score, such as a random policy's, "
            "since leaving it out flatters the rest. In a table, give every task as many runs"
        )
    return array[:, None] if array.ndim == 1 else array


@for_each_name
def iqm(scores: Scores) -> Floats:
    """The interquartile mean: the mean of all runs on all tasks, less the outer quarters.

    A quarter is rounded down, so with three scores or fewer this is their mean.

    Args:
        scores: `[runs, tasks]`, or another form that `jaxrl.analysis` describes.

    Example:
        >>> float(iqm(np.array([0.0, 2, 4, 100])))
        3.0
    """
    pooled = np.sort(_pooled(scores))
    count = pooled.shape[-1]
    return pooled[..., count // 4 : count - count // 4].mean(-1)


@for_each_name
def mean(scores: Scores) -> Floats:
    """The mean over tasks of each task's mean score.

    Args:
        scores: `[runs, tasks]`, or another form that `jaxrl.analysis` describes.

    Example:
        >>> float(mean(np.array([[1.0, 10], [3, 30]])))
        11.0
    """
    return _pooled(scores).mean(-1)


@for_each_name
def median(scores: Scores) -> Floats:
    """The median over tasks of each task's mean score, as is usual for a benchmark suite.

    With one task, that would be its mean; there it is the median of the runs instead.

    Args:
        scores: `[runs, tasks]`, or another form that `jaxrl.analysis` describes.

    Example:
        >>> float(median(np.array([[1.0, 2, 99], [1, 4, 99]])))
        3.0
    """
    array = as_scores(scores)
    return np.median(array[..., 0] if array.shape[-1] == 1 else array.mean(-2), axis=-1)


@for_each_name
def optimality_gap(scores: Scores, target: float = 1.0) -> Floats:
    """How far a run falls short of `target` on average. Passing it earns nothing more.

    Args:
        scores: `[runs, tasks]`, or another form that `jaxrl.analysis` describes.
        target: The score that counts as enough.

    Example:
        >>> float(optimality_gap(np.array([0.5, 7.0])))
        0.25
    """
    return np.maximum(target - _pooled(scores), 0).mean(-1)


@for_each_name
def performance_profile(scores: Scores, thresholds: ArrayLike) -> Floats:
    """The share of all runs that score above each threshold, `[..., len(thresholds)]`.

    Args:
        scores: `[runs, tasks]`, or another form that `jaxrl.analysis` describes.
        thresholds: The scores to compare with.

    Example:
        >>> performance_profile(np.array([1.0, 3]), [0, 2, 4]).tolist()
        [1.0, 0.5, 0.0]
    """
    return (_pooled(scores)[..., None, :] > np.reshape(thresholds, (-1, 1))).mean(-1)


def probability_of_improvement(scores: Scores, other_scores: Scores = None) -> Floats:
    """The chance that a run of one agent beats a run of another on a task drawn at random.

    A tie counts as half. The two need the same tasks, but not the same number of runs. Tables
    with named columns are matched by those names. Without `other_scores`, `scores` is a pair of
    them, or pairs by name as rliable has them: `{"ours,theirs": (ours, theirs)}`.

    Example:
        >>> float(probability_of_improvement(np.array([1.0, 3]), np.array([0.0, 2])))
        0.75
    """
    if other_scores is not None:
        return by_name(_chance, scores, other_scores)
    if isinstance(scores, Mapping):
        return {name: probability_of_improvement(pair) for name, pair in scores.items()}
    if not (isinstance(scores, tuple) and len(scores) == 2):
        raise UsageError("probability_of_improvement compares two agents; give the scores of both")
    return probability_of_improvement(*scores)


def _chance(scores: ArrayLike, other_scores: ArrayLike) -> Floats:
    ours, theirs = as_scores(scores), as_scores(other_scores)
    if ours.shape[-1] != theirs.shape[-1]:
        raise UsageError(
            f"both agents need the same tasks, but they have {ours.shape[-1]} and "
            f"{theirs.shape[-1]}; scores are [runs, tasks]"
        )
    leads = (np.sign(run[..., None, :] - theirs).mean((-2, -1)) for run in np.moveaxis(ours, -2, 0))
    return 0.5 + 0.5 * sum(leads) / ours.shape[-2]


def _pooled(scores: ArrayLike) -> Floats:
    array = as_scores(scores)
    return array.reshape(*array.shape[:-2], -1)
