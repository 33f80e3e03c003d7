"""Training in the jobs of a Slurm array, through submitit."""

import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxrl.errors import UsageError, import_extra
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.slurm_request import Request
from jaxrl.runs.launch.watcher import Watcher
from jaxrl.runs.launch.workers import Errand
from jaxrl.runs.store.folder import describe_point

_POLL_SECONDS = 30.0
_MOST_REQUEUES = 1000
_SECONDS_FOR_SECOND_SIGNAL = 120.0


@dataclass(frozen=True)
class SlurmJob:
    """An errand as submitit runs it."""

    errand: Errand

    def __call__(self) -> None:
        """Train, and on a signal save first and then let submitit requeue.

        A time limit sends SIGUSR2. A pre-emption sends SIGTERM and then SIGUSR2. A cancellation
        sends SIGTERM alone, and Slurm kills the job while it waits for the second signal.
        """
        interrupts = Interrupts(signal.SIGUSR2)
        try:
            self.errand.run(interrupts)
        except SystemExit:
            if signal.SIGUSR2 in interrupts.received:
                signal.raise_signal(signal.SIGUSR2)
            time.sleep(_SECONDS_FOR_SECOND_SIGNAL)  # submitit's own handler is back in place.
            raise

    def checkpoint(self) -> Any:
        """What submitit requeues: this job, which resumes from the folder."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def check_slurm(request: Request) -> None:
    """Refuse a job array that cannot be submitted."""
    with tempfile.TemporaryDirectory() as folder:
        _executor(Path(folder), request.cluster, request.parameters([]))


def _executor(folder: Path, cluster: str, parameters: Mapping[str, Any]) -> Any:
    submitit = import_extra("submitit", purpose="Slurm", extra="slurm")
    shared = submitit.AutoExecutor._valid_parameters()
    named = {
        name if name in shared else f"slurm_{name}": value for name, value in parameters.items()
    }
    requeues = {f"{one}_max_num_timeout": _MOST_REQUEUES for one in ("slurm", "local")}
    try:
        executor = submitit.AutoExecutor(folder, cluster=cluster, **requeues)
        executor.update_parameters(**named)
    except (RuntimeError, ValueError, NameError, AssertionError) as error:
        raise UsageError(f"cannot use Slurm: {' '.join(str(error).split())[:300]}") from error
    return executor


@contextmanager
def submitted(
    errands: Sequence[Errand],
    request: Request,
    parameters: Mapping[str, Any],
    logs: Path,
    watcher: Watcher,
) -> Iterator[Callable[[], bool]]:
    """Submit an array, and give a function that says if any of it is left. An error cancels it."""
    import submitit

    executor = _executor(logs.absolute(), request.cluster, parameters)
    try:
        handles = executor.submit_array(list(map(SlurmJob, errands)))
    except submitit.core.utils.FailedJobError as error:
        raise UsageError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    array = handles[0].job_id.partition("_")[0]
    watcher.say(
        f"submitted {len(handles)} jobs as {array}, each with {describe_point(parameters)}; "
        f"their logs are in {logs}"
    )
    asked_at = time.monotonic()

    def is_queued() -> bool:
        nonlocal asked_at
        if executor.cluster != "slurm":
            return not all(one.done() for one in handles)
        if time.monotonic() - asked_at < _POLL_SECONDS:
            return True
        # submitit would ask the accounting service, which many clusters do not run.
        asked_at = time.monotonic()
        queue = subprocess.run(["squeue", "-h", "-j", array], capture_output=True, text=True)
        return bool(queue.stdout) or (bool(queue.returncode) and "Invalid job" not in queue.stderr)

    try:
        yield is_queued
    except BaseException:
        for one in handles:
            one.cancel(check=False)
        raise
