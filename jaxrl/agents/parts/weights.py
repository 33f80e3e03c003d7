"""Replacing an agent's weights from outside."""

from collections.abc import Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.errors import UsageError, unknown
from jaxrl.networks.activations import Layer
from jaxrl.networks.network import Weights
from jaxrl.sharding import varying
from jaxrl.types import PyTree, Rollout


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


def following(target: Weights | None, old: Weights, new: Weights) -> Weights | None:
    """A target network, with the new value of each entry that changed."""
    return target and jax.tree.map(lambda t, a, b: jnp.where(a != b, b, t), target, old, new)


def moved_towards(target: PyTree, weights: Weights, rate: float) -> PyTree:
    """A target network after Polyak averaging. What is not a float, such as a count, is copied."""

    def move(old: Array, new: Array) -> Array:
        return rate * new + (1.0 - rate) * old if jnp.issubdtype(old.dtype, jnp.floating) else new

    return jax.tree.map(move, target, weights)
