"""What the actor of an actor-critic descends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.parts.batch import Batch
from jaxrl.settings import About

_LEAST_VALUE_SIZE = 1e-8


@dataclass(frozen=True, kw_only=True)
class ActorPass:
    """The actor on the R states of a batch. Continuous actions are scaled to [-1, 1] here.

    Attributes:
        batch: The transitions.
        chosen: An action that the actor drew, or each Discrete one's probability.
        value: What the critics say of that choice, `[R]`. Its gradient reaches the actor.
        taken: The batch's own actions; Discrete ones are one-hot.
        policy: `(target=False)` gives the actor's distribution. With `target` it is a constant,
            from the target network if there is one.
        values: `(actions=None, target=False)` gives the critics' values of N continuous actions in
            each state, `[N, R, ...] -> [R, N]`, or of all the Discrete ones, `[R, A]`.
    """

    batch: Batch
    chosen: Array
    value: Array
    taken: Array
    policy: Callable[..., Any]
    values: Callable[..., Array]


class Objective(Protocol):
    """What an actor descends, besides being paid for its entropy."""

    def __call__(self, actor: ActorPass) -> Array:
        """The loss of each sample, `[R]`."""


def squared_distance(first: Array, second: Array) -> Array:
    """The mean over the elements of each sample, `[R, ...] -> [R]`."""
    return jnp.square(first - second).reshape(len(first), -1).mean(-1)


def climb(actor: ActorPass) -> Array:
    """The objective of an actor that climbs the critics."""
    return -actor.value


@dataclass(frozen=True)
class ClimbAndClone:
    """`(chosen - taken)^2 - alpha * Q / mean|Q|` (Fujimoto and Gu, 2021). The mean is constant."""

    alpha: Annotated[float, About("The weight of the critic against imitation.", at_least=0)] = 2.5

    def __call__(self, actor: ActorPass) -> Array:
        size = jax.lax.stop_gradient(actor.batch.mean(jnp.abs(actor.value)))
        climbing = self.alpha * actor.value / jnp.maximum(size, _LEAST_VALUE_SIZE)
        return squared_distance(actor.chosen, actor.taken) - climbing
