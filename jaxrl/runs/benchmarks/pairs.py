"""One agent on one task of a benchmark: checking it, making its folder, and training it."""

import traceback
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxrl.errors import EnvFailure, UsageError
from jaxrl.runs.benchmarks.study import Study, folder_name
from jaxrl.runs.launch.execution import Execution, Launch, prepare
from jaxrl.runs.launch.groups import Programs
from jaxrl.runs.launch.jobs import Job, Workplace
from jaxrl.runs.spec.data import Shelf
from jaxrl.runs.store.files import claimed, in_use, write_json
from jaxrl.runs.store.folder import CONFIG, SUMMARY, read_config, read_summary
from jaxrl.runs.store.ledger import Ledger

_ERROR = "error.txt"


@dataclass(frozen=True, kw_only=True)
class Pair(Job):
    """The job of training a whole run folder, with the labels of its agent and its task."""

    agent: str
    task: str

    @staticmethod
    def of(
        study: Study, agent: str, task: str, root: Path, imports: Collection[str], shelf: Shelf
    ) -> "Pair":
        """With its settings checked, also against any that its folder holds."""
        folder = root.absolute() / folder_name(task) / folder_name(agent)
        given, programs = study.config(agent, task), Programs()
        experiment = prepare(
            given, folder, imports, may_add_seeds=True, shelf=shelf, programs=programs
        )
        job: dict[str, Any] = {"folder": folder, "experiment": experiment, "programs": programs}
        return Pair(agent=agent, task=task, train=_train, **job)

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
        return not self.new_runs() and super().is_finished()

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
            self.forget()
            (self.folder / _ERROR).unlink(missing_ok=True)


def _train(pair: Job, place: Workplace) -> None:
    """Train on this machine alone. An error is kept in the folder, so that other pairs go on."""
    launch = Launch(
        progress=False,
        callback=place.look,
        process=(0, 1),
        interrupts=place.interrupts,
        programs=pair.programs,
    )
    try:
        Execution(pair.experiment, pair.folder, launch).run()
    except Exception as error:
        cause = " ".join(str(error).split())
        if not isinstance(error, UsageError | EnvFailure):
            cause = f"{type(error).__name__}: {cause}"
        (pair.folder / _ERROR).write_text(f"{cause}\n\n{traceback.format_exc()}", encoding="utf-8")
    pair.programs.clear()
