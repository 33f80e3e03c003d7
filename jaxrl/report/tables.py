"""The comparison table, and the settings that differ."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.report.baselines import Baseline
from jaxrl.report.entries import Entry, by_task
from jaxrl.runs.spec.options import FREE_OPTIONS

Row = dict[str, Any]

_COLUMNS = ("task", "name", "agent", "steps", "seeds", "diverged", "unfinished")
_COLUMNS += ("iqm", "low", "high", "mean", "median", "fresh_seeds_mean", "published")  # type: ignore[assignment]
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


def comparison(entries: Sequence[Entry], published: Sequence[Baseline]) -> list[Row]:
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
        max(run.get("steps") or 0 for run in entry.runs.values()),
        len(entry.runs),
        entry.count("diverged"),
        entry.count("running", "interrupted", "failed"),
        *(float(x) if math.isfinite(x) else None for x in numbers),
        entry.best and entry.best["eval_return"],
        None,
    )
    return dict(zip(_COLUMNS, values, strict=True))


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def readable(rows: Sequence[Row]) -> list[dict[str, str]]:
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
    return [{heading: row[heading] for heading in kept} for row in shown]


def latex(rows: Sequence[Row]) -> str:
    """A `tabular` that needs the booktabs package."""

    def line(cells: Any) -> str:
        return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    shown = readable(rows)
    columns = "ll" + "r" * (len(shown[0]) - 2)
    head = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(shown[0]), r"\midrule"]
    body = [line(row.values()) for row in shown]
    return "\n".join([*head, *body, r"\bottomrule", r"\end{tabular}", ""])


def _lacks(config: dict[str, str], name: str, others: Iterable[dict[str, str]]) -> bool:
    """Whether a setting is missing from a config though another of the same agent has it."""
    return name not in config and any(x["agent"] == config["agent"] and name in x for x in others)


def differing_settings(entries: Sequence[Entry]) -> list[dict[str, str]]:
    """A row for each setting that differs among the folders, with a column for each folder."""

    def flat(config: Mapping[str, Any]) -> dict[str, str]:
        tables = {"env_settings": "env.", "versions": "version of ", "grid": "", "random": ""}
        named = {name: x for name, x in config.items() if name not in {*tables, *FREE_OPTIONS}}
        for table, prefix in tables.items():
            named |= {prefix + name: value for name, value in config.get(table, {}).items()}
        return {name: str(value) for name, value in named.items()}

    configs = {entry.source: flat(entry.config) for entry in entries}
    names = dict.fromkeys(name for config in configs.values() for name in config)
    return [
        {"": name, **{source: config.get(name, "") for source, config in configs.items()}}
        for name in names
        if len({config[name] for config in configs.values() if name in config}) > 1
        or any(_lacks(config, name, configs.values()) for config in configs.values())
    ]
