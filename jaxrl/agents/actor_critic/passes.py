"""How an update runs a network on the sources and on the destinations of a batch."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.weights import NetworkState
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


@dataclass(frozen=True)
class SeparatePasses:
    """The sources are learned from. The destinations have their own pass, in `TARGET` mode.

    Attributes:
        network: That of the critics.
        fixed: Their state before the update, as a constant.
        batch: The transitions.
        actions: Encoded, at the sources and at the destinations.
        keys: For the online and the target network.
        subset: The critics that the destinations are wanted from; None for all.
    """

    network: Network
    fixed: NetworkState
    batch: Batch
    actions: tuple[Array, Array]
    keys: tuple[Array, Array]
    subset: Array | None = None

    @staticmethod
    def for_actor(batch: Batch) -> Batch:
        """The batch, with `sources` that run the actor in this way."""
        return batch

    def __call__(self, weights: Weights) -> CriticPass:
        """Run the critics, with the weights that the gradient is taken of."""
        target, key = self.fixed.target or self.fixed.weights, self.keys[1]
        later = self.batch.destinations(self.network, target, key)
        later = jnp.tile(later, (len(self.actions[1]) // len(later), 1))  # For several draws.
        after = self.network.read(target, later, Mode.TARGET, key, self.actions[1], self.subset)
        return replace(self._learning(weights, self.keys[0], self.batch.sources, 1), after=after)

    def _learning(self, weights: Weights, key: Array, run: Any, ends: int) -> CriticPass:
        """A pass in `LEARN` mode, in which `run` gives the features at one or both ends."""
        features = run(self.network, weights, Mode.LEARN, key)
        valid, action = jnp.tile(self.batch.valid, ends), jnp.concat(self.actions[:ends])
        outputs, head_stats = self.network.read_learning(weights, features.rows, valid, key, action)
        weights = replace(weights, batch_stats=features.batch_stats, head_stats=head_stats)
        by_end = jnp.split(outputs, ends)
        return CriticPass(by_end[0], by_end[-1], weights, features.sown_loss)


class JointPass(SeparatePasses):
    """Sources and destinations form one batch, and share its statistics (Bhatt et al., 2024).

    The bootstrap is the second half of that pass. If there is a target network, it is the second
    half of the same pass through that, which also uses the statistics of the batch.
    """

    @staticmethod
    def for_actor(batch: Batch) -> Batch:
        def sources(*arguments: Any) -> Features:
            return batch.both(*arguments).first(len(batch.valid))

        return replace(batch, sources=sources)

    def __call__(self, weights: Weights) -> CriticPass:
        online = self._learning(weights, self.keys[0], self.batch.both, 2)
        after = jax.lax.stop_gradient(online.after)
        if self.fixed.target is not None:
            after = self._learning(self.fixed.target, self.keys[1], self.batch.both, 2).after
        return replace(online, after=after if self.subset is None else after[..., self.subset, :])
