"""One gradient step with any optax optimizer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl.types import Metrics, PyTree, Step

_MOST_PARAMETERS_PACKED = 20_000


def _is_small(tree: PyTree) -> bool:
    return optax.tree.size(tree) <= _MOST_PARAMETERS_PACKED


def packed_if_small(transform: optax.GradientTransformation) -> optax.GradientTransformation:
    """An optimizer that ignores shapes, run on one vector if the network is small.

    There a kernel for each array and each moment costs more, to run and to compile, than the sums.
    """

    def chosen(tree: PyTree) -> optax.GradientTransformation:
        return optax.flatten(transform) if _is_small(tree) else transform

    return optax.GradientTransformation(
        lambda params: chosen(params).init(params),
        lambda updates, state, params=None: chosen(updates).update(updates, state, params),
    )


@dataclass(frozen=True)
class Descent:
    """A step's new parameters and optimizer state, the loss's other output, and metrics."""

    params: PyTree
    state: PyTree
    aux: Any
    metrics: Metrics


@dataclass(frozen=True)
class Optimizer:
    """An optax optimizer whose updates may shrink linearly to 0 over the run."""

    transform: optax.GradientTransformation
    anneal: bool = False

    def init(self, params: PyTree) -> PyTree:
        """The optimizer's state."""
        return self.transform.init(params)

    def descend(
        self, loss: Callable[[PyTree], tuple[Array, Any]], params: PyTree, state: PyTree, step: Step
    ) -> Descent:
        """Take one step down `loss(params) -> (scalar, aux)`."""
        (value, aux), grads = jax.value_and_grad(loss, has_aux=True)(params)
        updates, state = optax.with_extra_args_support(self.transform).update(
            grads, state, params, value=value, grad=grads, value_fn=lambda params: loss(params)[0]
        )
        if self.anneal:
            updates = optax.tree.scale(1 - step.fraction, updates)
        packed = ravel_pytree(grads)[0] if _is_small(grads) else grads
        metrics = {"loss": value, "gradient_norm": optax.tree.vdot(packed, packed) ** 0.5}
        return Descent(optax.apply_updates(params, updates), state, aux, metrics)
