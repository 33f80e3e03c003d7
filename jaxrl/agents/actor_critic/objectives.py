"""What the actor of an actor-critic descends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.parts.batch import Batch
from jaxrl.settings import About

Objective = Callable[[Batch, Array, Array, Array], Array]

_LEAST_VALUE_SIZE = 1e-8


def squared_distance(first: Array, second: Array) -> Array:
    """The mean over the elements of each sample, `[R, ...] -> [R]`."""
    return jnp.square(first - second).reshape(len(first), -1).mean(-1)


def climb(batch: Batch, value: Array, chosen: Array, taken: Array) -> Array:
    """The loss of each sample, `[R]`, for an actor that climbs the critics.

    Args:
        batch: The transitions.
        value: What the critics say of the actor's actions, `[R]`.
        chosen: Those actions, encoded.
        taken: The batch's own, encoded.
    """
    return -value


@dataclass(frozen=True)
class ClimbAndClone:
    """`(chosen - taken)^2 - alpha * Q / mean|Q|` (Fujimoto and Gu, 2021). The mean is constant."""

    alpha: Annotated[float, About("The weight of the critic against imitation.", at_least=0)] = 2.5

    def __call__(self, batch: Batch, value: Array, chosen: Array, taken: Array) -> Array:
        size = jnp.maximum(jax.lax.stop_gradient(batch.mean(jnp.abs(value))), _LEAST_VALUE_SIZE)
        return squared_distance(chosen, taken) - self.alpha * value / size
