"""The figures of each task."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxrl import analysis
from jaxrl.analysis import Interval, plots
from jaxrl.errors import EnvFailure, UsageError
from jaxrl.report import curves
from jaxrl.report.baselines import Baseline
from jaxrl.report.entries import by_task, leaders
from jaxrl.report.entry import Entry, View, iqm_interval
from jaxrl.runs.store.lineage import ancestry

MOST_LINES = 8
_MOST_HEAT_MAPS, _MOST_ACTIONS = 3, 6
_TAUS = (np.arange(100) + 0.5) / 100


@dataclass(frozen=True)
class Drawing:
    """A figure, and how to read it.

    Attributes:
        section: The task that it belongs to, or a section of the page that spans tasks.
        name: What it shows. Its files are named for the section and this.
        numbers: The file that holds what it draws, if there is one.
    """

    section: str
    name: str
    caption: str
    figure: Figure
    is_wide: bool = False
    numbers: str | None = None


def draw(
    entries: Sequence[Entry], published: Sequence[Baseline], view: View, colors: Mapping[str, str]
) -> Iterator[Drawing]:
    """Every task's figures. `colors` are by source, and a sweep's lesser settings get others."""
    tasks = leaders(entries)
    for task, ranked in by_task(entries).items():
        references = {one.name: one.score for one in published if one.env == ranked[0].env}
        best = [entry for entry in ranked if entry is tasks[task][entry.source]]
        others = [entry for entry in ranked if entry is not tasks[task][entry.source]]
        shown = {one.name: one for one in (best + others)[: max(MOST_LINES, len(best))]}
        lesser = [entry.name for entry in others if entry.name in shown]
        own = plots.palette([*colors, *lesser]) | {x.name: colors[x.source] for x in best}
        figure = curves.draw_curves(shown, view, title=task, references=references, colors=own)
        caption = curves.caption([*shown.values()], view)
        caption += f" The best {len(shown)} of {len(ranked)} settings." * (len(shown) < len(ranked))
        yield Drawing(task, "curves", caption, figure)
        yield from _final_scores(task, shown, view, own)
        first, *rivals = [entry for entry in best if entry.scores.size > 1] or best[:1]
        if rivals and len(tasks) == 1:  # With more tasks, the overview compares over them all.
            pairs = {rival.name: (first.scores, rival.scores) for rival in rivals}
            intervals = analysis.bootstrap_interval(
                analysis.probability_of_improvement, pairs, resamples=1000, vectorized=True
            )
            title = f"Chance that {first.source} scores above"
            yield chances(task, title, intervals, "drawn at random", own)
        for leader in best:
            alike = [one for one in ranked if one.source == leader.source]
            yield from _sweep(task, alike, view, colors[leader.source])
            yield from _schedules(task, leader)
            yield from _returns(task, leader)


def chances(
    section: str,
    title: str,
    intervals: Mapping[str, Interval],
    where: str,
    colors: Mapping[str, str],
) -> Drawing:
    """Probabilities of improvement, each under the name of its pair."""
    figure = plots.intervals(
        intervals, title=title, x_label="Probability", reference=0.5, colors=colors
    )
    figure.axes[0].set_xlim(-0.02, 1.02)
    caption = f"One seed of each, {where}. An interval that spans 0.5 decides nothing."
    return Drawing(section, "improvement", caption, figure)


def _final_scores(
    task: str, shown: Mapping[str, Entry], view: View, colors: Mapping[str, str]
) -> Iterator[Drawing]:
    if scored := {name: entry for name, entry in shown.items() if entry.scores.size}:
        figure = plots.intervals(
            {name: entry.interval for name, entry in scored.items()},
            title="Final score",
            x_label="Greedy return" if view.final_noun == "return" else view.noun.capitalize(),
            scores={name: entry.scores for name, entry in scored.items()},
            colors=colors,
        )
        yield Drawing(
            task,
            "final-scores",
            "A bar is the IQM with its 95% interval, and a dot is a seed.",
            figure,
        )


def _schedules(task: str, entry: Entry) -> Iterator[Drawing]:
    """Nothing, unless the entry is the winners of population-based training."""
    for name in entry.members[0]["settings"] if entry.members else ():
        winners = {}
        for index, run in list(entry.runs.items())[:MOST_LINES]:
            changes = [(x.start, x.settings) for x in ancestry(entry.members, index)]
            winners[f"winner of seed {run['seed']}"] = _held(changes, name, run["steps"])
        members = []
        for run in entry.members:
            changes = [(copy["step"], copy["settings"]) for copy in run.get("copies", ())]
            members.append(_held([(0, run["settings"]), *changes], name, run["steps"]))
        is_log = str(entry.config["random"][name]).startswith("log")
        figure = plots.schedules(winners, members, setting=name, title=entry.source, is_log=is_log)
        caption = "The values that trained each winner's weights, followed back through its copies."
        yield Drawing(task, f"{entry.source}-schedule-of-{name}", caption, figure)


def _held(changes: Sequence[tuple[int, Any]], name: str, end: int) -> tuple[list[int], list[float]]:
    """The steps at which a setting changed and its values, with the last one again at the end."""
    values = [settings[name] for _, settings in changes]
    return [*(step for step, _ in changes), end], [*values, values[-1]]


def _tried(entries: Sequence[Entry], name: str) -> list[Any]:
    values = list({repr(entry.point[name]): entry.point[name] for entry in entries}.values())
    numeric = all(isinstance(value, int | float) for value in values)
    return sorted(values) if numeric else sorted(values, key=str)


def _pooled(entries: Sequence[Entry], **where: Any) -> tuple[np.ndarray, bool]:
    """The scores of the entries with these settings, and whether any of them diverged."""
    chosen = [one for one in entries if all(one.point[k] == x for k, x in where.items())]
    lost = [x.floor for x in chosen if x.has_outcome and not x.scores.size for _ in x.runs]
    scores = np.concatenate([lost, *(entry.scores for entry in chosen)])
    return scores[np.isfinite(scores)], any(entry.count("diverged") for entry in chosen)


def _sweep(task: str, entries: Sequence[Entry], view: View, color: str) -> Iterator[Drawing]:
    source, label = entries[0].source, f"Final {view.final_noun}"
    axes = {name: _tried(entries, name) for name in entries[0].point}
    axes = {name: values for name, values in axes.items() if len(values) > 1}
    if not any(entry.scores.size for entry in entries):
        return
    for name, values in axes.items():
        scores, diverged = zip(*(_pooled(entries, **{name: x}) for x in values), strict=True)
        line = Interval(*np.transpose([iqm_interval(one) for one in scores]))
        figure = plots.sensitivity(
            values,
            {"": line},
            setting=name,
            title=source,
            y_label=label,
            diverged={"": diverged},
            colors={"": color},
        )
        caption = "The IQM and its 95% interval" + ", over the other settings too" * (len(axes) > 1)
        yield Drawing(task, f"{source}-sensitivity-to-{name}", f"{caption}.", figure)
    gridded = [name for name in axes if name in entries[0].config.get("grid", {})]
    for down, across in itertools.islice(itertools.combinations(gridded, 2), _MOST_HEAT_MAPS):
        cells = [
            [_pooled(entries, **{down: y, across: x}) for x in axes[across]] for y in axes[down]
        ]
        figure = plots.heat_map(
            np.array([[analysis.iqm(x) if x.size else np.nan for x, _ in row] for row in cells]),
            rows=(down, axes[down]),
            columns=(across, axes[across]),
            title=source,
            label=label,
            diverged=[[diverged for _, diverged in row] for row in cells],
        )
        caption = "Each cell is the IQM of its final scores."
        yield Drawing(task, f"{source}-{down}-by-{across}", caption, figure)


def _returns(task: str, entry: Entry) -> Iterator[Drawing]:
    """Nothing, unless the agent is distributional and loads without the user's own code."""
    if not {"num_quantiles", "num_atoms"} & {*entry.config, *entry.point}:
        return
    from jaxrl.runs.playback import first_of, one_instance
    from jaxrl.runs.stored_runs import load_policy, load_task  # Late, since they import JAX.

    index = next((i for i, run in entry.runs.items() if run["status"] != "diverged"), -1)
    try:
        policy = load_policy(entry.folder, index)
        with closing(one_instance(load_task(entry.folder, index), seed=0)) as instance:
            quantiles = policy.quantiles(first_of(instance.reset()).obs, _TAUS)
    except (UsageError, EnvFailure):
        return
    best = sorted(np.argsort(-quantiles.mean(-1))[:_MOST_ACTIONS])
    lines = {f"action {i}" if len(quantiles) > 1 else "greedy action": quantiles[i] for i in best}
    figure = plots.return_distributions(_TAUS, lines, title=entry.name)
    caption = f"What seed {entry.runs[index]['seed']} expects at the start of an episode."
    yield Drawing(task, f"{entry.source}-return-distribution", caption, figure)
