"""Several machines on one run folder, once `jax.distributed` has numbered them.

Runs never communicate, so machines share only the folder. Each holds a lock there for as long as it
lives, which tells the others of its death at once, while they can still save.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import jax

from jaxrl.errors import Stopped
from jaxrl.runs.store.files import claimed, is_claimed

_PATIENCE_SECONDS = 600
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Machines:
    """This process's number among `count`. Process 0 prepares the folder."""

    folder: Path
    index: int
    count: int

    @staticmethod
    def current(folder: Path, process: tuple[int, int] | None) -> "Machines":
        """As given, or as `jax.distributed.initialize` left them; alone if it was not called."""
        return Machines(folder, *process or (jax.process_index(), jax.process_count()))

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

    def check(self) -> None:
        """Raise if another machine has ended."""
        if (missing := self._missing()) is not None:
            raise Stopped(f"process {missing} of {self.count} has ended, so this one stopped too")

    def wait(self, done: Callable[[], bool], check: Callable[[], None]) -> None:
        """Until the other machines have done their share. `check` may raise to stop waiting."""
        while True:
            anyone_missing = self._missing() is not None
            if done():
                return
            if anyone_missing:
                self.check()
            check()
            time.sleep(5 * _POLL_SECONDS)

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
