"""Critic models: what an ensemble's outputs, `[R, C, N]`, mean and how they are pooled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.q_learning.value_models import midpoints
from jaxrl.networks.torsos import MLP


class Ensemble(nn.Module):
    """C critics of N outputs, each its own `layers` on the features joined with the action."""

    layers: MLP
    critics: int
    outputs: int

    @nn.compact
    def __call__(self, features: Array, action: Array) -> Array:
        def critic(index: int) -> Array:
            layers = self.layers.copy(name=f"layers_{index}")
            return nn.Dense(self.outputs, name=f"output_{index}")(layers((features, action)))

        # Separate matrix products are faster on a CPU than one batched product.
        return jnp.stack([critic(index) for index in range(self.critics)], axis=1)


class Critic(Protocol):
    """Pools the outputs, `[R, C, N]`, of C critics on R samples, so as not to overestimate."""

    def atoms(self, outputs: Array) -> Array:
        """The equally likely returns that a target backs up, `[R, M]`."""

    def value(self, outputs: Array) -> Array:
        """What the actor maximises, `[R]`."""

    def fit(self, outputs: Array, targets: Array) -> Array:
        """The loss against targets, `[R, M]`, summed over the critics: `[R]`."""


@dataclass(frozen=True)
class Minimum:
    """Scalar critics, of which targets take the lowest (Fujimoto et al., 2018).

    The actor follows the lowest too, or with `first_guides` the first.
    """

    loss: Callable[[Array, Array], Array]
    first_guides: bool = False

    def atoms(self, outputs: Array) -> Array:
        return outputs.min(1)

    def value(self, outputs: Array) -> Array:
        return outputs[:, 0, 0] if self.first_guides else outputs[..., 0].min(1)

    def fit(self, outputs: Array, targets: Array) -> Array:
        return sum(self.loss(q, targets[:, 0]) for q in outputs[..., 0].T)  # type: ignore[return-value]


@dataclass(frozen=True)
class Truncated:
    """Quantile critics, whose pooled atoms lose their highest (Kuznetsov et al., 2020)."""

    loss: Callable[[Array, Array, Array], Array]
    dropped_per_critic: int

    def atoms(self, outputs: Array) -> Array:
        rows, critics, count = outputs.shape
        kept = critics * (count - self.dropped_per_critic)
        return -jax.lax.top_k(-outputs.reshape(rows, -1), kept)[0]

    def value(self, outputs: Array) -> Array:
        return outputs.mean((1, 2))

    def fit(self, outputs: Array, targets: Array) -> Array:
        rows, critics, count = outputs.shape
        taus = jnp.broadcast_to(jnp.tile(midpoints(count), critics), (rows, critics * count))
        return self.loss(outputs.reshape(rows, -1), taus, targets) / count
