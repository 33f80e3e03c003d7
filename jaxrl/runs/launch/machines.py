"""Several machines on one run folder, once `jax.distributed` has numbered them.

Each machine holds a lock in the folder for as long as it lives, which tells the others of its death
at once. In a sweep, runs never communicate, so the others can still save. A data-parallel run spans
the machines, which then take every decision together.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxrl.errors import Stopped
from jaxrl.runs.store.files import claimed, is_claimed

_PATIENCE_SECONDS = 600
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 10.0


@dataclass(frozen=True)
class Machines:
    """This process's number among `count`. Process 0 prepares the folder.

    Attributes:
        share_runs: Every machine takes part in every run, instead of training runs of its own.
    """

    folder: Path
    index: int
    count: int
    share_runs: bool = False

    @staticmethod
    def current(folder: Path, process: tuple[int, int] | None, *, share_runs: bool) -> "Machines":
        """As given, or as `jax.distributed.initialize` left them; alone if it was not called."""
        index, count = process or (jax.process_index(), jax.process_count())
        return Machines(folder, index, count, share_runs and count > 1)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all machines. Process 0 enters this when the folder is ready."""
        with ExitStack() as stack:
            if self.count > 1:
                self.folder.mkdir(parents=True, exist_ok=True)
                if self.index == 0:
                    self._await(lambda: self._missing() is None)
                stack.enter_context(claimed(self.folder, f".host-{self.index}"))
                self._await(lambda: self._missing() is None)
            yield

    @property
    def writes(self) -> bool:
        """Whether this machine keeps the records of the runs that it trains."""
        return self.index == 0 or not self.share_runs

    def agree(self, *numbers: int) -> list[int]:
        """The largest of each number over the machines that share a run. All must call it."""
        if not self.share_runs:
            return list(numbers)
        return multihost_utils.process_allgather(np.array(numbers, np.int32)).max(0).tolist()

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """Around a shared run: end this process if another ends, since it may be stuck waiting."""
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(_POLL_SECONDS):
                if (missing := self._missing()) is not None and not is_over.wait(_GRACE_SECONDS):
                    print(f"error: {self._loss_of(missing)}", file=sys.stderr, flush=True)
                    os._exit(1)

        if self.share_runs:
            threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError):
            if self.share_runs:
                time.sleep(5 * _POLL_SECONDS)  # A lock may outlive its process's connections.
                self.check()
            raise
        finally:
            is_over.set()

    def _loss_of(self, missing: int) -> Stopped:
        return Stopped(
            f"process {missing} of {self.count} has ended, so this one stopped too; "
            "run the command again on every machine to resume"
        )

    def check(self) -> None:
        """Raise if another machine has ended."""
        if (missing := self._missing()) is not None:
            raise self._loss_of(missing)

    def _missing(self) -> int | None:
        others = (index for index in range(self.count) if index != self.index)
        return next((i for i in others if not is_claimed(self.folder, f".host-{i}")), None)

    def _await(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise Stopped(
                    f"process {self._missing()} never came to {self.folder}; all machines need the "
                    "same out folder, on a shared file system with locks"
                )
            time.sleep(_POLL_SECONDS)
