"""What the groups of one process share."""

from dataclasses import dataclass, field
from pathlib import Path

from jaxrl.runs.launch.grouping import Programs
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.machines import Machines
from jaxrl.runs.launch.watching import Watcher
from jaxrl.runs.spec.experiment import Experiment
from jaxrl.runs.store.ledger import Ledger


@dataclass(frozen=True, kw_only=True)
class Workplace:
    """An experiment, its folder, and the means of training it.

    Attributes:
        process: Its number among those that work on the folder.
        keep: Whether the folder outlives this process; if not, checkpoints are pointless.
        machines: Those that work on the folder together.
    """

    experiment: Experiment
    ledger: Ledger
    programs: Programs
    watcher: Watcher
    interrupts: Interrupts
    process: int = 0
    keep: bool = True
    machines: Machines = field(default_factory=lambda: Machines(Path(), 0, 1))
