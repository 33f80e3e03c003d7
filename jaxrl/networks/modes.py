"""The one way that a Flax module is run, in each of four modes."""

from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.cpu import random
from jaxrl.losses import masked_mean
from jaxrl.networks.layers import train_keyword
from jaxrl.networks.nnx import as_linen
from jaxrl.types import PyTree

_OWN = "collection:"  # Marks a module's own collection among its batch statistics.


class Mode(Enum):
    """What a forward pass is for.

    | Mode | Dropout | Batch norm | Parameter noise |
    |---|---|---|---|
    | ACT | off | running | on |
    | EVALUATE | off | running | off |
    | LEARN | on | batch, updated | on |
    | TARGET | off | running | on, from the caller's own key |

    Dropout draws from the rng "dropout", and noise from "noise". The rng "augment" is there in
    `LEARN` and `TARGET`, for a module that augments what it learns from.
    """

    ACT = "act"
    EVALUATE = "evaluate"
    LEARN = "learn"
    TARGET = "target"


def initialize(module: nn.Module, key: Array, *args: Any) -> tuple[Any, dict[str, PyTree]]:
    """A module's output for example arguments, and its variables."""
    module = as_linen(module)
    output, variables = module.init_with_output(key, *args, **train_keyword(module, False))
    return output, dict(variables)


def is_sown_loss(collection: str) -> bool:
    """Whether what a module sows in a collection of this name is a loss."""
    return "loss" in collection.lower()


def state_of(variables: Mapping[str, PyTree]) -> PyTree:
    """What a module keeps besides parameters: its batch statistics, and its own collections."""

    def is_sown(tree: PyTree) -> bool:
        leaves = jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, tuple))
        return all(isinstance(leaf, tuple) for leaf in leaves)

    return dict(variables.get("batch_stats", {})) | {
        _OWN + name: tree
        for name, tree in variables.items()
        if name not in ("params", "batch_stats") and not (is_sown(tree) or is_sown_loss(name))
    }


def collections_of(state: PyTree) -> dict[str, PyTree]:
    """What `state_of` was given."""
    own = {name.removeprefix(_OWN): x for name, x in state.items() if name.startswith(_OWN)}
    statistics = {name: x for name, x in state.items() if not name.startswith(_OWN)}
    return own | ({"batch_stats": statistics} if statistics else {})


def _summed(sown: PyTree, mask: Array | None) -> Array | float:
    """The sum of sown losses. One with an entry for each row is averaged over those in `mask`."""

    def mean(loss: Array) -> Array:
        loss = jnp.asarray(loss, jnp.float32)
        if mask is None or loss.shape[:1] != mask.shape:
            return loss.mean()
        return masked_mean(loss.reshape(len(mask), -1).mean(-1), mask)

    return sum(map(mean, jax.tree.leaves(sown)), 0.0)


def apply(
    module: nn.Module,
    variables: Mapping[str, PyTree],
    *args: Any,
    mode: Mode,
    key: Array | None = None,
    mask: Array | None = None,
    dtype: Any = jnp.float32,
    noise_key: Array | None = None,
) -> tuple[Any, PyTree]:
    """Run a module. It gets `train=` if its `__call__` has that parameter.

    Args:
        module: Any Flax module, of Linen or NNX.
        variables: Its collections. Its `state_of` may stand in them as "batch_stats".
        *args: Its arguments.
        mode: Switches dropout, batch norm and parameter noise.
        key: For dropout and parameter noise.
        noise_key: For parameter noise, in place of `key`.
        mask: The rows, `[B]`, that batch statistics may use.
        dtype: What the layers compute in. Parameters and the output stay float32.

    Returns:
        The output, and the module's state: updated in `LEARN` mode, else as given.

    Example:
        >>> output, batch_stats = apply(module, variables, x, mode=Mode.LEARN, key=key)
    """
    how = {"mode": mode, "key": key, "mask": mask, "dtype": dtype, "noise_key": noise_key}
    return apply_with_losses(module, variables, *args, **how)[:2]


def apply_with_losses(
    module: nn.Module,
    variables: Mapping[str, PyTree],
    *args: Any,
    mode: Mode,
    key: Array | None = None,
    noise_key: Array | None = None,
    mask: Array | None = None,
    dtype: Any = jnp.float32,
) -> tuple[Any, PyTree, Array | float]:
    """`apply`, which also gives the sum of the losses that the module sowed."""
    module, learning, state = as_linen(module), mode is Mode.LEARN, state_of(variables)
    rngs = {}
    if key is not None and mode is not Mode.EVALUATE:
        rngs = {"noise": key if noise_key is None else noise_key}
        rngs |= {"dropout": random.fold_in(key, 1)} if learning else {}
        rngs |= {} if mode is Mode.ACT else {"augment": key}
    params = _cast(variables.get("params", {}), dtype)
    fixed = ("params", "intermediates") + (() if learning else ("batch_stats",))
    with nn.intercept_methods(partial(_adjust_layer, mask if learning else None, dtype)):
        output, changed = module.apply(
            {**collections_of(state), "params": params},
            *args,
            rngs=rngs,
            mutable=nn.DenyList(fixed),
            **train_keyword(module, learning),
        )
    updated = {name: state_of(changed)[name] for name in state} if learning else state
    if learning and mask is not None:
        updated = jax.tree.map(partial(jnp.where, mask.any()), updated, state)
    sown = [tree for name, tree in changed.items() if is_sown_loss(name)]
    return _cast(output, jnp.float32), updated, _summed(sown, mask)


def _cast(tree: PyTree, dtype: Any) -> PyTree:
    def cast(x: Any) -> Any:
        is_float = isinstance(x, Array) and jnp.issubdtype(x.dtype, jnp.floating)
        return x.astype(dtype) if is_float else x

    return jax.tree.map(cast, tree)


def _adjust_layer(
    mask: Array | None,
    dtype: Any,
    call: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    context: Any,
) -> Any:
    """Reach into layers, so that any torso is right without knowing of masks or precision."""
    layer = context.module
    if context.method_name != "__call__" or not args:
        return call(*args, **kwargs)
    if isinstance(layer, nn.BatchNorm) and mask is not None:
        inputs = args[0]
        # With no valid row the statistics would be NaN; such a batch has no effect anyway.
        rows = jnp.repeat(mask | ~mask.any(), len(inputs) // len(mask))
        kept = jnp.broadcast_to(jnp.expand_dims(rows, range(1, inputs.ndim)), inputs.shape)
        own = kwargs.get("mask")
        kwargs = {**kwargs, "mask": kept if own is None else kept & own}
    elif (
        dtype != jnp.float32 and layer.scope is not None and layer.has_variable("params", "kernel")
    ):
        args = (_cast(args[0], dtype), *args[1:])
    return call(*args, **kwargs)
