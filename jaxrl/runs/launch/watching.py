"""Showing a run as it goes: a progress bar, TensorBoard, Weights & Biases and callbacks."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

from jaxrl.errors import import_extra
from jaxrl.runs.spec.options import RunOptions
from jaxrl.runs.store.folder import KEY_COLUMNS
from jaxrl.runs.store.metrics_file import Line

_LINES = 10
_MOST_SECONDS_BETWEEN_LINES = 60


class Watcher:
    """Follows all of an experiment's runs. By default it shows nothing.

    Args:
        show: Show progress on the standard error: a bar on a terminal, else plain lines.
        listeners: Each gets every line of metrics.
    """

    def __init__(self, show: bool = False, listeners: Sequence[Callable[[Any], Any]] = ()) -> None:
        self._show, self._listeners = show, listeners
        self._bar: Any = None
        self._steps: dict[int, int] = {}
        self._returns: dict[int, float] = {}
        self._total, self._worked, self._printed = 1, 0, 0
        self._started: float | None = None
        self._printed_at = time.monotonic()

    def __enter__(self) -> "Watcher":
        if self._show and sys.stderr.isatty():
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
            if (score := line.get("episode_return")) is not None:
                self._returns[int(line["run"] or 0)] = score
            for listener in self._listeners:
                listener(dict(line))

    def reached(self, runs: Iterable[int], step: int, *, working: bool = True) -> None:
        """Some runs are at a step, which they reached by `working` or else by resuming."""
        for run in runs:
            self._worked += max(step - self._steps.get(run, 0), 0) * working
            self._steps[run] = step
        if not (self._show and working):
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

    def _status(self, share: float) -> str:
        rate = self._worked / max(time.monotonic() - (self._started or 0), 1e-9)
        left = timedelta(seconds=round(min((1 - share) * self._total / max(rate, 1e-9), 1e9)))
        returns = self._returns.values()
        score = f"{sum(returns) / len(returns):.4g}" if returns else "-"
        return f"{share:4.0%}  return {score:<7} {rate:,.0f} steps/s  {left} left"


def _values(line: Line) -> dict[str, Any]:
    return {name: x for name, x in line.items() if name not in KEY_COLUMNS and x is not None}


def check_loggers(options: RunOptions) -> None:
    """Refuse a logger whose extra is missing."""
    if options.tensorboard:
        import_extra("tensorboardX", purpose="TensorBoard logging", extra="tensorboard")
    if options.wandb:
        import_extra("wandb", purpose="Weights & Biases logging", extra="wandb")


def open_loggers(
    stack: ExitStack, options: RunOptions, folder: Path, config: Mapping[str, Any]
) -> list[Callable[[Any], Any]]:
    """The listeners that the options ask for. `stack` closes them."""
    writers: dict[Any, Any] = {}

    def to_tensorboard(line: Line) -> None:
        from tensorboardX import SummaryWriter

        if line["run"] not in writers:  # Purging hides what a killed run wrote past its checkpoint.
            path = folder / "tensorboard" / f"run-{line['run']}"
            writers[line["run"]] = stack.enter_context(
                SummaryWriter(str(path), purge_step=line["step"])
            )
        for name, value in _values(line).items():
            writers[line["run"]].add_scalar(name, value, line["step"])

    def to_wandb(line: Line) -> None:
        values = {f"run-{line['run']}/{name}": value for name, value in _values(line).items()}
        session.log({"step": line["step"], **values})

    if options.wandb:
        import wandb

        session = wandb.init(
            project=options.wandb, name=folder.name, dir=folder, config=dict(config)
        )
        session.define_metric("*", step_metric="step")
        stack.callback(session.finish)
    wanted = [(to_tensorboard, options.tensorboard), (to_wandb, options.wandb)]
    return [listener for listener, is_wanted in wanted if is_wanted]
