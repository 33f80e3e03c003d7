"""A Flax NNX module as a Linen one, so that it goes wherever those do."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array

_MOST_REPEATS = 0.01  # The share of a random array's entries that may equal their neighbour.


def as_linen(module: Any) -> Any:
    """A `FromNNX` for an NNX module. Anything else stays as it is."""
    is_nnx = any(kind.__module__.startswith("flax.nnx.") for kind in type(module).__mro__)
    return FromNNX(_Held(module)) if is_nnx else module


@dataclass(frozen=True, eq=False)
class _Held:
    """Linen would look inside a module, which is a pytree."""

    module: Any


class FromNNX(nn.Module):
    """Runs a copy of an NNX module on Linen's variables. The module itself never changes.

    Its `nnx.Param`s are the "params", by layer. They are drawn anew by `redrawn`. Its random
    streams follow the pass's key, and its other variables are kept as "batch_stats".
    """

    held: _Held

    @property
    def horizon(self) -> Any:
        """That of an auxiliary loss."""
        return getattr(self.held.module, "horizon", 0)

    @nn.nowrap
    def initial_memory(self, batch: int) -> Any:
        """That of a memory core."""
        return self.held.module.initial_memory(batch)

    @nn.compact
    def __call__(self, *args: Any, train: bool = False) -> Any:
        from flax import nnx  # Late, since only those who use it should wait for it.

        module = nnx.clone(self.held.module)
        module.train() if train else module.eval()
        kept: dict[str, dict[Any, Any]] = {"params": {}, "batch_stats": {}}
        for path, node in _nodes(module):
            if isinstance(node, nnx.RngKey):
                node.set_value(self._key(node.tag, node.shape, otherwise=node[...]))
            elif isinstance(node, nnx.Variable) and not isinstance(node, nnx.RngState):
                place = _name(path[:-1]), str(path[-1])
                collection = "params" if isinstance(node, nnx.Param) else "batch_stats"
                kept[collection][place if place[0] else place[1:]] = node
            elif path and (stand_in := _stand_in(node)):
                node.__class__ = _watched(node.__class__)
                vars(node)["watcher"] = partial(stand_in(name=_name(path)))
        for collection, variables in kept.items():
            self._load(collection, variables)

        takes = inspect.signature(module.__call__).parameters
        keywords: dict[str, Any] = {"train": train} if "train" in takes else {}
        if "rngs" in takes:
            keywords["rngs"] = nnx.Rngs(self._key("dropout", (), otherwise=jax.random.key(0)))
        before = {id(node) for _, node in _nodes(module)}
        output = module(*args, **keywords)

        if train and self.is_mutable_collection("batch_stats"):
            self._store("batch_stats", {at: x[...] for at, x in kept["batch_stats"].items()})
        for path, node in _nodes(module):
            is_sown = isinstance(node, nnx.Variable) and id(node) not in before
            if is_sown and "loss" in f"{type(node).__name__} {path[-1]}".lower():
                self.sow("losses", _name(path), node.get_value())
        return output

    @nn.nowrap
    def _key(self, tag: str, shape: tuple[int, ...], otherwise: Array) -> Array:
        streams = [name for name in (tag, "dropout", "noise") if self.has_rng(name)]
        return jax.random.split(self.make_rng(streams[0]), shape) if streams else otherwise

    @nn.nowrap
    def _load(self, collection: str, variables: dict[Any, Any]) -> None:
        if self.is_initializing() and not self.variables.get(collection):
            first = {place: jnp.asarray(one[...]) for place, one in variables.items()}
            if collection == "params":
                first = {place: redrawn(self.make_rng("params"), x) for place, x in first.items()}
            self._store(collection, first)
        stored = traverse_util.flatten_dict(self.variables.get(collection, {}))
        for place, one in variables.items():
            one.set_value(stored[place])

    @nn.nowrap
    def _store(self, collection: str, arrays: dict[Any, Array]) -> None:
        for name, tree in traverse_util.unflatten_dict(arrays).items():
            self.put_variable(collection, name, tree)


def redrawn(key: Array, array: Array) -> Array:
    """Another draw of an array's initialiser, which NNX does not keep.

    An array with repeated entries, such as a constant or the identity, was not drawn, and stays. An
    orthogonal one gives another of the same gain. Any other is resampled from its own entries.
    """
    if array.size < 2:
        return array
    array = jax.lax.optimization_barrier(array)  # XLA is slow to compute on a constant.
    flat, matrix = array.ravel(), array.reshape(-1, array.shape[-1])
    drawn = jax.random.choice(key, flat, array.shape)
    if (side := min(matrix.shape)) > 1:
        wide = matrix if len(matrix) == side else matrix.T
        gram = jnp.matmul(wide, wide.T, precision="highest")
        is_orthogonal = jnp.abs(gram / gram[0, 0] - jnp.eye(side)).max() < 1e-4
        orthogonal = partial(nn.initializers.orthogonal(), key, array.shape)
        drawn = jax.lax.cond(
            is_orthogonal,
            lambda: (jnp.sqrt(gram[0, 0]) * orthogonal()).astype(array.dtype),
            partial(jnp.asarray, drawn),
        )
    return jnp.where((flat[1:] == flat[:-1]).mean() > _MOST_REPEATS, array, drawn)


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def _nodes(module: Any) -> Iterator[tuple[Any, Any]]:
    from flax import nnx

    return iter(list(nnx.iter_graph(module)))


class _Dense(nn.Dense):
    features: int = 0

    def __call__(self, inputs: Array, *, run: Any, **more: Any) -> Any:  # type: ignore[override]
        return run(inputs, **more)


class _BatchNorm(nn.BatchNorm):
    def __call__(self, inputs: Array, *, run: Any, **more: Any) -> Any:  # type: ignore[override]
        return run(inputs, **more)


class _LayerNorm(nn.LayerNorm):
    def __call__(self, inputs: Array, *, run: Any, **more: Any) -> Any:  # type: ignore[override]
        return run(inputs, **more)


def _stand_in(layer: Any) -> type[nn.Module] | None:
    """The Linen layer that an NNX one is called through.

    That is how it gets the mask of its batch statistics and its precision, and is seen by ReDo.
    """
    from flax import nnx

    if isinstance(layer, nnx.Linear | nnx.Conv) and getattr(layer, "feature_group_count", 1) == 1:
        return _Dense
    if isinstance(layer, nnx.BatchNorm):
        return _BatchNorm
    return _LayerNorm if isinstance(layer, nnx.LayerNorm | nnx.RMSNorm | nnx.GroupNorm) else None


@cache
def _watched(kind: Any) -> Any:
    def call(layer: Any, inputs: Array, *args: Any, **keywords: Any) -> Any:
        def run(inputs: Array, **keywords: Any) -> Any:
            return kind.__call__(layer, inputs, *args, **keywords)

        return layer.watcher(inputs, run=run, **keywords)

    return type(kind)(kind.__name__, (kind,), {"__call__": call})
