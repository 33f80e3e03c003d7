"""The HTML page. It has no script and asks the network for nothing."""

import base64
import itertools
from collections.abc import Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from urllib.parse import quote

from jaxrl.report import tables
from jaxrl.report.entries import Entry

MARK = ".jaxrl-report"

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="jaxrl">
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_ROWS = 100


def is_report(path: Path) -> bool:
    """Whether a file is a page that was written here."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEAD)) == _HEAD.encode()


def _table(rows: Sequence[Mapping[str, str]], words: int) -> str:
    """Its first `words` columns hold text and the others numbers."""

    def line(tag: str, cells: Sequence[str]) -> str:
        kinds = ("" if i < words else ' class="number"' for i in range(len(cells)))
        parts = (f"<{tag}{kind}>{escape(x)}</{tag}>" for kind, x in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(parts)}</tr>"

    body = "\n".join(line("td", list(row.values())) for row in rows)
    head = line("th", list(rows[0]))
    return f'<div class="table"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _link(path: Path, text: str) -> str:
    return f'<a href="{quote(path.parent.name)}/{quote(path.name)}">{text}</a>'


def _figure(caption: str, png: Path) -> str:
    data = base64.b64encode(png.read_bytes()).decode()
    links = f"{_link(png.with_suffix('.pdf'), 'PDF')} {_link(png, 'PNG')}"
    return (
        f'<figure><img alt="{escape(caption)}" src="data:image/png;base64,{data}">'
        f"<figcaption>{escape(caption)} {links}</figcaption></figure>"
    )


def _divergences(entries: Sequence[Entry]) -> list[dict[str, str]]:
    return [
        {
            "Run": entry.name,
            "First not finite": str(run.get("divergence", {}).get("quantity", "")),
            "Seed": str(run["seed"]),
            "Step": f"{run.get('divergence', {}).get('step', 0):,}",
        }
        for entry in entries
        for run in entry.runs.values()
        if run["status"] == "diverged"
    ]


def render(
    entries: Sequence[Entry],
    rows: Sequence[tables.Row],
    figures: Sequence[tuple[str, str, Path]],
    notes: Sequence[str],
    files: Path,
) -> str:
    """The page, from the table's rows and each figure's section, caption and PNG file."""
    agents, tasks = dict.fromkeys(one.agent for one in entries), {one.env for one in entries}
    where = entries[0].env if len(tasks) == 1 else f"{len(tasks)} tasks"
    title, runs = escape(f"{', '.join(agents)} on {where}"), sum(len(one.runs) for one in entries)
    shown = tables.readable(rows)
    links = f"{_link(files / 'table.csv', 'CSV')} {_link(files / 'table.tex', 'LaTeX')}"
    parts = [
        f"<h1>{title}</h1>",
        f'<p class="aside">{runs} runs of {len(entries)} settings</p>',
        *(f'<p class="note">{escape(note)}</p>' for note in notes),
        "<h2>Final scores</h2>",
        _table(shown[:_MOST_ROWS], 2),
        '<p class="aside">A run scores the mean greedy return of its final policy. The IQM is the '
        f"mean of the middle half of the seeds, and its interval a bootstrap. {links}</p>",
    ]
    if len(shown) > _MOST_ROWS:
        rest = _table(shown[_MOST_ROWS:], 2)
        parts.append(f"<details><summary>{len(shown) - _MOST_ROWS} more</summary>{rest}</details>")
    for section, own in itertools.groupby(figures, lambda figure: figure[0]):
        drawn = "\n".join(_figure(caption, png) for _, caption, png in own)
        parts.append(f'<h2>{escape(section)}</h2><div class="figures">{drawn}</div>')
    if diverged := _divergences(entries):
        parts += ["<h2>Diverged runs</h2>", _table(diverged, 2)]
    if differing := tables.differing_settings(entries):
        parts += ["<h2>Settings that differ</h2>", _table(differing, len(differing[0]))]
    style = (resources.files("jaxrl.report") / "page.css").read_text(encoding="utf-8")
    head = [
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<link rel="icon" href="data:,"><title>{title}</title><style>{style}</style>',
    ]
    return _HEAD + "\n".join([*head, "<main>", *parts, "</main></html>", ""])
