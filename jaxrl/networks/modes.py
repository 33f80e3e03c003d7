"""The one way that a Flax module is run, in each of four modes."""

import inspect
from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.cpu import random
from jaxrl.types import PyTree


class Mode(Enum):
    """What a forward pass is for.

    | Mode | Dropout | Batch norm | Parameter noise |
    |---|---|---|---|
    | ACT | off | running | on |
    | EVALUATE | off | running | off |
    | LEARN | on | batch, updated | on |
    | TARGET | off | running | on, from the caller's own key |
    """

    ACT = "act"
    EVALUATE = "evaluate"
    LEARN = "learn"
    TARGET = "target"


def _train_keyword(module: nn.Module, train: bool) -> dict[str, Any]:
    return {"train": train} if "train" in inspect.signature(module.__call__).parameters else {}


def initialize(module: nn.Module, key: Array, *args: Any) -> tuple[Any, dict[str, PyTree]]:
    """A module's output for example arguments, and its variables."""
    output, variables = module.init_with_output(key, *args, **_train_keyword(module, False))
    return output, dict(variables)


def apply(
    module: nn.Module,
    variables: Mapping[str, PyTree],
    *args: Any,
    mode: Mode,
    key: Array | None = None,
    mask: Array | None = None,
    dtype: Any = jnp.float32,
) -> tuple[Any, PyTree]:
    """Run a module. It gets `train=` if its `__call__` has that parameter.

    Args:
        module: Any Flax module.
        variables: Its "params", and its "batch_stats" if it has any.
        *args: Its arguments.
        mode: Switches dropout, batch norm and parameter noise.
        key: For dropout and parameter noise.
        mask: The rows, `[B]`, that batch statistics may use.
        dtype: What the layers compute in. Parameters and the output stay float32.

    Returns:
        The output, and the batch statistics: updated in `LEARN` mode, else as given.
    """
    learning, statistics = mode is Mode.LEARN, variables.get("batch_stats", {})
    rngs = {}
    if key is not None and mode is not Mode.EVALUATE:
        rngs = {"noise": key, "dropout": random.fold_in(key, 1)} if learning else {"noise": key}
    variables = {**variables, "params": _cast(variables.get("params", {}), dtype)}
    with nn.intercept_methods(partial(_adjust_layer, mask if learning else None, dtype)):
        output, changed = module.apply(
            variables,
            *args,
            rngs=rngs,
            mutable=["batch_stats"] if learning else [],
            **_train_keyword(module, learning),
        )
    updated = changed.get("batch_stats", statistics)
    if learning and mask is not None:
        updated = jax.tree.map(partial(jnp.where, mask.any()), updated, statistics)
    return _cast(output, jnp.float32), updated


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
