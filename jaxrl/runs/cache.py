"""JAX's persistent compilation cache, so that a repeated command does not compile again."""

import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

_QUICKEST_CACHED_SECONDS = 0.02


def enable_compilation_cache() -> None:
    """Keep compiled programs in the user's cache folder, unless JAX was told otherwise."""
    config = jax.config.values
    if (
        config["jax_compilation_cache_dir"] is not None
        or not config["jax_enable_compilation_cache"]
    ):
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxrl" / "xla"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # No home, or a read-only one: compile every time.
        return
    if not os.access(folder, os.W_OK):
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _QUICKEST_CACHED_SECONDS)
    compilation_cache.reset_cache()  # JAX looks for a cache only at its first compilation.
