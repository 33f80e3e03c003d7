"""A piece of work that one process trains, and what that process offers it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxrl.learner.footprint import Footprint
from jaxrl.learner.plan import Plan
from jaxrl.runs.launch.groups import Programs
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.machines import Machines
from jaxrl.runs.launch.memory import GB, Room
from jaxrl.runs.launch.watcher import Watcher
from jaxrl.runs.spec.experiment import Experiment
from jaxrl.runs.store.checkpoints import group_folder
from jaxrl.runs.store.files import is_claimed
from jaxrl.runs.store.folder import read_summary
from jaxrl.runs.store.ledger import unfinished_groups

# A process holds the lock while it trains a job. The mark says that this command has tried it.
LOCK, TRIED = ".training", ".tried"
_NOT_WORTH_MEASURING = Room(host=GB)


@dataclass(frozen=True, kw_only=True)
class Workplace:
    """What the jobs of one process share.

    Attributes:
        look: Shows how far the jobs have come, from what they have written.
        machines: Those that work on the jobs together.
        process: Its number among all that work on them.
        keep: Whether the folder outlives this process; if not, checkpoints are pointless.
    """

    interrupts: Interrupts
    watcher: Watcher = field(default_factory=Watcher)
    look: Callable[..., None] = lambda *_: None
    machines: Machines = field(default_factory=lambda: Machines(Path(), 0, 1))
    process: int = 0
    keep: bool = True


@dataclass(frozen=True, kw_only=True)
class Job:
    """One group of a run folder, or with a `group` of None all of them.

    Attributes:
        programs: Keeps what is traced for the experiment.
        train: Does the work.
    """

    experiment: Experiment
    folder: Path
    group: int | None = None
    programs: Programs = field(default_factory=Programs)
    train: Callable[["Job", Workplace], Any]

    @property
    def home(self) -> Path:
        """Where its lock and its mark are."""
        return self.folder if self.group is None else group_folder(self.folder, self.group)

    def was_tried(self) -> bool:
        """Whether a process of this command has begun it."""
        return (self.home / TRIED).exists()

    def is_over(self) -> bool:
        """Whether that process has let go of it, however it ended."""
        return self.was_tried() and not is_claimed(self.home, LOCK)

    def forget(self) -> None:
        """Forget that an earlier command tried it."""
        (self.home / TRIED).unlink(missing_ok=True)

    def is_finished(self) -> bool:
        """Whether each of its runs has finished its budget or diverged."""
        left = unfinished_groups(read_summary(self.folder), self.experiment.steps)
        return not left if self.group is None else self.group not in left

    def sizes(self) -> list[tuple[Plan, Footprint]]:
        """The plan of each of its groups, and what a run of that needs."""
        summary = read_summary(self.folder)
        groups = summary["batches"] if self.group is None else [summary["batches"][self.group]]
        runs = [[summary["runs"][index] for index in group["runs"]] for group in groups]
        plans = [self.programs.program(self.experiment, together)[0] for together in runs]
        needs = [
            self.programs.footprint(self.experiment, one, _NOT_WORTH_MEASURING) for one in runs
        ]
        return list(zip(plans, needs, strict=True))
