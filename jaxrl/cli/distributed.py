"""The flags that spread a sweep, or one data-parallel run, over several machines."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from jaxrl.errors import UsageError
from jaxrl.settings import About, settings_of


@dataclass(frozen=True)
class _Flags:
    distributed: Annotated[bool, About("Join the machines that Slurm, MPI or a pod started")] = (
        False
    )
    coordinator: Annotated[str | None, About("Or join by hand: HOST:PORT of process 0")] = None
    num_processes: Annotated[int | None, About("How many there are", at_least=1)] = None
    process_id: Annotated[int | None, About("Which this one is", at_least=0)] = None


DISTRIBUTED = settings_of(_Flags)


def own_gpus() -> list[int] | None:
    """This process's share of the GPUs that Slurm or MPI gave its machine. JAX would take one."""
    variables = os.environ
    if "SLURM_LOCALID" in variables:
        # Such as "2(x3),1": two tasks on each of three machines, and then one.
        runs = re.findall(
            r"(\d+)(?:\(x(\d+)\))?",
            variables.get("SLURM_STEP_TASKS_PER_NODE")
            or variables.get("SLURM_TASKS_PER_NODE", "1"),
        )
        by_machine = [int(tasks) for tasks, repeats in runs for _ in range(int(repeats or 1))]
        place, sharing = (
            int(variables["SLURM_LOCALID"]),
            by_machine[int(variables.get("SLURM_NODEID", 0)) % len(by_machine)],
        )
    else:
        place, sharing = (
            int(variables.get("OMPI_COMM_WORLD_LOCAL_RANK", 0)),
            int(variables.get("OMPI_COMM_WORLD_LOCAL_SIZE", 1)),
        )
    visible = variables.get("CUDA_VISIBLE_DEVICES")
    count = (
        len(visible.split(","))
        if visible
        else int(
            variables.get("SLURM_GPUS_ON_NODE") or len(list(Path("/dev").glob("nvidia[0-9]*")))
        )
    )
    if not count or "JAX_LOCAL_DEVICE_IDS" in variables:
        return None
    if count < sharing or "SLURM_GPUS_PER_TASK" in variables:  # It already sees only its own.
        return list(range(count))
    return list(range(place * count // sharing, (place + 1) * count // sharing))


def leave_at_once(code: int) -> None:
    """End a process whose peers have gone. JAX would wait minutes for them at its exit."""
    import jax

    if jax.distributed.is_initialized():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def join_machines(given: Mapping[str, Any], *, share_runs: bool) -> tuple[int, int] | None:
    """This process's number and their count from `jax.distributed`, if the flags ask for that.

    Unless the machines `share_runs`, they part again once they are numbered.
    """
    flags = _Flags(**given)
    if flags == _Flags():
        return None
    by_hand: dict[str, Any] = {"local_device_ids": own_gpus()}
    if flags != _Flags(distributed=True):
        address, count, index = flags.coordinator, flags.num_processes, flags.process_id
        if address is None or count is None or index is None or index >= count:
            raise UsageError("give --coordinator, --num-processes and a --process-id below that")
        if not address.rpartition(":")[2].isdecimal() or ":" not in address:
            raise UsageError(f"--coordinator takes HOST:PORT, not {address!r}")
        by_hand = {
            "coordinator_address": address,
            "coordinator_bind_address": address,  # By default it listens on every interface.
            "num_processes": count,
            "process_id": index,
            "cluster_detection_method": "deactivate",
        }
    import jax
    import jax.extend.backend

    if not share_runs:
        jax.config.update("jax_cpu_collectives_implementation", None)
    try:
        jax.distributed.initialize(**by_hand)
    except ValueError as error:
        raise UsageError(f"found no cluster ({error}); give --coordinator") from error
    place = jax.process_index(), jax.process_count()
    if not share_runs and jax.local_devices()[0].platform != "tpu":
        # From here on its service would only abort this process, unsaved, when another one dies.
        jax.distributed.shutdown()
        # JAX keeps the old number, though the process is now alone.
        state = jax._src.distributed.global_state
        state.process_id, state.num_processes = 0, 1
        jax.extend.backend.clear_backends()
    return place
