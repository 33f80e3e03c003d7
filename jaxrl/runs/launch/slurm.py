"""Training in the jobs of a Slurm array, through submitit."""

import os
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
_MOST_IN_ARRAY = 1000  # Slurm's usual MaxArraySize admits no more.
_MOST_REQUEUES = 1000
_SECONDS_FOR_SECOND_SIGNAL = 120.0


@dataclass(frozen=True)
class SlurmJob:
    """An errand as submitit runs it."""

    errand: Errand

    def __call__(self) -> None:
        """Train, and on a signal save first and then let submitit requeue.

        A time limit sends submitit's signal, which is usually SIGUSR2. A pre-emption sends
        SIGTERM, and that signal too only where the cluster has `preempt_send_user_signal`; else
        Slurm's own policy requeues the job. After SIGTERM alone, the job waits to be killed.
        """
        import submitit

        requeue = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        interrupts = Interrupts(requeue)
        try:
            self.errand.run(interrupts)
        except SystemExit:
            if requeue in interrupts.received:
                signal.raise_signal(requeue)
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
    flags = named.get("slurm_additional_parameters", {})
    if not isinstance(flags, Mapping):
        raise UsageError("Slurm's additional_parameters must be a dict; give it from Python")
    if not {"no-requeue", "no_requeue"} & flags.keys():  # A cluster may not allow it unasked.
        named["slurm_additional_parameters"] = {"requeue": True, **flags}
    requeues = {f"{one}_max_num_timeout": _MOST_REQUEUES for one in ("slurm", "local")}
    try:
        executor = submitit.AutoExecutor(folder, cluster=cluster, **requeues)
        executor.update_parameters(**named)
    except (RuntimeError, ValueError, TypeError, NameError, AssertionError) as error:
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
    """Submit arrays, and give a function that says if any job is left. An error cancels them."""
    import submitit

    executor, asked_at = _executor(logs.absolute(), request.cluster, parameters), time.monotonic()
    handles: list[Any] = []

    def is_queued() -> bool:
        nonlocal asked_at
        if executor.cluster != "slurm":
            return not all(one.done() for one in handles)
        if time.monotonic() - asked_at < _POLL_SECONDS:
            return True
        asked_at = time.monotonic()
        return any(map(_is_in_queue, arrays))

    try:
        for start in range(0, len(errands), _MOST_IN_ARRAY):
            jobs = list(map(SlurmJob, errands[start : start + _MOST_IN_ARRAY]))
            try:
                handles += executor.submit_array(jobs)
            except (submitit.core.utils.FailedJobError, TypeError, ValueError) as error:
                raise UsageError(
                    f"Slurm refused the jobs: {' '.join(str(error).split())}"
                ) from error
        arrays = [one.job_id.partition("_")[0] for one in handles[::_MOST_IN_ARRAY]]
        watcher.say(
            f"submitted {len(handles)} jobs as {' and '.join(arrays)}, each with "
            f"{describe_point(parameters)}; their logs are in {logs}"
        )
        yield is_queued
    except BaseException:
        for one in handles:
            one.cancel(check=False)
        raise


def _is_in_queue(array: str) -> bool:
    """submitit would ask the accounting service, which many clusters do not run."""
    unfiltered = {name: x for name, x in os.environ.items() if not name.startswith("SQUEUE_")}
    command = ["squeue", "-h", "-j", array]
    queue = subprocess.run(command, capture_output=True, text=True, env=unfiltered)
    return bool(queue.stdout) or (bool(queue.returncode) and "Invalid job" not in queue.stderr)
