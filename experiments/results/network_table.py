"""The table in docs/networks.md, to which several scripts add."""

import argparse
from collections.abc import Collection

from experiments import publishing


def chosen(names: Collection[str], description: str | None) -> list[str]:
    """The names on the command line; by default all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(names)}")
    given = parser.parse_args().names
    if strangers := set(given) - set(names):
        parser.error(f"unknown name {min(strangers)}; choose from {', '.join(names)}")
    return given or list(names)


def report(script: str, network: str, job: str, score: str, baseline: str) -> None:
    """Print a row, and put it in the table."""
    row = {"Network": f"`{network}`", "Job": job, "Score": score, "Baseline": baseline}
    print(*row.values(), sep=" | ", flush=True)
    entry = {f"{script} {network} {job}": row | {"Script": f"`{script}.py`"}}
    publishing.record("networks.md", "networks", entry)
