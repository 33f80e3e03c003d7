"""A network's weights in training: their state, and how they are replaced from outside."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.parts.context import Parts
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.errors import UsageError, unknown
from jaxrl.networks.activations import Layer
from jaxrl.networks.network import Weights
from jaxrl.sharding import varying
from jaxrl.types import PROBE, Metrics, PyTree, Rollout, Step


class Inspectable(Protocol):
    """What the built-in agents offer beyond `jaxrl.Agent`. A wrapped agent passes it on.

    Networks are named "q", or "actor" and "critic". Where a policy and its value share a torso,
    "actor" holds both heads.
    """

    def weights(self, state: PyTree) -> dict[str, Weights]:
        """Each network's weights, by name."""

    def with_weights(self, state: PyTree, weights: Mapping[str, Weights]) -> PyTree:
        """The state with other weights for some or all of its networks.

        Where an entry changed, the target network takes the new value too, and the optimizer
        forgets its moments. Weights of another shape are refused.
        """

    def targets(self, state: PyTree) -> dict[str, Weights]:
        """The weights of each target network that there is. An agent without any may lack this."""

    def with_targets(self, state: PyTree, targets: Mapping[str, Weights]) -> PyTree:
        """The state with other weights for some or all of those."""

    def activations(self, state: PyTree, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        """Each network's layers, by path, on the T rows of a rollout where actions were taken."""


def fitted(current: Mapping[str, Weights], given: Mapping[str, Weights]) -> dict[str, Weights]:
    """`current`, with the networks that are `given` in their place, or an error if one differs."""

    def shapes(tree: PyTree) -> dict[str, Any]:
        leaves = jax.tree.leaves_with_path(tree)
        return {
            jax.tree_util.keystr(path, simple=True, separator="/"): jnp.shape(x)
            for path, x in leaves
        }

    if not isinstance(given, Mapping):
        raise UsageError(
            f"with_weights takes weights by name, as in {{{next(iter(current))!r}: weights}}"
        )
    chosen = dict(current)
    for name, weights in given.items():
        if name not in current:
            raise unknown("network", name, current)
        if not isinstance(weights, Weights):
            raise UsageError(
                f"{name} must be Weights; use dataclasses.replace(weights, params=...)"
            )
        have, need = shapes(weights), shapes(current[name])
        for path in sorted(have | need):
            if have.get(path) != need.get(path):
                raise UsageError(
                    f"the weights do not fit: {name}/{path} has shape {have.get(path)}, but the "
                    f"agent's has shape {need.get(path)}"
                )
        chosen[name] = jax.tree.map(lambda a, b: jnp.asarray(b, a.dtype), current[name], weights)
    return varying(chosen)


def params_of(weights: PyTree) -> PyTree:
    """What is trained of `Weights`, or of a tuple of them."""
    return tuple(map(params_of, weights)) if isinstance(weights, tuple) else weights.params


def _with_params(weights: PyTree, params: PyTree) -> PyTree:
    if isinstance(weights, tuple):
        return tuple(map(_with_params, weights, params))
    return replace(weights, params=params)


def _gradient_metrics(network: str, grads: PyTree) -> Metrics:
    """A network's gradient norm, and a probe of each layer in the order of the backward pass."""
    layers: dict[str, Array] = {}
    for part in sorted(grads, key=lambda part: {"head": 1, "core": 2, "torso": 3}.get(part, 0)):
        for keys, grad in reversed(jax.tree.leaves_with_path(grads[part])):
            path = "/".join(
                [network, part, *(jax.tree_util.keystr((x,), simple=True) for x in keys[:-1])]
            )
            layers[path] = layers.get(path, 0.0) + jnp.abs(grad).sum()
    return {f"{network}_gradient_norm": optax.tree.norm(grads)} | {
        f"{PROBE}{rank}:the gradient of {path}": size
        for rank, (path, size) in enumerate(layers.items())
    }


@register_dataclass
@dataclass(frozen=True)
class NetworkState:
    """`Weights` or a tuple of them, their target network if any, and their optimizer's state."""

    weights: PyTree
    target: PyTree
    optimizer: PyTree

    def descend(
        self,
        optimizer: Optimizer,
        loss: Callable[[PyTree], tuple[Array, PyTree]],
        step: Step,
        parts: Parts,
        names: Sequence[str],
    ) -> tuple[Self, PyTree, Metrics]:
        """Take one step down `loss(weights) -> (scalar, (weights with new statistics, aux))`.

        `parts` gathers what is handed back inside the loss, and `names` are the networks'.
        """
        descent = optimizer.descend(
            parts.through(lambda params: loss(_with_params(self.weights, params))),
            params_of(self.weights),
            self.optimizer,
            step,
        )
        ((weights, aux), handed_back), metrics = descent.aux, descent.metrics
        parts.adopt(handed_back)
        if step.diagnostics:
            each = descent.grads if isinstance(descent.grads, tuple) else (descent.grads,)
            for name, grads in zip(names, each, strict=True):
                metrics |= _gradient_metrics(name, grads)
        weights = _with_params(weights, descent.params)
        return replace(self, weights=weights, optimizer=descent.state), aux, metrics

    def with_weights(self, weights: PyTree, optimizer: Optimizer) -> Self:
        """Where an entry changes, the target takes it too, and the optimizer forgets it."""
        forgotten = optimizer.forget(self.optimizer, params_of(self.weights), params_of(weights))
        target = self.target and jax.tree.map(
            lambda target, old, new: jnp.where(old != new, new, target),
            self.target,
            self.weights,
            weights,
        )
        return replace(self, weights=weights, target=target, optimizer=forgotten)

    def with_target_moved(self, rate: float | None) -> Self:
        """After Polyak averaging. What is not a float, such as a count, is copied."""
        if self.target is None or rate is None:
            return self

        def move(old: Array, new: Array) -> Array:
            is_float = jnp.issubdtype(old.dtype, jnp.floating)
            return rate * new + (1.0 - rate) * old if is_float else new

        return replace(self, target=jax.tree.map(move, self.target, self.weights))
