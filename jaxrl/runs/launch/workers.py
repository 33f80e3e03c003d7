"""Training groups in other processes of this machine."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import gymnasium
import numpy as np

from jaxrl.errors import EnvFailure, Stopped, UsageError
from jaxrl.runs.launch.cache import compilation_cache
from jaxrl.runs.launch.group import Workplace, train_group
from jaxrl.runs.launch.grouping import Programs
from jaxrl.runs.launch.hardware import worker_environment
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.watching import Watcher
from jaxrl.runs.store.folder import KEY_COLUMNS, read_metrics, read_summary
from jaxrl.runs.store.ledger import Ledger

_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Job:
    """Groups for another process. It is pickled on its way there, and never loaded by a resume.

    Attributes:
        payload: The experiment and its task's entry in Gymnasium's registry. It is unpickled only
            once `path` makes the user's modules importable.
    """

    payload: bytes
    path: list[str]
    folder: Path
    groups: Sequence[int]
    process: int

    @staticmethod
    def of(workplace: Workplace, groups: Sequence[int], process: int) -> "Job":
        """The job that trains some of a workplace's groups."""
        name = workplace.experiment.env.spec.name.rpartition(":")[2]
        entries = {name: gymnasium.registry[name]} if name in gymnasium.registry else {}
        try:
            payload = cloudpickle.dumps((workplace.experiment, entries))
        except Exception as error:
            raise UsageError(
                f"the agent or task cannot be sent to another process ({error}); use workers=1"
            ) from error
        path = [os.path.abspath(entry) for entry in sys.path]
        return Job(payload, path, workplace.ledger.folder.absolute(), groups, process)

    def run(self, interrupts: Interrupts) -> None:
        """Train the groups, until they end or a signal comes."""
        sys.path[:] = dict.fromkeys([*self.path, *sys.path])
        experiment, entries = pickle.loads(self.payload)
        gymnasium.registry.update(entries)
        with compilation_cache(), interrupts:
            workplace = Workplace(
                experiment=experiment,
                ledger=Ledger(self.folder),
                programs=Programs(),
                watcher=Watcher(),
                interrupts=interrupts,
                process=self.process,
            )
            for group in self.groups:
                train_group(workplace, group)


def follow(workplace: Workplace, is_working: Callable[[], bool]) -> None:
    """Relay the lines that other processes write, for as long as they work."""
    summary = read_summary(workplace.ledger.folder)
    seen = np.array([run["steps"] for run in summary["runs"]])
    workplace.watcher.doing("training")
    working = True
    while working:
        workplace.interrupts.check()
        time.sleep(_POLL_SECONDS)
        working, table = is_working(), read_metrics(workplace.ledger.folder)
        for i in np.flatnonzero(table["step"] > seen[table["run"]]):
            line = {name: None if np.isnan(x[i]) else x[i].item() for name, x in table.items()}
            run, _, step = (int(table[name][i]) for name in KEY_COLUMNS)
            seen[run] = step
            workplace.watcher.lines([line])
            workplace.watcher.reached([run], step)


def train_in_workers(workplace: Workplace, groups: Sequence[int], count: int) -> None:
    """Share the groups among local processes, which stop when this one does."""
    jobs = [Job.of(workplace, groups[i::count], i) for i in range(min(count, len(groups)))]
    with ExitStack() as stack:
        workers, reports = [], []
        for job in jobs:
            reports.append(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "error")
            command = [
                sys.executable,
                "-P",
                "-m",
                "jaxrl.runs.launch.worker_main",
                str(reports[-1]),
            ]
            # Leaving closes its input, at which it saves, and waits for it.
            worker = stack.enter_context(
                subprocess.Popen(
                    command, stdin=subprocess.PIPE, env=worker_environment(job.process, len(jobs))
                )
            )
            assert worker.stdin is not None, "it was opened as a pipe"
            pickle.dump(vars(job), worker.stdin)
            worker.stdin.flush()
            workers.append(worker)

        def is_working() -> bool:
            codes = [worker.poll() for worker in workers]
            return None in codes and not any(codes)

        follow(workplace, is_working)
        workplace.interrupts.check()
        for worker, report in zip(workers, reports, strict=True):
            if report.exists():
                kind, _, message = report.read_text(encoding="utf-8").partition("\n")
                raise {"UsageError": UsageError, "EnvFailure": EnvFailure}.get(kind, OSError)(
                    message
                )
            if worker.returncode:
                raise Stopped(f"a worker process ended with code {worker.returncode}")


def work(report: Path) -> int:
    """A worker's main: read a job from the standard input, and stop when that closes."""
    job = Job(**pickle.load(sys.stdin.buffer))

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        job.run(Interrupts())
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (UsageError, EnvFailure, OSError) as error:
        report.write_text(f"{type(error).__name__}\n{error}", encoding="utf-8")
        return 1
    return 0
