"""Epochs of minibatch updates over one rollout."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.parts.rewards import ReturnStatistics
from jaxrl.agents.parts.updates import repeat
from jaxrl.errors import UsageError
from jaxrl.networks.network import merge_time
from jaxrl.sharding import split_over_devices
from jaxrl.types import Metrics, PyTree, Rollout

_MOST_INDEX_BITS = 16


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class OnPolicyState:
    """Weights, their optimizer's state, reward statistics and, if it is kept, the last rollout."""

    weights: PyTree
    optimizer: PyTree
    returns: ReturnStatistics | None
    previous: Rollout | None = None


@dataclass(frozen=True)
class Epochs:
    """Each epoch deals the rollout afresh into equal minibatches; any remainder sits it out."""

    epochs: int = 1
    minibatches: int = 1

    def run(
        self,
        update: Callable[[PyTree, PyTree, PyTree, Array], tuple[PyTree, Metrics]],
        key: Array,
        state: PyTree,
        inputs: PyTree,
        rows: PyTree,
        ready: Array | None = None,
    ) -> tuple[PyTree, Metrics]:
        """Call `update(state, inputs, rows, key)` on each minibatch.

        Args:
            update: One gradient step.
            key: For dealing and for the updates.
            state: What the updates change.
            inputs: Network `Inputs`, `[T, B]`, or a pytree of them. If a core has a state, whole
                sequences are dealt; otherwise single rows are.
            rows: Whatever else the loss needs, `[T, B]`.
            ready: As in `repeat`.
        """
        by_network, structure = jax.tree.flatten(inputs, is_leaf=lambda x: hasattr(x, "stacks"))
        cores = [one.core for one in by_network]
        data = [replace(one, core=None) for one in by_network], rows
        minibatches = self.minibatches
        if jax.tree.leaves(cores):
            minibatches = min(minibatches, by_network[0].first.shape[1])
        else:
            data = jax.tree.map(lambda x: x[None], merge_time(data))
        deal_key, update_key = jax.random.split(key)
        hands = self._deal(deal_key, jax.tree.leaves(data)[0].shape[1], minibatches)

        def update_on(state: PyTree, dealt: tuple[Array, Array | None]) -> tuple[PyTree, Metrics]:
            key, hand = dealt
            (sequences, rows), states = _take(data, hand, axis=1), _take(cores, hand, axis=0)
            inputs = [replace(one, core=core) for one, core in zip(sequences, states, strict=True)]
            return update(state, jax.tree.unflatten(structure, inputs), rows, key)

        keys = jax.random.split(update_key, self.epochs * minibatches)
        return repeat(update_on, state, (keys, hands), ready)

    def _deal(self, key: Array, count: int, minibatches: int) -> Array | None:
        if minibatches == 1:
            return None
        if minibatches > count:
            raise UsageError(
                f"minibatches ({minibatches}) exceeds the {count} steps of a rollout; "
                "lower it, or raise num_envs or rollout_length"
            )
        size = count // minibatches
        orders = _shuffles(key, self.epochs, count)
        return orders[:, : minibatches * size].reshape(-1, size)


def _shuffles(key: Array, number: int, count: int) -> Array:
    """`[number, count]` permutations.

    Each index sits under random high bits, since XLA sorts one array several times faster than
    the pairs that `jax.random.permutation` sorts. Rare ties leave two neighbours in order.
    """
    index_bits = (count - 1).bit_length()
    if index_bits > _MOST_INDEX_BITS:
        keys = jax.random.split(key, number)
        return jax.vmap(lambda key: jax.random.permutation(key, count))(keys)
    high = jax.random.bits(key, (number, count), jnp.uint32) << index_bits
    packed = jax.lax.sort(high | jnp.arange(count, dtype=jnp.uint32)[None], is_stable=False)
    return (packed & (2**index_bits - 1)).astype(jnp.int32)


def _take(tree: PyTree, indices: Array | None, axis: int) -> PyTree:
    if indices is not None:
        tree = jax.tree.map(lambda x: jnp.take(x, indices, axis, mode="clip"), tree)
    return split_over_devices(tree, axis)
