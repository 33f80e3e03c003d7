"""The marks that single figures and grids of panels both draw."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxrl.analysis import _style as style
from jaxrl.analysis.bootstrap import Interval

Curve = tuple[ArrayLike, ArrayLike]
Band = tuple[ArrayLike, Interval]
LegendEntry = tuple[Artist, str]
Colors = Mapping[str, str] | None


def known(x: ArrayLike, y: ArrayLike, *others: ArrayLike) -> list[np.ndarray]:
    """The arrays without the points where `y` is missing, so that a line runs on across them."""
    is_known = np.isfinite(np.asarray(y, float))
    return [np.asarray(array, float)[is_known] for array in (x, y, *others)]


def color_of(name: str, index: int, colors: Colors) -> str:
    """The colour that was asked for, or else the next of the palette."""
    return (colors or {}).get(name, style.color(index))


def bands(axes: Axes, lines: Mapping[str, Band], colors: Colors = None) -> list[LegendEntry]:
    """Lines with shaded intervals."""
    entries: list[LegendEntry] = []
    for index, (name, (x, interval)) in enumerate(lines.items()):
        x, estimate, low, high = known(x, *interval)
        color, marker = color_of(name, index, colors), "o" if len(x) == 1 else None
        (line,) = axes.plot(x, estimate, color=color, ls=style.dashes(index), lw=1.8, marker=marker)
        axes.fill_between(x, low, high, color=color, alpha=0.16, linewidth=0)
        entries.append((line, name))
    return entries


def height_of_rows(names: Sequence[str]) -> float:
    """That of a figure of `interval_rows`, in inches."""
    lines = max((style.plain(name, 32).count("\n") + 1 for name in names), default=1)
    return max(2.0, 1.1 + (0.18 + 0.15 * lines) * len(names))


def interval_rows(axes: Axes, estimates: Mapping[str, Interval], colors: Colors = None) -> None:
    """A row for each name, with its interval as a bar."""
    for row, (name, (estimate, low, high)) in enumerate(estimates.items()):
        color = color_of(name, row, colors)
        axes.fill_betweenx([row - 0.28, row + 0.28], low, high, color=color, alpha=0.3, lw=0)
        axes.plot([estimate] * 2, [row - 0.28, row + 0.28], color=color, lw=2.4, zorder=3)
    labels = [style.plain(name, 32) for name in estimates]
    axes.set_yticks(range(len(labels)), labels, color=style.INK)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(visible=False, axis="y")
