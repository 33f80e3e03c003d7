"""How much memory a run takes, from shapes alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from jaxrl.replay import ReplayState
from jaxrl.types import PyTree

_TEMPORARIES_ALIVE = 8


@dataclass(frozen=True)
class Footprint:
    """One run's bytes.

    Attributes:
        state: What it carries between iterations.
        replay: The part of that which is replay.
        working: An estimate of an update's temporaries: its few largest, as if alive together.
    """

    state: int
    replay: int
    working: int


def size_in_bytes(tree: PyTree) -> int:
    """The size of a pytree of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _results(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield from (result.aval for result in equation.outvars if hasattr(result.aval, "shape"))
        for inner in jaxprs_in_params(equation.params):
            yield from _results(inner)


def footprint(state: PyTree, learning: Any) -> Footprint:
    """From the shapes of a run's state and the jaxpr of its learning, which updates it in place."""
    carried = {(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(state)}
    made = [one for one in _results(learning) if (one.shape, one.dtype) not in carried]
    largest = sorted(map(size_in_bytes, made))[-_TEMPORARIES_ALIVE:]
    parts = jax.tree.leaves(state.agent, is_leaf=lambda part: isinstance(part, ReplayState))
    replay = [part for part in parts if isinstance(part, ReplayState)]
    return Footprint(size_in_bytes(state), size_in_bytes(replay), sum(largest))
