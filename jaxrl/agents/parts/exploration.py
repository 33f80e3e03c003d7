"""Epsilon-greedy exploration."""

from dataclasses import dataclass
from typing import Annotated

import jax.numpy as jnp
from jax import Array

from jaxrl import schedules
from jaxrl.settings import count, share
from jaxrl.types import Step


@dataclass(frozen=True)
class Epsilon:
    """The chance of a random action. It goes linearly from `start` to `end`, then stays."""

    start: Annotated[float, share("The chance of a random action at the start.")] = 1.0
    end: Annotated[float, share("The chance of a random action after the decay.")] = 0.05
    fraction: Annotated[float, share("The share of the run over which epsilon decays.")] = 0.2

    def at(self, step: Step) -> Array:
        """Its value at a step."""
        return schedules.linear(step.fraction, self.start, self.end, self.fraction)


@dataclass(frozen=True, kw_only=True)
class TimedEpsilon(Epsilon):
    """Its decay follows the warm-up and takes a number of steps, whatever the budget."""

    warmup_steps: int
    steps: Annotated[int, count("How many steps epsilon decays over, after the warm-up.")] = 2001

    def at(self, step: Step) -> Array:
        since = jnp.maximum(step.iteration * float(step.size) - self.warmup_steps, 0)
        return schedules.linear(since, self.start, self.end, self.steps)


@dataclass(frozen=True)
class ExponentialEpsilon(Epsilon):
    """Its distance from `end` shrinks by a factor e in each `fraction` of the run."""

    stop: Annotated[float, share("The share of the run after which epsilon is 0.")] = 1.0

    def at(self, step: Step) -> Array:
        left = jnp.exp(-step.fraction / jnp.maximum(self.fraction, 1e-30))
        return jnp.where(step.fraction > self.stop, 0.0, self.end + (self.start - self.end) * left)
