"""The flags that spread a sweep over several machines."""

from collections.abc import Mapping
from dataclasses import dataclass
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


def join_machines(given: Mapping[str, Any]) -> tuple[int, int] | None:
    """This process's number and their count from `jax.distributed`, if the flags ask for that."""
    flags = _Flags(**given)
    if flags == _Flags():
        return None
    by_hand: dict[str, Any] = {}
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

    jax.config.update("jax_cpu_collectives_implementation", None)  # Runs never communicate.
    try:
        jax.distributed.initialize(**by_hand)
    except ValueError as error:
        raise UsageError(f"found no cluster ({error}); give --coordinator") from error
    place = jax.process_index(), jax.process_count()
    if jax.local_devices()[0].platform != "tpu":
        # From here on its service would only abort this process, unsaved, when another one dies.
        jax.distributed.shutdown()
        # Without the service Orbax saves only in a lone process, but JAX keeps the old number.
        state = jax._src.distributed.global_state
        state.process_id, state.num_processes = 0, 1
        jax.extend.backend.clear_backends()
    return place
