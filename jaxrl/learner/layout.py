"""How a group of runs is laid out over the local devices and cores."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from jaxrl.cpu.clients import CPU_OPTIONS, ONE_THREAD_OPTIONS, lone_core
from jaxrl.errors import UsageError
from jaxrl.learner.keys import with_keys, without_keys
from jaxrl.learner.plan import Plan
from jaxrl.limits import count_cores
from jaxrl.sharding import DATA_AXIS
from jaxrl.types import PyTree

_RUN_AXIS = "runs"


@dataclass(frozen=True)
class Layout:
    """Runs in equal lanes. A lane is one call of a compiled program, vmapped over its runs.

    Accelerators get one lane, sharded over the mesh; copies of its last run pad a count that does
    not divide. A CPU gets narrow lanes that its cores take in turn: a wide `vmap` outgrows the
    cache there, and XLA spreads small operations over cores badly.

    Attributes:
        width: The runs in a lane.
        cores: If there are any, these single-threaded devices take the lanes in turn.
    """

    lanes: int
    width: int
    mesh: Mesh
    cores: tuple[Any, ...] = ()

    @staticmethod
    def of(plan: Plan, widest_on_cpu: int = 1) -> "Layout":
        """The layout that uses every local device or core which can be given work."""
        devices, runs, source = jax.local_devices(), len(plan.seeds), plan.source
        if plan.data_parallel:
            devices = jax.devices() if plan.across_machines else devices
            if source.on_host:
                raise UsageError("data_parallel needs a JAX task; leave it off for Gymnasium tasks")
            if source.instances % len(devices):
                raise UsageError(
                    f"data_parallel needs num_envs ({plan.num_envs}) to be a multiple of the "
                    f"{len(devices)} devices"
                )
            return Layout(1, runs, Mesh(np.array(devices), (DATA_AXIS,)))
        runs_each = runs if source.on_host else -(-runs // len(devices))
        mesh = Mesh(np.array(devices[: -(-runs // runs_each)]), (_RUN_AXIS,))
        if source.on_host or len(devices) > 1 or devices[0].platform != "cpu":
            return Layout(1, runs, mesh)
        even = [
            width for width in range(1, widest_on_cpu + 1) if runs % (width * count_cores()) == 0
        ]
        width = max(even, default=1)
        return Layout(runs // width, width, mesh)

    def on_lone_cores(self, *, light: bool) -> "Layout":
        """With a thread for each lane, if lanes fill the cores or are too `light` to share them."""
        on_cpu, count = self.mesh.size == 1 and self.on_cpu, count_cores()
        if not on_cpu or jax.config.values["jax_disable_jit"] or (self.lanes % count and not light):
            return self
        return replace(self, cores=tuple(map(lone_core, range(min(self.lanes, count)))))

    @property
    def on_cpu(self) -> bool:
        """Whether the devices are CPUs."""
        return bool(self.mesh.devices.flat[0].platform == "cpu")

    @property
    def shards(self) -> int:
        """How many devices hold runs of their own."""
        return self.mesh.shape.get(_RUN_AXIS, 1)

    @property
    def shardings(self) -> list[jax.sharding.Sharding]:
        """The places where lanes live; these take them in turn."""
        if self.mesh.size == 1:
            return list(map(make_single_device_sharding, self.cores or self.mesh.devices.flat))
        return [NamedSharding(self.mesh, PartitionSpec(*[_RUN_AXIS] * (self.shards > 1)))]

    def context(self) -> AbstractContextManager[Any]:
        """Call compiled functions inside this, so that agents see a data-parallel mesh."""
        return jax.set_mesh(self.mesh) if self._splits_data else nullcontext()

    @property
    def _splits_data(self) -> bool:
        return self.mesh.shape.get(DATA_AXIS, 1) > 1

    def _homes(self, tree: PyTree, place: int = 0) -> PyTree:
        """Where each leaf of a lane lives. A data-parallel run's environments are split."""
        home, split = self.shardings[place], PartitionSpec(None, DATA_AXIS)

        def of_leaf(path: tuple[Any, ...], leaf: Any) -> Any:
            is_split = self._splits_data and path[:1] == (jax.tree_util.GetAttrKey("collector"),)
            return NamedSharding(self.mesh, split) if is_split else home

        return jax.tree.map_with_path(of_leaf, tree)

    def placed_shapes(self, shapes: PyTree, place: int = 0) -> PyTree:
        """A lane of abstract arrays that live where real ones would, for lowering a program."""
        return jax.tree.map(
            lambda x, home: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=home),
            shapes,
            self._homes(shapes, place),
        )

    def place(self, tree: PyTree) -> list[PyTree]:
        """Copy a pytree with one entry for each run to the devices, as lanes."""
        padded = np.minimum(np.arange(self.width + -self.width % self.shards), self.width - 1)

        def put(lane: int, array: Any, home: Any) -> jax.Array:
            own = np.asarray(array)[lane * self.width : (lane + 1) * self.width]
            own = own[padded] if len(padded) > self.width else own
            if not home.is_fully_addressable:
                return jax.make_array_from_callback(own.shape, home, lambda part: own[part].copy())
            # Donating the result must never touch the caller's arrays.
            return jax.device_put(own, home, may_alias=False)

        places = itertools.islice(itertools.cycle(range(len(self.shardings))), self.lanes)
        return [
            jax.tree.map(partial(put, lane), tree, self._homes(tree, place))
            for lane, place in enumerate(places)
        ]

    def share(self, tree: PyTree) -> list[PyTree]:
        """A pytree that all runs only read, at each place. A CPU's cores use the host's copy."""
        homes = (
            self.shardings if self.mesh.size == 1 else [NamedSharding(self.mesh, PartitionSpec())]
        )
        return [jax.device_put(tree, home, may_alias=True) for home in homes]

    def beside(self, lane: PyTree, shared: Sequence[PyTree]) -> PyTree:
        """Of the copies that `share` gave, the one where a lane lives. It may be abstract."""
        if len(shared) == 1:
            return shared[0]
        (device,) = jax.tree.leaves(lane)[0].sharding.device_set
        return next(x for x, core in zip(shared, self.cores, strict=True) if core is device)

    def fetch(self, lanes: Sequence[PyTree]) -> PyTree:
        """Copy lanes to the host, as one pytree with an entry for each run."""

        def whole(array: jax.Array) -> np.ndarray:
            if not (array.is_fully_addressable or array.is_fully_replicated):
                return multihost_utils.process_allgather(array, tiled=True)
            return np.asarray(array)[: self.width]

        return jax.tree.map(lambda *parts: np.concatenate(list(map(whole, parts))), *lanes)

    def each(self, function: Callable[[Any], PyTree], lanes: Sequence[Any]) -> list[PyTree]:
        """Call a function on every lane, and wait for the results."""

        def call(some: Sequence[Any]) -> list[PyTree]:
            with self.context():
                return [jax.block_until_ready(function(lane)) for lane in some]

        count = min(len(self.cores) or count_cores(), len(lanes))
        if count <= 1 or jax.config.values["jax_disable_jit"]:
            return call(lanes)
        with ThreadPoolExecutor(count) as threads:
            shares = list(threads.map(call, [lanes[i::count] for i in range(count)]))
        return [shares[i % count][i // count] for i in range(len(lanes))]

    def jit(self, function: Callable[..., Any], donate: tuple[int, ...] = ()) -> Any:
        """`jax.jit` for a function whose results belong to a lane."""
        options: dict[str, Any] = CPU_OPTIONS if self.on_cpu else {}

        def at_home(*arguments: PyTree) -> PyTree:
            result = function(*arguments)
            return jax.lax.with_sharding_constraint(result, self._homes(result))

        jit = partial(jax.jit, at_home if self._splits_data else function, donate_argnums=donate)
        if self._splits_data:
            return jit(compiler_options=options)
        if self.cores:
            return jit(compiler_options=options | ONE_THREAD_OPTIONS)
        return jit(compiler_options=options, out_shardings=self.shardings[0])

    def over_runs(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """Lift `function(one_run, *shared)` to a lane.

        The shared arguments stay outside `vmap`, so a `cond` on them runs only one branch. A lane
        holds its keys as plain arrays, and the function sees them as keys.
        """

        def on_device(runs: PyTree, shared: tuple[Any, ...]) -> PyTree:
            def one(run: PyTree) -> PyTree:
                return without_keys(function(with_keys(run), *shared))

            if len(jax.tree.leaves(runs)[0]) > 1:
                return jax.vmap(one)(runs)
            return jax.tree.map(lambda x: x[None], one(jax.tree.map(lambda x: x[0], runs)))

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
