"""From run folders to one page, with figures and tables for a paper."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from jaxrl.errors import UsageError
from jaxrl.report import figures, page, tables
from jaxrl.report.baselines import read_baselines
from jaxrl.report.curves import plot_curves
from jaxrl.report.entries import cautions, gather
from jaxrl.runs.store.files import replacing, write_table

__all__ = ["plot_curves", "write_report"]

_PathLike = str | os.PathLike[str]
_OWN_FIGURE = re.compile(r"figure-\d+-[a-z-]+\.(png|pdf)")


def write_report(
    folders: Sequence[_PathLike],
    out: _PathLike,
    *,
    baseline: _PathLike | None = None,
    best: bool = False,
) -> Path:
    """Write a self-contained HTML page, and return the folder of its figures and tables.

    Args:
        folders: Runs and sweeps, finished or not, or folders that hold them.
        out: The page. Only an earlier report is ever replaced.
        baseline: A CSV file of published scores.
        best: Show each sweep only by its best setting, on the fresh seeds that confirmed it.
    """
    out = Path(out).expanduser()
    files = out.with_name(f"{out.stem}_files")
    if out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"the report is a web page, so its name must end in .html, unlike {out}")
    if out.exists() and not page.is_report(out):
        raise UsageError(f"{out} exists and is not a report; choose another name")
    if files.exists() and not (files / page.MARK).exists():
        raise UsageError(f"{files} exists and is not a report's; choose another name")
    entries = gather([folders] if isinstance(folders, str | os.PathLike) else folders, best=best)
    published, notes = [], cautions(entries)
    if baseline is not None:
        published = read_baselines(Path(baseline).expanduser(), {one.env for one in entries})
        if not published:
            notes.append(f"{Path(baseline).name} has no score for any of these tasks.")
    for note in notes:
        warnings.warn(note, stacklevel=2)

    files.mkdir(parents=True, exist_ok=True)
    (files / page.MARK).touch()
    for old in files.iterdir():
        if _OWN_FIGURE.fullmatch(old.name):
            old.unlink()
    rows = tables.comparison(entries, published)
    write_table(files / "table.csv", rows)
    with replacing(files / "table.tex") as file:
        file.write(tables.latex(rows))
    drawn = figures.save_all(figures.draw(entries, published), files)
    with replacing(out) as file:
        file.write(page.render(entries, rows, drawn, notes, files))
    return files
