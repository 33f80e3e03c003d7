"""Where a run's randomness comes from, and keys in a form that NumPy and a checkpoint can hold."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.types import PyTree


class Stream(IntEnum):
    """The independent sources of randomness that a run's key gives."""

    AGENT = 0
    RESET = 1
    TRAINING = 2
    EVALUATION = 3


def iteration_keys(key: Array, iteration: Array) -> Array:
    """Keys for acting, the environments and learning, from a run's key and the iteration alone."""
    return random.split(random.fold_in(random.fold_in(key, Stream.TRAINING), iteration), 3)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def one_key(key: Any) -> Array:
    """A key from `jax.random.key` or `jax.random.PRNGKey`, as the first kind."""
    if getattr(key, "dtype", None) == jnp.uint32 and jnp.ndim(key) == 1:
        return jax.random.wrap_key_data(key)
    if not _is_key(key) or key.shape:
        raise UsageError(
            "the learner takes one key, such as jax.random.key(0); vmap it over several"
        )
    return key


@register_dataclass
@dataclass(frozen=True)
class KeyData:
    """Keys as their integers, and the name of their cipher."""

    data: Array
    cipher: Any = field(metadata={"static": True})


def without_keys(tree: PyTree) -> PyTree:
    """The pytree with a `KeyData` in place of each array of keys."""
    return jax.tree.map(
        lambda x: KeyData(jax.random.key_data(x), jax.random.key_impl(x)) if _is_key(x) else x, tree
    )


def with_keys(tree: PyTree) -> PyTree:
    """The inverse of `without_keys`."""
    return jax.tree.map(
        lambda x: jax.random.wrap_key_data(x.data, impl=x.cipher) if isinstance(x, KeyData) else x,
        tree,
        is_leaf=lambda x: isinstance(x, KeyData),
    )
