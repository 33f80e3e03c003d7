"""From what the learner reports to lines of metrics, running totals and final scores."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.agents.parts.hindsight import check_mismatch
from jaxrl.agents.parts.histogram import BEYOND_SUPPORT
from jaxrl.errors import UsageError
from jaxrl.learner.playing import Scores
from jaxrl.learner.sources import Source
from jaxrl.learner.tally import Report
from jaxrl.types import COST

COUNTS = ("updates", "transitions", "episodes")
_MOST_BEYOND = 0.1  # An untrained distribution has a few hundredths at its ends.


def check_costs(source: Source, reported: Collection[str], reports: Sequence[Report]) -> None:
    """Refuse a cost limit on a host task whose first episodes gave no cost. It would not bind."""
    is_limited = source.agent.settings.get("cost_limit") is not None
    if is_limited and COST not in reported and any(report.episodes for report in reports):
        raise UsageError(
            f'cost_limit needs info["cost"], which no step of {source.env.spec.name} has given; '
            "give it at every step, as 0 where there is none"
        )


def line_and_totals(
    place: Mapping[str, int],
    totals: Mapping[str, Any],
    report: Report,
    score: Scores | None,
    iteration_size: int,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A run's line at a `place` (its run, seed and step), and its totals after that line.

    If the run has just diverged, the totals record that, and the user is warned.
    """
    check_mismatch(report.metrics)
    counts = {name: totals[name] + getattr(report, name) for name in COUNTS}
    line, after = {**place, **report.metrics, **counts}, {**totals, **counts}
    if (
        beyond := report.metrics.get(BEYOND_SUPPORT) or 0
    ) > _MOST_BEYOND and "saturated" not in after:
        after["saturated"] = place["step"]
        warnings.warn(
            f"run {place['run']} (seed {place['seed']}) cuts {beyond:.0%} of its targets to the "
            "ends of its support, so its values are wrong; widen --support-min and --support-max",
            stacklevel=1,
        )
    if report.divergence:
        step = (report.divergence.iteration + 1) * iteration_size
        after["divergence"] = {"step": step, "quantity": report.divergence.quantity}
        after["steps"] = place["step"]
        warnings.warn(
            f"run {place['run']} (seed {place['seed']}) diverged at step {step:,}: "
            f"{report.divergence.quantity} is not finite",
            stacklevel=1,
        )
    elif score is not None:
        line["eval_return"] = float(score.returns.mean())
    return line, after


def scored(
    place: Mapping[str, int], evaluation: Scores, sampled: Scores | None, reported: Collection[str]
) -> dict[str, Any]:
    """What a run's final evaluation adds to the summary: the score, or that it is not finite.

    Args:
        place: The run, its seed and its last step.
        evaluation: The final policy's greedy episodes.
        sampled: Those in which it drew its actions, if it is a distribution.
        reported: The names in the task's info that had a value in training.
    """
    if not np.isfinite(evaluation.returns).all():
        warnings.warn(
            f"run {place['run']} (seed {place['seed']}) has no score: a reward in its evaluation "
            "was not finite, so it counts as diverged",
            stacklevel=1,
        )
        divergence = {"step": place["step"], "quantity": "eval_return"}
        return {"status": "diverged", "divergence": divergence}
    means = {name: float(values.mean()) for name, values in evaluation.info.items()}
    return {
        "eval_return": float(evaluation.returns.mean()),
        **({"sampled_return": float(sampled.returns.mean())} if sampled else {}),
        "eval_episodes": len(evaluation.returns),
        "eval_episodes_cut": evaluation.cut,
        "eval_info": dict.fromkeys(sorted(reported), 0.0) | means,
    }
