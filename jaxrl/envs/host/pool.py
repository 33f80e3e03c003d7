"""A task's instances in worker processes: whether to use them, how many, and their `HostBatch`."""

import math
import os
import pickle
import select
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import jax
import numpy as np

from jaxrl.envs.host import worker
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.host.trial import Trial, try_out
from jaxrl.errors import EnvFailure, UsageError
from jaxrl.limits import count_cores
from jaxrl.spaces import zero_timestep
from jaxrl.types import TimeStep

_MOST_WORKERS = 256
# Workers must save more than it costs to wake them at each step, and to start them once.
_LEAST_STEP_SECONDS, _LEAST_RUN_SECONDS = 2.5e-4, 2.0
_LEAST_PATIENCE_SECONDS = 60.0
_PATIENCE_IN_SLOWEST_STEPS = 100
_PATIENCE_IN_STARTING = 10  # A simulator may take far longer to start than to step.
_REPORT_SECONDS, _MOST_REPORT_BYTES = 1.0, 100_000
_SUPERVISOR = f"from {worker.__name__} import supervise; supervise()"


def takes_workers(task: Any) -> bool:
    """Whether a task's instances are separate Gymnasium environments, which workers can share."""
    return isinstance(task, HostTask) and task.divisible


def best_count(trial: Trial, instances: int, steps: int) -> int:
    """None for a cheap task, one a core for a busy one, and one an instance for one that waits."""
    count = min(instances, _MOST_WORKERS if trial.waits else count_cores())
    is_dear = trial.seconds >= _LEAST_STEP_SECONDS and trial.seconds * steps >= _LEAST_RUN_SECONDS
    return count if is_dear and count > 1 else 0


def in_workers(
    task: Any,
    count: int | None,
    *,
    instances: int,
    steps: int,
    timeout: float | None = None,
    has_callback: bool = False,
) -> tuple[Any, int]:
    """The task with its instances in worker processes, if it takes them, and how many those are.

    Args:
        task: Any task.
        count: How many workers; 0 for none, and None to choose by timing the task.
        instances: How many will be stepped together.
        steps: How many steps they will take in all.
        timeout: As in `Pool`.
        has_callback: The user's code runs during training, and may change the task.
    """
    if count == 0 or not takes_workers(task) or (count is None and instances == 1):
        return task, 0
    try:
        trial = try_out(task)
    except EnvFailure:
        if count is None:  # Training meets the same fault, and keeps what it had learned by then.
            return task, 0
        trial = None
    chosen = count or (best_count(trial, instances, steps) if trial else 0)
    if not chosen:
        return task, 0
    if count is None and trial and (reason := _why_workers_differ(trial, has_callback)):
        warnings.warn(
            f"{task.spec.name} is slow, but is stepped without workers, since {reason}; to use "
            f"them all the same, give env_workers={chosen}",
            stacklevel=1,
        )
        return task, 0
    if trial and trial.draws_globally:
        warnings.warn(
            f"{task.spec.name} draws from a global random generator, so its results depend on the "
            "number of workers; draw from self.np_random instead",
            stacklevel=1,
        )

    def start(seeds: list[int], render: bool) -> Any:
        try:
            return _checked_pool(task, seeds, min(chosen, len(seeds)), trial, timeout)
        except (UsageError, EnvFailure) as error:
            if count is not None:
                raise
            reason = str(error).splitlines()[0].removesuffix("; or give env_workers=0")
            warnings.warn(f"the task is stepped without workers, since {reason}", stacklevel=1)
            return task.open(seeds)

    return replace(task, start=start, divisible=False), min(chosen, instances)


def _why_workers_differ(trial: Trial, has_callback: bool) -> str | None:
    """Why a result might not be the same in workers, which get copies of all that a task holds."""
    if trial.draws_globally:
        return "it draws from a global random generator and not from self.np_random"
    if trial.shares_state:
        return "its instances write to something that they share"
    return "nothing that the callback changes would reach them" if has_callback else None


def _checked_pool(
    task: HostTask, seeds: list[int], count: int, trial: Trial | None, timeout: float | None
) -> "Pool":
    """A pool whose workers do what the task did here in its trial."""
    pool = Pool(task, seeds, count, trial.steps if trial else 0, timeout)
    if trial is None or pool.trial_rows == trial.rows:
        return pool
    pool.close()
    if try_out(task, trial.steps).rows == trial.rows:
        raise UsageError(
            f"{task.spec.name} acts otherwise in a fresh process, as it does when a script changes "
            "its module or class; pass such values to its constructor; or give env_workers=0"
        )
    # It does not repeat itself here either, so the trial shows nothing.
    return Pool(task, seeds, count, 0, timeout)


@dataclass(frozen=True)
class _Worker:
    share: worker.Share
    socket: Connection
    poller: Any


class Pool:
    """Each worker steps some of the instances. Actions and rows pass through shared memory.

    An instance's seed and index do not depend on its worker, so neither does any result.

    Args:
        task: It is pickled for the workers.
        seeds: One for each instance.
        count: How many workers share them.
        trial_steps: The length of the trial that the first worker repeats.
        timeout: The seconds after which a step has hung; by default it follows the slowest so far.

    Attributes:
        trial_rows: The digest of that trial's rows.
    """

    def __init__(
        self, task: HostTask, seeds: list[int], count: int, trial_steps: int, timeout: float | None
    ) -> None:
        self._spec, self._timeout, self._slowest = task.spec, timeout, 0.0
        self._is_starting, self._is_idle = True, False
        self._workers: list[_Worker] = []
        self._resources = ExitStack()
        try:
            self._start(_pickled(task), seeds, count, trial_steps)
            self._wait("its constructor")
        except BaseException:
            self.close()
            raise
        self.trial_rows = self._records["trial"][0]

    def _start(self, task: bytes, seeds: list[int], count: int, trial_steps: int) -> None:
        keep, spec = self._resources.enter_context, self._spec
        leaves, self._row = jax.tree.flatten(jax.eval_shape(lambda: zero_timestep(spec, 1)))
        row = [(str(number), leaf.dtype, leaf.shape[1:]) for number, leaf in enumerate(leaves)]
        fields: list[Any] = [("seed", np.int64), ("pid", np.int64), ("trial", "U16"), ("row", row)]
        fields.append(("action", spec.action_space.dtype, spec.action_space.shape))
        record = np.dtype([*fields, ("reported", bool, (len(spec.info),))], align=True)
        memory = keep(tempfile.TemporaryFile())  # noqa: SIM115 (it has no name to leave behind)
        memory.truncate(len(seeds) * record.itemsize)
        self._records = worker.shared_records(memory.fileno(), record)
        self._records["seed"] = seeds
        self._leaves = [self._records["row"][name] for name, *_ in row]
        with ExitStack() as theirs:
            for indices in np.array_split(np.arange(len(seeds)), count):
                socket, other_end = Pipe()
                share = worker.Share(
                    own=slice(int(indices[0]), int(indices[-1]) + 1),
                    socket=theirs.enter_context(other_end).fileno(),
                    report=keep(tempfile.TemporaryFile()).fileno(),  # noqa: SIM115
                )
                self._workers.append(_Worker(share, socket, select.poll()))
                self._workers[-1].poller.register(socket, select.POLLIN)
            shares = [one.share for one in self._workers]
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", "-c", _SUPERVISOR],
                stdin=subprocess.PIPE,
                pass_fds=[memory.fileno(), *(x for s in shares for x in (s.socket, s.report))],
                env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
                start_new_session=True,
            )
            self._resources.callback(
                lambda: self._supervisor.communicate(worker.QUIT if self._is_idle else worker.KILL)
            )
        orders = worker.Orders(
            task=task,
            path=[os.path.abspath(entry) for entry in sys.path],
            shares=shares,
            memory=memory.fileno(),
            record=record,
            trial_steps=trial_steps,
            parent=os.getpid(),
        )
        assert self._supervisor.stdin is not None, "it was opened as a pipe"
        with suppress(BrokenPipeError):  # If it has died, the workers' silence says so.
            pickle.dump(orders, self._supervisor.stdin)
            self._supervisor.stdin.flush()

    @property
    def reported(self) -> set[str]:
        """The names in the task's info that some episode has given."""
        given = self._records["reported"]
        return {name for column, name in enumerate(self._spec.info) if given[:, column].any()}

    def reseed(self, seeds: Sequence[int]) -> None:
        """Give the next reset these seeds."""
        self._records["seed"] = seeds
        self._ask("reset", worker.RESEED)

    def reset(self) -> TimeStep:
        row = self._ask("reset", worker.RESET)
        self._is_starting = False
        return row

    def step(self, actions: Any) -> TimeStep:
        self._records["action"] = actions
        return self._ask("step", worker.STEP)

    def close(self) -> None:
        """Let idle workers close their instances. Any others are killed."""
        for one in self._workers:
            with suppress(OSError), one.socket:
                os.write(one.socket.fileno(), worker.QUIT)
        self._resources.close()

    def _ask(self, doing: str, order: bytes) -> TimeStep:
        self._is_idle, started = False, time.monotonic()
        for one in self._workers:
            with suppress(OSError):  # It has died, as the wait for its answer will show.
                os.write(one.socket.fileno(), order)
        self._wait(doing)
        self._slowest = max(self._slowest, time.monotonic() - started)
        return jax.tree.unflatten(self._row, [leaf.copy() for leaf in self._leaves])  # type: ignore[no-any-return]

    def _wait(self, doing: str) -> None:
        patience = self._timeout or max(
            _LEAST_PATIENCE_SECONDS, _PATIENCE_IN_SLOWEST_STEPS * self._slowest
        )
        if self._is_starting:
            patience = max(patience, _PATIENCE_IN_STARTING * _LEAST_PATIENCE_SECONDS)
        for one in self._workers:
            if error := self._trouble(one, doing, patience):
                raise error
        self._is_idle = True

    def _trouble(self, one: _Worker, doing: str, patience: float) -> Exception | None:
        """Wait for a worker's answer: the error to raise if it failed, died or hung."""
        # In slices, so that time in which the whole job was suspended does not count.
        name, slices = self._spec.name, math.ceil(patience)
        if not any(one.poller.poll(1000 * patience / slices) for _ in range(slices)):
            if pid := self._records["pid"][one.share.own.start]:
                with suppress(ProcessLookupError):
                    os.kill(pid, worker.SHOW_STACK)
            stack = _report(one, until="in supervise")
            return EnvFailure(
                f"{name} hung in {doing}: a worker gave no answer for {patience:.3g} s; if the "
                f"task needs longer, raise env_timeout\n{stack}".rstrip()
            )
        try:
            return None if os.read(one.socket.fileno(), 1) == worker.DONE else one.socket.recv()
        except (EOFError, OSError):
            report = _report(one, until=worker.ENDED)
            return EnvFailure(f"a worker of {name} died in {doing}\n{report}".rstrip())


def _pickled(task: HostTask) -> bytes:
    try:
        return cloudpickle.dumps(replace(task, fingerprint=None))
    except Exception as error:
        raise UsageError(
            f"{task.spec.name} cannot be sent to another process ({error}); make what it needs "
            "inside the function that makes it; or give env_workers=0"
        ) from error


def _report(one: _Worker, *, until: str) -> str:
    """What is known of a worker's trouble, once it holds the words that end it."""
    deadline = time.monotonic() + _REPORT_SECONDS
    while True:
        text = os.pread(one.share.report, _MOST_REPORT_BYTES, 0).decode(errors="replace")
        if until in text or time.monotonic() > deadline:
            return text
        time.sleep(0.01)
