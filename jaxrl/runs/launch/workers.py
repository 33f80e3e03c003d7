"""Sending jobs to another process, and the worker processes of this machine."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import cloudpickle
import gymnasium
import jax

from jaxrl.errors import EnvFailure, Stopped, UsageError
from jaxrl.runs.launch.cache import compilation_cache
from jaxrl.runs.launch.hardware import worker_environment
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.jobs import Job, Workplace

_RELAYED = UsageError, EnvFailure, OSError
_MAIN = f"import sys, {__name__} as workers; sys.exit(workers.work(sys.argv[1]))"


@dataclass(frozen=True)
class Errand:
    """Jobs for another process. It is pickled on its way there, and never loaded by a resume.

    Attributes:
        payload: The jobs, the function that takes them, and their tasks' entries in Gymnasium's
            registry. It is unpickled only once `path` makes the user's modules importable.
        process: The number of the process that it is for.
    """

    payload: bytes
    path: list[str]
    process: int = 0

    @staticmethod
    def of(take: Callable[[Sequence[Job], Workplace], None], jobs: Sequence[Job]) -> "Errand":
        """The errand that calls `take` on these jobs."""
        names = {job.experiment.env.spec.name.rpartition(":")[2] for job in jobs}
        entries = {name: gymnasium.registry[name] for name in names if name in gymnasium.registry}
        try:
            payload = cloudpickle.dumps((take, jobs, entries))
        except Exception as error:
            raise UsageError(
                f"the agent or task cannot be sent to another process ({error}); use workers=1"
            ) from error
        return Errand(payload, [os.path.abspath(entry) for entry in sys.path])

    def for_process(self, number: int) -> "Errand":
        """The same, for the process with this number."""
        return replace(self, process=number)

    def run(self, interrupts: Interrupts) -> None:
        """Work, until the end or until a signal comes."""
        sys.path[:] = dict.fromkeys([*self.path, *sys.path])
        take, jobs, entries = pickle.loads(self.payload)
        gymnasium.registry.update(entries)
        with compilation_cache(), interrupts:
            take(jobs, Workplace(interrupts=interrupts, process=self.process))


@dataclass(frozen=True)
class Workers:
    """Local processes, and the folder in which each leaves the error that ended it."""

    processes: list[subprocess.Popen[bytes]]
    errors: Path

    def are_working(self) -> bool:
        """Whether any is alive, and none has ended with an error."""
        ended = [str(one.pid) for one in self.processes if one.poll() is not None]
        has_failed = any((self.errors / name).exists() for name in ended)
        return len(ended) < len(self.processes) and not has_failed

    def check(self) -> None:
        """Raise what one of them raised."""
        for one in self.processes:
            if one.returncode and (path := self.errors / str(one.pid)).exists():
                kind, _, message = path.read_text(encoding="utf-8").partition("\n")
                raise {known.__name__: known for known in _RELAYED}.get(kind, Stopped)(message)


@contextmanager
def started(errands: Sequence[Errand]) -> Iterator[Workers]:
    """A worker for each errand. Leaving closes their inputs, at which they save, and waits."""
    with tempfile.TemporaryDirectory() as errors, ExitStack() as stack:
        command = [sys.executable, "-P", "-c", _MAIN, errors]
        variables = [worker_environment(index, len(errands)) for index in range(len(errands))]
        processes = [
            stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, env=own))
            for own in variables
        ]
        for process, errand in zip(processes, errands, strict=True):
            assert process.stdin is not None, "it was opened as a pipe"
            pickle.dump(errand, process.stdin)  # A long one waits for its reader.
            process.stdin.flush()
        yield Workers(processes, Path(errors))


def work(errors: str) -> int:
    """A worker's main: read an errand from the standard input, and stop when that closes."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    errand, report = pickle.load(sys.stdin.buffer), Path(errors, str(os.getpid()))

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        errand.run(Interrupts())
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except _RELAYED as error:
        kind = next(one for one in _RELAYED if isinstance(error, one))
        report.write_text(f"{kind.__name__}\n{error}", encoding="utf-8")
        return 1
    except Exception:
        report.write_text("\na worker process ended with the error above", encoding="utf-8")
        raise
    return 0
