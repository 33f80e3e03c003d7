"""A report's figures."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxrl import analysis
from jaxrl.analysis import Interval, plots
from jaxrl.errors import EnvFailure, UsageError
from jaxrl.report.baselines import Baseline
from jaxrl.report.curves import draw_curves
from jaxrl.report.entries import Entry, by_task, iqm_interval
from jaxrl.runs.store.files import replacing

_MOST_LINES, _MOST_HEAT_MAPS, _MOST_ACTIONS = 8, 3, 6
_TAUS = (np.arange(100) + 0.5) / 100


@dataclass(frozen=True)
class Drawing:
    """A figure, the section that it belongs to, a word for its file's name, and how to read it."""

    section: str
    kind: str
    caption: str
    figure: Figure


def draw(entries: Sequence[Entry], published: Sequence[Baseline]) -> Iterator[Drawing]:
    """Every figure, section by section."""
    tasks = by_task(entries)
    yield from _across_tasks(tasks)
    for task, ranked in tasks.items():
        references = {one.name: one.score for one in published if one.env == ranked[0].env}
        leaders = _leaders(ranked)
        shown = leaders + [entry for entry in ranked if entry.name not in {x.name for x in leaders}]
        yield _curves(task, shown[: max(_MOST_LINES, len(leaders))], len(ranked), references)
        yield from _final_scores(task, shown[: max(_MOST_LINES, len(leaders))], leaders)
        for leader in leaders:
            yield from _sweep(task, [entry for entry in ranked if entry.source == leader.source])
            yield from _returns(task, leader)


def save_all(drawings: Iterator[Drawing], folder: Path) -> list[tuple[str, str, Path]]:
    """Write each as PDF and PNG, and give its section, its caption and its PNG file."""
    saved = []
    for number, drawing in enumerate(drawings, 1):
        for suffix in "pdf", "png":
            path = folder / f"figure-{number}-{drawing.kind}.{suffix}"
            with replacing(path, "wb") as file:
                plots.save(drawing.figure, file, suffix)
        saved.append((drawing.section, drawing.caption, path))
    return saved


def _leaders(ranked: Sequence[Entry]) -> list[Entry]:
    """The best entry of each folder."""
    firsts: dict[str, Entry] = {}
    for entry in ranked:
        firsts.setdefault(entry.source, entry)
    return list(firsts.values())


def _curves(task: str, shown: Sequence[Entry], count: int, references: dict[str, float]) -> Drawing:
    figure = draw_curves({entry.name: entry for entry in shown}, title=task, references=references)
    caption = "Training return, exploration included: the IQM over seeds and its 95% interval."
    caption += f" The best {len(shown)} of {count} settings." * (len(shown) < count)
    return Drawing(task, "curves", caption, figure)


def _final_scores(task: str, shown: Sequence[Entry], leaders: Sequence[Entry]) -> Iterator[Drawing]:
    if scored := [entry for entry in shown if entry.scores.size]:
        figure = plots.intervals(
            {entry.name: entry.interval for entry in scored},
            title="Final score",
            x_label="Greedy return",
            scores={entry.name: entry.scores for entry in scored},
        )
        yield Drawing(task, "scores", "The IQM and its 95% interval. Each dot is a seed.", figure)
    first, *others = [entry for entry in leaders if entry.scores.size > 1] or [leaders[0]]
    if others:
        chances = {
            other.name: analysis.bootstrap_interval(
                analysis.probability_of_improvement,
                *(first.scores, other.scores),
                resamples=1000,
                vectorized=True,
            )
            for other in others
        }
        figure = plots.intervals(
            chances, title=f"Chance that {first.source} beats", x_label="Probability", reference=0.5
        )
        caption = "One seed of each, drawn at random. An interval that spans 0.5 decides nothing."
        yield Drawing(task, "improvement", caption, figure)


def _tried(entries: Sequence[Entry], name: str) -> list[Any]:
    values = list({repr(entry.point[name]): entry.point[name] for entry in entries}.values())
    numeric = all(isinstance(value, int | float) for value in values)
    return sorted(values) if numeric else sorted(values, key=str)


def _pooled(entries: Sequence[Entry], **where: Any) -> tuple[np.ndarray, bool]:
    """The scores of the entries with these settings, and whether any of them diverged."""
    chosen = [one for one in entries if all(one.point[k] == x for k, x in where.items())]
    scores = np.concatenate([np.zeros(0), *(entry.scores for entry in chosen)])
    return scores, any(entry.count("diverged") for entry in chosen)


def _sweep(task: str, entries: Sequence[Entry]) -> Iterator[Drawing]:
    source = entries[0].source
    axes = {name: _tried(entries, name) for name in entries[0].point}
    axes = {name: values for name, values in axes.items() if len(values) > 1}
    if not any(entry.scores.size for entry in entries):
        return
    for name, values in axes.items():
        scores, diverged = zip(*(_pooled(entries, **{name: x}) for x in values), strict=True)
        line = Interval(*np.transpose([iqm_interval(one) for one in scores]))
        figure = plots.sensitivity(
            values, {"": line}, setting=name, title=source, diverged={"": diverged}
        )
        caption = "The IQM and its 95% interval" + ", over the other settings too" * (len(axes) > 1)
        yield Drawing(task, "sensitivity", f"{caption}.", figure)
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
            diverged=[[diverged for _, diverged in row] for row in cells],
        )
        yield Drawing(task, "heat-map", "The IQM of the final scores in each cell.", figure)


def _returns(task: str, entry: Entry) -> Iterator[Drawing]:
    """Nothing, unless the agent is distributional and loads without the user's own code."""
    if not {"num_quantiles", "num_atoms"} & {*entry.config, *entry.point}:
        return
    from jaxrl.runs.loading import load_policy, load_task  # Late, since they import JAX.
    from jaxrl.runs.playing import first_of, one_instance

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
    yield Drawing(task, "returns", caption, figure)


def _across_tasks(tasks: dict[str, list[Entry]]) -> Iterator[Drawing]:
    """For the agents that have one folder on every task."""
    columns: dict[str, list[np.ndarray]] = {}
    for ranked in tasks.values():
        leaders = [entry for entry in _leaders(ranked) if entry.scores.size]
        for entry in leaders:
            if sum(other.agent == entry.agent for other in leaders) == 1:
                span = max(one.scores.max() for one in leaders) - entry.floor
                columns.setdefault(entry.agent, []).append(
                    (entry.scores - entry.floor) / (span or 1)
                )
    scores = {
        agent: np.stack([column[: min(map(len, own))] for column in own], -1)
        for agent, own in columns.items()
        if len(own) == len(tasks) > 1
    }
    if not scores:
        return
    scale = (
        "On each task, 0 is the lowest return seen and 1 the best final score. An agent uses as "
        "many seeds on every task as on its scarcest."
    )
    intervals = {agent: iqm_interval(own) for agent, own in scores.items()}
    figure = plots.intervals(intervals, title="All tasks", x_label="Normalised score, IQM")
    yield Drawing("All tasks", "aggregate", f"Stratified bootstrap intervals. {scale}", figure)
    levels = np.linspace(0, 1, 51)

    def profile(own: np.ndarray) -> np.ndarray:
        return analysis.performance_profile(own, levels)

    profiles = {
        agent: (levels, analysis.bootstrap_interval(profile, own, resamples=1000, vectorized=True))
        for agent, own in scores.items()
    }
    figure = plots.performance_profiles(profiles, title="Performance profiles")
    yield Drawing("All tasks", "profiles", "A curve that lies above another is better.", figure)
