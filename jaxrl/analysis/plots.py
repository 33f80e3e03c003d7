"""Figures from arrays. Each is a Matplotlib `Figure` made without pyplot, free to restyle.

A figure is 3.25 inches wide, as a paper's column is, and its text is 7 or 8 points.
Labels are drawn as they are written: none is read as mathematics. NaN stands for a missing value.
"""

import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import IO, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from jaxrl.analysis import style
from jaxrl.analysis.bootstrap import Interval

__all__ = [
    "heat_map",
    "intervals",
    "learning_curves",
    "palette",
    "performance_profiles",
    "return_distributions",
    "save",
    "save_learning_curve",
    "sensitivity",
]

_MOST_RUNS_NAMED = 8
_MOST_CELLS_LABELLED, _MOST_POINTS_JOINED = 6, 12
_PANEL_HEIGHT = 1.7


def palette(names: Sequence[str]) -> dict[str, str]:
    """A colour for each name. Give it as `colors`, and a name looks the same in every figure.

    Example:
        >>> colors = palette(["ours", "theirs"])
    """
    return {name: style.color(index) for index, name in enumerate(names)}


def save(
    figure: Figure, file: str | os.PathLike[str] | IO[bytes], format: str | None = None
) -> None:
    """Write a figure at print quality. A PDF embeds TrueType fonts, as publishers ask.

    Example:
        >>> save(figure, "figure.pdf", "pdf")
    """
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # It is drawn as a box.
        figure.savefig(file, format=format, dpi=300)


def save_learning_curve(
    path: str | os.PathLike[str] | IO[bytes],
    curves: Mapping[str, style.Curve],
    *,
    title: str,
    x_label: str = "Environment steps",
    y_label: str = "Episode return",
) -> None:
    """Write a picture with one thin line for each run; `curves` maps a name to (steps, returns).

    Example:
        >>> save_learning_curve("curve.png", {"seed 0": (steps, returns)}, title="CartPole")
    """
    figure, axes = style.new_axes(title, x_label, y_label)
    named = len(curves) <= _MOST_RUNS_NAMED
    for index, (name, curve) in enumerate(curves.items()):
        steps, returns = style.known(*curve)
        if len(steps):
            axes.plot(
                steps,
                returns,
                color=style.color(index if named else 0),
                alpha=1 if named else max(0.04, 1.6 / len(curves) ** 0.5),
                linewidth=1.2 if named else 0.8,
                marker="o" if len(steps) == 1 else None,
                markersize=3,
                label=name if named else None,
            )
    if not axes.lines:
        style.say_empty(axes, "No episode has ended yet")
    elif len(curves) > 1:
        if not named:
            axes.lines[0].set_label(f"{len(axes.lines)} runs")
        style.add_legend(figure)
    style.label_steps(axes)
    save(figure, path)


def learning_curves(
    curves: Mapping[str, style.Band],
    *,
    title: str = "",
    y_label: str = "Episode return",
    diverged: Mapping[str, Sequence[style.Curve]] | None = None,
    references: Mapping[str, float] | None = None,
    x_label: str = "Environment steps",
    colors: Mapping[str, str] | None = None,
) -> Figure:
    """Lines with shaded intervals over environment steps.

    Args:
        curves: For each name, the steps and an `Interval` of arrays as long.
        title: Above the axes.
        y_label: Beside them.
        diverged: For names in `curves`, single runs as (steps, returns); each ends in a cross.
        references: Scores to mark with level lines, such as published ones.
        x_label: Under the axes, if the curves run over something else.
        colors: By name; see `palette`.

    Example:
        >>> band = bootstrap_interval(iqm, returns[..., None], vectorized=True)  # [steps, runs]
        >>> learning_curves({"ours": (steps, band)}, title="CartPole")
    """
    figure, axes = style.new_axes(title, x_label, y_label)
    style.bands(axes, curves, colors)
    for index, name in enumerate(curves):
        for run in (diverged or {}).get(name, ()):
            steps, returns = style.known(*run)
            axes.plot(steps, returns, ":", color=style.color(index, name, colors), linewidth=1)
            style.crosses(axes, steps[-1:], returns[-1:], marker="x", mew=1.6)
    if not any(np.isfinite(line.get_ydata()).any() for line in axes.lines):
        style.say_empty(axes, "No episode has ended yet")
    for index, (name, score) in enumerate((references or {}).items()):
        pattern = (0, (5, 2, *(1, 2) * index))
        axes.axhline(score, color=style.MUTED, lw=1, ls=pattern, label=name)
    style.label_steps(axes)
    style.add_legend(figure)
    return figure


def performance_profiles(
    profiles: Mapping[str, style.Band],
    *,
    title: str = "",
    x_label: str = "Normalised score",
    colors: Mapping[str, str] | None = None,
) -> Figure:
    """For each name, the thresholds and the `Interval` of its `performance_profile` at them.

    Example:
        >>> band = bootstrap_interval(lambda x: performance_profile(x, thresholds), scores)
        >>> performance_profiles({"ours": (thresholds, band)}, title="MinAtar")
    """
    figure, axes = style.new_axes(title, x_label, "Share of runs above it")
    style.bands(axes, profiles, colors)
    style.add_legend(figure)
    axes.set_ylim(-0.02, 1.02)
    return figure


def intervals(
    estimates: Mapping[str, Interval],
    *,
    title: str = "",
    x_label: str = "",
    scores: Mapping[str, ArrayLike] | None = None,
    reference: float | None = None,
    colors: Mapping[str, str] | None = None,
) -> Figure:
    """A row for each name, with its interval as a bar and its single `scores`, if any, as dots.

    `reference` marks a value with an upright line, such as 0.5 for a probability of improvement.

    Example:
        >>> intervals({"ours": bootstrap_interval(iqm, scores)}, title="IQM", x_label="Score")
    """
    figure, axes = style.new_axes(title, x_label, "", height=style.height_of_rows([*estimates]))
    style.interval_rows(axes, estimates, colors)
    for row, name in enumerate(estimates):
        dots = np.ravel((scores or {}).get(name, []))
        spread = np.linspace(-0.2, 0.2, len(dots) + 2)[1:-1]
        axes.plot(dots, row + spread, "o", color=style.INK, ms=2.6, alpha=0.55, mew=0, zorder=4)
    if reference is not None:
        axes.axvline(reference, color=style.MUTED, linewidth=1, linestyle="--")
    return figure


def sensitivity(
    values: Sequence[Any],
    lines: Mapping[str, Interval],
    *,
    setting: str,
    title: str = "",
    y_label: str = "Final return",
    diverged: Mapping[str, ArrayLike] | None = None,
    colors: Mapping[str, str] | None = None,
) -> Figure:
    """A score against the values of one setting.

    Args:
        values: Those tried, in order. Positive numbers that span a factor of ten get a log axis.
        lines: For each name, an `Interval` of arrays with an entry for each value.
        setting: The setting's name.
        title: Above the axes.
        y_label: Beside them.
        diverged: For names in `lines`, whether a run diverged at each value; shown as a cross.
        colors: By name; see `palette`.

    Example:
        >>> band = bootstrap_interval(iqm, sweep.scores[..., None], vectorized=True)
        >>> sensitivity(sweep.axes["gamma"], {"DQN": band}, setting="gamma")
    """
    figure, axes = style.new_axes(title, setting, y_label)
    numeric = all(isinstance(v, int | float) and not isinstance(v, bool) for v in values)
    x = np.array(values, float) if numeric else np.arange(len(values), dtype=float)
    if numeric and x.min() > 0 and x.max() >= 9.99 * x.min():
        axes.set_xscale("log")
    # A random search gives each value one point, and a line through those would mean nothing.
    joined = numeric and len(values) <= _MOST_POINTS_JOINED
    for index, (name, interval) in enumerate(lines.items()):
        estimate, low, high = (np.asarray(part, float) for part in interval)
        at = x if numeric else x + 0.5 * ((index + 0.5) / len(lines) - 0.5)
        color = style.color(index, name, colors)
        axes.plot(at, estimate, "o-" if joined else "o", color=color, lw=1.3, ms=3.5, label=name)
        axes.vlines(at, low, high, color=color, linewidth=2.5, alpha=0.35)
        failed = np.asarray((diverged or {}).get(name, np.zeros(len(x))), bool)
        if failed.any():
            style.crosses(axes, at[failed], estimate[failed], marker="x", ms=7, mew=1.6)
    if not numeric or (joined and _are_apart(axes, x)):
        axes.set_xticks(x, [_value_text(value) for value in values])
        axes.set_xticks([], minor=True)
    style.add_legend(figure)
    return figure


def heat_map(
    scores: ArrayLike,
    *,
    rows: tuple[str, Sequence[Any]],
    columns: tuple[str, Sequence[Any]],
    title: str = "",
    label: str = "Final return",
    diverged: ArrayLike | None = None,
) -> Figure:
    """A score over two settings.

    Args:
        scores: `[rows, columns]`.
        rows: A setting's name and its values.
        columns: Another's.
        title: Above the axes.
        label: Of the colour bar.
        diverged: Whether a run diverged in each cell, `[rows, columns]`; shown as a cross.

    Example:
        >>> heat_map(np.eye(2), rows=("gamma", [0.9, 0.99]), columns=("n_step", [1, 3]))
    """
    scores = np.asarray(scores, float)
    figure, axes = style.new_axes(title, columns[0], rows[0])
    axes.grid(visible=False)
    axes.spines["bottom"].set_visible(False)
    mesh = axes.pcolormesh(np.ma.masked_invalid(scores), cmap="viridis", ec="white", lw=0.6)
    for axis, (_, values) in ((axes.yaxis, rows), (axes.xaxis, columns)):
        shown = range(0, len(values), -(-len(values) // 5))
        axis.set_ticks([i + 0.5 for i in shown], [_value_text(values[i]) for i in shown])
    if max(scores.shape) <= _MOST_CELLS_LABELLED:
        for row, column in np.argwhere(np.isfinite(scores)):
            score = scores[row, column]
            axes.text(
                column + 0.5,
                row + 0.5,
                f"{score:.0f}" if abs(score) >= 100 else f"{score:.3g}",
                ha="center",
                va="center",
                fontsize=style.SMALL,
                color=style.INK if np.ravel(mesh.norm(np.array([score])))[0] > 0.6 else "white",
            )
    if diverged is not None and np.any(diverged):
        row, column = np.nonzero(np.asarray(diverged))
        style.crosses(axes, column + 0.85, row + 0.8, marker="X", mec="white", ms=7)
        style.add_legend(figure)
    bar = figure.colorbar(mesh, ax=axes)
    bar.set_label(style.plain(label), color=style.INK, fontsize=style.LARGE)
    bar.ax.tick_params(colors=style.INK, labelsize=style.SMALL, length=0)
    bar.ax.spines[:].set_visible(False)
    return figure


def return_distributions(
    taus: ArrayLike, quantiles: Mapping[str, ArrayLike], *, title: str = ""
) -> Figure:
    """Cumulative distributions: for each name, its return's quantiles at the fractions `taus`.

    Quantiles are drawn in the order given, so any that cross show as a line turning back.

    Example:
        >>> return_distributions(taus, {"left": policy.quantiles(obs, taus)[0]}, title="Start")
    """
    figure, axes = style.new_axes(title, "Discounted return", "Cumulative probability")
    for (name, values), color in zip(quantiles.items(), style.shades(len(quantiles)), strict=True):
        axes.plot(values, taus, color=color, lw=1.3, label=name)
    axes.set_ylim(0, 1)
    style.add_legend(figure)
    return figure


def interval_panels(
    panels: Mapping[str, Mapping[str, Interval]], *, x_label: str, colors: style.Colors
) -> Figure:
    """Side by side, a panel for each title with a row for each name. All have the same names."""
    height = style.height_of_rows([*next(iter(panels.values()))])
    figure = Figure(figsize=(style.PAGE_WIDTH, height), layout="constrained")
    figure.subplots(1, len(panels), sharey=True, gridspec_kw={"wspace": 0.06})
    for axes, (title, estimates) in zip(figure.axes, panels.items(), strict=True):
        style.dress(axes, title, x_label, "")
        style.interval_rows(axes, estimates, colors)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure


def curve_panels(
    panels: Mapping[str, Mapping[str, style.Band]],
    *,
    x_label: str,
    y_label: str,
    colors: style.Colors,
) -> Figure:
    """A grid with a panel of lines for each title, and one legend."""
    columns = len(panels) if len(panels) <= 4 else 3 if len(panels) in (5, 6, 9) else 4
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(style.PAGE_WIDTH, _PANEL_HEIGHT * rows + 0.2), layout="constrained")
    for place, (title, lines) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, place + 1)
        is_lowest = place + columns >= len(panels)
        labels = x_label * is_lowest, y_label * (place % columns == 0)
        style.dress(axes, title, *labels, title_width=80 // columns)
        style.bands(axes, lines, colors)
        style.label_steps(axes)
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 2.5, 5, 10]))
    style.add_legend(figure)
    return figure


def schedules(
    winners: Mapping[str, style.Curve],
    members: Sequence[style.Curve],
    *,
    setting: str,
    title: str,
    is_log: bool,
) -> Figure:
    """A setting over training. Each curve holds a value from its step until the next."""
    figure, axes = style.new_axes(title, "Environment steps of one member", setting)
    faint = max(0.08, min(0.4, 2 / len(members) ** 0.7))
    for steps, values in members:
        level = axes.hlines(np.ravel(values)[:-1], np.ravel(steps)[:-1], np.ravel(steps)[1:])
        level.set(color=style.MUTED, linewidth=0.8, alpha=faint)
    for (name, curve), color in zip(winners.items(), style.shades(len(winners)), strict=True):
        axes.step(*curve, where="post", color=color, lw=1.5, label=name)
    axes.plot([], [], color=style.MUTED, linewidth=0.8, alpha=0.6, label="every member")
    axes.set_yscale("log" if is_log else "linear")
    style.label_steps(axes)
    style.add_legend(figure)
    return figure


def _are_apart(axes: Axes, x: np.ndarray) -> bool:
    """Whether a tick label fits at each of `x`."""
    places = np.sort(np.log(x) if axes.get_xscale() == "log" else x)
    return all(b - a >= 0.18 * np.ptp(places) for a, b in itertools.pairwise(places))


def _value_text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else style.plain(value, 10)
