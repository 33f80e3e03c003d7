"""How a batch of runs is laid out over the local devices and cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl.errors import UsageError
from jaxrl.learner.plan import Plan
from jaxrl.sharding import DATA_AXIS
from jaxrl.types import PyTree

_RUN_AXIS = "runs"


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Layout:
    """Runs in equal lanes. A lane is one call of a compiled program, vmapped over its runs.

    Accelerators get one lane, sharded over the mesh; copies of its last run pad a count that does
    not divide. A CPU gets narrow lanes that its cores take in turn: a wide `vmap` outgrows the
    cache there, and XLA spreads small operations over cores badly.

    Attributes:
        width: The runs in a lane.
    """

    lanes: int
    width: int
    mesh: Mesh

    @staticmethod
    def of(plan: Plan, widest_on_cpu: int = 1) -> "Layout":
        """The layout that uses every local device or core which can be given work."""
        devices, runs = jax.local_devices(), len(plan.seeds)
        if plan.data_parallel:
            if plan.on_host:
                raise UsageError("data_parallel needs a JAX task; leave it off for Gymnasium tasks")
            if plan.num_envs % len(devices):
                raise UsageError(
                    f"data_parallel needs num_envs ({plan.num_envs}) to be a multiple of the "
                    f"{len(devices)} devices"
                )
            return Layout(1, runs, Mesh(np.array(devices), (DATA_AXIS,)))
        runs_each = runs if plan.on_host else -(-runs // len(devices))
        mesh = Mesh(np.array(devices[: -(-runs // runs_each)]), (_RUN_AXIS,))
        if plan.on_host or len(devices) > 1 or devices[0].platform != "cpu":
            return Layout(1, runs, mesh)
        even = [width for width in range(1, widest_on_cpu + 1) if runs % (width * cores()) == 0]
        width = max(even, default=1)
        return Layout(runs // width, width, mesh)

    @property
    def shards(self) -> int:
        """How many devices hold runs of their own."""
        return self.mesh.shape.get(_RUN_AXIS, 1)

    @property
    def sharding(self) -> jax.sharding.Sharding:
        """Where a lane's arrays live."""
        if self.mesh.size == 1:
            return jax.sharding.SingleDeviceSharding(self.mesh.devices.item())
        return NamedSharding(self.mesh, PartitionSpec(*[_RUN_AXIS] * (self.shards > 1)))

    def context(self) -> AbstractContextManager[Any]:
        """Call compiled functions inside this, so that agents see a data-parallel mesh."""
        splits_data = self.mesh.shape.get(DATA_AXIS, 1) > 1
        return jax.set_mesh(self.mesh) if splits_data else nullcontext()

    def place(self, tree: PyTree) -> list[PyTree]:
        """Copy a pytree with one entry for each run to the devices, as lanes."""
        padded = np.minimum(np.arange(self.width + -self.width % self.shards), self.width - 1)
        # Indexing copies, so donating the result can never touch the caller's arrays.
        lanes = [
            jax.tree.map(lambda x, start=start: np.asarray(x)[start + padded], tree)
            for start in range(0, self.lanes * self.width, self.width)
        ]
        return jax.device_put(lanes, self.sharding)

    def fetch(self, lanes: Sequence[PyTree]) -> PyTree:
        """Copy lanes to the host, as one pytree with an entry for each run."""
        return jax.tree.map(
            lambda *parts: np.concatenate([np.asarray(x)[: self.width] for x in parts]), *lanes
        )

    def each(self, function: Callable[[Any], PyTree], lanes: Sequence[Any]) -> list[PyTree]:
        """Call a function on every lane, and wait for the results."""

        def call(lane: Any) -> PyTree:
            with self.context():
                return jax.block_until_ready(function(lane))

        if len(lanes) == 1 or jax.config.values["jax_disable_jit"]:
            return [call(lane) for lane in lanes]
        with ThreadPoolExecutor(cores()) as threads:
            return list(threads.map(call, lanes))

    def jit(self, function: Callable[..., Any], donate: int | tuple[int, ...] = ()) -> Any:
        """`jax.jit` for a function whose results belong to a lane."""
        return jax.jit(function, donate_argnums=donate, out_shardings=self.sharding)

    def over_runs(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """Lift `function(one_run, *shared)` to a lane.

        The shared arguments stay outside `vmap`, so a `cond` on them runs only one branch.
        """

        def on_device(runs: PyTree, shared: tuple[Any, ...]) -> PyTree:
            if len(jax.tree.leaves(runs)[0]) > 1:
                return jax.vmap(lambda run: function(run, *shared))(runs)
            result = function(jax.tree.map(lambda x: x[0], runs), *shared)
            return jax.tree.map(lambda x: x[None], result)

        spread: Callable[..., PyTree] = on_device
        if self.shards > 1:
            by_run = PartitionSpec(_RUN_AXIS)
            spread = jax.shard_map(
                on_device,
                mesh=self.mesh,
                in_specs=(by_run, PartitionSpec()),
                out_specs=by_run,
                check_vma=False,  # Runs never communicate.
            )
        return lambda runs, *shared: spread(runs, shared)
