"""Showing a run as it goes: a progress bar, and lines of metrics for whoever listens."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.runs.store.folder import KEY_COLUMNS, read_metrics
from jaxrl.runs.store.metrics_file import Line

_LINES = 10
_MOST_SECONDS_BETWEEN_LINES = 60


class Watcher:
    """Follows all of an experiment's runs. By default it shows nothing.

    Args:
        show: Show progress on the standard error: a bar on a terminal, else plain lines.
        listeners: Each gets every line of metrics.
        of_one_task: Whether the runs' returns share a scale, so that their mean is worth showing.
    """

    def __init__(
        self,
        show: bool = False,
        listeners: Sequence[Callable[[Any], Any]] = (),
        *,
        of_one_task: bool = True,
    ) -> None:
        self.shows, self._listeners = show, listeners
        self._of_one_task = of_one_task
        self._bar: Any = None
        self._steps: dict[int, int] = {}
        self._returns: dict[int, float] = {}
        self._total, self._worked, self._printed = 1, 0, 0
        self._started: float | None = None
        self._printed_at = time.monotonic()

    def __enter__(self) -> "Watcher":
        if self.shows and sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = "{task.description:>10}", progress.BarColumn(), "{task.fields[status]}"
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
            self._bar.add_task("starting", total=1, status="")
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def expect(self, total: int, done: Mapping[int, int]) -> None:
        """The steps of all runs together, and those that each has already taken."""
        self._total, self._steps = total, dict(done)

    def say(self, message: str) -> None:
        """Tell the user something, even without a progress bar."""
        if self._bar:
            self._bar.console.print(message, markup=False, highlight=False)
        else:
            print(message, file=sys.stderr, flush=True)

    def doing(self, activity: str) -> None:
        """Name what the time is going on."""
        if activity == "training" and self._started is None:
            self._started = time.monotonic()
        if self._bar:
            self._bar.update(0, description=activity)

    def lines(self, lines: Sequence[Line]) -> None:
        """Pass on new lines of metrics."""
        for line in lines:
            if (score := line.get("episode_return", line.get("eval_return"))) is not None:
                self._returns[int(line["run"] or 0)] = score
            for listener in self._listeners:
                listener(dict(line))

    def reached(self, runs: Iterable[int], step: int, *, working: bool = True) -> None:
        """Some runs are at a step, which they reached by `working` or else by resuming."""
        for run in runs:
            self._worked += max(step - self._steps.get(run, 0), 0) * working
            self._steps[run] = step
        if not (self.shows and working):
            return
        share, now = min(sum(self._steps.values()) / self._total, 1.0), time.monotonic()
        if self._bar:
            self._bar.update(0, completed=share, status=self._status(share))
        elif (
            share * _LINES >= self._printed + 1
            or now - self._printed_at > _MOST_SECONDS_BETWEEN_LINES
        ):
            self._printed, self._printed_at = int(share * _LINES), now
            self.say(self._status(share))

    def relay(self, folder: Path) -> None:
        """Pass on the lines that other processes have written in a folder for the expected runs."""
        self.doing("training")
        table = read_metrics(folder)
        seen = [self._steps.get(run, np.inf) for run in table["run"].tolist()]
        for i in np.flatnonzero(table["step"] > np.array(seen)):
            self.lines([{k: None if np.isnan(x[i]) else x[i].item() for k, x in table.items()}])
            run, _, step = (int(table[name][i]) for name in KEY_COLUMNS)
            self.reached([run], step)

    def _status(self, share: float) -> str:
        rate = self._worked / max(time.monotonic() - (self._started or 0), 1e-9)
        left = timedelta(seconds=round(min((1 - share) * self._total / max(rate, 1e-9), 1e9)))
        returns = self._returns.values()
        score = f"{sum(returns) / len(returns):.4g}" if returns else "-"
        shown = f"return {score:<7} " * self._of_one_task
        return f"{share:4.0%}  {shown}{rate:,.0f} steps/s  {left} left"


def describe_scores(runs: Sequence[Mapping[str, Any]], unit: str = "seeds") -> str:
    """The final scores of some runs, in a few words. They have a mean only if all have a score."""
    scores = [run["eval_return"] for run in runs if run["eval_return"] is not None]
    parts = []
    if diverged := sum(run["status"] == "diverged" for run in runs):
        parts.append(f"{diverged} of {len(runs)} diverged")
    if scores:
        spread = f"from {min(scores):.4g} to {max(scores):.4g}"
        mean = f"return {statistics.fmean(scores):.4g}"
        others = (
            f" (mean of {len(scores)} {unit}; median {statistics.median(scores):.4g}, {spread})"
        )
        is_whole = len(scores) == len(runs)
        parts.append(mean + others * (len(runs) > 1) if is_whole else f"the rest scored {spread}")
    if scores and None not in (sampled := [run.get("sampled_return") for run in runs]):
        parts.append(f"sampled return {statistics.fmean(sampled):.4g}")  # type: ignore[arg-type]
    if cut := sum(run.get("eval_episodes_cut", 0) for run in runs):
        parts.append(f"{cut} episodes cut at --eval-max-steps")
    return "; ".join(parts) or "not evaluated"
