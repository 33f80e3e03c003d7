"""Writing files so that a kill or a full disk never leaves half of one, and locking them."""

import csv
import fcntl
import json
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from jaxrl.errors import UsageError
from jaxrl.settings import CUSTOM

PARTIAL = ".partial"
_CLAIM_TRIES = 5


@contextmanager
def replacing(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """Write a file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        with partial.open(mode, **text) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def jsonable(value: Any) -> Any:
    """`value` as JSON holds it: a non-finite number is None, and any other object "custom"."""
    if isinstance(value, Mapping):
        return {str(name): jsonable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    return jsonable(value.tolist()) if hasattr(value, "tolist") else CUSTOM


def _as_cell(value: Any) -> Any:
    """A value for a CSV file. Text that a spreadsheet would run as a formula gets a quote mark."""
    if isinstance(value, list | tuple | dict):
        value = json.dumps(value)
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Replace a CSV file, whose header is the rows' keys."""
    write_rows(path, [rows[0], *(row.values() for row in rows)])


def write_rows(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """Replace a CSV file."""
    with replacing(path) as file:
        csv.writer(file, lineterminator="\n").writerows(map(_as_cell, row) for row in rows)


def write_json(path: Path, content: Any) -> None:
    """Replace a JSON file."""
    with replacing(path) as file:
        file.write(json.dumps(jsonable(content), indent=2) + "\n")


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock, which the system releases however the process ends.

    Raises:
        BlockingIOError: Another holder has it, and `wait` is off.
    """
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield
        finally:
            # Closing is not enough while a forked child still has the file open.
            fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def claimed(folder: Path, name: str = ".lock") -> Iterator[None]:
    """Hold a folder's lock, or refuse because another process has it."""
    with ExitStack() as stack:
        for tries_left in reversed(range(_CLAIM_TRIES)):  # `is_claimed` holds it for a moment.
            try:
                stack.enter_context(locked(folder / name, wait=False))
                break
            except BlockingIOError:
                if not tries_left:
                    raise in_use(folder) from None
                time.sleep(0.05)
        yield


def in_use(folder: Path) -> UsageError:
    """The error for a folder that another process is training in."""
    return UsageError(f"{folder} is in use by another process; let it end, or stop it")


def is_claimed(folder: Path, name: str = ".lock") -> bool:
    """Whether a live process holds a folder's lock."""
    try:
        with (folder / name).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
