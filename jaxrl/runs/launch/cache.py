"""The user's cache folder, so that a repeated command does not compile again."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache.compilation_cache import reset_cache

_QUICKEST_CACHED_SECONDS = 0.02
_MOST_BYTES = 2 * 10**9
_CHECKED = ".checked"  # Entries older than this file are known to be whole.


def _cache_folder() -> Path | None:
    """None if JAX was told to keep nothing, or if there is no home to write in."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        return None
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxrl" / "xla"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None


def tidy(folder: Path, most_bytes: int = _MOST_BYTES) -> None:
    """Delete the entries that were cut short, and the least recently used beyond `most_bytes`.

    JAX never replaces an entry, and its own bound reads the whole folder at every write.
    """
    mark, started, total = folder / _CHECKED, time.time(), 0
    checked = mark.stat().st_mtime if mark.exists() else 0.0
    entries = [(path, path.stat()) for path in folder.glob("*-cache")]
    for path, facts in sorted(entries, key=lambda one: -max(one[1].st_atime, one[1].st_mtime)):
        total += facts.st_size
        if total > most_bytes or (facts.st_mtime >= checked and not _is_whole(path)):
            path.unlink(missing_ok=True)
    mark.touch()
    os.utime(mark, (started - 1, started - 1))


def _is_whole(path: Path) -> bool:
    try:
        return bool(decompress_executable(path.read_bytes()))
    except Exception:  # Each compressor that JAX may use has an error of its own.
        return False


@contextmanager
def compilation_cache() -> Iterator[None]:
    """Keep compiled programs in the user's cache folder meanwhile, unless JAX was given another."""
    has_one = jax.config.values["jax_compilation_cache_dir"] is not None
    if has_one or (folder := _cache_folder()) is None:
        yield
        return
    with suppress(OSError):  # Another command may be tidying it too.
        tidy(folder)
    ours: dict[str, str | float] = {"jax_compilation_cache_dir": str(folder)}
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        ours["jax_persistent_cache_min_compile_time_secs"] = _QUICKEST_CACHED_SECONDS
    before = {name: jax.config.values[name] for name in ours}
    try:
        _set(ours)
        yield
    finally:
        _set(before)


def _set(options: dict[str, str | float]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    reset_cache()  # JAX looks for a cache only at its first compilation.
