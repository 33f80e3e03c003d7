"""The benchmark's readings as Markdown tables."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from statistics import median
from typing import Any

from experiments import publishing
from experiments.benchmarks.workloads import WORKLOADS
from experiments.publishing import processor
from jaxrl import __version__

READINGS = Path(__file__).with_name("readings.json")
_PEERS = {"rejax": "rejax 0.1.2", "rejax-pqn": "rejax 0.1.3", "sb3": "SB3", "sbx": "SBX"}


def record(section: str, lines: Mapping[str, Mapping[str, str]]) -> None:
    """Put lines in a table of docs/performance.md, each with the processor that measured it."""
    here = {name: {**line, "Processor": processor()} for name, line in lines.items()}
    publishing.record("performance.md", section, here)


def machine() -> dict[str, Any]:
    """What the readings are taken on. Only the sides may open a GPU, so JAX is not asked."""
    hardware = f"{os.cpu_count()} cores of an {processor()}"
    hardware += " with a GPU" * bool(shutil.which("nvidia-smi"))
    return {"hardware": hardware, "jaxrl": __version__, "jax": metadata.version("jax")}


def _ratios(theirs: Sequence[float], ours: Sequence[float]) -> list[float]:
    return [their / our for their, our in zip(theirs, ours, strict=True)]


def _speedups(row: dict[str, Any]) -> list[float]:
    return _ratios(row["theirs"]["train_seconds"], row["ours"]["train_seconds"])


def spread(ratios: Sequence[float]) -> str:
    """The median and the range."""
    return f"**{median(ratios):.2f}x** ({min(ratios):.2f} to {max(ratios):.2f})"


def _rows(readings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: readings["workloads"][name] for name in WORKLOADS if name in readings["workloads"]
    }


def markdown(readings: dict[str, Any]) -> str:
    """The tables of the workloads and of the loss."""
    lines, about, differing = [], readings["machine"], dict[str, list[str]]()
    for name, row in _rows(readings).items():
        ours, theirs = row["ours"], row["theirs"]
        cold, their_cold = (median(side["compile_seconds"]) for side in (ours, theirs))
        lines.append(
            {
                "Workload": f"`{name}`",
                "Peer": _PEERS[row["peer"]],
                "Speed": spread(_speedups(row)),
                "Steps/s": f"{row['steps'] * row['seeds'] / median(ours['train_seconds']):,.0f}",
                "Cold, s": f"{cold:.1f} ({their_cold:.1f})",
                "Warm, s": f"{median(row['warm_seconds']):.1f}",
                "Peak GB": f"{max(ours['peak_gb']):.2f} ({max(theirs['peak_gb']):.2f})",
            }
        )
        if difference := WORKLOADS[name].differences:
            differing.setdefault(difference, []).append(f"`{name}`")
    loss = [
        {
            "`quantile_huber`, batch x N": shape,
            "Microseconds": f"{1e6 * median(row['ours']):,.0f}",
            "Speed beside rlax": spread(_ratios(row["theirs"], row["ours"])),
        }
        for shape, row in readings["loss"].items()
    ]
    parts = [
        "These are for {hardware}, with jaxrl {jaxrl} and jax {jax}.".format(**about),
        publishing.table(lines),
        " ".join(f"In {' and '.join(names)}, {text}." for text, names in differing.items()),
        publishing.table(loss),
    ]
    return "\n\n".join(filter(None, parts))


def stored_readings(hardware: str) -> dict[str, Any] | None:
    """The published readings, if they were taken on this hardware."""
    stored = json.loads(READINGS.read_text())
    return stored if stored["machine"]["hardware"] == hardware else None


def publish(readings: dict[str, Any]) -> None:
    """Store the readings, and put them in the docs."""
    publishing.store(READINGS, readings)
    publishing.replace_section("performance.md", "benchmarks", markdown(readings))
