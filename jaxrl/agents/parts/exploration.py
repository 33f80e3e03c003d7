"""Epsilon-greedy exploration."""

from dataclasses import dataclass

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
