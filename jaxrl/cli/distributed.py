"""The flags that spread a sweep, or one data-parallel run, over several machines."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from jaxrl.errors import Stopped, UsageError
from jaxrl.settings import About, settings_of


@dataclass(frozen=True)
class _Flags:
    distributed: Annotated[
        bool, About("Join the machines of a Slurm job, an MPI job or a TPU pod.")
    ] = False
    coordinator: Annotated[
        str | None, About("Join machines by hand, at this HOST:PORT of process 0.")
    ] = None
    num_processes: Annotated[
        int | None, About("How many processes join at the coordinator.", at_least=1)
    ] = None
    process_id: Annotated[
        int | None, About("The number of this process among them, from 0.", at_least=0)
    ] = None


DISTRIBUTED = settings_of(_Flags)


def _place_on_machine() -> tuple[int, int]:
    """This process's number among those of its machine, and their count."""
    variables = os.environ
    # As in JAX, Open MPI comes first: inside `sbatch`, all its ranks inherit one SLURM_LOCALID.
    if (rank := variables.get("OMPI_COMM_WORLD_LOCAL_RANK")) is not None:
        return int(rank), int(variables.get("OMPI_COMM_WORLD_LOCAL_SIZE", 1))
    if "SLURM_LOCALID" not in variables:
        return 0, 1
    # Such as "2(x3),1": two tasks on each of three machines, and then one.
    text = variables.get("SLURM_STEP_TASKS_PER_NODE") or variables.get("SLURM_TASKS_PER_NODE", "1")
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    by_machine = [int(tasks) for tasks, repeats in runs for _ in range(int(repeats or 1))]
    machine = int(variables.get("SLURM_NODEID", 0)) % len(by_machine)
    return int(variables["SLURM_LOCALID"]), by_machine[machine]


def own_gpus() -> list[int] | None:
    """This process's share of the GPUs that Slurm or MPI gave its machine. JAX would take one."""
    variables, (place, sharing) = os.environ, _place_on_machine()
    if visible := variables.get("CUDA_VISIBLE_DEVICES"):
        count = len(visible.split(","))
    else:
        count = int(
            variables.get("SLURM_GPUS_ON_NODE") or len([*Path("/dev").glob("nvidia[0-9]*")])
        )
    if not count or "JAX_LOCAL_DEVICE_IDS" in variables:
        return None
    # Slurm binds GPUs to the tasks that it starts itself, and not to the ranks of Open MPI.
    is_bound = "SLURM_GPUS_PER_TASK" in variables and "OMPI_COMM_WORLD_LOCAL_RANK" not in variables
    if count < sharing or is_bound:  # It already sees only its own.
        return list(range(count))
    return list(range(place * count // sharing, (place + 1) * count // sharing))


@contextmanager
def leaving_with_peers() -> Iterator[None]:
    """End this process if its peers have gone. JAX would wait minutes for them at its exit."""
    import jax

    try:
        yield
    except Stopped as error:
        if not jax.distributed.is_initialized():
            raise
        sys.stdout.flush()
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)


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
