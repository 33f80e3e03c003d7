"""From what the learner reports to lines of metrics, with each run's running totals."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from jaxrl.learner import Evaluation, Plan, Report
from jaxrl.learner.episodes import EPISODE

COUNTS = ("updates", "transitions", "episodes")


def silent_columns(plan: Plan, reported: Collection[str]) -> set[str]:
    """The columns about episodes that have no value: all offline, else the info never reported."""
    info = set(plan.example[1].spec.info)
    names = {"return", "length", *info} if plan.offline else info - set(reported)
    return {EPISODE + name for name in names}


def line_and_totals(
    place: Mapping[str, int],
    totals: Mapping[str, Any],
    report: Report,
    score: Evaluation | None,
    plan: Plan,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A run's line at a `place` (its run, seed and step), and its totals after that line.

    If the run has just diverged, the totals record that, and the user is warned.
    """
    counts = {name: totals[name] + getattr(report, name) for name in COUNTS}
    line, after = {**place, **report.metrics, **counts}, {**totals, **counts}
    if report.divergence:
        step = (report.divergence.iteration + 1) * plan.iteration_size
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
