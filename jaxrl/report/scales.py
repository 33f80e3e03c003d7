"""Putting the scores of unlike tasks on one scale: `(score - low) / (high - low)`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxrl.errors import UsageError
from jaxrl.report.baselines import is_task, read_references
from jaxrl.report.entry import Entry, View
from jaxrl.runs.benchmarks.suites import all_suites, suite_named

Leaders = Mapping[str, Mapping[str, Entry]]
_Ends = Mapping[str, tuple[float, float]]

_RANDOM_TO_EXPERT = "On each task, 0 is a random policy's score and 1 an expert's."


@dataclass(frozen=True)
class Scale:
    """The scores that count as 0 and 1 on each task, and a sentence or two that say what they are.

    Attributes:
        is_relative: They come from the runs themselves, so the reader must be warned.
    """

    ends: _Ends
    meaning: str
    is_relative: bool = False


def scale_for(tasks: Leaders, reference: str | os.PathLike[str] | None, view: View) -> Scale | None:
    """The scale that was asked for, or else the best one at hand. One task needs none."""
    if reference is not None:
        return _given(tasks, Path(reference).expanduser(), view)
    if len(tasks) == 1:
        return None
    if view.is_success and all(_is_rate(own) for own in tasks.values()):
        return Scale(dict.fromkeys(tasks, (0, 1)), "Success is a rate from 0 to 1 on every task.")
    return (_of_suites(tasks) if view.is_return else None) or _seen(tasks, view)


def _is_rate(entries: Mapping[str, Entry]) -> bool:
    return all(0 <= score <= 1 for entry in entries.values() for score in entry.scores)


def _given(tasks: Leaders, path: Path, view: View) -> Scale:
    suite = None if path.is_file() else suite_named(str(path))
    if suite is None and not path.exists():
        raise UsageError(
            f"there is no reference {path}; give a CSV file with the columns env, random and "
            f"expert, or one of the suites {', '.join(all_suites())}"
        )
    if suite and not view.is_return:
        raise UsageError(f"a suite's reference scores are returns, not {view.noun}; give a file")
    table = suite.scores if suite else read_references(path)
    ends = {}
    for task, own in tasks.items():
        names = task, next(iter(own.values())).env  # A variant may have a row of its own.
        rows = (row for name in names for env, row in table.items() if is_task(env, name))
        if (row := next(rows, None)) is not None:
            ends[task] = row
    if missing := [task for task in tasks if task not in ends]:
        raise UsageError(
            f"the reference {path} has no random and expert score for {', '.join(missing)}; "
            "give a file with a row for every task"
        )
    for task, (random, expert) in ends.items():
        if expert == random or (expert < random and view.is_return):
            raise UsageError(
                f"in {path}, the expert score on {task} ({expert:g}) must be above the random one "
                f"({random:g})"
            )
    return Scale(
        ends, f"{_RANDOM_TO_EXPERT} {suite.source if suite else f'Both are from {path.name}.'}"
    )


def _of_suites(tasks: Leaders) -> Scale | None:
    """The scores of the suites that a benchmark took its tasks from, if it took them all so."""
    suites, ends, sources = all_suites(), {}, []
    for task, own in tasks.items():
        for entry in own.values():
            suite = suites.get(entry.benchmark.get("suite") or "")
            if suite and entry.env in suite.scores:
                ends[task] = suite.scores[entry.env]
                sources.append(suite.source)
    meaning = " ".join([_RANDOM_TO_EXPERT, *dict.fromkeys(sources)])
    return Scale(ends, meaning) if len(ends) == len(tasks) else None


def _seen(tasks: Leaders, view: View) -> Scale:
    ends = {}
    for task, own in tasks.items():
        scores = [score for entry in own.values() for score in entry.scores]
        low = np.fmin.reduce([next(iter(own.values())).lowest, *scores])
        high = max(scores, default=low)
        ends[task] = low, high if high > low else low + 1
    meaning = (
        f"There is no reference, so on each task 0 is the lowest {view.noun} seen and 1 the "
        "highest final one. Scores over all tasks therefore depend on which runs are compared. For "
        "a fixed scale, give --reference."
    )
    return Scale(ends, meaning, is_relative=True)
