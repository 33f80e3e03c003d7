"""The user's cache folder, so that a repeated command does not compile again."""

import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

_QUICKEST_CACHED_SECONDS = 0.02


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


def enable_compilation_cache() -> None:
    """Keep compiled programs in the user's cache folder, unless JAX was given another."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    if (folder := _cache_folder()) is None:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _QUICKEST_CACHED_SECONDS)
    compilation_cache.reset_cache()  # JAX looks for a cache only at its first compilation.
