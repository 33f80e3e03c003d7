"""What a run trains on: recording it, and sharing accelerators among worker processes."""

import os
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from jaxrl.errors import UsageError
from jaxrl.limits import count_cores
from jaxrl.runs.spec.experiment import versions

_SHARE_FOR_WORKERS = 0.9  # Each process also needs some of a GPU's memory for its driver.


def describe_hardware(*, across_machines: bool) -> dict[str, Any]:
    """What the rounding of a run's numbers depends on."""
    devices = jax.devices() if across_machines else jax.local_devices()
    return {
        "platform": devices[0].platform,
        "device": devices[0].device_kind,
        "devices": len(devices),
        "driver": " ".join(devices[0].client.platform_version.split()),
        "matmul_precision": str(jax.config.values["jax_default_matmul_precision"] or "default"),
        "versions": versions() | {"jaxlib": metadata.version("jaxlib")},
    }


def has_nvidia_gpu() -> bool:
    """Whether the machine has one, whatever JAX makes of it."""
    if shutil.which("nvidia-smi") is None:
        return any(Path("/dev").glob("nvidia[0-9]*"))
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0


def idle_gpu_notice() -> str | None:
    """What to tell a user whose GPU is about to sit idle."""
    if jax.default_backend() != "cpu" or not has_nvidia_gpu():
        return None
    fix = "in the jaxrl checkout run: pip install '.[cuda13]' (or cuda12, for a driver before 580)"
    if jax.config.values["jax_platforms"] == "cpu":
        fix = f"unset JAX_PLATFORMS, and if that is not enough, {fix}"
    return f"this machine has an NVIDIA GPU, but JAX sees only the CPU; to use it, {fix}"


def count_workers(asked: int | None, *, is_host_sweep: bool) -> int:
    """The processes to train in. A sweep on a host task gets one for each core, or each GPU."""
    devices = jax.local_devices()
    if devices[0].platform == "tpu" and (asked or 1) > 1:
        raise UsageError("only one process can use a TPU; leave out workers")
    if asked or not is_host_sweep:
        return asked or 1
    return {"cpu": count_cores(), "gpu": len(devices)}.get(devices[0].platform, 1)


def gpu_share(workers: int) -> float:
    """The share of its GPU's memory that each of several workers may take."""
    return _SHARE_FOR_WORKERS / -(-workers // len(jax.local_devices()))


def worker_environment(index: int, workers: int) -> dict[str, str]:
    """The variables of a worker process. On GPUs it sees one, and takes only what it uses."""
    devices = jax.local_devices()
    if devices[0].platform != "gpu":
        return dict(os.environ)
    number = devices[index % len(devices)].local_hardware_id
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    kept = {name: x for name, x in os.environ.items() if name != "XLA_CLIENT_MEM_FRACTION"}
    return kept | {
        "CUDA_VISIBLE_DEVICES": visible.split(",")[number] if visible else str(number),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": f"{gpu_share(workers):.3f}",
    }
