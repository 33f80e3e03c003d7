"""The processes that step a task's instances.

One supervisor imports the libraries once, and forks the workers before any of the user's code has
run. It leads their process group, and kills that group when the training process is gone.
"""

import faulthandler
import mmap
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import jax
import numpy as np

from jaxrl.envs.host.trial import seed_globally, try_out
from jaxrl.errors import EnvFailure, UsageError

# An order and its answer are one byte each, since all else lies in the shared memory. A pickled
# error follows FAILED. A forked child of the training process may hold its ends of the sockets
# open, so nobody waits for an end of file.
STEP, RESET, RESEED, QUIT, KILL, DONE, FAILED = b"s", b"r", b"e", b"q", b"k", b".", b"!"
SHOW_STACK = signal.SIGUSR1
ENDED = "The worker ended"
_SECONDS_TO_CLOSE, _SECONDS_AS_ORPHANS = 30.0, 0.5


@dataclass(frozen=True)
class Share:
    """One worker's instances.

    Attributes:
        own: Their indices.
        socket: The descriptor that it is spoken to on.
        report: The descriptor of the file that says how it hung or died.
    """

    own: slice
    socket: int
    report: int


@dataclass(frozen=True, kw_only=True)
class Orders:
    """What the supervisor reads from its standard input.

    Attributes:
        task: Pickled. It is loaded only once `path` makes the user's modules importable.
        memory: The descriptor of the shared memory, which holds a `record` for each instance.
        trial_steps: The first worker repeats a trial of this length, to show that it is the task.
        parent: The id of the training process.
    """

    task: bytes
    path: list[str]
    shares: list[Share]
    memory: int
    record: np.dtype
    trial_steps: int
    parent: int


def shared_records(memory: int, record: np.dtype) -> np.ndarray:
    """The records in an open file, which every process maps."""
    return np.frombuffer(mmap.mmap(memory, 0), record)


def _serve(orders: Orders, share: Share) -> None:
    """Answer each order, until the training process says to quit or is gone."""
    records = shared_records(orders.memory, orders.record)[share.own]
    records["pid"] = os.getpid()
    task, first = pickle.loads(orders.task), share.own.start
    if orders.trial_steps and not first:
        records["trial"] = try_out(task, orders.trial_steps).rows
    seeds, leaves = records["seed"], [records["row"][x] for x in orders.record["row"].names or ()]
    seed_globally(int(seeds[0]))  # Forked workers would otherwise all draw the same numbers.
    with closing(task.start(seeds.tolist(), False, first)) as instances:
        os.write(share.socket, DONE)
        while (order := os.read(share.socket, 1)) in (STEP, RESET, RESEED):
            if order == RESEED:
                instances.reseed(seeds.tolist())
            else:
                row = instances.step(records["action"]) if order == STEP else instances.reset()
                for shared, leaf in zip(leaves, jax.tree.leaves(row), strict=True):
                    shared[...] = leaf
                records["reported"] = [name in instances.reported for name in task.spec.info]
            os.write(share.socket, DONE)


def _work(orders: Orders, share: Share) -> None:
    for other in orders.shares:
        if other is not share:
            os.close(other.socket)
    os.set_inheritable(share.socket, False)
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    faulthandler.enable(share.report, all_threads=False)
    faulthandler.register(SHOW_STACK, share.report, all_threads=False)
    try:
        _serve(orders, share)
    except BaseException as error:
        with suppress(OSError):
            os.write(share.socket, FAILED)
            Connection(share.socket).send(_relayed(error))


def _relayed(error: BaseException) -> Exception:
    """What the training process raises for an error in a worker."""
    if isinstance(error, UsageError):
        return UsageError(str(error))
    is_ours = isinstance(error, EnvFailure)
    lines = traceback.format_exception(error.__cause__ if is_ours and error.__cause__ else error)
    summary = str(error) if is_ours else f"a worker raised {error!r}"
    return EnvFailure(f"{summary}\n{''.join(lines).rstrip()}")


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
