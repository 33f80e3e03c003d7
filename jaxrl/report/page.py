"""The HTML page. It has no script and asks the network for nothing."""

from collections.abc import Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import Path

from jaxrl.report import diagnostics, overview
from jaxrl.report.aggregates import Aggregate
from jaxrl.report.entries import by_task
from jaxrl.report.entry import SAMPLED, Entry, View
from jaxrl.report.pictures import Pictures, link
from jaxrl.report.tables import Cell, Table, as_text, differing_settings

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="jaxrl">
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_BOLD = " The best is bold, and so are those whose intervals overlap its own."
_DIAGNOSTICS = (
    "The dormant share is that of the hidden units which are nearly silent. The feature rank "
    "counts the directions that the last hidden layer uses."
)
_MOST_ROWS, _MOST_IN_TITLE = 100, 5


def is_report(path: Path) -> bool:
    """Whether a file is a page that was written here."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEAD)) == _HEAD.encode()


def _cell(cell: str | tuple[str, str], is_best: bool) -> str:
    text, ends = (escape(cell), None) if isinstance(cell, str) else cell
    text = f"<strong>{text}</strong>" if is_best else text
    return (
        text if ends is None else f'{text} <span class="ends">{ends}</span>' if text else "&ndash;"
    )


def _table(table: Table) -> str:
    def line(tag: str, cells: Sequence[Cell], row: int) -> str:
        kinds = ("" if i < table.words else ' class="number"' for i in range(len(cells)))
        texts = (_cell(x, (row, i) in table.best) for i, x in enumerate(as_text(cells)))
        pairs = zip(kinds, texts, strict=True)
        return f"<tr>{''.join(f'<{tag}{kind}>{text}</{tag}>' for kind, text in pairs)}</tr>"

    def block(head: str, lines: Sequence[str]) -> str:
        body = "\n".join(lines)
        return f'<div class="table"><table>{head}<tbody>{body}</tbody></table></div>'

    lines = [line("td", cells, row) for row, cells in enumerate(table.rows)]
    html = block(f"<thead>{line('th', table.headings, -1)}</thead>", lines[:_MOST_ROWS])
    if rest := lines[_MOST_ROWS:]:
        html += _folded(f"{len(rest)} more", block("", rest))
    return html


def _folded(title: str, html: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{html}</details>"


def _filed(tables: Mapping[str, Table], stem: str, text: str, files: Path) -> str:
    """A table, with how to read it and the links to its files."""
    links = f"{link(files / f'{stem}.csv', 'CSV')} {link(files / f'{stem}.tex', 'LaTeX')}"
    text += _BOLD * bool(tables[stem].best)
    return f'{_table(tables[stem])}\n<p class="aside">{escape(text)} {links}</p>'


def _figures(pictures: Pictures, section: str) -> str:
    wide, narrow = (pictures.get((section, is_wide), "") for is_wide in (True, False))
    return f'<div class="figures">{narrow}</div><div class="wide">{wide}</div>'


def _what_a_run_scores(entries: Sequence[Entry], view: View) -> str:
    if any(entry.is_evaluated for entry in entries):
        noun = "return" if view.is_return else view.noun
        manner = "drawing its actions" if view.score == SAMPLED else "acting greedily"
        return f"A run scores the mean {noun} of its final policy, {manner}."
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
    pictures: Pictures,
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
        parts.append("<h2>Tasks by agents</h2>")
        parts.append(_filed(tables, "tasks", f"Each cell is an IQM. {scoring}", files))
    if aggregate:
        parts.append("<h2>All tasks</h2>")
        if "aggregate" in tables:
            parts.append(_filed(tables, "aggregate", aggregate.scale.meaning, files))
        parts.append(_figures(pictures, overview.SECTION))
    parts += ["<h2>Final scores</h2>", _filed(tables, "table", scoring, files)]
    for task, own in tasks.items():
        parts += [f"<h2>{escape(task)}</h2>", _figures(pictures, task)]
        if (differing := differing_settings(own)).rows:
            parts.append(_folded("Settings that differ", _table(differing)))
    if (diagnostics.SECTION, True) in pictures:
        parts += ["<h2>Diagnostics</h2>", f'<p class="aside">{_DIAGNOSTICS}</p>']
        parts.append(_figures(pictures, diagnostics.SECTION))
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
