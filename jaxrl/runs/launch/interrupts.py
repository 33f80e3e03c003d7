"""Ctrl-C and SIGTERM, held back until the state is safe to save."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Launchers pass a signal on to a child that the terminal has already sent it to.
_ECHO_SECONDS = 1.0


class Interrupts:
    """Inside `with`, a signal waits for `check`. A second Ctrl-C does not wait.

    Ctrl-C becomes `KeyboardInterrupt`, and SIGTERM becomes `SystemExit(143)`.

    Attributes:
        received: Every signal that has come. Only the first is raised.
    """

    def __init__(self, *more_signals: int) -> None:
        self._signals = (*_SIGNALS, *more_signals)
        self._signal: int | None = None
        self._received_at = 0.0
        self.received: set[int] = set()
        self._waits = True
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            self._previous = {
                number: signal.signal(number, self._receive) for number in self._signals
            }
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if kind is None:
            self.check()

    def check(self) -> None:
        """Raise if a signal has come."""
        if self._signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self._signal is not None:
            raise SystemExit(128 + self._signal)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Let signals through, around slow work that changes no state."""
        self._waits = False
        try:
            self.check()
            yield
        finally:
            self._waits = True

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self.received.add(number)
        if self._signal is None:
            self._signal, self._received_at = number, time.monotonic()
            if not self._waits:
                self.check()
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _ECHO_SECONDS:
            raise KeyboardInterrupt
