"""What an actor-critic keeps: between updates, and between the steps of an episode."""

from dataclasses import dataclass, replace

from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.parts.optimizer import Descent, Optimizer
from jaxrl.agents.parts.rewards import ReturnStatistics
from jaxrl.agents.parts.weights import following, moved_towards
from jaxrl.networks.network import Weights
from jaxrl.replay import ReplayState
from jaxrl.types import PyTree


@register_dataclass
@dataclass(frozen=True)
class NetworkState:
    """A network's weights, its target network if it has one, and their optimizer's state."""

    weights: Weights
    target: Weights | None
    optimizer: PyTree

    def after(self, descent: Descent, batch_stats: PyTree) -> "NetworkState":
        """After a gradient step, whose pass gave the torso these statistics."""
        weights = replace(self.weights, params=descent.params, batch_stats=batch_stats)
        return NetworkState(weights, self.target, descent.state)

    def with_weights(self, weights: Weights, optimizer: Optimizer) -> "NetworkState":
        """Where an entry changes, the target takes it too, and the optimizer forgets it."""
        forgotten = optimizer.forget(self.optimizer, self.weights.params, weights.params)
        return NetworkState(weights, following(self.target, self.weights, weights), forgotten)

    def with_target_moved(self, rate: float | None) -> "NetworkState":
        """With the target network moved towards the weights."""
        if self.target is None or rate is None:
            return self
        return replace(self, target=moved_towards(self.target, self.weights, rate))


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class ActorCriticState:
    """What an actor-critic trains.

    Attributes:
        log_gain: The log of what tuning has multiplied the first temperature by.
        value: The network of state values, which only `iql` has.
    """

    actor: NetworkState
    critic: NetworkState
    log_gain: Array
    gain_optimizer: PyTree
    returns: ReturnStatistics | None
    replay: ReplayState | None
    value: NetworkState | None = None


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class ActorMemory:
    """What acting carries to the next row, `[B]`. Whatever is not needed is None.

    Attributes:
        frames: The latest `frame_stack - 1` observations.
        core: The states of the actor's and the critic's memory cores, by those names.
        action: The latest action, which the cores read.
        noise: The exploration noise that is being held.
    """

    frames: PyTree
    core: PyTree
    action: Array | None
    noise: PyTree
