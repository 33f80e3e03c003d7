"""What an actor descends, and one step down it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.actor_critic.passes import JointPass, SeparatePasses
from jaxrl.agents.actor_critic.state import NetworkState
from jaxrl.agents.parts.auxiliary import Auxiliary
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.optimizer import Descent, Optimizer
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Network
from jaxrl.types import PyTree, Step

_LEAST_VALUE_SIZE = 1e-8


def squared_distance(first: Array, second: Array) -> Array:
    """The mean over the elements of each sample, `[R, ...] -> [R]`."""
    return jnp.square(first - second).reshape(len(first), -1).mean(-1)


@dataclass(frozen=True)
class Climb:
    """The actor climbs the critics."""

    def __call__(self, batch: Batch, value: Array, chosen: Array, taken: Array) -> Array:
        """The loss of each sample, `[R]`.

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

    alpha: float

    def __call__(self, batch: Batch, value: Array, chosen: Array, taken: Array) -> Array:
        size = jnp.maximum(jax.lax.stop_gradient(batch.mean(jnp.abs(value))), _LEAST_VALUE_SIZE)
        return squared_distance(chosen, taken) - self.alpha * value / size


@dataclass(frozen=True)
class ActorTrainer:
    """Takes a gradient step of an actor's network, with its auxiliary losses."""

    network: Network
    passes: SeparatePasses | JointPass
    auxiliary: Auxiliary
    optimizer: Optimizer

    def __call__(
        self,
        loss_of: Callable[[Any], tuple[Array, PyTree]],
        actor: NetworkState,
        batch: Batch,
        key: Array,
        step: Step,
    ) -> tuple[NetworkState, Descent]:
        """Descend `loss_of(the head's output) -> (losses [R], anything)`.

        Returns:
            The new state, and the step, whose `aux` is that anything and the auxiliary losses.
        """
        seen = self.auxiliary.of_batch(self.network, actor.weights, batch, key)

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            weights = replace(actor.weights, params=params)
            features = self.passes.features(self.network, weights, batch, key)
            each, other = loss_of(self.network.read(weights, features.rows, Mode.LEARN, key))
            auxiliary = self.auxiliary.losses(weights, seen, features.rows, key)
            total = sum(auxiliary.values(), batch.mean(each) + features.sown_loss)
            return total, (features.batch_stats, (other, auxiliary))

        descent = self.optimizer.descend(loss, actor.weights.params, actor.optimizer, step)
        batch_stats, aux = descent.aux
        return actor.after(descent, batch_stats), replace(descent, aux=aux)
