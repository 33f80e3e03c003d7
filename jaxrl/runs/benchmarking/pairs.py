"""One agent on one task of a benchmark: checking it, making its folder, and training it."""

import traceback
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxrl.errors import EnvFailure, UsageError
from jaxrl.runs.benchmarking.study import Study, folder_name
from jaxrl.runs.launch.execution import Launch, execute, prepare
from jaxrl.runs.spec.data import Shelf
from jaxrl.runs.spec.experiment import Experiment
from jaxrl.runs.store.files import claimed, in_use, is_claimed, locked, write_json
from jaxrl.runs.store.folder import CONFIG, SUMMARY, read_config, read_summary
from jaxrl.runs.store.ledger import Ledger, unfinished_groups

_ERROR = "error.txt"
# A process holds the lock while it trains a pair. The mark says that this command has tried it.
_LOCK, _TRIED = ".training", ".tried"


@dataclass(frozen=True)
class Pair:
    """The labels of an agent and a task, their run folder, and what is to be trained in it."""

    agent: str
    task: str
    folder: Path
    experiment: Experiment

    @staticmethod
    def of(
        study: Study, agent: str, task: str, root: Path, imports: Collection[str], shelf: Shelf
    ) -> "Pair":
        """With its settings checked, also against any that its folder holds."""
        folder = root.absolute() / folder_name(task) / folder_name(agent)
        experiment = prepare(
            study.config(agent, task), folder, imports, may_add_seeds=True, shelf=shelf
        )
        return Pair(agent, task, folder, experiment)

    def __str__(self) -> str:
        return f"{self.agent} on {self.task}"

    def runs(self) -> list[dict[str, Any]]:
        """Those that its folder lists."""
        return read_summary(self.folder)["runs"] if (self.folder / SUMMARY).exists() else []

    def new_runs(self) -> list[dict[str, Any]]:
        """The seeds that its folder does not list yet."""
        options, listed = self.experiment.options, {run["seed"] for run in self.runs()}
        seeds = range(options.seed, options.seed + options.seeds)
        return [{"seed": seed, "settings": {}} for seed in seeds if seed not in listed]

    def is_finished(self) -> bool:
        """Whether every seed has finished its budget or diverged."""
        if self.new_runs():
            return False
        return not unfinished_groups(read_summary(self.folder), self.experiment.steps)

    def was_tried(self) -> bool:
        """Whether a process of this command has begun it."""
        return (self.folder / _TRIED).exists()

    def is_over(self) -> bool:
        """Whether that process has let go of it, however it ended."""
        return self.was_tried() and not is_claimed(self.folder, _LOCK)

    def failure(self) -> str | None:
        """Why it is not finished, once it has been tried."""
        if self.is_finished():
            return None
        if not (self.folder / _ERROR).exists():
            return "its process ended before it did"
        cause = (self.folder / _ERROR).read_text(encoding="utf-8").partition("\n")[0]
        return f"{cause} (see {self.folder / _ERROR})"

    def register(
        self,
        runs: Sequence[Mapping[str, Any]],
        groups: Sequence[Sequence[int]],
        labels: Mapping[str, Any],
    ) -> None:
        """Make its folder, or add new `runs` to it, and forget any earlier attempt."""
        config, ledger = self.experiment.config, Ledger(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        with claimed(self.folder):
            if len(runs) != len(self.new_runs()):  # Another command added some since the check.
                raise in_use(self.folder)
            if (self.folder / CONFIG).exists():
                config = read_config(self.folder) | {"seeds": config["seeds"]}
            write_json(self.folder / CONFIG, config)
            ledger.create(config["agent"], self.experiment.env.spec.name)
            ledger.add_runs(runs, groups)
            with ledger.summary() as summary:
                summary["benchmark"] = labels
            for name in _TRIED, _ERROR:
                (self.folder / name).unlink(missing_ok=True)

    def train(self, launch: Launch, *, again: bool = False) -> None:
        """Train it, unless another process is doing so or, without `again`, has tried.

        An error is kept in its folder, so that the other pairs can go on.
        """
        with suppress(BlockingIOError), locked(self.folder / _LOCK, wait=again):
            if self.was_tried() and not again:
                return
            (self.folder / _TRIED).touch()
            try:
                execute(self.experiment, self.folder, launch)
            except Exception as error:
                cause = " ".join(str(error).split())
                if not isinstance(error, UsageError | EnvFailure):
                    cause = f"{type(error).__name__}: {cause}"
                text = f"{cause}\n\n{traceback.format_exc()}"
                (self.folder / _ERROR).write_text(text, encoding="utf-8")
