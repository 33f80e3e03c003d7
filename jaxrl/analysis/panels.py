"""The figures that only a report draws: grids of panels, and a population's schedules."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxrl.analysis import _marks as marks
from jaxrl.analysis import _style as style
from jaxrl.analysis.bootstrap import Interval

_WIDTH, _PANEL_HEIGHT = 11.0, 2.6


def interval_panels(
    panels: Mapping[str, Mapping[str, Interval]], *, x_label: str, colors: marks.Colors
) -> Figure:
    """Side by side, a panel for each title with a row for each name. All have the same names."""
    height = marks.height_of_rows([*next(iter(panels.values()))])
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False, gridspec_kw={"wspace": 0.06})[
        0
    ]
    for axes, (title, estimates) in zip(row, panels.items(), strict=True):
        style.dress(axes, title, x_label, "")
        marks.interval_rows(axes, estimates, colors)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def curve_panels(
    panels: Mapping[str, Mapping[str, marks.Band]],
    *,
    x_label: str,
    y_label: str,
    colors: marks.Colors,
) -> Figure:
    """A grid with a panel of lines for each title, and one legend."""
    columns = len(panels) if len(panels) <= 4 else 3 if len(panels) in (5, 6, 9) else 4
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(_WIDTH, _PANEL_HEIGHT * rows + 0.3), layout="constrained")
    legend: dict[str, Artist] = {}
    for place, (title, lines) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, place + 1)
        is_lowest = place + columns >= len(panels)
        labels = x_label * is_lowest, y_label * (place % columns == 0)
        style.dress(axes, title, *labels, title_width=104 // columns)
        legend |= {name: line for line, name in marks.bands(axes, lines, colors)}
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        style.label_steps(axes)
    style.add_legend(figure, [(line, name) for name, line in legend.items()])
    return figure


def schedules(
    winners: Mapping[str, marks.Curve],
    members: Sequence[marks.Curve],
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
    entries: list[marks.LegendEntry] = []
    for index, (name, curve) in enumerate(winners.items()):
        (line,) = axes.step(*curve, where="post", color=style.color(index), lw=2)
        entries.append((line, name))
    (other,) = axes.plot([], [], color=style.MUTED, linewidth=0.8, alpha=0.6)
    axes.set_yscale("log" if is_log else "linear")
    style.label_steps(axes)
    style.add_legend(figure, [*entries, (other, "every member")])
    return figure
