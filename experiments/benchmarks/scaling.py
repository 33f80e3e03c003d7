"""How cost grows with replay, seeds, run length and checkpoints. Run it on a quiet machine."""

import argparse
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

import psutil

import jaxrl
from experiments import publishing
from experiments.benchmarks import sides
from experiments.benchmarks.tables import record, spread
from experiments.benchmarks.workloads import WORKLOADS

DQN, PPO = WORKLOADS["dqn-cartpole"].settings, WORKLOADS["ppo-cartpole"].settings


def timeline(settings: dict[str, Any], **changes: Any) -> list[tuple[int, float, int]]:
    """The step, the time and the bytes in use at each row of the first run's metrics."""
    marks = []

    def mark(row: dict[str, Any]) -> None:
        if row["run"] == 0:
            marks.append((row["step"], time.perf_counter(), psutil.Process().memory_info().rss))

    jaxrl.train(**settings | changes, callback=mark, eval_episodes=0, progress=False)
    return marks


def step_seconds(marks: list[tuple[int, float, int]]) -> float:
    """The median over the intervals between rows."""
    return median((b[1] - a[1]) / (b[0] - a[0]) for a, b in itertools.pairwise(marks))


def with_full_replay(capacity: int, period: int, **changes: Any) -> Iterator[float]:
    """DQN's step time, over and over, in a run that first fills its replay by random play."""
    settings = DQN | changes | {"replay_capacity": capacity, "warmup_steps": capacity}
    with tempfile.TemporaryDirectory() as out:
        timeline(settings, steps=capacity, out=out)
        for steps in itertools.count(capacity + 4 * period, 4 * period):
            yield step_seconds(timeline(settings, steps=steps, out=out, log_every=period))


def replay() -> dict[str, str]:
    """The two sizes alternate, for five pairs."""
    found = {}
    for label, changes, period in [
        ("1 seed", {}, 4000),
        ("16 seeds", {"seeds": 16}, 500),
        ("priorities", {"prioritized": True}, 2000),
    ]:
        small, large = (with_full_replay(size, period, **changes) for size in (10**4, 10**6))
        found[f"DQN's step time, full replay of 1e6 against 1e4, {label}"] = spread(
            [next(large) / next(small) for _ in range(5)]
        )
    return found


def length() -> dict[str, str]:
    """Ten times the workload's steps: the last tenth against the first, in five runs."""
    runs = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as out:
            runs.append(timeline(DQN, steps=10 * DQN["steps"], out=out))
    return {
        "DQN over 500,000 steps: step time at the end against the start": spread(
            [step_seconds(marks[-11:]) / step_seconds(marks[:11]) for marks in runs]
        ),
        "DQN over 500,000 steps: memory after a tenth, and at the end": (
            f"{runs[0][9][2] / 1e6:,.0f} MB, {runs[0][-1][2] / 1e6:,.0f} MB"
        ),
    }


def seeds() -> dict[str, str]:
    """One sweep of PPO, 4 learning rates by many seeds, as a command."""
    found, rates = {}, "learning_rate=1e-4,3e-4,1e-3,3e-3"
    words = ["sweep", "--config", WORKLOADS["ppo-cartpole"].path]
    with tempfile.TemporaryDirectory() as cache:
        for count in 16, 256, 1024:
            flags = {"grid": rates, "seeds": count // 4, "steps": 32_768, "confirm-seeds": 0}
            swept = sides.ours(words, flags, cache)
            found[f"PPO sweep of {count:>5,} agents, 32,768 steps each"] = (
                f"{count * swept['steps'] / swept['train_seconds']:,.0f} steps/s, "
                f"{swept['wall_seconds']:.0f} s in all, {swept['peak_gb']:.2f} GB"
            )
    return found


def checkpoints() -> dict[str, str]:
    """What each further save adds to a run's time, beside the 60 s between default saves."""
    settings, saves = DQN | {"replay_capacity": 10**6, "eval_episodes": 0, "progress": False}, 25
    seconds: dict[int | None, list[float]] = {None: [], DQN["steps"] // saves: []}
    for period in 3 * list(seconds):
        with tempfile.TemporaryDirectory() as out:
            result = jaxrl.train(**settings, checkpoint_every=period, out=out)
            seconds[period].append(result.summary["train_seconds"])
    without, often = map(median, seconds.values())
    each = (often - without) / (saves - 1)
    return {"Checkpoint of DQN with a replay of 1e6": f"{each:.2f} s, or {each / 60:.2%} of a run"}


MEASURES: dict[str, Callable[[], dict[str, str]]] = {
    measure.__name__: measure for measure in (replay, length, seeds, checkpoints)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MEASURES)
    only = parser.parse_args().only
    for measure in [MEASURES[only]] if only else MEASURES.values():
        # A new process, so that no measure counts memory that an earlier one left.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found = process.submit(measure).result()
        rows = {what: {"Measure": what, "Reading": text} for what, text in found.items()}
        print(publishing.table(list(rows.values())), flush=True)
        record("scaling", rows)
