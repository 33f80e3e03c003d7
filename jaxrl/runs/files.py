"""Writing files so that a kill or a full disk never leaves half of one, and locking them."""

import fcntl
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxrl.settings import CUSTOM

PARTIAL = ".partial"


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
    return jsonable(np.asarray(value).tolist()) if hasattr(value, "__array__") else CUSTOM


def write_json(path: Path, content: Any) -> None:
    """Replace a JSON file."""
    with replacing(path) as file:
        file.write(json.dumps(jsonable(content), indent=2) + "\n")


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold a lock, which the system releases however the process ends.

    Raises:
        BlockingIOError: Another holder has it, and `wait` is off.
    """
    with path.open("a+") as file:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(file, kind | (0 if wait else fcntl.LOCK_NB))
        try:
            yield
        finally:
            # Closing is not enough while a forked child still has the file open.
            fcntl.flock(file, fcntl.LOCK_UN)
