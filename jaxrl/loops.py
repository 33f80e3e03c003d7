"""Loops in the form that suits the platform for which a program is lowered.

On an accelerator a small network is bound by its number of kernels, and each array that a loop
carries or stacks costs one in every turn. So there the small arrays travel as two vectors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import GetAttrKey, register_dataclass

from jaxrl.cpu.packing import pack, unpack
from jaxrl.sharding import varying
from jaxrl.types import PyTree

Body = Callable[[PyTree, PyTree], tuple[PyTree, PyTree]]

_MOST_ENTRIES = 4096  # Of an array that joins a vector.
_VECTORS = {"float32": "float32", "int32": "int32", "bool": "int32"}


def scan(body: Body, state: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
    """`jax.lax.scan`, which on an accelerator is `packed_scan`."""
    if len(jax.tree.leaves(inputs)[0]) == 1:
        return lax.scan(body, state, inputs)
    shared = jax.jit(lambda *turn: varying(body(*turn)))  # Both forms use one trace.
    plain, packed = partial(lax.scan, shared), partial(packed_scan, shared)
    return lax.platform_dependent(state, inputs, cpu=plain, default=packed)


def packed_scan(body: Body, state: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
    """`jax.lax.scan`, with the small arrays of its state and of its outputs joined end to end."""
    # A vector could not be split over devices as its parts are.
    if len(jax.tree.leaves(inputs)[0]) == 1 or jax.sharding.get_abstract_mesh().auto_axes:
        return lax.scan(body, state, inputs)

    def turn(joined: _Joined, one: PyTree) -> tuple[_Joined, _Joined]:
        state, outputs = body(_apart(joined), one)
        return _join(state), _join(outputs)

    joined, outputs = lax.scan(turn, _join(state), inputs)
    return _apart(joined), _apart(outputs)


def map_members(function: Callable[[PyTree], PyTree], members: Sequence[PyTree]) -> list[PyTree]:
    """`function` of each of some like pytrees.

    It multiplies for all of them at once, but on a CPU separate products are faster for two.
    """
    shared = jax.jit(function)

    def at_once(members: Sequence[PyTree]) -> list[PyTree]:
        results = jax.vmap(shared)(jax.tree.map(lambda *x: jnp.stack(x), *members))
        return [jax.tree.map(itemgetter(place), results) for place in range(len(members))]

    if len(members) > 2:
        return at_once(members)
    return lax.platform_dependent(members, cpu=lambda x: list(map(shared, x)), default=at_once)


@register_dataclass
@dataclass(frozen=True)
class _Joined:
    """A pytree's leaves by their places in it: those in each vector, and the others."""

    vectors: dict[str, PyTree]
    others: dict[int, Array]
    structure: Any = field(metadata={"static": True})
    flags: tuple[int, ...] = field(metadata={"static": True})


@jax.jit
def _join(tree: PyTree) -> _Joined:
    pairs, structure = jax.tree.flatten_with_path(tree)
    groups: dict[str, dict[int, Array]] = {}
    others, flags = {}, []
    for place, (path, leaf) in enumerate(pairs):
        # A matrix product cannot read its weights from inside a vector without a copy.
        is_kernel = GetAttrKey("params") in path and leaf.ndim > 1
        dtype = _VECTORS.get(str(leaf.dtype))
        if dtype and 0 < leaf.size <= _MOST_ENTRIES and not is_kernel:
            groups.setdefault(dtype, {})[place] = leaf.astype(dtype)
            flags += [place] * (leaf.dtype == bool)
        else:
            others[place] = leaf
    vectors = {dtype: pack(group, most=jnp.inf) for dtype, group in groups.items()}
    return _Joined(vectors, others, structure, tuple(flags))


@jax.jit
def _apart(joined: _Joined) -> PyTree:
    leaves = dict(joined.others)
    for vector in joined.vectors.values():
        leaves |= unpack(vector)
    leaves |= {place: leaves[place].astype(bool) for place in joined.flags}
    return jax.tree.unflatten(joined.structure, [leaves[place] for place in sorted(leaves)])
