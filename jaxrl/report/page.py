"""The HTML page. It has no script and asks the network for nothing."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from urllib.parse import quote

from jaxrl.report import overview
from jaxrl.report.aggregates import Aggregate
from jaxrl.report.drawing import Picture
from jaxrl.report.entries import by_task
from jaxrl.report.entry import Entry, View
from jaxrl.report.tables import Cell, Table, as_text, differing_settings

MARK = ".jaxrl-report"

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="jaxrl">
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_ROWS, _MOST_IN_TITLE = 100, 5


def is_report(path: Path) -> bool:
    """Whether a file is a page that was written here."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEAD)) == _HEAD.encode()


def _cell(cell: str | tuple[str, str]) -> str:
    if isinstance(cell, str):
        return escape(cell)
    estimate, ends = cell
    return f'{estimate} <span class="ends">{ends}</span>' if estimate else "&ndash;"


def _table(table: Table) -> str:
    def line(tag: str, cells: Sequence[Cell]) -> str:
        kinds = ("" if i < table.words else ' class="number"' for i in range(len(cells)))
        parts = (
            f"<{tag}{kind}>{_cell(x)}</{tag}>"
            for kind, x in zip(kinds, as_text(cells), strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    head, body = (
        line("th", table.headings),
        "\n".join(line("td", x) for x in table.rows[:_MOST_ROWS]),
    )
    html = f'<div class="table"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'
    if rest := table.rows[_MOST_ROWS:]:
        more = f"<table><tbody>{''.join(line('td', row) for row in rest)}</tbody></table>"
        html += _folded(f"{len(rest)} more", f'<div class="table">{more}</div>')
    return html


def _folded(title: str, html: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{html}</details>"


def _link(path: Path, text: str) -> str:
    return f'<a href="{quote(path.parent.name)}/{quote(path.name)}">{text}</a>'


def _aside(text: str, files: Path, stem: str) -> str:
    links = f"{_link(files / f'{stem}.csv', 'CSV')} {_link(files / f'{stem}.tex', 'LaTeX')}"
    return f'<p class="aside">{escape(text)} {links}</p>'


def _figure(picture: Picture) -> str:
    data, caption = base64.b64encode(picture.png.read_bytes()).decode(), escape(picture.caption)
    links = f"{_link(picture.png.with_suffix('.pdf'), 'PDF')} {_link(picture.png, 'PNG')}"
    return (
        f'<figure><img alt="{caption}" src="data:image/png;base64,{data}">'
        f"<figcaption>{caption} {links}</figcaption></figure>"
    )


def _figures(pictures: Sequence[Picture], section: str) -> str:
    wide, narrow = (
        "\n".join(_figure(one) for one in pictures if (one.section, one.is_wide) == (section, x))
        for x in (True, False)
    )
    return f'<div class="wide">{wide}</div><div class="figures">{narrow}</div>'


def _what_a_run_scores(entries: Sequence[Entry], view: View) -> str:
    if any(entry.is_evaluated for entry in entries):
        noun = "return" if view.is_return else view.noun
        return f"A run scores the mean {noun} of its final policy, acting greedily."
    return f"A run scores its {view.noun} at the end of training."


def _divergences(entries: Sequence[Entry]) -> list[dict[str, str]]:
    return [
        {
            "Task": entry.task,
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
    view: View,
    aggregate: Aggregate | None,
    tables: Mapping[str, Table],
    pictures: Sequence[Picture],
    notes: Sequence[str],
    files: Path,
) -> str:
    """The page, from the tables and the pictures that were written to `files`."""
    agents, tasks = dict.fromkeys(one.source for one in entries), by_task(entries)
    who = ", ".join(agents) if len(agents) <= _MOST_IN_TITLE else f"{len(agents)} agents"
    title = escape(f"{who} on {entries[0].task if len(tasks) == 1 else f'{len(tasks)} tasks'}")
    scoring = (
        f"{_what_a_run_scores(entries, view)} The IQM, or interquartile mean, is the mean of the "
        "middle half of the seeds, and its 95% interval is a bootstrap."
    )
    runs = sum(len(one.runs) for one in entries)
    parts = [
        f"<h1>{title}</h1>",
        f'<p class="aside">{runs} runs of {len(entries)} settings</p>',
        *(f'<p class="note">{escape(note)}</p>' for note in notes),
    ]
    if len(tasks) > 1:
        parts += ["<h2>Tasks by agents</h2>", _table(tables["tasks"])]
        parts.append(_aside(f"Each cell is an IQM. {scoring}", files, "tasks"))
    if aggregate:
        parts.append("<h2>All tasks</h2>")
        if "aggregate" in tables:
            parts += [
                _table(tables["aggregate"]),
                _aside(aggregate.scale.meaning, files, "aggregate"),
            ]
        parts.append(_figures(pictures, overview.SECTION))
    parts += ["<h2>Final scores</h2>", _table(tables["table"]), _aside(scoring, files, "table")]
    for task, own in tasks.items():
        parts += [f"<h2>{escape(task)}</h2>", _figures(pictures, task)]
        if (differing := differing_settings(own)).rows:
            parts.append(_folded("Settings that differ", _table(differing)))
    if diverged := _divergences(entries):
        parts += ["<h2>Diverged runs</h2>", _table(Table.of(diverged, 3))]
    folders = dict.fromkeys((one.task, one.source, str(one.folder)) for one in entries)
    parts.append(_folded("Run folders", _table(Table(["Task", "Run", "Folder"], [*folders], 3))))
    style = (resources.files("jaxrl.report") / "page.css").read_text(encoding="utf-8")
    head = [
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<link rel="icon" href="data:,"><title>{title}</title><style>{style}</style>',
    ]
    return _HEAD + "\n".join([*head, "<main>", *parts, "</main></html>", ""])
