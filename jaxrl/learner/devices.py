"""How a batch of runs is laid out over the local devices."""

from collections.abc import Callable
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


@dataclass(frozen=True)
class Layout:
    """Runs spread over a mesh. Copies of the last run pad a count that does not divide."""

    runs: int
    mesh: Mesh

    @staticmethod
    def of(plan: Plan) -> "Layout":
        """The layout that uses every local device which can be given work."""
        devices, runs = jax.local_devices(), len(plan.seeds)
        if plan.data_parallel:
            if plan.on_host:
                raise UsageError("data_parallel needs a JAX task; leave it off for Gymnasium tasks")
            if plan.num_envs % len(devices):
                raise UsageError(
                    f"data_parallel needs num_envs ({plan.num_envs}) to be a multiple of the "
                    f"{len(devices)} devices"
                )
            return Layout(runs, Mesh(np.array(devices), (DATA_AXIS,)))
        runs_each = runs if plan.on_host else -(-runs // len(devices))
        return Layout(runs, Mesh(np.array(devices[: -(-runs // runs_each)]), (_RUN_AXIS,)))

    @property
    def shards(self) -> int:
        """How many devices hold runs of their own."""
        return self.mesh.shape.get(_RUN_AXIS, 1)

    @property
    def sharding(self) -> jax.sharding.Sharding:
        """Where arrays with a leading axis of runs live."""
        if self.mesh.size == 1:
            return jax.sharding.SingleDeviceSharding(self.mesh.devices.item())
        return NamedSharding(self.mesh, PartitionSpec(*[_RUN_AXIS] * (self.shards > 1)))

    def context(self) -> AbstractContextManager[Any]:
        """Call compiled functions inside this, so that agents see a data-parallel mesh."""
        splits_data = self.mesh.shape.get(DATA_AXIS, 1) > 1
        return jax.set_mesh(self.mesh) if splits_data else nullcontext()

    def place(self, tree: PyTree) -> PyTree:
        """Copy a pytree with one entry per run to the devices."""
        index = np.minimum(np.arange(self.runs + -self.runs % self.shards), self.runs - 1)
        # Indexing copies, so donating the result can never touch the caller's arrays.
        return jax.device_put(jax.tree.map(lambda x: np.asarray(x)[index], tree), self.sharding)

    def fetch(self, tree: PyTree) -> PyTree:
        """Copy a placed pytree to the host, without the padding."""
        return jax.tree.map(lambda x: np.array(np.asarray(x)[: self.runs]), tree)

    def over_runs(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """Lift `function(one_run, *shared)` to a placed batch of runs.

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
