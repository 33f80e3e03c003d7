"""The cores and the memory that this process may use, within its cgroups and its Slurm job."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _cgroup_folders() -> Iterator[Path]:
    """Those of this process and all above them, since a limit on any of them holds."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)  # Version 2 of cgroups names no controllers.
        own = Path(name.lstrip("/"))
        yield from (_CGROUPS / controllers / one for one in (own, *own.parents))


def _limits(*files: str) -> Iterator[list[int]]:
    """The numbers in these files of each cgroup that has them and sets a limit."""
    for folder in _cgroup_folders():
        with suppress(OSError, ValueError):  # There is no such file, or it says "max".
            numbers = [int(word) for name in files for word in (folder / name).read_text().split()]
            if numbers and numbers[0] > 0:
                yield numbers


def count_cores() -> int:
    """How many cores this process may keep busy."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    quotas = *_limits("cpu.max"), *_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")
    granted = int(os.environ.get("SLURM_CPUS_PER_TASK") or cores)
    return min(cores, granted, *(math.ceil(quota / period) for quota, period in quotas))


def free_memory() -> int:
    """How many more bytes this process may use."""
    limits = [limit for (limit,) in (*_limits("memory.max"), *_limits("memory.limit_in_bytes"))]
    of_cores = int(os.environ.get("SLURM_MEM_PER_CPU") or 0) * int(
        os.environ.get("SLURM_CPUS_ON_NODE") or count_cores()
    )
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or of_cores):
        limits.append(megabytes * 2**20)
    used = psutil.Process().memory_info().rss
    return max(min([psutil.virtual_memory().available, *(limit - used for limit in limits)]), 0)
