"""What the scripts that train each named network share: their command line, and their output."""

import argparse
from collections.abc import Collection


def chosen(names: Collection[str], description: str | None) -> list[str]:
    """The names on the command line; by default all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(names)}")
    given = parser.parse_args().names
    if strangers := set(given) - set(names):
        parser.error(f"unknown name {min(strangers)}; choose from {', '.join(names)}")
    return given or list(names)


def report(network: str, job: str, score: str, baseline: str) -> None:
    """Print how well a network did its job."""
    print(f"{network}, {job}: {score}, against {baseline}", flush=True)
