"""CPU cores as devices of their own.

XLA hands the kernels of one program from thread to thread, which for a small network costs more
than the kernels do. A client with a single thread cannot, and one for each core keeps all busy.
"""

import functools
import os
from typing import Any

from jaxlib import xla_client

# XLA stops at 256 bits unless told. A processor without wider vectors uses those it has.
CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
# Kernels ordered to reuse buffers, and so to follow one another, instead of to run side by side.
ONE_THREAD_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
_THREADS = "PJRT_NPROC"  # XLA takes a client's number of threads in no other way.


@functools.cache
def lone_core(index: int) -> Any:
    """The device of a CPU client that has one thread. There is one for each index."""
    before = os.environ.get(_THREADS)
    os.environ[_THREADS] = "1"
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.devices()[0]
    finally:
        del os.environ[_THREADS]
        os.environ.update({} if before is None else {_THREADS: before})
