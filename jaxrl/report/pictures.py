"""A report's figures as files that are named for what they show, and as HTML."""

import base64
import io
import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from html import escape
from pathlib import Path
from urllib.parse import quote

from jaxrl.analysis import plots
from jaxrl.report.figures import Drawing
from jaxrl.runs.store.files import replacing

Pictures = Mapping[tuple[str, bool], str]  # HTML, by its section and whether it is wide.

MARK = ".jaxrl-report"  # It marks a report's folder, and lists the figures there.

_MOST_LETTERS = 120
_MAY_BE_STALE = re.compile(
    r"figure-\d+-[a-z-]+\.(png|pdf)|(aggregate|aggregate-curve|normalised)\.(csv|tex)"
)


def link(path: Path, text: str) -> str:
    """A link from the page to one of its files."""
    return f'<a href="{quote(path.parent.name)}/{quote(path.name)}">{text}</a>'


def clear(files: Path) -> None:
    """Make the folder, or remove what an earlier report wrote there and this one may not."""
    files.mkdir(parents=True, exist_ok=True)
    (files / MARK).touch()
    listed = (files / MARK).read_text().split()
    for old in files.iterdir():
        if old.name in listed or _MAY_BE_STALE.fullmatch(old.name):
            old.unlink()
    (files / MARK).write_text("")


def _stem(drawing: Drawing, taken: Collection[str]) -> str:
    """A name that LaTeX and every file system take, and that is not `taken` in any case."""
    words = re.findall(r"[A-Za-z0-9]+", f"{drawing.section} {drawing.name}")
    stem = "-".join(words)[-_MOST_LETTERS:].strip("-")
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if f"{name}.pdf".lower() not in taken)


def save_all(drawings: Iterable[Drawing], files: Path) -> Pictures:
    """Write each as PDF and PNG. The page holds a copy of the PNG, and links to both."""
    pictures: dict[tuple[str, bool], str] = {}
    for drawing in drawings:
        stem = _stem(drawing, {x.with_suffix(".pdf").name.lower() for x in files.glob("*.p[nd]?")})
        pdf, png = files / f"{stem}.pdf", files / f"{stem}.png"
        with (files / MARK).open("a") as listed:
            print(pdf.name, png.name, file=listed)
        for path in pdf, png:
            # In memory first, since Matplotlib hides a full disk behind an error of its own.
            plots.save(drawing.figure, drawn := io.BytesIO(), path.suffix[1:])
            with replacing(path, "wb") as file:
                file.write(drawn.getbuffer())
        links = [link(pdf, "PDF"), link(png, "PNG")]
        links += [link(files / drawing.numbers, "CSV")] if drawing.numbers else []
        data, caption = base64.b64encode(png.read_bytes()).decode(), escape(drawing.caption)
        place = drawing.section, drawing.is_wide
        pictures[place] = pictures.get(place, "") + (
            f'<figure><img alt="{caption}" src="data:image/png;base64,{data}">'
            f"<figcaption>{caption} {' '.join(links)}</figcaption></figure>\n"
        )
    return pictures
