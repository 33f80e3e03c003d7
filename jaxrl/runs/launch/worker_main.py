"""The program of a worker process."""

import sys
from pathlib import Path

import jax

from jaxrl.runs.launch.workers import work

if __name__ == "__main__":
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    sys.exit(work(Path(sys.argv[1])))
