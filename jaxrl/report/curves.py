"""Curves over training: the IQM over seeds, with its interval."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure

from jaxrl.analysis import Interval, plots
from jaxrl.errors import UsageError
from jaxrl.report.entries import gather
from jaxrl.report.entry import Entry, View, iqm_interval
from jaxrl.runs.store.curves import RETURN

_POINTS = 100


def plot_curves(
    folders: Mapping[str, str | os.PathLike[str]],
    metric: str = RETURN,
    *,
    window: int | None = None,
    x_axis: Literal["steps", "time"] = "steps",
) -> Figure:
    """A Matplotlib figure of one column of `metrics.csv`: the IQM over seeds and its 95% interval.

    A diverged run is drawn apart. In a return or a success rate, it counts as the lowest.

    Args:
        folders: A run folder for each label. A sweep shows its best setting, on its fresh seeds.
        metric: The column.
        window: As in `write_report`.
        x_axis: As in `write_report`.

    Example:
        >>> plot_curves({"Ours": "runs/mine", "DQN": "runs/dqn"}).savefig("curves.pdf")
    """
    view = View(metric=metric, window=window, x_axis=x_axis)
    entries = gather(list(folders.values()), view, best=True)
    if len(entries) != len(folders):
        raise UsageError("give each label one run folder of its own")
    labelled = dict(zip(folders, entries, strict=True))
    if silent := [k for k, x in labelled.items() if x.column is None and not view.is_return]:
        raise UsageError(f"{silent[0]} logged no {metric}; leave it out")
    return draw_curves(
        labelled,
        view,
        title=", ".join(dict.fromkeys(entry.task for entry in entries)),
    )


def draw_curves(entries: Mapping[str, Entry], view: View, **options: Any) -> Figure:
    """A line for each labelled entry. The options are those of `plots.learning_curves`."""
    diverged = {
        label: [x for index, x in entry.curves.items() if index in _diverged(entry)]
        for label, entry in entries.items()
    }
    return plots.learning_curves(
        {label: band(entry) for label, entry in entries.items()},
        diverged=diverged,
        x_label=view.x_label(entries.values()),
        y_label=y_label([*entries.values()], view),
        **options,
    )


def _windows(entries: Sequence[Entry]) -> str:
    sizes = sorted({entry.window for entry in entries if entry.window})
    return " to ".join(map(str, dict.fromkeys(sizes[:1] + sizes[-1:])))


def y_label(entries: Sequence[Entry], view: View) -> str:
    """The metric and its window."""
    return view.noun.capitalize() + f"\n(last {_windows(entries)} episodes)" * bool(
        _windows(entries)
    )


def caption(entries: Sequence[Entry], view: View, *, over: str = "seeds") -> str:
    """How to read these entries' curves."""
    is_greedy = any(entry.column == "eval_return" for entry in entries)
    when = "in greedy evaluations" if is_greedy else "in training, exploration included"
    text = f"The lines are the IQM over {over} {when}, and the shading is its 95% interval."
    if windows := _windows(entries):
        text += f" Each point averages a run's last {windows} episodes"
        text += (
            ", which is at least one for each of its environments." if view.window is None else "."
        )
    if view.x_axis == "time":
        text += " Time is that of the seeds that trained together, less compilation and evaluation."
    return text


def _diverged(entry: Entry) -> set[int]:
    return {index for index, run in entry.runs.items() if run["status"] == "diverged"}


def band(entry: Entry) -> tuple[np.ndarray, Interval]:
    """The IQM over seeds, where all have a value."""
    if not len(grid := shared_steps([entry])):
        return grid, Interval(*np.zeros((3, 0)))
    return grid, iqm_interval(values_at(entry, grid)[..., None])


def shared_steps(entries: Sequence[Entry], *, holding: bool = False) -> np.ndarray:
    """About 100 steps at which every run that has not diverged has a value.

    With `holding`, a finished run has one for ever after.
    """
    living = [
        (steps, entry.runs[index]["status"] == "finished")
        for entry in entries
        for index, (steps, _) in entry.curves.items()
        if index not in _diverged(entry)
    ]
    is_blank = any(not x.curves and x.runs.keys() - _diverged(x) for x in entries)
    if not living or is_blank:
        return np.zeros(0)
    grid = np.unique(np.concatenate([steps for steps, _ in living]))
    ends = [steps[-1] for steps, is_finished in living if not (holding and is_finished)]
    grid = grid[
        (grid >= max(steps[0] for steps, _ in living)) & (grid <= min(ends, default=np.inf))
    ]
    return grid[:: -max(1, len(grid) // _POINTS)][::-1]


def values_at(entry: Entry, grid: np.ndarray) -> np.ndarray:
    """Each run's curve, `[steps, runs]`. A diverged run goes on at the floor, if there is one."""
    diverged = _diverged(entry)
    counted = entry.curves.keys() - diverged | (set() if np.isnan(entry.floor) else diverged)
    lines = [
        np.interp(grid, *entry.curves[index], right=entry.floor if index in diverged else None)
        if index in entry.curves
        else np.full(len(grid), entry.floor)
        for index in sorted(counted)
    ]
    return np.stack(lines, -1)
