"""Time jaxrl beside its peers, and rewrite the tables of docs/performance.md.

    python -m experiments.benchmarks [NAME ...] [--pairs 5] [--steps N]

The peers are installed on first use. Run it on a quiet machine.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from typing import Any

from experiments.benchmarks import sides, tables
from experiments.benchmarks.environments import python_of
from experiments.benchmarks.workloads import WORKLOADS, Workload

_LOSS = "quantile-huber"
_WARM_STARTS = 1
_MOST_UPDATES_APART = 0.001  # The sides may start learning a step apart.


def check_same_work(name: str, ours: sides.Reading, theirs: sides.Reading) -> None:
    """Stop unless both trained as many parameters, on batches of one size, as often."""
    for what, slack in ("parameters", 0), ("batch", 0), ("updates", _MOST_UPDATES_APART):
        if abs(ours[what] - theirs[what]) > slack * theirs[what]:
            sys.exit(f"{name}: our {what} is {ours[what]}, but the peer's is {theirs[what]}")


def time_ours(workload: Workload, repeats: int = 1, **changes: Any) -> list[sides.Reading]:
    """One command several times over. Only the first has an empty cache."""
    words, flags = (
        ["train", "--config", workload.path],
        workload.changes | {"eval_episodes": 0} | changes,
    )
    with tempfile.TemporaryDirectory() as cache:
        return [sides.ours(words, flags, cache) for _ in range(repeats)]


def time_workload(name: str, workload: Workload, pairs: int) -> dict[str, Any]:
    """Alternate the sides. All peers run in the first pair, and the fastest in the rest."""
    ours, settings = [], workload.settings
    firsts = {one: sides.peer(one, settings) for one in workload.peers}
    fastest = min(firsts, key=lambda one: firsts[one]["train_seconds"])
    theirs = [firsts[fastest]]
    for pair in range(pairs):
        theirs += [sides.peer(fastest, settings)] if pair else []
        ours += time_ours(workload)
        check_same_work(name, ours[-1], theirs[-1])
        ratio = theirs[-1]["train_seconds"] / ours[-1]["train_seconds"]
        print(f"{name}: {ratio:.2f}x {fastest}", file=sys.stderr, flush=True)
    _, *warm = time_ours(workload, 1 + _WARM_STARTS, steps=1)
    measured = "train_seconds", "compile_seconds", "peak_gb"
    return {
        "peer": fastest,
        "warm_seconds": [round(reading["compile_seconds"], 3) for reading in warm],
        **{what: settings[what] for what in ("steps", "seeds")},
        **{what: ours[0][what] for what in ("parameters", "batch", "updates")},
        **{
            side: {what: [round(reading[what], 3) for reading in readings] for what in measured}
            for side, readings in {"ours": ours, "theirs": theirs}.items()
        },
    }


def time_loss(pairs: int) -> dict[str, Any]:
    """For each shape, the seconds of each side in each pair."""
    found: dict[str, Any] = {}
    runners = {"theirs": (python_of("rlax"), "rlax"), "ours": (sys.executable, "jaxrl")}
    for _ in range(pairs):
        for side, (python, library) in runners.items():
            timings, _ = sides.script(python, "kernels.py", library)
            for shape, seconds in timings.items():
                found.setdefault(shape, {}).setdefault(side, []).append(float(f"{seconds:.4g}"))
    return found


def main() -> None:
    names = [*WORKLOADS, _LOSS]
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(names)}")
    parser.add_argument("--pairs", type=int, default=5, help="under 5, the docs are left alone")
    parser.add_argument("--steps", type=int, help="for both sides, in place of each workload's")
    arguments = parser.parse_args()
    if strangers := set(arguments.names) - set(names):
        parser.error(f"unknown workload {min(strangers)}; choose from {', '.join(names)}")
    if arguments.pairs < 1:
        parser.error("--pairs must be at least 1")

    machine = tables.machine()
    readings, publishing = tables.stored_readings(machine["hardware"]), arguments.pairs >= 5
    if not (publishing and readings and readings["machine"]["jaxrl"] == machine["jaxrl"]):
        readings = {"workloads": {}, "loss": {}}
    readings["machine"] = machine
    for name in arguments.names or names:
        if name == _LOSS:
            readings["loss"] = time_loss(arguments.pairs)
        else:
            workload = WORKLOADS[name]
            if arguments.steps:
                workload = replace(workload, changes=workload.changes | {"steps": arguments.steps})
            readings["workloads"][name] = time_workload(name, workload, arguments.pairs)
        if publishing:
            tables.publish(readings)
    print(tables.markdown(readings))


if __name__ == "__main__":
    main()
