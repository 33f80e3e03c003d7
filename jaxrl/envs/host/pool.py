"""A task's instances in worker processes, as one `HostBatch`."""

import math
import os
import pickle
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import jax
import numpy as np

from jaxrl.envs.host import worker
from jaxrl.errors import EnvFailure, UsageError
from jaxrl.spaces import zero_timestep
from jaxrl.types import EnvSpec, TimeStep

_LEAST_PATIENCE_SECONDS = 60.0
_PATIENCE_IN_SLOWEST_STEPS = 100
_PATIENCE_IN_STARTING = 10  # A simulator may take far longer to start than to step.
_REPORT_SECONDS, _MOST_REPORT_BYTES = 1.0, 100_000
_SUPERVISOR = f"from {worker.__name__} import supervise; supervise()"


@dataclass(kw_only=True)
class _Worker:
    share: worker.Share
    socket: Connection
    poller: Any
    pid: int | None = None


class Pool:
    """Each worker steps some of the instances. Actions and rows pass through shared memory.

    An instance's seed and index do not depend on its worker, so neither does any result.

    Args:
        spec: The task's.
        task: The pickled `HostTask`.
        seeds: One for each instance.
        count: How many workers share them.
        trial_steps: The length of the trial that the first worker repeats.
        timeout: The seconds after which a step has hung; by default it follows the slowest so far.

    Attributes:
        trial_rows: The digest of that trial's rows.
    """

    def __init__(
        self,
        spec: EnvSpec,
        task: bytes,
        seeds: Sequence[int],
        count: int,
        *,
        trial_steps: int,
        timeout: float | None = None,
    ) -> None:
        self._name, self._timeout, self._slowest = spec.name, timeout, 0.0
        self._is_starting, self._is_idle = True, False
        self._seeds: Sequence[int] | None = None
        self._workers: list[_Worker] = []
        self._resources = ExitStack()
        self._supervisor: subprocess.Popen[bytes] | None = None
        self.reported: set[str] = set()
        try:
            self._start(spec, task, seeds, count, trial_steps)
            for one, answer in zip(self._workers, self._answers("its constructor"), strict=True):
                one.pid = answer["pid"]
                if not one.share.first:
                    self.trial_rows = answer["rows"]
        except BaseException:
            self.close()
            raise

    def _start(
        self, spec: EnvSpec, task: bytes, seeds: Sequence[int], count: int, trial_steps: int
    ) -> None:
        keep, space, size = self._resources.enter_context, spec.action_space, len(seeds)
        leaves, self._row = jax.tree.flatten(jax.eval_shape(lambda: zero_timestep(spec, size)))
        layout = [((size, *(space.shape or ())), np.dtype(space.dtype))]
        layout += [(leaf.shape, np.dtype(leaf.dtype)) for leaf in leaves]
        memory = keep(tempfile.TemporaryFile())  # noqa: SIM115 (it has no name to leave behind)
        memory.truncate(worker.offsets_of(layout)[-1])
        self._actions, *self._leaves = worker.shared_arrays(memory.fileno(), layout)
        with ExitStack() as theirs:
            for indices in np.array_split(np.arange(size), count):
                socket, other_end = Pipe()
                share = worker.Share(
                    first=int(indices[0]),
                    seeds=[seeds[index] for index in indices],
                    socket=theirs.enter_context(other_end).fileno(),
                    report=keep(tempfile.TemporaryFile()).fileno(),  # noqa: SIM115
                )
                self._workers.append(_Worker(share=share, socket=socket, poller=select.poll()))
                self._workers[-1].poller.register(socket, select.POLLIN)
            shares = [one.share for one in self._workers]
            self._supervisor = keep(
                subprocess.Popen(
                    [sys.executable, "-P", "-c", _SUPERVISOR],
                    stdin=subprocess.PIPE,
                    pass_fds=[memory.fileno(), *(x for s in shares for x in (s.socket, s.report))],
                    env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
                    start_new_session=True,
                )
            )
        orders = worker.Orders(
            task=task,
            path=[os.path.abspath(entry) for entry in sys.path],
            shares=shares,
            memory=memory.fileno(),
            layout=layout,
            trial_steps=trial_steps,
            parent=os.getpid(),
        )
        self._tell_supervisor(pickle.dumps(orders))

    def _tell_supervisor(self, message: bytes) -> None:
        if self._supervisor is None or self._supervisor.stdin is None:
            return
        with suppress(BrokenPipeError):  # If it has died, the workers' silence says so.
            self._supervisor.stdin.write(message)
            self._supervisor.stdin.flush()

    def reseed(self, seeds: Sequence[int]) -> None:
        """Give the next reset these seeds."""
        self._seeds = seeds

    def reset(self) -> TimeStep:
        seeds, self._seeds = self._seeds, None
        shares = [one.share for one in self._workers]
        own = [seeds and seeds[share.first :][: len(share.seeds)] for share in shares]
        row = self._ask("reset", worker.RESET, own)
        self._is_starting = False
        return row

    def step(self, actions: Any) -> TimeStep:
        self._actions[...] = actions
        return self._ask("step", worker.STEP)

    def close(self) -> None:
        """Let idle workers close their instances. Any others are killed."""
        for one in self._workers:
            with suppress(OSError):
                os.write(one.socket.fileno(), worker.QUIT)
            one.socket.close()
        self._tell_supervisor(worker.QUIT if self._is_idle else worker.KILL)
        self._workers, self._supervisor = [], None
        with suppress(BrokenPipeError):
            self._resources.close()

    def _ask(self, doing: str, order: bytes, seeds: Sequence[Any] = ()) -> TimeStep:
        self._is_idle, started = False, time.monotonic()
        for index, one in enumerate(self._workers):
            try:
                os.write(one.socket.fileno(), order)
                if seeds:
                    one.socket.send(seeds[index])
            except OSError:
                raise self._death(one, doing) from None
        for answer in self._answers(doing):
            if answer:
                self.reported |= answer["reported"]
        self._slowest = max(self._slowest, time.monotonic() - started)
        return jax.tree.unflatten(self._row, [leaf.copy() for leaf in self._leaves])  # type: ignore[no-any-return]

    def _answers(self, doing: str) -> list[Any]:
        patience = self._timeout or max(
            _LEAST_PATIENCE_SECONDS, _PATIENCE_IN_SLOWEST_STEPS * self._slowest
        )
        if self._is_starting:
            patience = max(patience, _PATIENCE_IN_STARTING * _LEAST_PATIENCE_SECONDS)
        answers = [self._answer(one, doing, patience) for one in self._workers]
        self._is_idle = True
        return answers

    def _answer(self, one: _Worker, doing: str, patience: float) -> Any:
        # In slices, so that time in which the whole job was suspended does not count.
        slices = math.ceil(patience)
        for _ in range(slices):
            if one.poller.poll(1000 * patience / slices):
                break
        else:
            raise self._hang(one, doing, patience)
        try:
            answer = None if os.read(one.socket.fileno(), 1) == worker.DONE else one.socket.recv()
        except (EOFError, OSError):
            raise self._death(one, doing) from None
        if answer and "error" in answer:
            if answer["is_usage"]:
                raise UsageError(answer["error"])
            raise EnvFailure(f"{answer['error']}\n{answer['traceback'].rstrip()}")
        return answer

    def _death(self, one: _Worker, doing: str) -> EnvFailure:
        report = _report(one, until=worker.ENDED)
        return EnvFailure(f"a worker of {self._name} died in {doing}\n{report}".rstrip())

    def _hang(self, one: _Worker, doing: str, patience: float) -> EnvFailure:
        if one.pid is not None:
            with suppress(ProcessLookupError):
                os.kill(one.pid, worker.SHOW_STACK)
        return EnvFailure(
            f"{self._name} hung in {doing}: a worker gave no answer for {patience:.3g} s; if the "
            f"task needs longer, raise env_timeout\n{_report(one, until='in supervise')}".rstrip()
        )


def _report(one: _Worker, *, until: str) -> str:
    """What is known of a worker's trouble, once it holds the words that end it."""
    deadline = time.monotonic() + _REPORT_SECONDS
    while True:
        text = os.pread(one.share.report, _MOST_REPORT_BYTES, 0).decode(errors="replace")
        if until in text or time.monotonic() > deadline:
            return text
        time.sleep(0.01)
