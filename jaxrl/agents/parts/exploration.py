"""Epsilon-greedy exploration."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxrl import schedules
from jaxrl.types import Step


@dataclass(frozen=True)
class Epsilon:
    """The chance of a random action. It goes linearly from `start` to `end`, then stays."""

    start: float
    end: float
    fraction: float

    def at(self, step: Step) -> Array:
        """Its value at a step."""
        return schedules.linear(step.fraction, self.start, self.end, self.fraction)


@dataclass(frozen=True)
class ExponentialEpsilon(Epsilon):
    """Its distance from `end` shrinks by a factor e in each `fraction` of the run.

    After the share `stop` of the run it is 0.
    """

    stop: float = 1.0

    def at(self, step: Step) -> Array:
        left = jnp.exp(-step.fraction / jnp.maximum(self.fraction, 1e-30))
        return jnp.where(step.fraction > self.stop, 0.0, self.end + (self.start - self.end) * left)
