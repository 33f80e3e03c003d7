"""Changing part of a large array without copying the rest."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from jaxrl.types import PyTree

_KEEP_LOOP = {"skip-simplify-while-loops_trip-count-one": "true"}


def fold(step: Callable[[PyTree, PyTree], PyTree], state: PyTree, inputs: PyTree) -> PyTree:
    """`state = step(state, input)` for each of `inputs`, `[n]`, as a scan that stays a loop.

    XLA updates a loop's state in place. It would dissolve a loop of one turn, and may then fuse a
    write into what reads it, on a copy of the whole array.
    """
    state = jax.lax.scan(lambda state, one: (step(state, one), None), state, inputs)[0]
    if len(jax.tree.leaves(inputs)[0]) > 1:
        return state
    return set_xla_metadata(state, **_KEEP_LOOP)


def in_place(write: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
    """`write(state)`, which on a CPU is a `fold` of one turn."""
    looped = partial(fold, lambda state, _: write(state), inputs=np.zeros(1, np.float32))
    return jax.lax.platform_dependent(state, cpu=looped, default=write)
