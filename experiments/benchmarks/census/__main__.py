"""Count what one iteration of each workload would launch on an NVIDIA H100, beside a peer.

    python -m experiments.benchmarks.census [ROW ...] [--record | --check]

No GPU is needed. The compiler, about 1.2 GB, is installed on first use. It needs Linux and
Python 3.12 or later.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

from experiments import publishing
from experiments.benchmarks.census.rows import ROWS
from experiments.benchmarks.environments import python_of

Counts = dict[str, float]
_OURS, _PEER = ("learner", "train"), "peer"
_SECTION = "census"


def _count(python: Path, row: str, side: str) -> Counts:
    # JAX must look for no device, and a cached program would leave no schedule to read.
    variables = {name: x for name, x in os.environ.items() if name != "XLA_FLAGS"}
    variables |= {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [python, "-m", f"{__package__}.programs", row, side]
    root = Path(__file__).parents[3]
    done = subprocess.run(command, cwd=root, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{row} could not be counted for {side}:\n{done.stderr}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def _lines(found: Mapping[str, Mapping[str, Counts]]) -> list[dict[str, Any]]:
    def cell(row: str, name: str, unit: float = 1) -> str:
        sides = (found[row][side][name] / unit for side in (*_OURS, _PEER))
        return "; ".join(f"{x:,.{int(x < 100 and x % 1 > 0)}f}" for x in sides)

    def share(row: str) -> str:
        theirs = found[row][_PEER]["operations"]
        return "; ".join(f"**{found[row][side]['operations'] / theirs:.2f}**" for side in _OURS)

    return [
        {
            "Workload": f"`{row}`",
            "Operations": cell(row, "operations"),
            "Share of the peer's": share(row),
            "Waits": cell(row, "waits"),
            "MB": cell(row, "bytes", 1e6),
        }
        for row in ROWS
        if row in found
    ]


def _differences(found: Mapping[str, Mapping[str, Counts]]) -> list[str]:
    stored = json.loads((publishing.SCORES / f"{_SECTION}.json").read_text())
    return [
        f"{row}, {side}: {counts}, but the table has {stored[row][side]}"
        for row, sides in found.items()
        for side, counts in sides.items()
        if counts != stored[row][side]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all: {', '.join(ROWS)}")
    aims = parser.add_mutually_exclusive_group()
    aims.add_argument("--record", action="store_true", help="rewrite the table in the docs")
    aims.add_argument("--check", action="store_true", help="fail unless our counts are the table's")
    arguments = parser.parse_args()
    if strangers := set(arguments.rows) - set(ROWS):
        parser.error(f"unknown row {min(strangers)}; choose from {', '.join(ROWS)}")
    python, found = python_of("census"), dict[str, dict[str, Counts]]()
    jobs = list(product(arguments.rows or ROWS, _OURS if arguments.check else (*_OURS, _PEER)))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        counted = threads.map(lambda job: _count(python, *job), jobs)
        for (row, side), counts in zip(jobs, counted, strict=True):
            print(f"{row}, {side}: {counts}", file=sys.stderr)
            found.setdefault(row, {})[side] = counts
    if arguments.check:
        if differences := _differences(found):
            sys.exit("\n".join([*differences, "If the change is meant, run this with --record."]))
        return
    if arguments.record:
        publishing.record("performance.md", _SECTION, found, _lines)
    print(publishing.table(_lines(found)))


if __name__ == "__main__":
    main()
