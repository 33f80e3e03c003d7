"""Epsilon-greedy exploration."""

from dataclasses import dataclass, replace
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import schedules
from jaxrl.cpu import random
from jaxrl.distributions import EpsilonGreedy
from jaxrl.settings import About, count, share
from jaxrl.types import Step


@dataclass(frozen=True)
class Epsilon:
    """The chance of a random action. It goes linearly from `start` to `end`, then stays."""

    start: Annotated[float, share("The share of steps that are random at the start.")] = 1.0
    end: Annotated[float, share("The share of steps that are random after the decay.")] = 0.05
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


@dataclass(frozen=True)
class Persistence:
    """ez-greedy (Dabney et al., 2021): a random action lasts n steps, with `P(n)` as `n**-power`.

    Such runs start just often enough that the share of random steps is still epsilon. One ends
    early with its episode, or when its action becomes illegal.
    """

    repeat: Annotated[int, count("The most steps that a random action is repeated.", 10**4)] = 1
    repeat_power: Annotated[
        float, About("The power by which longer repeats of a random action get rarer.", at_least=0)
    ] = 2.0

    def init(self, batch: int) -> Array | None:
        """Each environment's action and how many more steps it lasts, `[B, 2]`, if any can."""
        return jnp.zeros((batch, 2), jnp.int32) if self.repeat > 1 else None

    def __call__(
        self, key: Array, choice: EpsilonGreedy, held: Array | None, first: Array
    ) -> tuple[Array, Array, Array | None]:
        """An action for each row, the probabilities that it was drawn with, and what is held."""
        if held is None:
            return choice.sample(key), choice.probs, None
        lengths = jnp.arange(1.0, self.repeat + 1)
        chances = jax.nn.softmax(-self.repeat_power * jnp.log(lengths))
        mean, share = (chances * lengths).sum(), choice.epsilon
        starting = replace(choice, epsilon=share / (mean - share * (mean - 1)))

        key, action_key = random.split(key)
        to_start, to_last = jax.random.uniform(random.fused(key), (2, len(held)))
        starts = to_start < starting.epsilon
        action = replace(choice, epsilon=1.0 * starts).sample(action_key)
        more = starts * (to_last[:, None] > chances.cumsum()[None, :-1]).sum(-1)

        again = jax.nn.one_hot(held[:, 0], choice.values.shape[-1])
        goes_on = (held[:, 1] > 0) & ~first
        if choice.mask is not None:
            goes_on &= (again * choice.mask).any(-1)
        held = jnp.where(
            goes_on[:, None], held - jnp.array([[0, 1]]), jnp.stack([action, more], -1)
        )
        return held[:, 0], jnp.where(goes_on[:, None], again, starting.probs), held
