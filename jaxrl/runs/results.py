"""What `train` and `sweep` return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.runs.policy import Policy
from jaxrl.runs.spec.options import budget_name
from jaxrl.runs.spec.search import Point
from jaxrl.runs.store.curves import RETURN, averaged, default_window, lines_by_run
from jaxrl.runs.store.files import replacing
from jaxrl.runs.store.folder import (
    PICTURE,
    bests,
    describe_point,
    read_config,
    read_metrics,
    read_summary,
)
from jaxrl.runs.stored_policy import stored_policy
from jaxrl.types import Agent, EnvSpec


@dataclass(frozen=True)
class Result:
    """A finished `train`.

    Attributes:
        folder: The run folder. Without `out` it is a temporary one, removed with this result.
    """

    folder: Path
    _agent_for: Callable[[EnvSpec, Point], Agent] = field(repr=False)
    _temporary: Any = field(default=None, repr=False)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """`summary.json`."""
        return read_summary(self.folder)

    @cached_property
    def metrics(self) -> dict[str, np.ndarray]:
        """Each column of `metrics.csv`, `[lines]`, by run and step. A missing value is NaN."""
        return read_metrics(self.folder)

    @property
    def eval_returns(self) -> np.ndarray:
        """Each run's final score, `[runs]`; NaN if it diverged."""
        return np.array([run["eval_return"] for run in self.summary["runs"]], float)

    def policy(self, run: int | None = None) -> Policy:
        """A run's final policy; by default the first seed's. For a sweep, name the run."""
        return stored_policy(self.folder, run, self._agent_for)


@dataclass(frozen=True)
class SweepResult(Result):
    """A finished `sweep`."""

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The labels of `scores`: the grid's settings, "sample" if any were drawn, and "seed"."""
        config = read_config(self.folder)
        grid = {
            name: [tuple(one) if isinstance(one, list) else one for one in values]
            for name, values in config.get("grid", {}).items()
        }
        samples = {"sample": list(range(config["samples"]))} if "random" in config else {}
        return {**grid, **samples, "seed": [config["seed"] + i for i in range(config["seeds"])]}

    @property
    def scores(self) -> np.ndarray:
        """`eval_returns`, with an axis for each of `axes`."""
        return self.eval_returns.reshape([len(labels) for labels in self.axes.values()])

    @property
    def table(self) -> list[dict[str, Any]]:
        """A row for each run, as `pandas.DataFrame` takes them; also in `results.csv`."""
        return tidy_table(self.summary)

    @property
    def best(self) -> dict[str, Any] | None:
        """The best `settings`, their `sweep_return`, and their `eval_return` on fresh `seeds`.

        It is None if every setting had a run that diverged. After population-based training,
        `runs` lists each seed's winner, `eval_return` is their mean, and `settings` are the last
        of the best one.
        """
        return self.summary.get("best")

    @property
    def best_by_task(self) -> list[dict[str, Any]]:
        """`best` for each task, where the grid varies the task's settings; else only `best`."""
        return bests(self.summary)


def tidy_table(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A row for each run: its index, varied settings, seed, status, steps and score."""
    names = "seed", "status", "steps", "eval_return"
    has_sampled = any("sampled_return" in run for run in summary["runs"])
    return [
        {"run": index, **run["settings"], **{name: run[name] for name in names}}
        | ({"sampled_return": run.get("sampled_return")} if has_sampled else {})
        | {f"final_{name}": value for name, value in run.get("final_settings", {}).items()}
        for index, run in enumerate(summary["runs"])
    ]


def point_scores(runs: Sequence[Mapping[str, Any]], seeds: int) -> list[tuple[Point, float | None]]:
    """Each point of a sweep and its mean score, which is None unless all its seeds have one."""
    points = []
    for start in range(0, len(runs), seeds):
        scores = [run["eval_return"] for run in runs[start : start + seeds]]
        points.append((runs[start]["settings"], None if None in scores else float(np.mean(scores))))
    return points


def draw_learning_curve(folder: Path) -> None:
    """Replace a run folder's picture."""
    from jaxrl.analysis.plots import save_learning_curve  # Late, since Matplotlib loads slowly.

    summary, config, metrics = read_summary(folder), read_config(folder), read_metrics(folder)
    column = next((name for name in (RETURN, "eval_return", "loss") if name in metrics), RETURN)
    curves, windows = {}, set()
    for index, lines in lines_by_run(metrics, column).items():
        run = summary["runs"][index]
        windows.add(window := default_window(config | run["settings"]))
        curves[describe_point({**run["settings"], "seed": run["seed"]})] = averaged(lines, window)
    title = f"{summary['agent']} on {summary['env']}"
    if windows and column == RETURN:
        title += f", mean of the last {' or '.join(map(str, sorted(windows)))} episodes"
    x_label = {"steps": "Environment steps", "updates": "Updates"}[budget_name(config)]
    y_label = column.replace("_", " ").capitalize()
    with replacing(folder / PICTURE, "wb") as file:
        save_learning_curve(file, curves, title=title, x_label=x_label, y_label=y_label)
