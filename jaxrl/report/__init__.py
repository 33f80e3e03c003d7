"""From run folders to one page, with figures and tables for a paper."""

import itertools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from jaxrl.analysis.plots import palette
from jaxrl.errors import UsageError
from jaxrl.report import diagnostics, figures, overview, page, pictures, tables
from jaxrl.report.aggregates import Aggregate
from jaxrl.report.baselines import read_baselines
from jaxrl.report.curves import plot_curves
from jaxrl.report.entries import Labels, Place, as_places, cautions, gather, leaders, with_floors
from jaxrl.report.entry import View
from jaxrl.report.scales import scale_for
from jaxrl.runs.store.files import replacing

__all__ = ["plot_curves", "write_report"]


def write_report(
    folders: Sequence[Place],
    out: Place,
    *,
    baseline: Place | None = None,
    best: bool = False,
    labels: Labels | None = None,
    reference: Place | None = None,
    metric: str = "episode_return",
    window: int | None = None,
    x_axis: Literal["steps", "time"] = "steps",
) -> Path:
    """Write a self-contained HTML page, and return the folder of its figures and tables.

    Args:
        folders: Runs and sweeps, finished or not, or folders that hold them at any depth.
        out: The page. Only an earlier report is ever replaced.
        baseline: A CSV file of published scores.
        best: Show each sweep only by its best setting, on the fresh seeds that confirmed it.
        labels: For each name, the folders to call by it. They need not be among `folders`.
        reference: What normalises the tasks: a CSV file with the columns `env`, `random` and
            `expert`, or a suite's name. By default it is the suite that a benchmark ran.
        metric: A column of `metrics.csv`. "success" stands for `episode_success`.
        window: The episodes that a point of a curve averages; by default 20, or one for each of
            the run's environments if that is more.
        x_axis: Draw curves against environment "steps", or the wall "time" of training.

    Example:
        >>> write_report(["runs/study"], "report.html", reference="classic")
    """
    out, view = Path(out).expanduser(), View(metric=metric, window=window, x_axis=x_axis)
    files = out.with_name(f"{out.stem}_files")
    if out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"the report is a web page, so its name must end in .html, unlike {out}")
    if out.exists() and not page.is_report(out):
        raise UsageError(f"{out} exists and is not a report; choose another name")
    if files.exists() and not (files / pictures.MARK).exists():
        raise UsageError(f"{files} exists and is not a report's; choose another name")
    entries = gather(as_places(folders), view, labels=labels, best=best)
    scale = scale_for(leaders(entries), reference, view)
    if scale and not scale.is_relative:
        entries = with_floors(entries, view, {task: low for task, (low, _) in scale.ends.items()})
    aggregate = Aggregate(leaders(entries), scale) if scale else None
    published, notes = [], cautions(entries, view) + (aggregate.cautions() if aggregate else [])
    if baseline is not None:
        published = read_baselines(Path(baseline).expanduser(), {one.env for one in entries})
        if not published:
            notes.append(f"{Path(baseline).name} has no score for any of these tasks.")
    for note in notes:
        warnings.warn(note, stacklevel=2)

    pictures.clear(files)
    written = tables.write_all(entries, published, aggregate, view, files)
    colors = palette([*dict.fromkeys(entry.source for entry in entries)])
    drawings = itertools.chain(
        overview.draw(aggregate, view, colors) if aggregate else (),
        figures.draw(entries, published, view, colors),
        diagnostics.draw(leaders(entries), view, colors),
    )
    saved = pictures.save_all(drawings, files)
    text = page.render(entries, view, aggregate, written, saved, notes, files)
    with replacing(out) as file:
        file.write(text)
    return files
