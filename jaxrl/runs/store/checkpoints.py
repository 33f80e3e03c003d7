"""A group's checkpoints: a NumPy archive and a record, renamed into place once they are whole."""

import json
import shutil
import time
import warnings
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UsageError
from jaxrl.runs.store.files import PARTIAL, jsonable, sync, write_json
from jaxrl.runs.store.folder import CHECKPOINTS, FORMAT_VERSION, check_format
from jaxrl.runs.store.migrations import migrated, read_orbax_arrays
from jaxrl.runs.store.schema import Arrays, filled, named_arrays
from jaxrl.types import PyTree

_PREFIX, _RECORD, _ARRAYS = "step-", "record.json", "arrays.npz"
_FLOATS = "floats/"
_KEPT = 2
_LEAST_SECONDS_APART = 60
_SAVES_APART = 40  # So that saving takes at most 2.5% of the time.


def group_folder(run_folder: Path, group: int) -> Path:
    """Where a group keeps its checkpoints and its lock."""
    return run_folder / CHECKPOINTS / f"batch-{group}"


def has_checkpoint(run_folder: Path, group: int) -> bool:
    """Whether a group has saved one."""
    return any(group_folder(run_folder, group).glob(f"{_PREFIX}*"))


def _describe(array: np.ndarray) -> dict[str, Any]:
    checksum = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return {"shape": list(array.shape), "dtype": str(array.dtype), "crc32": checksum}


def _checksum(record: Mapping[str, Any]) -> int:
    """Of a record's contents, so that an editor may save it again in any layout."""
    return zlib.crc32(json.dumps(jsonable(record), sort_keys=True).encode())


class Checkpoints:
    """Saves in the background, one at a time, and keeps the latest two.

    Of the machines that share a run, all take each snapshot together, and only one `writes` it.
    """

    def __init__(self, folder: Path, *, writes: bool = True) -> None:
        self._folder, self._writes = folder.absolute(), writes
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._saved_at, self._duration = time.monotonic(), 0.0

    @property
    def due(self) -> bool:
        """Whether the clock asks for a checkpoint. It raises what the last save raised."""
        if not self._writes or (self._saving is not None and not self._saving.done()):
            return False
        self.wait()
        apart = max(_LEAST_SECONDS_APART, _SAVES_APART * self._duration)
        return time.monotonic() - self._saved_at >= apart

    def save(
        self,
        step: int,
        snapshot: Callable[[], PyTree],
        record: Mapping[str, Any],
        afterwards: Callable[[], None],
    ) -> None:
        """Take a snapshot now, and write it in the background. `afterwards` runs there too."""
        self.wait()
        started, arrays = time.monotonic(), named_arrays(snapshot())

        def write() -> None:
            self._write(self._folder / f"{_PREFIX}{step}", arrays, record)
            arrays.clear()
            afterwards()
            self._saved_at = time.monotonic()
            self._duration = self._saved_at - started

        if self._writes:
            self._saving = self._thread.submit(write)

    def wait(self) -> None:
        """Until the save in progress has ended."""
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.result()

    def restore(self, shapes: PyTree, iteration_size: int) -> tuple[PyTree, dict[str, Any]] | None:
        """The newest whole snapshot and its record; None if there has never been one.

        If the `floats` of the shapes are None, the snapshot has those that were stored.
        """
        damaged: list[tuple[Path, str]] = []
        for path in reversed(self._saved()):
            try:
                arrays, record = self._read(path, iteration_size)
            except (UsageError, MemoryError):
                raise
            except Exception as error:  # A damaged file raises many kinds.
                damaged.append((path, str(error).strip().partition("\n")[0][:120]))
                continue
            version = record.get("format_version", 1)
            try:
                arrays = migrated(arrays, version, named_arrays(shapes))
                floats = {
                    k.removeprefix(_FLOATS): x for k, x in arrays.items() if k.startswith(_FLOATS)
                }
                snapshot = filled(
                    replace(shapes, floats=floats) if shapes.floats is None else shapes, arrays
                )
            except ValueError as error:
                raise UsageError(
                    f"{path} does not fit this agent and task: {error}; "
                    "restore the code that made it, or choose a new out folder"
                ) from None
            for bad, reason in damaged:
                warnings.warn(f"{bad} is damaged ({reason}); using {path.name}", stacklevel=1)
                if self._writes:
                    bad.rename(bad.with_name(f"damaged-{bad.name}-{time.time_ns()}"))
            return snapshot, record
        if damaged:
            raise UsageError(
                f"every checkpoint in {self._folder} is damaged ({damaged[0][1]}); "
                "delete that folder to train its runs from the start"
            )
        return None

    def _saved(self) -> list[Path]:
        steps = (path.name.removeprefix(_PREFIX) for path in self._folder.glob(f"{_PREFIX}*"))
        ordered = sorted(int(step) for step in steps if step.isdecimal())
        return [self._folder / f"{_PREFIX}{step}" for step in ordered]

    def _write(self, path: Path, arrays: dict[str, np.ndarray], record: Mapping[str, Any]) -> None:
        for stale in self._folder.glob(f".*{PARTIAL}"):
            shutil.rmtree(stale)
        partial = path.with_name(f".{path.name}{PARTIAL}")
        try:
            partial.mkdir()
            np.savez(partial / _ARRAYS, **arrays)  # type: ignore[arg-type]
            index = {name: _describe(array) for name, array in arrays.items()}
            whole = {"format_version": FORMAT_VERSION, **record, "arrays": index}
            write_json(partial / _RECORD, whole | {"crc32": _checksum(whole)})
            for written in partial.rglob("*"):
                sync(written)
            partial.rename(path)
            sync(self._folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        for old in self._saved()[:-_KEPT]:
            shutil.rmtree(old.rename(old.with_name(f".{old.name}{PARTIAL}")))

    def _read(self, path: Path, iteration_size: int) -> tuple[Arrays, dict[str, Any]]:
        record = json.loads((path / _RECORD).read_bytes())
        is_old = "format_version" not in record
        check_format(record.get("format_version", 1), path)
        if not is_old and record.pop("crc32") != _checksum(record):
            raise ValueError(f"the checksum of {_RECORD} is wrong")
        if path.name != f"{_PREFIX}{record['iteration'] * iteration_size}":
            raise ValueError(f"its {_RECORD} is of another step")
        index = record.pop("arrays")
        if is_old:
            arrays = read_orbax_arrays(path / "arrays", index)
        else:
            with np.load(path / _ARRAYS, allow_pickle=False) as file:
                # NumPy stores a dtype that is not its own, such as bfloat16, as plain bytes.
                arrays = {name: file[name].view(index[name]["dtype"]) for name in index}
        for name, described in index.items():
            if _describe(arrays[name]) != described:
                raise ValueError(f"the checksum of {name} is wrong")
        return arrays, record
