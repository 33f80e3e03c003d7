"""The processes that step a task's instances.

One supervisor imports the libraries once, and forks the workers before any of the user's code has
run. It leads their process group, and kills that group when the training process is gone.
"""

import faulthandler
import math
import mmap
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import jax
import numpy as np

from jaxrl.envs.host.trial import seed_globally, try_out
from jaxrl.errors import EnvFailure, UsageError

# An order and its answer are one byte each, since their arrays lie in the shared memory. Seeds
# follow RESET, and a pickled dict follows NEWS. A forked child of the training process may hold
# its ends of the sockets open, so nobody waits for an end of file.
STEP, RESET, QUIT, KILL, DONE, NEWS = b"s", b"r", b"q", b"k", b".", b"!"
SHOW_STACK = signal.SIGUSR1
ENDED = "The worker ended"
_ALIGNMENT = 64
_SECONDS_TO_CLOSE, _SECONDS_AS_ORPHANS = 30.0, 0.5

Layout = Sequence[tuple[tuple[int, ...], np.dtype[Any]]]


def offsets_of(layout: Layout) -> list[int]:
    """Where each array starts in the shared memory, and last its size."""
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in layout]
    return np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()  # type: ignore[no-any-return]


def shared_arrays(file: int, layout: Layout) -> list[np.ndarray]:
    """Arrays of these shapes and dtypes in an open file, which every process maps."""
    memory = mmap.mmap(file, 0)
    pairs = zip(layout, offsets_of(layout), strict=False)
    return [np.ndarray(shape, dtype, memory, offset) for (shape, dtype), offset in pairs]


@dataclass(frozen=True, kw_only=True)
class Share:
    """One worker's instances.

    Attributes:
        first: The index of its first one.
        socket: The descriptor that it is spoken to on.
        report: The descriptor of the file that says how it hung or died.
    """

    first: int
    seeds: Sequence[int]
    socket: int
    report: int


@dataclass(frozen=True, kw_only=True)
class Orders:
    """What the supervisor reads from its standard input.

    Attributes:
        task: Pickled. It is loaded only once `path` makes the user's modules importable.
        memory: The descriptor of the shared memory.
        layout: That of the actions, and then of each leaf of a row.
        trial_steps: The first worker repeats a trial of this length, to show that it is the task.
        parent: The id of the training process.
    """

    task: bytes
    path: list[str]
    shares: Sequence[Share]
    memory: int
    layout: Layout
    trial_steps: int
    parent: int


def _tell(socket: Connection, news: dict[str, Any]) -> None:
    os.write(socket.fileno(), NEWS)
    socket.send(news)


def _serve(orders: Orders, share: Share, socket: Connection) -> None:
    """Answer each order, until the training process says to quit or is gone."""
    task, own = pickle.loads(orders.task), slice(share.first, share.first + len(share.seeds))
    actions, *leaves = (array[own] for array in shared_arrays(orders.memory, orders.layout))
    repeats = orders.trial_steps and not share.first
    shown = try_out(task, orders.trial_steps).rows if repeats else None
    seed_globally(share.seeds[0])  # Forked workers would otherwise all draw the same numbers.
    with closing(task.start(share.seeds, False, share.first)) as instances:
        _tell(socket, {"pid": os.getpid(), "rows": shown})
        told: set[str] = set()
        while True:
            order = os.read(share.socket, 1)
            if order == STEP:
                row = instances.step(actions)
            elif order == RESET:
                if (seeds := socket.recv()) is not None:
                    instances.reseed(seeds)
                row = instances.reset()
            else:
                return
            for shared, leaf in zip(leaves, jax.tree.leaves(row), strict=True):
                shared[...] = leaf
            if instances.reported == told:
                os.write(share.socket, DONE)
            else:
                told = set(instances.reported)
                _tell(socket, {"reported": told})


def _work(orders: Orders, share: Share) -> None:
    for other in orders.shares:
        if other is not share:
            os.close(other.socket)
    os.set_inheritable(share.socket, False)
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    faulthandler.enable(share.report, all_threads=False)
    faulthandler.register(SHOW_STACK, share.report, all_threads=False)
    socket = Connection(share.socket)
    try:
        _serve(orders, share, socket)
    except BaseException as error:
        is_ours = isinstance(error, EnvFailure | UsageError)
        cause = error.__cause__ if is_ours and error.__cause__ else error
        with suppress(OSError):
            _tell(
                socket,
                {
                    "error": str(error) if is_ours else f"a worker raised {error!r}",
                    "is_usage": isinstance(error, UsageError),
                    "traceback": "".join(traceback.format_exception(cause)),
                },
            )


def _reap(reports: dict[int, int]) -> None:
    """Wait for the workers, and write in the report of each how it ended."""
    while reports:
        pid, status = os.wait()
        code = os.waitstatus_to_exitcode(status)
        how = f"with code {code}" if code >= 0 else f"by signal {-code} ({signal.strsignal(-code)})"
        os.write(reports.pop(pid), f"{ENDED} {how}.".encode())


def _follow(parent: int) -> None:
    """Kill the workers soon after the training process has gone."""
    while os.getppid() == parent:
        time.sleep(_SECONDS_AS_ORPHANS)
    time.sleep(_SECONDS_AS_ORPHANS)
    os.killpg(0, signal.SIGKILL)


def supervise() -> None:
    """Fork the workers, and end them when the training process says so. It never returns."""
    orders: Orders = pickle.load(sys.stdin.buffer)
    sys.path[:] = dict.fromkeys([*orders.path, *sys.path])
    # A scheduler signals every process of a job, but the training process must save first.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR2:
        signal.signal(number, lambda *_: None)
    try:
        reports = {}
        for share in orders.shares:
            if pid := os.fork():
                reports[pid] = share.report
                continue
            try:
                _work(orders, share)
                sys.stdout.flush()
            finally:
                os._exit(0)
        for share in orders.shares:
            os.close(share.socket)
        reaper = threading.Thread(target=_reap, args=[reports], daemon=True)
        reaper.start()
        threading.Thread(target=_follow, args=[orders.parent], daemon=True).start()
        is_orderly = sys.stdin.buffer.read(1) == QUIT
        reaper.join(_SECONDS_TO_CLOSE if is_orderly else _SECONDS_AS_ORPHANS)
    finally:
        os.killpg(0, signal.SIGKILL)  # Simulators that the workers started are in the group too.
