"""The user's cache folder, so that a repeated command neither traces nor compiles again."""

import hashlib
import os
import pickle
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import psutil
from jax.experimental.compilation_cache import compilation_cache

from jaxrl.learner.traces import Result

_QUICKEST_CACHED_SECONDS = 0.02
_CANNOT_STORE = OSError, pickle.PicklingError, AttributeError  # The last is for a local class.
_PACKAGE = Path(__file__).parents[2]


def _cache_folder(name: str) -> Path | None:
    """None if JAX was told to keep nothing, or if there is no home to write in."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        return None
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxrl" / name
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None


def enable_compilation_cache() -> None:
    """Keep compiled programs in the user's cache folder, unless JAX was given another."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    if (folder := _cache_folder("xla")) is None:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _QUICKEST_CACHED_SECONDS)
    compilation_cache.reset_cache()  # JAX looks for a cache only at its first compilation.


def code_stamps(modules: Iterable[Any], began: float) -> list[tuple[str, int, int]] | None:
    """The size and the time of change of these modules' files, and of all jaxrl's.

    None if one changed after the process `began`, which may then be running its earlier form.
    """
    paths = {path for one in modules if (path := getattr(one, "__dict__", {}).get("__file__"))}
    paths |= {str(path) for kind in ("*.py", "*.toml") for path in _PACKAGE.rglob(kind)}
    try:
        files = {path: os.stat(path) for path in sorted(paths)}
    except OSError:
        return None
    if max(file.st_ctime for file in files.values()) >= began:
        return None
    return [(path, file.st_size, file.st_ctime_ns) for path, file in files.items()]


@dataclass(frozen=True)
class TraceCache:
    """A `Recall` on disk. Its key must hold everything that a trace can depend on."""

    folder: Path
    key: bytes = b""

    @staticmethod
    def of_process() -> "TraceCache | None":
        """For this code, environment and JAX options. There is none while JAX is debugged."""
        config, devices = jax.config.values, jax.devices()
        debugging = any(config[f"jax_{name}"] for name in ("disable_jit", "debug_nans"))
        if debugging or len(devices) > 1 or devices[0].platform != "cpu":
            return None
        folder = _cache_folder("traces")
        stamps = code_stamps(list(sys.modules.values()), psutil.Process().create_time())
        if folder is None or stamps is None:
            return None
        return TraceCache(folder).within(sys.version, stamps, config, sorted(os.environ.items()))

    def within(self, *facts: Any) -> "TraceCache":
        """For the traces that also depend on these, which `repr` must show whole."""
        return TraceCache(self.folder, hashlib.sha256(self.key + repr(facts).encode()).digest())

    def __call__(self, name: str, compute: Callable[[], Result]) -> Result:
        path = self.folder / self.within(name).key.hex()
        with suppress(OSError, zlib.error):  # It is missing, or fails its checksum.
            kept: Result = pickle.loads(zlib.decompress(path.read_bytes()))
            return kept
        result = compute()
        with suppress(*_CANNOT_STORE), tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            whole = Path(scratch, path.name)
            whole.write_bytes(zlib.compress(pickle.dumps(result), level=1))
            whole.replace(path)
        return result
