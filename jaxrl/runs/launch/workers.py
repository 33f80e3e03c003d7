"""Training in other processes of this machine."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cloudpickle
import gymnasium
import numpy as np

from jaxrl.errors import EnvFailure, Stopped, UsageError
from jaxrl.runs.launch.cache import compilation_cache
from jaxrl.runs.launch.group import train_group
from jaxrl.runs.launch.grouping import Programs
from jaxrl.runs.launch.hardware import worker_environment
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.watching import Watcher
from jaxrl.runs.launch.workplace import Workplace
from jaxrl.runs.spec.experiment import Experiment
from jaxrl.runs.store.folder import KEY_COLUMNS, read_metrics, read_summary
from jaxrl.runs.store.ledger import Ledger

_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Job:
    """Work for another process. It is pickled on its way there, and never loaded by a resume.

    Attributes:
        payload: The work, and its tasks' entries in Gymnasium's registry. It is unpickled only
            once `path` makes the user's modules importable.
    """

    payload: bytes
    path: list[str]

    @staticmethod
    def of(work: Callable[[Interrupts], None], experiments: Iterable[Experiment]) -> "Job":
        """The job that calls `work`, which trains these experiments."""
        names = {experiment.env.spec.name.rpartition(":")[2] for experiment in experiments}
        entries = {name: gymnasium.registry[name] for name in names if name in gymnasium.registry}
        try:
            payload = cloudpickle.dumps((work, entries))
        except Exception as error:
            raise UsageError(
                f"the agent or task cannot be sent to another process ({error}); use workers=1"
            ) from error
        return Job(payload, [os.path.abspath(entry) for entry in sys.path])

    @staticmethod
    def of_groups(workplace: Workplace, groups: Sequence[int], process: int) -> "Job":
        """The job that trains some of a workplace's groups."""
        experiment, folder = workplace.experiment, workplace.ledger.folder.absolute()
        return Job.of(partial(_train_groups, experiment, folder, groups, process), [experiment])

    def run(self, interrupts: Interrupts) -> None:
        """Work, until the end or until a signal comes."""
        sys.path[:] = dict.fromkeys([*self.path, *sys.path])
        work, entries = pickle.loads(self.payload)
        gymnasium.registry.update(entries)
        with compilation_cache():
            work(interrupts)


def _train_groups(
    experiment: Experiment,
    folder: Path,
    groups: Sequence[int],
    process: int,
    interrupts: Interrupts,
) -> None:
    with interrupts:
        workplace = Workplace(
            experiment=experiment,
            ledger=Ledger(folder),
            programs=Programs(),
            watcher=Watcher(),
            interrupts=interrupts,
            process=process,
        )
        for group in groups:
            train_group(workplace, group)


@dataclass(frozen=True)
class Worker:
    """A local process, and the file in which it leaves an error that the user should read."""

    process: subprocess.Popen[bytes]
    report: Path

    def check(self) -> None:
        """Raise what it raised, if it has failed."""
        if self.report.exists():
            kind, _, message = self.report.read_text(encoding="utf-8").partition("\n")
            raise {"UsageError": UsageError, "EnvFailure": EnvFailure}.get(kind, OSError)(message)
        if self.process.returncode:
            raise Stopped(f"a worker process ended with code {self.process.returncode}")


@contextmanager
def started(jobs: Sequence[Job]) -> Iterator[list[Worker]]:
    """A worker for each job. Leaving closes their inputs, at which they save, and waits."""
    with ExitStack() as stack:
        workers = []
        for index in range(len(jobs)):
            report = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "error"
            command = [sys.executable, "-P", "-m", "jaxrl.runs.launch.worker_main", str(report)]
            variables = worker_environment(index, len(jobs))
            process = subprocess.Popen(command, stdin=subprocess.PIPE, env=variables)
            workers.append(Worker(stack.enter_context(process), report))
        for worker, job in zip(workers, jobs, strict=True):  # A long one waits for its reader.
            assert worker.process.stdin is not None, "it was opened as a pipe"
            pickle.dump(vars(job), worker.process.stdin)
            worker.process.stdin.flush()
        yield workers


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
    jobs = [Job.of_groups(workplace, groups[i::count], i) for i in range(min(count, len(groups)))]
    with started(jobs) as workers:

        def is_working() -> bool:
            codes = [worker.process.poll() for worker in workers]
            return None in codes and not any(codes)

        follow(workplace, is_working)
        workplace.interrupts.check()
        for worker in workers:
            worker.check()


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
