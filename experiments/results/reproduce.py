"""Rerun rows of the results, and rebuild their tables in the docs from the score files.

    python -m experiments.results.reproduce                   rebuild the tables
    python -m experiments.results.reproduce --list            name the rows
    python -m experiments.results.reproduce "iqn CartPole*"   rerun the rows that match

The rows are in rows.toml. They run on seeds from 0; tuning uses seeds from 100.
"""

import argparse
import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import jaxrl
from experiments import publishing
from experiments.results.random_scores import random_returns
from jaxrl import analysis

PAGES = dict.fromkeys(["benchmark-tasks", "few-steps", "suites", "abilities"], "results.md")
PAGES |= {"deictic": "deictic.md", "untuned": "defaults.md", "players": "players.md"}
PAGES |= {"search": "search.md"}


@dataclass(frozen=True, kw_only=True)
class Row:
    """One agent on one task. `settings` are flags beyond the shipped ones, `env.NAME` too."""

    section: str
    agent: str
    env: str
    seeds: int
    published: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    metric: str | None = None  # A name in the task's info, to score by in place of the return.
    beside_random: bool = False

    @property
    def flags(self) -> str:
        """The settings as `jaxrl train` takes them."""
        texts = {
            name.replace("_", "-"): ",".join(map(str, x)) if isinstance(x, list) else str(x).lower()
            for name, x in self.settings.items()
        }
        return "".join(f" --{name} {text}" for name, text in texts.items())

    @property
    def reference(self) -> str:
        """What has been published for this agent, or else under "any" for another on the task."""
        return self.published.get(self.agent) or self.published.get("any", "")

    @property
    def name(self) -> str:
        """What follows `jaxrl train`."""
        return f"{self.agent} {self.env}{self.flags}"


def read_rows() -> list[Row]:
    """Each entry of rows.toml gives a row for each of its agents."""
    sections = tomllib.loads(Path(__file__).with_name("rows.toml").read_text())
    return [
        Row(section=section, agent=agent, **entry)
        for section, entries in sections.items()
        for entry in entries
        for agent in entry.pop("agents").split()
    ]


def run(row: Row) -> dict[str, Any]:
    """Train a row, and keep each seed's final score."""
    of_task = {name[4:]: x for name, x in row.settings.items() if name.startswith("env.")}
    others = {name: x for name, x in row.settings.items() if not name.startswith("env.")}
    env = jaxrl.make_env(row.env, **of_task)
    summary = jaxrl.train(row.agent, env, seeds=row.seeds, **others).summary
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if psutil.LINUX else psutil.cpu_count()
    runs = summary["runs"]
    scores = [one["eval_info"][row.metric] if row.metric else one["eval_return"] for one in runs]
    return {
        "scores": [score and round(score, 3) for score in scores],
        "steps": summary["steps"],
        "seconds": round(summary["compile_seconds"] + summary["train_seconds"]),
        "cores": cores,
        "processor": publishing.processor(),
        "jaxrl": jaxrl.__version__,
        **(
            {"random": round(random_returns(env, 100).mean().item(), 3)}
            if row.beside_random
            else {}
        ),
    }


def number(value: float) -> str:
    """Three figures, or a whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def scores_of(entry: dict[str, Any]) -> np.ndarray:
    """A diverged seed scores minus infinity, so that it counts against the median."""
    return np.array([-np.inf if score is None else score for score in entry["scores"]])


def measured_cells(row: Row, entry: dict[str, Any]) -> dict[str, str]:
    """The score of a row, and what it cost."""
    scores = scores_of(entry)
    median, spread = np.median(scores), ""
    if np.isinf(scores).any():
        spread = f" ({np.isinf(scores).sum()} diverged)"
    elif scores.min() < scores.max():
        _, low, high = analysis.bootstrap_interval(np.median, scores, resamples=2000)
        spread = _range(low, high)
    return {
        "Score": f"**{number(median)}**" + " success" * bool(row.metric) + spread,
        **({"Random policy": number(entry["random"])} if row.beside_random else {}),
        "Seeds": str(len(scores)),
        "Steps": f"{entry['steps']:,}",
        "Seconds": f"{entry['seconds'] * entry['cores']:,}",
    }


def _range(low: float, high: float) -> str:
    return f" ({number(low)} to {number(high)})" * (number(low) != number(high))


def table_rows(rows: list[Row], entries: dict[str, Any]) -> list[dict[str, str]]:
    """A section's table, of the rows that have been run."""
    cites = any(row.published for row in rows)
    return [
        {"`jaxrl train ...`": f"`{row.name}`"}
        | measured_cells(row, entries[row.name])
        | ({"Published": row.reference} if cites else {})
        for row in rows
        if row.name in entries
    ]


def grid_rows(rows: list[Row], entries: dict[str, Any]) -> list[dict[str, str]]:
    """A table with a line for each agent and a column for each task: medians, and their ranges."""
    lines: dict[str, dict[str, str]] = {}
    for row in (row for row in rows if row.name in entries):
        entry, blank = entries[row.name], dict.fromkeys((one.env for one in rows), "")
        name = f"`{row.agent}{row.flags.replace(' --tuned false', '')}`"
        line = lines.setdefault(name, {"Agent": name, "Steps": f"{entry['steps']:,}", **blank})
        low, median, high = np.quantile(scores_of(entry), [0, 0.5, 1], method="lower")
        line[row.env] = f"**{number(median)}**{_range(low, high)}"
    return list(lines.values())


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--list", action="store_true")
    arguments, rows = parser.parse_args(), read_rows()
    if arguments.list:
        print(*(row.name for row in rows), sep="\n")
        return
    for pattern in arguments.patterns:
        if not any(fnmatchcase(row.name, pattern) for row in rows):
            parser.error(f"no row matches {pattern!r}; --list names them")

    def record(section: str, entries: dict[str, Any]) -> None:
        own = [row for row in rows if row.section == section]
        layout = grid_rows if section == "untuned" else table_rows
        publishing.record(PAGES[section], section, entries, partial(layout, own))

    for row in rows:
        if any(fnmatchcase(row.name, pattern) for pattern in arguments.patterns):
            entry = run(row)
            print(row.name, entry, flush=True)
            record(row.section, {row.name: entry})
    for section in PAGES:
        record(section, {})


if __name__ == "__main__":
    main()
