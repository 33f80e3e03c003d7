"""A figure with its place in the page, and the one kind that both parts of the page have."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jaxrl import analysis
from jaxrl.analysis import plots
from jaxrl.runs.store.files import replacing

MOST_LINES = 8


@dataclass(frozen=True)
class Drawing:
    """A figure, the section that it belongs to, a word for its file's name, and how to read it."""

    section: str
    kind: str
    caption: str
    figure: Figure
    is_wide: bool = False


@dataclass(frozen=True)
class Picture:
    """A drawing once it is saved. Its PDF lies beside its PNG."""

    section: str
    caption: str
    png: Path
    is_wide: bool


def save_all(drawings: Iterable[Drawing], folder: Path) -> list[Picture]:
    """Write each as PDF and PNG."""
    saved = []
    for number, drawing in enumerate(drawings, 1):
        for suffix in "pdf", "png":
            path = folder / f"figure-{number}-{drawing.kind}.{suffix}"
            with replacing(path, "wb") as file:
                plots.save(drawing.figure, file, suffix)
        saved.append(Picture(drawing.section, drawing.caption, path, drawing.is_wide))
    return saved


def chances(
    section: str,
    title: str,
    pairs: Mapping[str, tuple[np.ndarray, np.ndarray]],
    where: str,
    colors: Mapping[str, str],
) -> Drawing:
    """The probability of improvement of each pair's first scores over its second."""
    intervals = analysis.bootstrap_interval(
        analysis.probability_of_improvement, pairs, resamples=1000, vectorized=True
    )
    figure = plots.intervals(
        intervals, title=title, x_label="Probability", reference=0.5, colors=colors
    )
    figure.axes[0].set_xlim(-0.02, 1.02)
    caption = f"One seed of each, {where}. An interval that spans 0.5 decides nothing."
    return Drawing(section, "improvement", caption, figure)
