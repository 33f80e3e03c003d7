"""The figures that span all tasks."""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from jaxrl import analysis
from jaxrl.analysis import plots
from jaxrl.report import curves
from jaxrl.report.aggregates import CURVE, HEADINGS, Aggregate
from jaxrl.report.entries import are_unequal
from jaxrl.report.entry import View
from jaxrl.report.figures import MOST_LINES, Drawing, chances

SECTION = ""  # No task has this name.
_MOST_ROWS, _MOST_AGENTS_PAIRED = 30, 4


def draw(aggregate: Aggregate, view: View, colors: Mapping[str, str]) -> Iterator[Drawing]:
    """The aggregates, every task's curves, and the comparisons of whole distributions."""
    iqms = {name: interval.estimate for name, interval in aggregate.intervals["iqm"].items()}
    ranked = sorted(iqms, key=lambda name: -iqms[name])
    if aggregate.curves:
        yield _aggregate_curve(aggregate, ranked, view, colors)
    if ranked:
        rows = {
            HEADINGS[statistic]: {name: own[name] for name in ranked[:_MOST_ROWS]}
            for statistic, own in aggregate.intervals.items()
        }
        figure = plots.interval_panels(rows, x_label="Normalised score", colors=colors)
        caption = "Each with its 95% interval. A smaller optimality gap is better."
        yield Drawing(
            SECTION, "aggregate-scores", caption + _only(_MOST_ROWS, ranked), figure, is_wide=True
        )
    if len(aggregate.tasks) > 1:
        yield _curves(aggregate, ranked, view, colors)
    if ranked:
        yield _profiles(aggregate, ranked, colors)
    pairs = list(itertools.combinations(ranked, 2))
    if len(ranked) > _MOST_AGENTS_PAIRED:
        pairs = pairs[: min(len(ranked) - 1, _MOST_ROWS)]
    chance = partial(aggregate.interval, analysis.probability_of_improvement, resamples=1000)
    scores = {f"{x} over {y}": chance(x, y) for x, y in pairs}
    if scores:
        own = {name: colors[x] for name, (x, _) in zip(scores, pairs, strict=True)}
        yield chances(SECTION, "Chance of a higher score", scores, "on a task drawn at random", own)


def _only(most: int, names: list[str]) -> str:
    return f" Only {most} of {len(names)} are drawn." * (len(names) > most)


def _aggregate_curve(
    aggregate: Aggregate, ranked: list[str], view: View, colors: Mapping[str, str]
) -> Drawing:
    names = [name for name in ranked if name in aggregate.curves]
    entries = [own[name] for own in aggregate.tasks.values() for name in names[:MOST_LINES]]
    figure = plots.learning_curves(
        {name: aggregate.curves[name] for name in names[:MOST_LINES]},
        x_label=view.x_label(entries),
        y_label="IQM of normalised scores",
        colors=colors,
    )
    caption = curves.caption(entries, view, over="all tasks and seeds")
    if any(are_unequal([own[x].steps for own in aggregate.tasks.values()]) for x in names):
        caption += " A task with a smaller budget keeps its last level."
    caption += _only(MOST_LINES, names)
    return Drawing(SECTION, CURVE, caption, figure, numbers=f"{CURVE}.csv")


def _curves(
    aggregate: Aggregate, ranked: list[str], view: View, colors: Mapping[str, str]
) -> Drawing:
    sources = [*dict.fromkeys([*ranked, *(x for own in aggregate.tasks.values() for x in own)])]
    shown = {
        task: {source: entry for source, entry in own.items() if source in sources[:MOST_LINES]}
        for task, own in aggregate.tasks.items()
    }
    entries = [entry for own in shown.values() for entry in own.values()]
    figure = plots.curve_panels(
        {task: {k: curves.band(x) for k, x in own.items()} for task, own in shown.items()},
        x_label=view.x_label(entries),
        y_label=curves.y_label(entries, view),
        colors=colors,
    )
    caption = curves.caption(entries, view) + _only(MOST_LINES, sources)
    return Drawing(SECTION, "curves-by-task", caption, figure, is_wide=True)


def _profiles(aggregate: Aggregate, ranked: list[str], colors: Mapping[str, str]) -> Drawing:
    shown = ranked[:MOST_LINES]
    pooled = np.concatenate([own for name in shown for own in aggregate.scores[name]])
    # A few huge scores, as on Atari, would squeeze the rest into a corner.
    low, high = min(np.quantile(pooled, 0.02), 0), max(np.quantile(pooled, 0.95), 1)
    levels = np.linspace(low - 0.03 * (high - low), high + 0.03 * (high - low), 101)
    profile = partial(analysis.performance_profile, thresholds=levels)
    profiles = {name: (levels, aggregate.interval(profile, name, resamples=1000)) for name in shown}
    figure = plots.performance_profiles(profiles, title="Performance profiles", colors=colors)
    caption = "The share of all runs that score above each level, and its 95% interval."
    return Drawing(SECTION, "performance-profiles", caption + _only(MOST_LINES, ranked), figure)
