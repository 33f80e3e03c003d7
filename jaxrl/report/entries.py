"""The things that a report compares: each setting of each run folder, over its seeds."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.analysis import Interval, bootstrap_interval, iqm
from jaxrl.errors import UsageError
from jaxrl.fingerprints import digest, split
from jaxrl.runs.store.folder import (
    CONFIRMATION,
    SUMMARY,
    curves,
    describe_point,
    read_config,
    read_metrics,
    read_summary,
)
from jaxrl.runs.store.policy_file import describe_spec, policy_path, read_policy
from jaxrl.settings import CUSTOM

Curve = tuple[np.ndarray, np.ndarray]

ENOUGH_SEEDS = 10
_RESAMPLES = 2000


@dataclass(frozen=True, kw_only=True)
class Entry:
    """The seeds of one setting.

    Attributes:
        source: Its folder's name.
        task: `env`, and its settings where they differ among the folders.
        point: What a sweep varied.
        runs: Their entries in the summary, by index.
        curves: The training returns of those that have any, by index.
        best: The summary's `best`, if this is the setting that its sweep chose.
        floor: What a diverged run scores: the lowest return seen on the task.
    """

    folder: Path
    source: str
    agent: str
    env: str
    task: str
    config: Mapping[str, Any]
    point: Mapping[str, Any]
    runs: Mapping[int, Mapping[str, Any]]
    curves: Mapping[int, Curve]
    best: Mapping[str, Any] | None
    floor: float = np.nan

    @property
    def name(self) -> str:
        """Its folder and its point."""
        return f"{self.source} ({describe_point(self.point)})" if self.point else self.source

    def count(self, *statuses: str) -> int:
        """How many runs have one of these statuses."""
        return sum(run["status"] in statuses for run in self.runs.values())

    @cached_property
    def scores(self) -> np.ndarray:
        """The final scores there are. Leaving a diverged run out would flatter the rest."""
        every = [
            self.floor if run["status"] == "diverged" else run.get("eval_return")
            for run in self.runs.values()
        ]
        scores = np.array(every, float)
        return scores[np.isfinite(scores)]

    @cached_property
    def interval(self) -> Interval:
        """The IQM of the scores."""
        return iqm_interval(self.scores)


def iqm_interval(scores: np.ndarray) -> Interval:
    """The IQM of `[runs]` or `[..., runs, tasks]`, with its 95% interval; NaN without runs."""
    if not scores.size:
        return Interval(np.nan, np.nan, np.nan)
    return bootstrap_interval(iqm, scores, resamples=_RESAMPLES, vectorized=True)


def _run_folders(paths: Sequence[str | os.PathLike[str]]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in (Path(one).expanduser() for one in paths):
        inside = [] if (path / SUMMARY).exists() else sorted(path.glob(f"*/{SUMMARY}"))
        for folder in [summary.parent for summary in inside] or [path]:
            found.setdefault(folder.resolve(), folder)
    return list(found.values())


def _entries_of(folder: Path, source: str) -> list[Entry]:
    summary, config = read_summary(folder), read_config(folder)
    lines, best = curves(read_metrics(folder)), summary.get("best")
    by_point: dict[str, dict[int, Any]] = {}
    for index, run in enumerate(summary["runs"]):
        if run["status"] == "finished" and run.get("eval_episodes") and run["eval_return"] is None:
            run = run | {"status": "diverged"}  # Format 1 did not mark a score that was not finite.
        # A search that draws a point twice repeats its seeds, which must count only once.
        runs = by_point.setdefault(describe_point(run["settings"]), {})
        runs.setdefault(run["seed"], (index, run))
    entries = []
    for by_seed in by_point.values():
        runs = dict(by_seed.values())
        point = next(iter(runs.values()))["settings"]
        entries.append(
            Entry(
                folder=folder,
                source=source,
                agent=summary["agent"],
                env=summary["env"],
                task=summary["env"],
                config=config,
                point=point,
                runs=runs,
                curves={index: lines[index] for index in runs if index in lines},
                best=best if best and best["settings"] == point else None,
            )
        )
    return entries


def _confirmed(entries: list[Entry]) -> list[Entry]:
    """A sweep's best setting on its fresh seeds, in place of all its entries."""
    if not any(entry.point for entry in entries):
        return entries
    folder, source = entries[0].folder, entries[0].source
    chosen = [entry for entry in entries if entry.best and "seeds" in entry.best]
    for summary in sorted(folder.glob(f"{CONFIRMATION}/*/{SUMMARY}")):
        fresh = _entries_of(summary.parent, source)
        if chosen and [one.point for one in fresh] == [chosen[0].point]:
            return fresh
    raise UsageError(
        f"{folder} has no best setting on fresh seeds; finish the sweep with confirm_seeds above 0"
    )


def _fingerprint(entry: Entry) -> tuple[str, str]:
    """The label and digest of a task built in Python. Format 1 recorded only its spaces."""
    if "fingerprints" in entry.config or entry.config["env"] != CUSTOM:
        return split(entry.config.get("fingerprints", {}).get("env", ""))
    path = policy_path(entry.folder, min(entry.runs))
    return CUSTOM, digest(describe_spec(read_policy(path)[1])) if path.exists() else ""


def _base_name(entry: Entry, entries: Sequence[Entry]) -> str:
    """The task's name, with as much of its fingerprint as tells it from the others."""
    own = _fingerprint(entry)
    alike = {
        _fingerprint(one)
        for one in entries
        if one.env == entry.env and one.config["env_settings"] == entry.config["env_settings"]
    } - {("", "")}
    if not own[1] or (entry.env != CUSTOM and len(alike) == 1):
        return entry.env
    name = own[0] if entry.env == CUSTOM else f"{entry.env} {own[0]}"
    return f"{name} #{own[1][:6]}" if sum(label == own[0] for label, _ in alike) > 1 else name


def _task_name(entry: Entry, entries: Sequence[Entry]) -> str:
    others = [one.config["env_settings"] for one in entries if one.env == entry.env]
    own = entry.config["env_settings"]
    swept = {name.removeprefix("env.") for one in entries for name in one.point}
    differing = {
        name: value
        for name, value in own.items()
        if name not in swept and any(other.get(name) != value for other in others)
    }
    name = _base_name(entry, entries)
    return f"{name} ({describe_point(differing)})" if differing else name


def gather(paths: Sequence[str | os.PathLike[str]], *, best: bool = False) -> list[Entry]:
    """The entries of some run folders, or of the folders that hold them."""
    folders = _run_folders(paths)
    names = Counter(folder.resolve().name for folder in folders)
    entries = []
    for folder in folders:
        name = folder.resolve().name
        found = _entries_of(folder, name if names[name] == 1 else str(folder))
        entries += _confirmed(found) if best else found
    if not entries:
        raise UsageError("there are no runs to report on yet")
    firsts = list({entry.folder: entry for entry in entries}.values())
    tasks = {entry.folder: _task_name(entry, firsts) for entry in firsts}
    floors: dict[str, float] = {}
    for entry in entries:
        seen = [*(returns.min() for _, returns in entry.curves.values()), *entry.scores]
        task = tasks[entry.folder]
        floors[task] = np.fmin.reduce([floors.get(task, np.nan), *seen])
    return [
        replace(one, task=tasks[one.folder], floor=floors[tasks[one.folder]]) for one in entries
    ]


def by_task(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Each task's entries, best first."""
    ranked = sorted(entries, key=lambda one: -np.nan_to_num(one.interval.estimate, nan=-np.inf))
    tasks = dict.fromkeys(entry.task for entry in entries)
    return {task: [entry for entry in ranked if entry.task == task] for task in tasks}


def cautions(entries: Sequence[Entry]) -> list[str]:
    """What a reader must know before trusting the numbers."""
    notes = []
    if few := [len(entry.runs) for entry in entries if len(entry.runs) < ENOUGH_SEEDS]:
        notes.append(
            f"Too few seeds: {len(few)} of {len(entries)} settings have under {ENOUGH_SEEDS} "
            f"(as few as {min(few)}). Their intervals are too narrow, and one seed gives none."
        )
    if diverged := sum(entry.count("diverged") for entry in entries):
        notes.append(f"{diverged} run(s) diverged. Each scores the lowest return seen on its task.")
    runs = [run for entry in entries for run in entry.runs.values()]
    if bare := sum(run["status"] == "finished" and run["eval_return"] is None for run in runs):
        notes.append(f"{bare} run(s) finished without an evaluation, so they have no score.")
    if len({one.folder for one in entries if one.task.startswith(CUSTOM)}) > 1:
        notes.append("Version 0.1 recorded no more of a task built in Python than its spaces.")
    if waiting := sum(entry.count("running", "interrupted", "failed") for entry in entries):
        notes.append(f"{waiting} run(s) have not finished. They have curves but no final score.")
    if len(entries) > len({entry.folder for entry in entries}):
        notes.append("The top score of a sweep is biased upwards. Compare fresh seeds with --best.")
    return notes
