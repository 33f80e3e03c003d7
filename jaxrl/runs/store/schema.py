"""Pytrees as named arrays, the form in which checkpoints and policies are stored."""

from collections.abc import Mapping

import jax
import numpy as np

from jaxrl.types import PyTree


def named_arrays(tree: PyTree) -> dict[str, np.ndarray]:
    """Each leaf under its path, such as `weights/params/head/Dense_0/kernel`."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def filled(shapes: PyTree, arrays: Mapping[str, np.ndarray]) -> PyTree:
    """The pytree `shapes` with the arrays of the same names as its leaves.

    Raises:
        ValueError: A name, a shape or a dtype differs.
    """
    wanted = named_arrays(shapes)
    if odd := sorted(wanted.keys() ^ arrays.keys()):
        raise ValueError(f"{odd[0]} is {'missing' if odd[0] in wanted else 'left over'}")
    for name, leaf in wanted.items():
        have, need = (f"{x.dtype}{list(x.shape)}" for x in (arrays[name], leaf))
        if have != need:
            raise ValueError(f"{name} is {have} where {need} is needed")
    return jax.tree.unflatten(jax.tree.structure(shapes), [arrays[name] for name in wanted])
