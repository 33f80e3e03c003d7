"""Who copied whom in population-based training, read from the `runs` of a summary."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Runs = Sequence[Mapping[str, Any]]


class Stretch(NamedTuple):
    """The steps after `start`, up to `stop`, in which one run trained with one set of settings."""

    run: int
    start: int
    stop: int
    settings: Mapping[str, Any]


def winners(runs: Runs) -> list[int]:
    """The run with the best recent training return in each seed's population.

    The final evaluation plays no part, so a winner's score on it is not biased upwards.
    """

    def merit(index: int) -> tuple[bool, float]:
        score = runs[index].get("recent_return")
        return runs[index]["status"] != "diverged", -math.inf if score is None else score

    by_seed: dict[int, list[int]] = {}
    for index, run in enumerate(runs):
        by_seed.setdefault(run["seed"], []).append(index)
    return [max(members, key=merit) for members in by_seed.values()]


def ancestry(runs: Runs, index: int) -> list[Stretch]:
    """The stretches that trained a run's present weights, from step 0."""
    stretches, stop = [], runs[index]["steps"]
    copies = runs[index].get("copies", [])
    while copies:
        latest = copies[-1]
        stretches.append(Stretch(index, latest["step"], stop, latest["settings"]))
        index, stop = latest["from"], latest["step"]
        copies = [one for one in runs[index]["copies"] if one["step"] < stop]
    return [Stretch(index, 0, stop, runs[index]["settings"]), *reversed(stretches)]


def lineage_table(runs: Runs) -> list[dict[str, Any]]:
    """A row for each copy, in order: who took whose state, their returns, and the new settings."""
    rows = [
        {"step": copy["step"], "seed": run["seed"], "run": index}
        | {name: copy[name] for name in ("from", "return", "from_return")}
        | copy["settings"]
        for index, run in enumerate(runs)
        for copy in run.get("copies", [])
    ]
    return sorted(rows, key=lambda row: (row["step"], row["seed"]))
