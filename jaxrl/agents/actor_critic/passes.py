"""How an update runs a network on the sources and on the destinations of a batch."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.actor_critic.state import NetworkState
from jaxrl.agents.parts.batch import Batch
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Features, Network, Weights


@dataclass(frozen=True)
class CriticPass:
    """The critics' outputs at the sources and at the destinations, and what else the pass gave.

    Attributes:
        weights: Those that were run, with their new batch statistics.
    """

    outputs: Array
    after: Array
    weights: Weights
    sown_loss: Array | float


def _learning(
    network: Network, weights: Weights, features: Features, valid: Array, key: Array, action: Array
) -> tuple[Array, Weights]:
    outputs, head_stats = network.read_learning(weights, features.rows, valid, key, action)
    return outputs, replace(weights, batch_stats=features.batch_stats, head_stats=head_stats)


@dataclass(frozen=True)
class SeparatePasses:
    """The sources are learned from. The destinations have their own pass, in `TARGET` mode."""

    def features(self, network: Network, weights: Weights, batch: Batch, key: Array) -> Features:
        """Those of the sources, for the actor's loss."""
        return batch.sources(network, weights, Mode.LEARN, key)

    def __call__(
        self,
        network: Network,
        weights: Weights,
        fixed: NetworkState,
        batch: Batch,
        actions: tuple[Array, Array],
        keys: tuple[Array, Array],
    ) -> CriticPass:
        """Run the critics.

        Args:
            network: Theirs.
            weights: Those that the gradient is taken of.
            fixed: Their state before the update, as a constant.
            batch: The transitions.
            actions: Encoded, at the sources and at the destinations.
            keys: For the online and the target network.
        """
        features = self.features(network, weights, batch, keys[0])
        outputs, weights = _learning(network, weights, features, batch.valid, keys[0], actions[0])
        target = fixed.target or fixed.weights
        later = batch.destinations(network, target, keys[1])
        after = network.read(target, later, Mode.TARGET, keys[1], actions[1])
        return CriticPass(outputs, after, weights, features.sown_loss)


@dataclass(frozen=True)
class JointPass:
    """Sources and destinations form one batch, and share its statistics (Bhatt et al., 2024).

    The bootstrap is the second half of that pass. If there is a target network, it is the second
    half of the same pass through that, which also uses the statistics of the batch.
    """

    def features(self, network: Network, weights: Weights, batch: Batch, key: Array) -> Features:
        features = batch.both(network, weights, Mode.LEARN, key)
        return replace(features, rows=features.rows[: len(batch.valid)])

    def __call__(
        self,
        network: Network,
        weights: Weights,
        fixed: NetworkState,
        batch: Batch,
        actions: tuple[Array, Array],
        keys: tuple[Array, Array],
    ) -> CriticPass:
        def run(weights: Weights, key: Array) -> CriticPass:
            features, valid = (
                batch.both(network, weights, Mode.LEARN, key),
                jnp.tile(batch.valid, 2),
            )
            both, weights = _learning(network, weights, features, valid, key, jnp.concat(actions))
            outputs, after = jnp.split(both, 2)
            return CriticPass(outputs, after, weights, features.sown_loss)

        online = run(weights, keys[0])
        if fixed.target is None:
            return replace(online, after=jax.lax.stop_gradient(online.after))
        return replace(online, after=run(fixed.target, keys[1]).after)
