"""A network's activations by layer, and which layers read each one.

Both come from the traced forward pass, so they hold for any Flax module.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Literal, jaxprs_in_params
from jax.tree_util import register_dataclass

from jaxrl.networks.layers import NoisyDense

_NORMS = nn.LayerNorm, nn.BatchNorm, nn.RMSNorm, nn.GroupNorm
# After one of these operations, a place on the last axis no longer stands for one unit.
_MIXING = {"concatenate", "dot_general", "conv_general_dilated", "transpose", "rev", "gather"}
_MIXING |= {"scan", "while", "sort", "cumsum"}


@register_dataclass
@dataclass(frozen=True)
class Layer:
    """One dense or convolutional layer on a rollout.

    Attributes:
        values: Its activations as they are read next, after any norm and nonlinearity,
            `[T, B, ..., units]`. For a layer that nothing reads alone, its plain output.
        readers: The paths of the layers that take its units as their inputs, in order and repeated
            for each position of a flattened map. It is empty if the units go anywhere else too:
            into the network's output, a sum with another layer's or a join with other inputs.
    """

    values: Array
    readers: tuple[str, ...] = field(default=(), metadata={"static": True})


@dataclass(frozen=True)
class Tap:
    """Sees the input and output of every layer in a forward pass.

    Attributes:
        see: Takes an array and its label, and returns the array.
        skips_norms: Leave the norm layers out, since they keep each unit in its place.
    """

    see: Callable[[Array, str], Array]
    skips_norms: bool = False

    def layers(self, part: str) -> AbstractContextManager[Any]:
        """Tap the layers of the module that runs inside this context."""

        def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            layer = context.module
            if context.method_name != "__call__" or not args:
                return call(*args, **kwargs)
            if self.skips_norms and isinstance(layer, _NORMS):
                return args[0]
            is_grouped = getattr(layer, "feature_group_count", 1) > 1
            if not isinstance(layer, nn.Dense | nn.Conv | NoisyDense) or is_grouped:
                return call(*args, **kwargs)
            path = "/".join([part, *layer.path])
            return self.see(call(self.see(args[0], f"into {path}"), **kwargs), f"from {path}")

        return nn.intercept_methods(intercept)


def find_layers(forward: Callable[[Tap], Any], shape: tuple[int, ...]) -> dict[str, Layer]:
    """The layers that `forward` taps, on samples that are the rows `[T, B]` of `shape`."""
    traced = jax.make_jaxpr(lambda: forward(Tap(checkpoint_name, skips_norms=True)))()
    seen: dict[str, Array] = {}

    def keep(array: Array, label: str) -> Array:
        seen.setdefault(label, array)
        return array

    forward(Tap(keep))
    layers = {}
    for path, (label, readers) in _wiring(traced.jaxpr).items():
        if path.startswith("core/"):  # Its samples may be in any order.
            continue
        values, units = seen[label], seen[f"from {path}"].shape[-1]
        is_whole = len(values) == shape[0] * shape[1] and values.shape[-1] == units
        inner = values.shape[1:] if is_whole else (-1, units)
        if values.size % (shape[0] * shape[1] * units) == 0:  # Else it does not depend on the row.
            layers[path] = Layer(values.reshape(*shape, *inner), readers)
    return layers


def _wiring(jaxpr: Any) -> dict[str, tuple[str, tuple[str, ...]]]:
    """For each layer, the label of its activations and its readers."""
    reached_by: dict[Any, frozenset[str]] = {}
    readers: dict[str, list[str]] = {}
    labels: dict[str, str] = {}
    mixed: set[str] = set()

    def sources(variable: Any) -> frozenset[str]:
        return (
            frozenset() if isinstance(variable, Literal) else reached_by.get(variable, frozenset())
        )

    for equation in jaxpr.eqns:
        operands = [one for one in equation.invars if sources(one)]
        paths = frozenset().union(*map(sources, operands))
        label = equation.params["name"] if equation.primitive.name == "name" else ""
        side, _, path = label.partition(" ")
        if side == "from":
            mixed |= {path} & readers.keys()  # A layer that is called twice.
            readers[path], paths = [], frozenset([path])
        elif side in ("into", "after"):
            if len(paths) == 1 and not paths & mixed:
                labels.setdefault(min(paths), label)
            if side == "into":
                for source in paths:
                    readers[source].append(path)
                paths = frozenset()
        elif not _keeps_units(equation, operands, len(set(map(sources, operands)))):
            mixed |= paths
        reached_by |= dict.fromkeys(equation.outvars, paths)
    mixed = mixed.union(*map(sources, jaxpr.outvars), readers.keys() - labels.keys())
    return {
        path: (
            labels.get(path, f"from {path}"),
            () if path in mixed else tuple(dict.fromkeys(found)),
        )
        for path, found in readers.items()
    }


def _keeps_units(equation: Any, operands: list[Any], origins: int) -> bool:
    """Whether an operation leaves each unit of its operands in its own place on the last axis."""
    name = equation.primitive.name
    if _MIXING.intersection(_primitives(equation)) or (origins > 1 and name != "mul"):
        return False
    widths = [[(1, *one.aval.shape)[-1] for one in side] for side in (operands, equation.outvars)]
    return all(
        after % before == 0 if name == "reshape" else after == before
        for before in widths[0]
        for after in widths[1]
    )


def _primitives(equation: Any) -> Iterator[str]:
    yield equation.primitive.name
    for inner in jaxprs_in_params(equation.params):
        for one in inner.eqns:
            yield from _primitives(one)
