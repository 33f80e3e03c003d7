"""The benchmark's readings as Markdown tables and a chart."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure

from experiments import publishing
from experiments.benchmarks.workloads import WORKLOADS

READINGS = Path(__file__).with_name("readings.json")
_PEERS = {"rejax": "rejax 0.1.2", "rejax-pqn": "rejax 0.1.3", "sb3": "SB3", "sbx": "SBX"}


def processor() -> str:
    """With its family and model, since a virtual machine gives many generations one name."""
    cpuinfo = Path("/proc/cpuinfo")
    facts = dict(re.findall(r"(.+?)\t+: (.*)", cpuinfo.read_text())) if cpuinfo.exists() else {}
    try:
        return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
    except KeyError:
        return platform.machine()


def machine(matmul: dict[str, Any]) -> dict[str, Any]:
    """What the readings were taken on."""
    hardware = f"{os.cpu_count()} cores of an {processor()}"
    hardware += "" if matmul["device"] == "cpu" else f" with {matmul['device']}"
    return {"hardware": hardware, "jax": matmul["jax"], "flops": round(matmul["flops"], -9)}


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
    """The tables of speed, of cost, and of the loss."""
    speed, cost, about = [], [], readings["machine"]
    for name, row in _rows(readings).items():
        ours, theirs = row["ours"], row["theirs"]
        our_rate, their_rate = (
            row["steps"] * row["seeds"] / median(side["train_seconds"]) for side in (ours, theirs)
        )
        learning = 1 - WORKLOADS[name].settings.get("warmup_steps", 0) / row["steps"]
        share = 2 * WORKLOADS[name].multiply_adds * learning * our_rate / about["flops"]
        cold = theirs["compile_seconds"], ours["compile_seconds"]
        speed.append(
            {
                "Workload": f"`{name}`",
                "Steps/s": f"{our_rate:,.0f}",
                "Fastest peer": f"{_PEERS[row['peer']]}, {their_rate:,.0f}",
                "Ratio (range)": spread(_speedups(row)),
                "Share of matmul rate": f"{share:.0%}",
            }
        )
        cost.append(
            {
                "Workload": f"`{name}`",
                **{what.title(): f"{row[what]:,}" for what in ("steps", "parameters", "updates")},
                "Compile cold / warm, s": f"{median(cold[1]):.1f} / "
                f"{median(row['warm_seconds']):.2f}",
                "Peer's, s": f"{median(cold[0]):.1f}",
                "Cold ratio (range)": "-" if row["peer"] == "sb3" else spread(_ratios(*cold)),
                "Peak GB": f"{max(ours['peak_gb']):.2f}",
                "Peer's, GB": f"{max(theirs['peak_gb']):.2f}",
            }
        )
    loss = [
        {
            "`quantile_huber`, batch x N": shape,
            "Microseconds": f"{1e6 * median(row['ours']):,.0f}",
            "rlax": f"{1e6 * median(row['theirs']):,.0f}",
            "Ratio (range)": spread(_ratios(row["theirs"], row["ours"])),
        }
        for shape, row in readings["loss"].items()
    ]
    heading = (
        f"Measured on {about['hardware']} with jax {about['jax']}, where a large matrix product "
        f"runs at {about['flops'] / 1e9:,.0f} GFLOP/s."
    )
    differences = "\n".join(
        f"- In `{name}`, {WORKLOADS[name].differences}."
        for name in _rows(readings)
        if WORKLOADS[name].differences
    )
    parts = [heading, *(publishing.table(rows) for rows in (speed, loss, cost)), differences]
    return "\n\n".join(filter(None, parts))


def _chart(readings: dict[str, Any]) -> Figure:
    rows = _rows(readings)
    figure = Figure(figsize=(7, 0.8 + 0.33 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xlabel="speed as a multiple of the fastest peer's")
    for place, row in enumerate(rows.values()):
        ratios = _speedups(row)
        axes.barh(place, median(ratios), 0.65, color="#0072b2")
        axes.plot([min(ratios), max(ratios)], [place, place], color="#1f2933", linewidth=1)
        axes.annotate(f"  {median(ratios):.1f}x {_PEERS[row['peer']]}", (max(ratios), place + 0.13))
    axes.set_yticks(range(len(rows)), list(rows))
    axes.axvline(1, color="#e69f00", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.4)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def publish(readings: dict[str, Any]) -> None:
    """Store the readings, and put them in the docs."""
    publishing.store(READINGS, readings)
    publishing.replace_section("performance.md", "benchmarks", markdown(readings))
    _chart(readings).savefig(publishing.DOCS / "images" / "speed.png", dpi=110)
