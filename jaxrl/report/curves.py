"""Curves over training: the IQM over seeds, with its interval."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxrl.analysis import Interval, plots
from jaxrl.errors import UsageError, unknown
from jaxrl.report.entries import Entry, gather, iqm_interval
from jaxrl.runs.store.folder import KEY_COLUMNS, curves, read_metrics

_POINTS = 100
_RETURN = "episode_return"


def plot_curves(folders: Mapping[str, str | os.PathLike[str]], metric: str = _RETURN) -> Figure:
    """A Matplotlib figure of one column of `metrics.csv`: the IQM over seeds and its 95% interval.

    A diverged run is drawn apart. It counts at the lowest return seen, and not in other metrics.

    Args:
        folders: A run folder for each label. A sweep shows its best setting, on its fresh seeds.
        metric: The column.
    """
    entries = gather(list(folders.values()), best=True)
    if len(entries) != len(folders):
        raise UsageError("give each label one run folder of its own")
    if metric != _RETURN:
        entries = [_of_metric(entry, metric) for entry in entries]
    return draw_curves(
        dict(zip(folders, entries, strict=True)),
        title=", ".join(dict.fromkeys(entry.task for entry in entries)),
        y_label=metric.replace("_", " ").capitalize(),
    )


def _of_metric(entry: Entry, metric: str) -> Entry:
    metrics = read_metrics(entry.folder)
    if metric not in metrics:
        raise unknown(f"metric of {entry.source}", metric, metrics.keys() - KEY_COLUMNS)
    own = {index: curve for index, curve in curves(metrics, metric).items() if index in entry.runs}
    return replace(entry, curves=own, floor=np.nan)


def draw_curves(entries: Mapping[str, Entry], **options: Any) -> Figure:
    """A line for each labelled entry. The options are those of `plots.learning_curves`."""
    diverged = {
        label: [x for index, x in entry.curves.items() if index in _diverged(entry)]
        for label, entry in entries.items()
    }
    bands = {label: _band(entry) for label, entry in entries.items()}
    return plots.learning_curves(bands, diverged=diverged, **options)


def _diverged(entry: Entry) -> set[int]:
    return {index for index, run in entry.runs.items() if run["status"] == "diverged"}


def _band(entry: Entry) -> tuple[np.ndarray, Interval]:
    """The IQM over seeds, where all have a value. A diverged run goes on at the floor, if any."""
    diverged, nothing = _diverged(entry), (np.zeros(0), Interval(*np.zeros((3, 0))))
    living = {index: x for index, x in entry.curves.items() if index not in diverged}
    if not living:
        return nothing
    steps = [steps for steps, _ in living.values()]
    grid = np.unique(np.concatenate(steps))
    grid = grid[(grid >= max(x[0] for x in steps)) & (grid <= min(x[-1] for x in steps))]
    if not len(grid):
        return nothing
    grid = grid[:: -max(1, len(grid) // _POINTS)][::-1]
    lines = [
        np.interp(grid, *entry.curves[index], right=entry.floor)
        if index in entry.curves
        else np.full(len(grid), entry.floor)
        for index in sorted(living if np.isnan(entry.floor) else living.keys() | diverged)
    ]
    return grid, iqm_interval(np.stack(lines, -1)[..., None])
