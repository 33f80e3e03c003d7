"""One gradient step with any optax optimizer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import optax
from jax import Array

from jaxrl.types import Metrics, PyTree, Step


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
        metrics = {"loss": value, "gradient_norm": optax.tree.norm(grads)}
        return Descent(optax.apply_updates(params, updates), state, aux, metrics)
