"""The look and the marks that figures share. It sets nothing global."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from jaxrl.analysis.bootstrap import Interval

Curve = tuple[ArrayLike, ArrayLike]
Band = tuple[ArrayLike, Interval]
Colors = Mapping[str, str] | None

_DIVERGED = "a run diverged"
_ROW_WIDTH = 24  # The letters in a line of the name of a row.
INK, MUTED, GRID, ALERT = "#1f2933", "#5f6b7a", "#e6e9ed", "#c0271d"
# Okabe and Ito's colours come first, since they stay apart under colour blindness.
COLORS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#5d3a9b", "#8c7a1e",
    "#222222", "#882255", "#99bb33", "#44aa99", "#ee3377", "#8899aa", "#663300", "#aa88ee",
    "#003355", "#ffaa88", "#115511", "#ccbb00",
)  # fmt: skip
_DASHES, _COLORS_IN_A_DASH = ("-", "--", "-.", ":"), 8
COLUMN_WIDTH, PAGE_WIDTH = 3.25, 6.75  # In inches, as in a paper with two columns.
SMALL, LARGE = 7, 8  # The sizes of text, in points.


def color(index: int, name: str = "", colors: Colors = None) -> str:
    """The colour that was asked for under a name, or else the next of the palette."""
    return (colors or {}).get(name, COLORS[index % len(COLORS)])


def dashes(index: int) -> str:
    """Tells apart the lines whose colours may look alike."""
    return _DASHES[index // _COLORS_IN_A_DASH % len(_DASHES)]


def shades(count: int) -> np.ndarray:
    """Colours for lines that are not agents, which therefore keep the palette to themselves."""
    return colormaps["magma"](np.linspace(0.1, 0.75, count))  # type: ignore[no-any-return]


def plain(text: str, width: int = 44) -> str:
    """A user's text, wrapped, and with no dollar sign that Matplotlib would read as maths."""
    lines = textwrap.wrap(str(text), width, max_lines=3, placeholder="...", break_on_hyphens=False)
    return "\n".join(lines).replace("$", r"\$")


def new_axes(title: str, x_label: str, y_label: str, *, height: float = 2.3) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(COLUMN_WIDTH, height), layout="constrained")
    axes = figure.add_subplot()
    dress(axes, title, x_label, y_label)
    return figure, axes


def dress(axes: Axes, title: str, x_label: str, y_label: str, *, title_width: int = 34) -> None:
    axes.set_title(plain(title, title_width), color=INK, fontsize=LARGE, fontweight="bold", pad=5)
    axes.set_xlabel(plain(x_label), color=INK, fontsize=LARGE)
    y_label = "\n".join(plain(line, 28) for line in y_label.split("\n"))
    axes.set_ylabel(y_label, color=INK, fontsize=LARGE)
    axes.tick_params(which="both", colors=INK, labelsize=SMALL, length=0, pad=3)
    axes.yaxis.get_offset_text().set_fontsize(SMALL)
    axes.xaxis.get_offset_text().set_fontsize(SMALL)
    axes.ticklabel_format(axis="x", useOffset=False)  # Else 499.9 reads as -0.1 + 5e2.
    axes.grid(color=GRID, linewidth=0.6)
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(MUTED)


def label_steps(axes: Axes) -> None:
    """Count the x axis from 0, as 50k or 1.5M."""

    def text(steps: float, _: int) -> str:
        for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
            if steps >= size:
                return f"{steps / size:g}{suffix}"
        return f"{steps:g}"

    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(text))
    axes.set_xlim(left=0)


def add_legend(figure: Figure) -> None:
    """A legend of the labelled lines, under the axes, where it hides no data. The figure grows."""
    drawn = [line for axes in figure.axes for line in axes.lines]
    drawn.sort(key=lambda line: line.get_label() == _DIVERGED)
    unlike = {(str(line.get_label()), str(line.get_color())): line for line in drawn}
    # Matplotlib calls a line without a label `_child0`, and so on.
    entries = [(line, name) for (name, _), line in unlike.items() if not name.startswith("_child")]
    if not entries:
        return
    letters = int(15 * figure.get_figwidth())  # As many as fit across it.
    labels = [plain(label, letters - 6) for _, label in entries]
    columns = max(1, min(len(labels), letters // (max(map(len, labels)) + 6)))
    legend = figure.legend(
        [artist for artist, _ in entries],
        ["-"] * len(labels),  # Matplotlib drops a label that starts with an underscore.
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=SMALL,
        handlelength=1.6,
        columnspacing=1.2,
        labelcolor=INK,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.15 * -(-lines // columns))


def say_empty(axes: Axes, message: str) -> None:
    axes.text(0.5, 0.5, message, transform=axes.transAxes, ha="center", color=MUTED, size=LARGE)
    axes.set(xticks=[], yticks=[])


def known(x: ArrayLike, y: ArrayLike, *others: ArrayLike) -> list[np.ndarray]:
    """The arrays without the points where `y` is missing, so that a line runs on across them."""
    is_known = np.isfinite(np.asarray(y, float))
    return [np.asarray(array, float)[is_known] for array in (x, y, *others)]


def bands(axes: Axes, lines: Mapping[str, Band], colors: Colors = None) -> None:
    """Lines with shaded intervals."""
    for index, (name, (x, interval)) in enumerate(lines.items()):
        x, estimate, low, high = known(x, *interval)
        own, marker = color(index, name, colors), "o" if len(x) == 1 else None
        axes.plot(x, estimate, color=own, ls=dashes(index), lw=1.3, marker=marker, label=name)
        axes.fill_between(x, low, high, color=own, alpha=0.16, linewidth=0)


def crosses(axes: Axes, x: ArrayLike, y: ArrayLike, **look: Any) -> None:
    """Mark where runs diverged. The legend explains these marks last."""
    axes.plot(x, y, linestyle="none", color=ALERT, label=_DIVERGED, **look)


def height_of_rows(names: Sequence[str]) -> float:
    """That of a figure of `interval_rows`, in inches."""
    lines = max((plain(name, _ROW_WIDTH).count("\n") + 1 for name in names), default=1)
    return max(1.2, 0.7 + (0.1 + 0.11 * lines) * len(names))


def interval_rows(axes: Axes, estimates: Mapping[str, Interval], colors: Colors = None) -> None:
    """A row for each name, with its interval as a bar."""
    for row, (name, (estimate, low, high)) in enumerate(estimates.items()):
        own = color(row, name, colors)
        axes.fill_betweenx([row - 0.28, row + 0.28], low, high, color=own, alpha=0.3, lw=0)
        axes.plot([estimate] * 2, [row - 0.28, row + 0.28], color=own, lw=1.8, zorder=3)
    labels = [plain(name, _ROW_WIDTH) for name in estimates]
    axes.set_yticks(range(len(labels)), labels, color=INK)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(visible=False, axis="y")
