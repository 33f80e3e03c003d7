"""Groups in other processes: local workers, or a Slurm job array through submitit."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from jaxrl.errors import EnvFailure, Stopped, UsageError, import_extra
from jaxrl.runs.launch.cache import enable_compilation_cache
from jaxrl.runs.launch.group import Workplace, train_group
from jaxrl.runs.launch.grouping import Programs
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.watching import Watcher
from jaxrl.runs.store.folder import KEY_COLUMNS, read_metrics, read_summary
from jaxrl.runs.store.ledger import Ledger, unfinished_groups

_POLL_SECONDS = 1.0
_SLURM_POLL_SECONDS = 30.0
_SLURM_DEFAULTS = {"timeout_min": 60, "name": "jaxrl"}
_MOST_REQUEUES = 1000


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

    def run(self, *signals: int) -> None:
        """Train the groups. `signals` stop it cleanly, as SIGTERM does."""
        sys.path[:] = dict.fromkeys([*self.path, *sys.path])
        experiment, entries = pickle.loads(self.payload)
        gymnasium.registry.update(entries)
        enable_compilation_cache()
        with Interrupts(*signals) as interrupts:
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

    def __call__(self) -> None:
        """As a submitit job: on its warning signal, save first, then let it requeue."""
        try:
            self.run(signal.SIGUSR2)
        except SystemExit as stop:
            if stop.code == 128 + signal.SIGUSR2:
                signal.raise_signal(signal.SIGUSR2)
            raise

    def checkpoint(self) -> Any:
        """What submitit requeues: this job, which resumes from the folder."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def _follow(workplace: Workplace, is_working: Callable[[], bool]) -> None:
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
            worker = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
            assert worker.stdin is not None, "it was opened as a pipe"
            pickle.dump(vars(job), worker.stdin)
            worker.stdin.flush()
            workers.append(worker)

        def is_working() -> bool:
            codes = [worker.poll() for worker in workers]
            return None in codes and not any(codes)

        _follow(workplace, is_working)
        workplace.interrupts.check()
        for worker, report in zip(workers, reports, strict=True):
            if report.exists():
                kind, _, message = report.read_text(encoding="utf-8").partition("\n")
                raise {"UsageError": UsageError, "EnvFailure": EnvFailure}.get(kind, OSError)(
                    message
                )
            if worker.returncode:
                raise Stopped(f"a worker process ended with code {worker.returncode}")


def check_slurm(parameters: Mapping[str, Any]) -> None:
    """Refuse a job array that cannot be submitted."""
    with tempfile.TemporaryDirectory() as folder:
        _executor(Path(folder), parameters)


def _executor(folder: Path, parameters: Mapping[str, Any]) -> Any:
    submitit = import_extra("submitit", purpose="Slurm", extra="slurm")
    chosen = {**_SLURM_DEFAULTS, **parameters}
    cluster = chosen.pop("cluster", "slurm")
    shared = submitit.AutoExecutor._valid_parameters()
    named = {
        name if name in shared or name.startswith("slurm_") else f"slurm_{name}": value
        for name, value in chosen.items()
    }
    requeues = {f"{one}_max_num_timeout": _MOST_REQUEUES for one in ("slurm", "local")}
    try:
        executor = submitit.AutoExecutor(folder, cluster=cluster, **requeues)
        executor.update_parameters(**named)
    except (RuntimeError, ValueError, NameError, AssertionError) as error:
        raise UsageError(f"cannot use Slurm: {' '.join(str(error).split())[:300]}") from error
    return executor


def train_on_slurm(
    workplace: Workplace, groups: Sequence[int], parameters: Mapping[str, Any]
) -> None:
    """Submit a job for each group, and wait. Stopping this process cancels them."""
    import submitit

    folder = workplace.ledger.folder / "slurm"
    executor = _executor(folder.absolute(), parameters)
    try:
        jobs = executor.submit_array([Job.of(workplace, [group], group) for group in groups])
    except submitit.core.utils.FailedJobError as error:
        raise UsageError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    array = jobs[0].job_id.partition("_")[0]
    workplace.watcher.say(f"submitted {len(jobs)} jobs as {array}; their logs are in {folder}")
    asked_at = time.monotonic()

    def is_working() -> bool:
        nonlocal asked_at
        if not unfinished_groups(read_summary(workplace.ledger.folder), workplace.experiment.steps):
            return False
        if executor.cluster != "slurm":
            return not all(one.done() for one in jobs)
        if time.monotonic() - asked_at < _SLURM_POLL_SECONDS:
            return True
        # submitit would ask the accounting service, which many clusters do not run.
        asked_at = time.monotonic()
        queue = subprocess.run(["squeue", "-h", "-j", array], capture_output=True, text=True)
        return bool(queue.stdout) or (bool(queue.returncode) and "Invalid job" not in queue.stderr)

    try:
        _follow(workplace, is_working)
    except BaseException:
        for one in jobs:
            one.cancel(check=False)
        raise
    if unfinished_groups(read_summary(workplace.ledger.folder), workplace.experiment.steps):
        raise Stopped(f"some jobs ended before their runs did; see the logs in {folder}")


def work(report: Path) -> int:
    """A worker's main: read a job from the standard input, and stop when that closes."""
    job = Job(**pickle.load(sys.stdin.buffer))

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        job.run()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (UsageError, EnvFailure, OSError) as error:
        report.write_text(f"{type(error).__name__}\n{error}", encoding="utf-8")
        return 1
    return 0
