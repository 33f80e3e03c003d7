"""Time jaxrl on Gymnasium tasks: slow ones in worker processes, and a cheap one under SAC.

    python -m experiments.benchmarks.simulators [NAME ...] [--pairs 5]

With five pairs or more it rewrites its table in docs/performance.md. Run it on a quiet machine.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

from experiments import publishing
from experiments.benchmarks import sides, slow_tasks, tables
from experiments.benchmarks.__main__ import check_same_work
from experiments.benchmarks.workloads import Workload


@dataclass(frozen=True)
class Row:
    """A workload, and what it is timed beside.

    Attributes:
        others: By label, the name of a peer, or the flags of another run of ours.
        limit: The steps a second that the task alone allows.
    """

    workload: Workload
    others: Mapping[str, str | Mapping[str, Any]]
    limit: float | None = None


def _slow(task: str, steps: int) -> Workload:
    return Workload("ppo-cartpole", (), 0, {"env": f"{slow_tasks.__name__}:{task}", "steps": steps})


ROWS = {
    "ppo-waiting": Row(
        _slow("waiting", 6144), {"SB3 with `SubprocVecEnv`": "sb3"}, 16 / slow_tasks.WAITING_SECONDS
    ),
    "ppo-busy": Row(
        _slow("busy", 6144),
        {"jaxrl without workers": {"env_workers": 0}},
        (os.cpu_count() or 1) / slow_tasks.BUSY_SECONDS,
    ),
    "sac-pendulum-gymnasium": Row(
        Workload("sac-pendulum-small", (), 0, {"env": "gymnasium:Pendulum-v1"}),
        {"jaxrl on its own Pendulum": {"env": "Pendulum-v1"}, "RLtools": "rltools"},
    ),
}


def time_row(name: str, row: Row, pairs: int) -> dict[str, str]:
    """Alternate the sides, and give a line of the table."""
    workload, settings = row.workload, row.workload.settings
    with tempfile.TemporaryDirectory() as cache:

        def runner(side: str | Mapping[str, Any]) -> Callable[[], sides.Reading]:
            if isinstance(side, str):
                return lambda: sides.peer(side, settings)
            flags = {**workload.changes, "eval_episodes": 0, **side}
            return lambda: sides.ours(["train", "--config", workload.path], flags, cache)

        runners = {"": runner({}), **{label: runner(side) for label, side in row.others.items()}}
        rates: dict[str, list[float]] = {label: [] for label in runners}
        for _ in range(pairs):
            readings = {label: run() for label, run in runners.items()}
            for label, reading in readings.items():
                if "parameters" in reading:  # RLtools does not tell.
                    check_same_work(name, readings[""], reading)
                rates[label].append(settings["steps"] / reading["train_seconds"])
            print(name, {label or "jaxrl": round(x[-1]) for label, x in rates.items()}, flush=True)
    ours = rates.pop("")
    beside = [
        f"{tables.spread([a / b for a, b in zip(ours, theirs, strict=True)])} "
        f"{label}, {median(theirs):,.0f}"
        for label, theirs in rates.items()
    ]
    return {
        "Workload": f"`{name}`",
        "Steps/s": f"{median(ours):,.0f}",
        "Ratio (range) to another's steps/s": "; ".join(beside),
        "Share of the task's limit": f"{median(ours) / row.limit:.0%}" if row.limit else "-",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ROWS))
    parser.add_argument("--pairs", type=int, default=5)
    arguments = parser.parse_args()
    if strangers := set(arguments.names) - set(ROWS):
        parser.error(f"unknown workload {min(strangers)}; choose from {', '.join(ROWS)}")
    for name in arguments.names:
        line = time_row(name, ROWS[name], arguments.pairs)
        print(publishing.table([line]))
        if arguments.pairs >= 5:
            tables.record("simulators", {name: line})


if __name__ == "__main__":
    main()
