"""A report's tables: as numbers for CSV, and as text for the page and for LaTeX."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.analysis import Interval
from jaxrl.report.aggregates import CURVE, HEADINGS, Aggregate, finite
from jaxrl.report.baselines import Baseline
from jaxrl.report.entries import by_task, leaders
from jaxrl.report.entry import Entry, View
from jaxrl.runs.spec.options import FREE_OPTIONS, uses_dataset
from jaxrl.runs.store.curves import RETURN
from jaxrl.runs.store.files import replacing, write_rows, write_table

Row = dict[str, Any]
Cell = str | Interval
Place = tuple[int, int]

_COLUMNS = ("task", "name", "agent", "steps", "seeds", "diverged", "unfinished")
_COLUMNS += ("iqm", "low", "high", "mean", "median", "fresh_seeds_mean", "published", "folder")  # type: ignore[assignment]
_RETURNS = RETURN, "eval_return"
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # After a line break they would be its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
}


@dataclass(frozen=True)
class Table:
    """Cells under headings. Its first `words` columns hold text, and the others numbers.

    `best` holds the row and column of each cell that is to be bold.
    """

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    words: int
    best: frozenset[Place] = frozenset()

    @staticmethod
    def of(rows: Sequence[Mapping[str, str]], words: int) -> "Table":
        """From rows that have the headings as their keys."""
        return Table([*rows[0]], [[*row.values()] for row in rows], words)


def write_all(
    entries: Sequence[Entry],
    published: Sequence[Baseline],
    aggregate: Aggregate | None,
    view: View,
    folder: Path,
) -> dict[str, Table]:
    """Write each table as CSV and LaTeX, and return them under their files' stem."""
    rows, by_agent = _comparison(entries, published), _tasks_by_agents(entries)
    written = {"table": _readable(rows), "tasks": by_agent}
    write_table(folder / "table.csv", rows)
    write_table(folder / "runs.csv", _runs(entries))
    ends = [f"{name}{end}" for name in by_agent.headings[1:] for end in ("", " low", " high")]
    numbers = [[task, *(finite(x) for cell in own for x in cell)] for task, *own in by_agent.rows]
    write_rows(folder / "tasks.csv", [["task", *ends], *numbers])
    if aggregate and aggregate.scores:
        write_table(folder / "aggregate.csv", aggregate.rows())
        write_table(folder / "normalised.csv", aggregate.score_rows())
        cells: list[list[Cell]] = [
            [x, *(own[x] for own in aggregate.intervals.values())] for x in aggregate.scores
        ]
        best = _best(
            {(i, j): _as_gain(own[x], name) for i, x in enumerate(aggregate.scores)}
            for j, (name, own) in enumerate(aggregate.intervals.items(), 1)
        )
        written["aggregate"] = Table(["Agent", *HEADINGS.values()], cells, 1, best)
    if aggregate and aggregate.curves:
        x_name = "step" if view.x_axis == "steps" else "seconds"
        write_table(folder / f"{CURVE}.csv", aggregate.curve_rows(x_name))
    if not (view.is_return or view.is_success):  # Of another metric, more need not be better.
        written = {stem: replace(table, best=frozenset()) for stem, table in written.items()}
    for stem, table in written.items():
        with replacing(folder / f"{stem}.tex") as file:
            file.write(_latex(table))
    return written


def _best(contests: Iterable[Mapping[Place, Interval]]) -> frozenset[Place]:
    """In each contest, the highest estimate and those whose intervals overlap its interval."""
    places = []
    for contest in contests:
        scored = {place: x for place, x in contest.items() if np.isfinite(x.estimate)}
        if len(scored) > 1:
            top = max(x.estimate for x in scored.values())
            # One seed has no interval, so its estimate stands for both ends.
            bar = min(np.fmin(x.low, x.estimate) for x in scored.values() if x.estimate == top)
            places += [place for place, x in scored.items() if np.fmax(x.high, x.estimate) >= bar]
    return frozenset(places)


def _as_gain(interval: Interval, statistic: str) -> Interval:
    estimate, low, high = interval
    return Interval(-estimate, -high, -low) if statistic == "optimality_gap" else interval


def _runs(entries: Sequence[Entry]) -> list[Row]:
    """A row for each run, with the score that it counts as."""
    return [
        {"task": entry.task, "name": entry.name, "agent": entry.agent}
        | {"dataset": entry.config["dataset"] if uses_dataset(entry.config) else None}
        | {"budget": entry.point.get("steps", entry.config.get("steps"))}
        | {name: run[name] for name in ("steps", "seed", "status")}
        | {"score": entry.by_run.get(index), "folder": str(entry.folder), "run": index}
        for entry in entries
        for index, run in entry.runs.items()
    ]


def _tasks_by_agents(entries: Sequence[Entry]) -> Table:
    sources, nothing = dict.fromkeys(x.source for x in entries), Interval(np.nan, np.nan, np.nan)
    rows: list[list[Cell]] = [
        [task, *(own[source].interval if source in own else nothing for source in sources)]
        for task, own in leaders(entries).items()
    ]
    contests: Any = ({(i, j): x for j, x in enumerate(own) if j} for i, own in enumerate(rows))
    return Table(["Task", *sources], rows, 1, _best(contests))


def _comparison(entries: Sequence[Entry], published: Sequence[Baseline]) -> list[Row]:
    """A row for each entry and each published score, by task, best first. Missing is None."""
    rows: list[Row] = []
    for task, ranked in by_task(entries).items():
        rows += map(_row, ranked)
        rows += [
            dict.fromkeys(_COLUMNS) | {"task": task, "name": one.name, "published": one.score}
            for one in published
            if one.env == ranked[0].env
        ]
    return rows


def _row(entry: Entry) -> Row:
    scores = entry.scores if entry.scores.size else np.array([np.nan])
    numbers = *entry.interval, scores.mean(), np.median(scores)
    values = (
        *(entry.task, entry.name, entry.agent),
        entry.steps,
        len(entry.runs),
        entry.count("diverged"),
        entry.count("running", "interrupted", "failed"),
        *map(finite, numbers),
        entry.best["eval_return"]
        if entry.best and entry.column in _RETURNS and entry.is_greedy
        else None,
        None,
        str(entry.folder),
    )
    return dict(zip(_COLUMNS, values, strict=True))


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def as_text(row: Sequence[Cell]) -> list[str | tuple[str, str]]:
    """Each interval as its estimate and its ends, all to one precision. Missing is empty."""
    numbers = [abs(x) for cell in row if isinstance(cell, Interval) for x in cell if np.isfinite(x)]
    size = max(numbers, default=0) or 1
    decimals = 3 if 0.1 <= size < 1 else int(np.clip(3 - np.floor(np.log10(size)), 0, 12))

    def text(interval: Interval) -> tuple[str, str]:
        estimate, low, high = (f"{x:z.{decimals}f}" if np.isfinite(x) else "" for x in interval)
        return estimate, f"[{low}, {high}]" * bool(low)

    return [cell if isinstance(cell, str) else text(cell) for cell in row]


def _readable(rows: Sequence[Row]) -> Table:
    """The rows as text under headings, without the columns that say nothing."""
    shown = [
        {
            "Task": row["task"],
            "Run": row["name"],
            "Steps": f"{row['steps']:,}" if row["steps"] else "",
            "Seeds": str(row["seeds"] or ""),
            "Diverged": str(row["diverged"] or ""),
            "Unfinished": str(row["unfinished"] or ""),
            "IQM": _number(row["iqm"]),
            "95% interval": ""
            if row["low"] is None
            else f"[{_number(row['low'])}, {_number(row['high'])}]",
            "Mean": _number(row["mean"]),
            "Median": _number(row["median"]),
            "Fresh seeds": _number(row["fresh_seeds_mean"]),
            "Published": _number(row["published"]),
        }
        for row in rows
    ]
    kept = [heading for heading in shown[0] if any(row[heading] for row in shown)]
    contests: dict[str, dict[Place, Interval]] = {}
    for index, row in enumerate(rows):
        if row["iqm"] is not None:
            interval = Interval(*np.array([row["iqm"], row["low"], row["high"]], float))
            contests.setdefault(row["task"], {})[index, kept.index("IQM")] = interval
    cells = [[row[heading] for heading in kept] for row in shown]
    return Table(kept, cells, 2, _best(contests.values()))


def _latex(table: Table) -> str:
    """A `tabular` that needs the booktabs package."""

    def text(cell: str | tuple[str, str], is_best: bool) -> str:
        if isinstance(cell, str):
            plain = cell.translate(str.maketrans(_LATEX)).replace("--", "-{}-{}")
            return rf"\textbf{{{plain}}}" if is_best else plain
        estimate, ends = cell
        number = rf"$\mathbf{{{estimate}}}$" if is_best else f"${estimate}$"
        return number * bool(estimate) + rf" {{\scriptsize${ends}$}}" * bool(ends)

    head, *body = (
        " & ".join(text(x, (row, i) in table.best) for i, x in enumerate(as_text(cells))) + r" \\"
        for row, cells in enumerate((table.headings, *table.rows), -1)
    )
    columns = "l" * table.words + "r" * (len(table.headings) - table.words)
    lines = rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _lacks(config: dict[str, str], name: str, others: Iterable[dict[str, str]]) -> bool:
    """Whether a setting is missing from a config though another of the same agent has it."""
    return name not in config and any(x["agent"] == config["agent"] and name in x for x in others)


def differing_settings(entries: Sequence[Entry]) -> Table:
    """A row for each setting that differs among one task's folders, and a column for each."""

    def flat(config: Mapping[str, Any]) -> dict[str, str]:
        tables = {"env_settings": "env.", "versions": "version of ", "grid": "", "random": ""}
        tables["provenance"] = ""
        named = {name: x for name, x in config.items() if name not in {*tables, *FREE_OPTIONS}}
        for table, prefix in tables.items():
            named |= {prefix + name: value for name, value in config.get(table, {}).items()}
        return {name: str(value) for name, value in named.items() if name not in ("given", "code")}

    configs = {entry.source: flat(entry.config) for entry in entries}
    names = dict.fromkeys(name for config in configs.values() for name in config)
    rows = [
        [name, *(config.get(name, "") for config in configs.values())]
        for name in names
        if len({config[name] for config in configs.values() if name in config}) > 1
        or any(_lacks(config, name, configs.values()) for config in configs.values())
    ]
    return Table(["", *configs], rows, len(configs) + 1)
