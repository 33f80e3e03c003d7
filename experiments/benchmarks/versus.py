"""Time jaxrl against itself: against an earlier commit, or without one of its fast paths.

    python -m experiments.benchmarks.versus commit 604613d [WORKLOAD ...]
    python -m experiments.benchmarks.versus fast-paths [NAME ...]

It prints a table, in which a ratio above 1 means that this checkout is faster. Use a quiet machine.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments import publishing
from experiments.benchmarks import sides, tables
from experiments.benchmarks.plain import FAST_PATHS
from experiments.benchmarks.workloads import WORKLOADS

_RUN_FROM = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); import jaxrl.cli as c; sys.exit(c.main())"
)


def speedups(workload: str, other: Sequence[Any], pairs: int) -> list[float]:
    """For each pair of runs, how many times as fast as the `other` program this checkout is."""
    words = ["train", "--config", WORKLOADS[workload].path]
    flags, ratios = WORKLOADS[workload].changes | {"eval_episodes": 0}, []
    with tempfile.TemporaryDirectory() as cache:
        for pair in range(pairs):
            programs = {"other": other, "this": ("-m", "jaxrl")}
            seconds = {
                side: sides.ours(words, flags, cache, programs[side])["train_seconds"]
                for side in sorted(programs, reverse=bool(pair % 2))
            }
            ratios.append(seconds["other"] / seconds["this"])
    print(f"{workload}: {tables.spread(ratios)}", flush=True)
    return ratios


def against_commit(commit: str, workload: str, pairs: int) -> dict[str, str]:
    """A line of the table that compares this checkout with a commit."""
    root = Path(__file__).parents[2]
    archive = subprocess.check_output(["git", "-C", root, "archive", commit, "jaxrl"])
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        ratios = speedups(workload, ["-c", _RUN_FROM, folder], pairs)
    return {"Workload": f"`{workload}`", f"Speed against {commit} (range)": tables.spread(ratios)}


def without_fast_path(name: str, pairs: int) -> dict[str, str]:
    """A line of the table of fast paths."""
    path = FAST_PATHS[name]
    ratios = speedups(path.workload, ["-m", "experiments.benchmarks.plain", name], pairs)
    return {
        "In `jaxrl/`": f"`{path.module.replace('.', '/')}.py`",
        "What it does": path.about,
        "Measured on": f"`{path.workload}`",
        "Gain (range)": tables.spread(ratios),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5)
    kinds = parser.add_subparsers(dest="kind", required=True)
    of_commit = kinds.add_parser("commit")
    of_commit.add_argument("commit")
    of_commit.add_argument("names", nargs="*", default=list(WORKLOADS))
    kinds.add_parser("fast-paths").add_argument("names", nargs="*", default=list(FAST_PATHS))
    arguments = parser.parse_args()
    known = WORKLOADS if arguments.kind == "commit" else FAST_PATHS
    if strangers := set(arguments.names) - set(known):
        parser.error(f"unknown name {min(strangers)}; choose from {', '.join(known)}")
    lines = [
        against_commit(arguments.commit, name, arguments.pairs)
        if arguments.kind == "commit"
        else without_fast_path(name, arguments.pairs)
        for name in arguments.names
    ]
    print(publishing.table(lines))


if __name__ == "__main__":
    main()
