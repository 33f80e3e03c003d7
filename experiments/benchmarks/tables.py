"""The benchmark's readings as Markdown tables and a chart."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure

from experiments import publishing
from experiments.benchmarks.workloads import WORKLOADS
from experiments.publishing import processor
from jaxrl import __version__

READINGS = Path(__file__).with_name("readings.json")
_PEERS = {"rejax": "rejax 0.1.2", "rejax-pqn": "rejax 0.1.3", "sb3": "SB3", "sbx": "SBX"}


def record(
    section: str, lines: Mapping[str, Mapping[str, str]], page: str = "performance.md"
) -> None:
    """Put lines in a table of the docs. Those from other kinds of processor stay."""
    here = {
        f"{name} on {processor()}": {**x, "Processor": processor()} for name, x in lines.items()
    }
    publishing.record(page, section, here)


def machine(matmul: dict[str, Any]) -> dict[str, Any]:
    """What the readings were taken on."""
    hardware = f"{os.cpu_count()} cores of an {processor()}"
    hardware += "" if matmul["device"] == "cpu" else f" with {matmul['device']}"
    return {"hardware": hardware, "jaxrl": __version__, "jax": matmul["jax"]}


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
        share = 2 * WORKLOADS[name].multiply_adds * learning * our_rate / row["matmul_flops"]
        cold = theirs["compile_seconds"], ours["compile_seconds"]
        speed.append(
            {
                "Workload": f"`{name}`",
                "Steps/s": f"{our_rate:,.0f}",
                "Fastest peer": f"{_PEERS[row['peer']]}, {their_rate:,.0f}",
                "Share of matmul rate": f"{share:.0%} of {row['matmul_flops'] / 1e9:,.0f} GFLOP/s",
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
    heading = f"These are the details for {about['hardware']}, with jax {about['jax']}."
    differences = "\n".join(
        f"- In `{name}`, {WORKLOADS[name].differences}."
        for name in _rows(readings)
        if WORKLOADS[name].differences
    )
    parts = [heading, *(publishing.table(rows) for rows in (speed, loss, cost)), differences]
    return "\n\n".join(filter(None, parts))


def _label(readings: dict[str, Any]) -> str:
    return "{hardware}, jaxrl {jaxrl}".format(**readings["machine"]).partition(" an ")[2]


def ratio_table(machines: Sequence[dict[str, Any]]) -> str:
    """Each workload's speed as a multiple of its peer's, with a column for each machine."""

    def cell(name: str, readings: dict[str, Any]) -> str:
        row = readings["workloads"].get(name)
        return "-" if row is None else spread(_speedups(row))

    return publishing.table(
        [
            {"Workload": f"`{name}`"}
            | {_label(readings): cell(name, readings) for readings in machines}
            for name in WORKLOADS
            if any(name in readings["workloads"] for readings in machines)
        ]
    )


def _chart(machines: Sequence[dict[str, Any]]) -> Figure:
    names, height = list(WORKLOADS), 0.8 / len(machines)
    figure = Figure(figsize=(7, 1.2 + 0.2 * len(names) * len(machines)), layout="constrained")
    axes = figure.add_subplot(xlabel="speed as a multiple of the fastest peer's")
    for number, readings in enumerate(machines):
        rows = _rows(readings)
        ratios = [_speedups(row) for row in rows.values()]
        places = [names.index(name) - 0.4 + (number + 0.5) * height for name in rows]
        axes.barh(places, list(map(median, ratios)), height, label=_label(readings))
        axes.hlines(places, list(map(min, ratios)), list(map(max, ratios)), "#1f2933", linewidth=1)
    axes.set_yticks(range(len(names)), names)
    axes.axvline(1, color="#1f2933", linewidth=1, linestyle=":")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", frameon=False)
    return figure


def stored_readings() -> dict[str, Any]:
    """The current readings of each kind of machine, by its hardware."""
    return json.loads(READINGS.read_text()) if READINGS.exists() else {}


def publish(readings: dict[str, Any]) -> None:
    """Store one machine's readings beside those of the others, and put them in the docs."""
    stored = stored_readings() | {readings["machine"]["hardware"]: readings}
    publishing.store(READINGS, stored)
    publishing.replace_section("performance.md", "ratios", ratio_table(list(stored.values())))
    publishing.replace_section("performance.md", "benchmarks", markdown(readings))
    _chart(list(stored.values())).savefig(publishing.DOCS / "images" / "speed.png", dpi=110)
