"""Writing `metrics.csv`. The caller holds the folder's write lock."""

import csv
import io
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from jaxrl.runs.store.files import replacing
from jaxrl.runs.store.folder import KEY_COLUMNS, whole_lines

Line: TypeAlias = Mapping[str, int | float | None]


def append_lines(path: Path, lines: Sequence[Line]) -> None:
    """Add lines, and a column for any name that is new."""
    header = next(whole_lines(path), [])
    names = (name for line in lines for name in line)
    wider = list(dict.fromkeys([*KEY_COLUMNS, *header, *names]))
    if wider != header or _is_torn(path):
        _rewrite(path, wider, keep=lambda line: True)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_cell(line.get(name)) for name in wider] for line in lines
    )
    with path.open("a", encoding="utf-8", newline="") as file:
        file.write(text.getvalue())


def drop_lines_after(path: Path, runs: Collection[int], step: int) -> None:
    """Remove the lines that some runs wrote after a step, which they are about to write again."""
    theirs = {str(run) for run in runs}
    header = next(whole_lines(path), list(KEY_COLUMNS))
    _rewrite(path, header, keep=lambda line: line[0] not in theirs or float(line[2]) <= step)


def _cell(value: int | float | None) -> str:
    if value is None:
        return ""
    return f"{value:.8g}" if isinstance(value, float) else str(value)


def _is_torn(path: Path) -> bool:
    """Whether a kill or a full disk cut the last line short."""
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"


def _rewrite(path: Path, header: list[str], keep: Callable[[list[str]], bool]) -> None:
    lines = whole_lines(path)
    next(lines, None)
    with replacing(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(line + [""] * (len(header) - len(line)) for line in lines if keep(line))
