"""How much memory and arithmetic a run takes, from shapes alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from jaxrl.replay import ReplayState
from jaxrl.types import PyTree

_LARGEST_TEMPORARIES = 8
_TURNS_OF_A_WHILE_LOOP = 10
_OPERATIONS_OF_A_CALLBACK = 1e6


@dataclass(frozen=True)
class Footprint:
    """One run's needs. All but `operations` are in bytes.

    Attributes:
        state: What it carries between iterations.
        replay: The part of that which is replay.
        working: An iteration's temporaries. From shapes alone this is a loose bound, which counts
            every result as if none were ever freed.
        operations: An estimate of the arithmetic in one iteration.
        dataset: What all runs share.
        largest: The few largest temporaries, which a CPU's cache should hold.
    """

    state: int
    replay: int
    working: int
    operations: float
    dataset: int = 0
    largest: int = 0


def size_in_bytes(tree: PyTree) -> int:
    """The size of a pytree of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _results(jaxpr: Any) -> Iterator[Any]:
    """What a program makes on a CPU."""
    for equation in jaxpr.eqns:
        inside = list(jaxprs_in_params(equation.params))
        if platforms := equation.params.get("branches_platforms"):
            inside = [inside[platforms.index(("cpu",))]] if ("cpu",) in platforms else inside
        else:
            yield from (one.aval for one in equation.outvars if hasattr(one.aval, "shape"))
        for inner in inside:
            yield from _results(inner)


def count_operations(jaxpr: Any) -> float:
    """Roughly, the arithmetic of a traced program: an operation for each number that it makes."""
    return sum(map(_operations_of, jaxpr.eqns))


def _operations_of(equation: Any) -> float:
    name, params = equation.primitive.name, equation.params
    if inner := [count_operations(one) for one in jaxprs_in_params(params)]:
        turns = {"scan": params.get("length"), "while": _TURNS_OF_A_WHILE_LOOP}.get(name, 1)
        return max(inner) if name == "cond" else turns * sum(inner)  # type: ignore[operator]
    if "callback" in name:
        return _OPERATIONS_OF_A_CALLBACK
    made = sum(getattr(result.aval, "size", 0) for result in equation.outvars)
    if name == "dot_general":
        (summed, _), _ = params["dimension_numbers"]
        return made * math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
    if name.startswith(("dynamic_update_slice", "scatter")):  # These work in place.
        return min(getattr(one.aval, "size", 0) for one in equation.invars[1:])
    return made


def footprint(state: PyTree, iteration: Any, dataset: PyTree = None) -> Footprint:
    """From the shapes of a run's state and the jaxpr of an iteration, which updates it in place."""
    carried = {(leaf.size, leaf.dtype) for leaf in jax.tree.leaves((state, dataset))}
    results = list(_results(iteration))
    made = sorted(size_in_bytes(one) for one in results if (one.size, one.dtype) not in carried)
    parts = jax.tree.leaves(state.agent, is_leaf=lambda part: isinstance(part, ReplayState))
    replay = [part for part in parts if isinstance(part, ReplayState)]
    return Footprint(
        size_in_bytes(state),
        size_in_bytes(replay),
        size_in_bytes(results),
        count_operations(iteration),
        size_in_bytes(dataset),
        sum(made[-_LARGEST_TEMPORARIES:]),
    )
