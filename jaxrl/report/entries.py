"""A report's entries, from all its folders, and what a reader must know about them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UsageError, unknown
from jaxrl.report.entry import Entry, View
from jaxrl.report.folders import entries_of, run_folders
from jaxrl.report.names import source_names, task_names
from jaxrl.runs.benchmarks.suites import all_suites
from jaxrl.runs.store.curves import EPISODE
from jaxrl.runs.store.folder import KEY_COLUMNS, read_metrics
from jaxrl.settings import CUSTOM

Place = str | os.PathLike[str]
Labels = Mapping[str, Place | Sequence[Place]]

ENOUGH_SEEDS = 10
_EQUAL_BUDGETS = 1.1  # Each agent rounds a budget up to whole iterations.


def as_places(places: Place | Sequence[Place]) -> Sequence[Place]:
    """One path or several, as several."""
    return [places] if isinstance(places, str | os.PathLike) else places


def are_unequal(budgets: Sequence[int]) -> bool:
    """Whether budgets differ by more than rounding."""
    return max(budgets) > _EQUAL_BUDGETS * min(budgets)


def gather(
    paths: Sequence[Place],
    view: View | None = None,
    *,
    labels: Labels | None = None,
    best: bool = False,
) -> list[Entry]:
    """The entries of the run folders at or under `paths`, and under those that have `labels`."""
    view = view or View()
    named = [(name, x) for name, places in (labels or {}).items() for x in as_places(places)]
    if not all(str(name).strip() for name, _ in named):
        raise UsageError("a label is empty; give a name, as in --label Ours=runs/mine")
    folders, entries = set(), []
    for path in [*paths, *(place for _, place in named)]:
        found = []
        for folder in list(run_folders(path)) or [Path(path).expanduser()]:
            if folder.resolve() not in folders:
                folders.add(folder.resolve())
                found += entries_of(folder, view, best=best)
        entries += sorted(found, key=lambda entry: entry.benchmark.get("place", []))
    if not entries:
        raise UsageError("there are no runs to report on yet")
    if not view.is_return and not any(entry.column for entry in entries):
        logged = {name for folder in folders for name in read_metrics(folder)}
        short = {name.removeprefix(EPISODE) for name in logged}
        raise unknown("metric", view.metric, sorted((logged | short) - set(KEY_COLUMNS)))
    return _named(entries, _labels_by_folder(named), view)


def _labels_by_folder(named: Sequence[tuple[str, Place]]) -> dict[Path, str]:
    """The label of a folder wins over that of a folder above it."""
    by_place: dict[Path, str] = {}
    for name, place in named:
        if by_place.setdefault(Path(place).expanduser().resolve(), name) != name:
            raise UsageError(f"{place} has two labels; remove one")
    outermost_first = sorted(by_place, key=lambda place: len(place.parts))
    return {x.resolve(): by_place[place] for place in outermost_first for x in run_folders(place)}


def _named(entries: list[Entry], labels: Mapping[Path, str], view: View) -> list[Entry]:
    entries = [replace(x, task=task) for x, task in zip(entries, task_names(entries), strict=True)]
    own = {x.owner: labels[x.owner.resolve()] for x in entries if x.owner.resolve() in labels}
    sources = source_names([*{(x.owner, x.task): x for x in entries}.values()], own)
    return with_floors([replace(one, source=sources[one.owner]) for one in entries], view)


def with_floors(
    entries: Sequence[Entry], view: View, random: Mapping[str, float] | None = None
) -> list[Entry]:
    """The entries, with what a run without a score counts as on each task.

    That is the least of all that was seen there and of a random policy's score, which is the one
    in `random`, or else a suite's.
    """
    of_suites = {env: x for suite in all_suites().values() for env, (x, _) in suite.scores.items()}
    found: dict[str, dict[str, Any]] = {}
    for task, own in by_task(entries).items():
        lowest = np.fmin.reduce([x for one in own for x in (one.lowest, *one.finals.values())])
        returns = [run["eval_return"] for one in own for run in one.runs.values()]
        known = 0.0 if view.is_success else np.nan
        if view.is_return:
            known = (random or {}).get(
                task, of_suites.get(own[0].env.removeprefix("gymnasium:"), np.nan)
            )
        floor = np.fmin(lowest, known) if view.is_return or view.is_success else np.nan
        least = np.fmin.reduce(np.array(returns, float))
        found[task] = {
            "lowest": lowest,
            "lowest_return": floor if view.is_return else least,
            "floor": floor,
            "is_floor_known": not np.isnan(known),
        }
    return [replace(one, **found[one.task]) for one in entries]


def by_task(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Each task's entries, best first."""
    ranked = sorted(entries, key=lambda one: -one.merit)
    tasks = dict.fromkeys(entry.task for entry in entries)
    return {task: [entry for entry in ranked if entry.task == task] for task in tasks}


def leaders(entries: Sequence[Entry]) -> dict[str, dict[str, Entry]]:
    """For each task, each source's best entry. The sources are in one order on every task."""
    sources = dict.fromkeys(entry.source for entry in entries)
    table = {}
    for task, ranked in by_task(entries).items():
        best = {entry.source: entry for entry in reversed(ranked)}
        table[task] = {source: best[source] for source in sources if source in best}
    return table


def cautions(entries: Sequence[Entry], view: View) -> list[str]:
    """What a reader must know before trusting the numbers."""
    notes, fate = [], f"They have no final {view.noun}, and count as the lowest over all tasks."
    if view.is_return or view.is_success:
        fate = f"Each counts as the lowest {view.noun} seen on its task, or as random play if less."
    if few := [len(entry.runs) for entry in entries if len(entry.runs) < ENOUGH_SEEDS]:
        notes.append(
            f"Too few seeds: {len(few)} of {len(entries)} settings have under {ENOUGH_SEEDS} "
            f"(as few as {min(few)}). Their intervals are too narrow, and one seed gives none."
        )
    if diverged := sum(entry.count("diverged") for entry in entries):
        notes.append(f"{diverged} run(s) diverged. {fate}")
    runs = [run for entry in entries for run in entry.runs.values()]
    bare = sum(run["status"] == "finished" and run["eval_return"] is None for run in runs)
    if bare and view.is_return:
        notes.append(f"{bare} run(s) finished without an evaluation, so they have no score.")
    if len({one.folder for one in entries if one.task.startswith(CUSTOM)}) > 1:
        notes.append("Version 0.1 recorded no more of a task built in Python than its spaces.")
    if waiting := sum(entry.count("running", "interrupted", "failed") for entry in entries):
        notes.append(f"{waiting} run(s) have not finished. {fate}")
    if len(entries) > len({(entry.folder, entry.task) for entry in entries}):
        notes.append("The top score of a sweep is biased upwards. Compare fresh seeds with --best.")
    return notes + _unlike_footing(entries, view)


def _unlike_footing(entries: Sequence[Entry], view: View) -> list[str]:
    notes = [
        f"{one.source} on {one.task} shows the winners of populations of "
        f"{len(one.members) // len(one.runs)}, which took that many times the steps shown."
        for one in entries
        if one.members
    ]
    notes += dict.fromkeys(
        f"{one.source} on {one.task} was extended from a budget of {earlier[0]:,}. Its schedules "
        "stepped back there, so it differs from a run that had its whole budget from the start."
        for one in entries
        if (earlier := one.config["provenance"].get("extended_from"))
    )
    budgets = {
        task: [entry.steps for entry in own.values() if entry.count("finished")] or [0]
        for task, own in leaders(entries).items()
    }
    if uneven := [task for task, own in budgets.items() if are_unequal(own)]:
        notes.append(f"The runs took unequal numbers of steps on {', '.join(uneven)}.")
    if not view.is_return:
        if silent := dict.fromkeys(one.source for one in entries if one.column is None):
            notes.append(f"No {view.noun} was logged by some runs of {', '.join(silent)}.")
        if len({one.is_evaluated for one in entries if one.finals}) > 1:
            notes.append(f"Some runs had no evaluation, so their final {view.noun} is training's.")
    sizes = sorted({size for entry in entries for size in entry.together})
    if view.x_axis == "time" and len(sizes) > 1:
        notes.append(
            f"Runs trained in groups of {sizes[0]} to {sizes[-1]}. A run's time is that of its "
            "whole group, so the times are not like for like."
        )
    return notes
