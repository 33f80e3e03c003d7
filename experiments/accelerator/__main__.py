"""Check jaxrl on this machine's accelerator, and time it. It needs no network.

    python -m experiments.accelerator [PART ...]

Each line goes to experiments/output/accelerator.md as it is measured. An accelerator's timings go
into docs/performance.md too. On a CPU everything runs at a small size. A failed check exits with 1.
"""

import argparse
import os
import sys
import time
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peer needs room too.

import jax

import jaxrl
from experiments import publishing
from experiments.accelerator import checks, timings

PARTS = checks.PARTS | timings.PARTS


def _short(device: str) -> str:
    return device.split()[1].strip(",") if device.startswith("NVIDIA") else device.partition(",")[0]


def table_rows(stored: dict[str, dict[str, str]]) -> list[dict[str, str]]:
    """The stored timings, and any check that failed."""
    return [
        {"What": line["What"], "Result": line["Result"], "Device": _short(line["Device"])}
        for line in sorted(stored.values(), key=lambda line: list(PARTS).index(line["Part"]))
        if line["Part"] in timings.PARTS or line["Result"].startswith(checks.FAILED)
    ]


def main(words: list[str] | None = None) -> int:
    """Run the parts that are named, and return the exit code."""
    parser = argparse.ArgumentParser(prog="python -m experiments.accelerator", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all: {', '.join(PARTS)}")
    parser.add_argument("--agents", nargs="+", choices=jaxrl.agents.__all__, help="only these")
    parser.add_argument(
        "--minutes", type=float, default=9, help="start nothing new after this long"
    )
    parser.add_argument("--out", type=Path, default=publishing.OUTPUT / "accelerator.md")
    arguments = parser.parse_args(words)
    if strangers := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {min(strangers)}; choose from {', '.join(PARTS)}")
    device, deadline = jax.devices()[0], time.monotonic() + 60 * arguments.minutes
    is_small, agents = device.platform == "cpu", arguments.agents or jaxrl.agents.__all__
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    lines, left = [], list(arguments.parts or PARTS)
    while left and (is_small or time.monotonic() < deadline):
        part = left.pop(0)
        for name, result in PARTS[part](agents, is_small):
            lines.append(
                {
                    "Part": part,
                    "What": name,
                    "Result": result,
                    "Device": f"{device.device_kind}, jax {jax.__version__}",
                }
            )
            print(f"{part}: {name}: {result}", flush=True)
            arguments.out.write_text(publishing.table(lines) + "\n")
            if not is_small:
                entry = {f"{device.device_kind} {part} {name}": lines[-1]}
                publishing.record("performance.md", "accelerator", entry, table_rows)
            if not is_small and time.monotonic() > deadline:
                left.insert(0, part)
                break
    if left:
        print(f"time is up; for the rest, run: python -m experiments.accelerator {' '.join(left)}")
    return int(any(line["Result"].startswith(checks.FAILED) for line in lines))


if __name__ == "__main__":
    sys.exit(main())
