"""Time offline learning: beside d3rlpy, and as the data and the seeds grow.

    python -m experiments.benchmarks.offline [--pairs 5]

With five pairs or more it rewrites its table in docs/performance.md. Run it on a quiet machine.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from experiments import publishing
from experiments.benchmarks import sides, tables
from experiments.benchmarks.__main__ import check_same_work
from experiments.benchmarks.workloads import Workload

IQL = Workload("iql-offline", ("d3rlpy",), 0)
_OBSERVATION, _ACTION, _EPISODE = 11, 3, 1000  # Hopper's.


def write_data(path: Path, steps: int, width: int = _OBSERVATION) -> Path:
    """Random transitions, since their values do not change the cost."""
    generator, time = np.random.default_rng(0), np.arange(steps)
    np.savez(
        path,
        observations=generator.standard_normal((steps, width), np.float32),
        actions=generator.uniform(-1, 1, (steps, _ACTION)).astype(np.float32),
        rewards=generator.standard_normal(steps, np.float32),
        terminals=np.zeros(steps, bool),
        timeouts=time % _EPISODE == _EPISODE - 1,
    )
    return path


def measure(folder: Path, pairs: int) -> dict[str, str]:
    """Each line of the table, by what it measures."""
    small, large = (write_data(folder / f"{steps}.npz", steps) for steps in (10**5, 10**6))

    def ours(data: Path, **flags: Any) -> sides.Reading:
        flags |= {"dataset": data, "eval_episodes": 0}
        return sides.ours(["train", "--config", IQL.path], flags, str(folder / "cache"))

    readings = []
    for _ in range(pairs):
        peer = sides.peer("d3rlpy", IQL.settings | {"dataset": str(small)})
        three = ours(small), peer, ours(large)
        check_same_work("iql-offline", *three[:2])
        readings.append([reading["train_seconds"] for reading in three])
        print(readings[-1], flush=True)
    on_small, theirs, on_large = np.transpose(readings)
    rates = [median(IQL.settings["updates"] / seconds) for seconds in (on_small, theirs)]

    # Small networks and wide data, so that a second copy of the data would stand out.
    wide = write_data(folder / "wide.npz", 10**6, 100)
    words = ["train", "iql", "--dataset", wide, "--updates", "10", "--hidden", "8"]
    peaks = [sides.ours(words, {"seeds": n}, str(folder / "cache"))["peak_gb"] for n in (1, 16)]
    return {
        "`iql-offline`: updates a second beside d3rlpy 2.8.1": (
            f"{tables.spread(theirs / on_small)}, {rates[0]:,.0f} against {rates[1]:,.0f}"
        ),
        "The time of an update, with 1e6 transitions against 1e5": tables.spread(
            on_large / on_small
        ),
        f"Peak memory of 1 seed and of 16, with {wide.stat().st_size / 1e9:.2f} GB of data": (
            f"{peaks[0]:.2f} GB and {peaks[1]:.2f} GB"
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5)
    pairs = parser.parse_args().pairs
    with tempfile.TemporaryDirectory() as folder:
        lines = {
            str(number): {"Measure": what, "Reading": text}
            for number, (what, text) in enumerate(measure(Path(folder), pairs).items())
        }
    print(publishing.table(list(lines.values())))
    if pairs >= 5:
        tables.record("offline-speed", lines)


if __name__ == "__main__":
    main()
