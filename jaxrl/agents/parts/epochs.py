"""Epochs of minibatch updates over one rollout."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.parts.rewards import ReturnStatistics
from jaxrl.agents.parts.updates import Update, repeat
from jaxrl.agents.parts.weights import NetworkState
from jaxrl.cpu import random
from jaxrl.cpu.permutations import permutations
from jaxrl.errors import UsageError
from jaxrl.networks.network import merge_time
from jaxrl.replay.kept import KeptIfRead
from jaxrl.settings import About, count
from jaxrl.sharding import split_over_devices
from jaxrl.types import Metrics, PyTree, Rollout

_KL_MARGIN = 1.5  # As in Spinning Up and Stable-Baselines3.


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class OnPolicyState(NetworkState):
    """The networks, reward statistics, the state of parts and, if it is kept, the last rollout."""

    returns: ReturnStatistics | None
    previous: Rollout | None = None
    previous_info: KeptIfRead | None = None
    parts: PyTree = None


@dataclass(frozen=True)
class Epochs:
    """Each epoch shuffles the rollout into equal minibatches, and leaves out any remainder.

    Attributes:
        group: This many neighbouring environments stay together, as the players of a team must.
    """

    epochs: Annotated[int, count("How many passes are made over each rollout.", 10_000)] = 1
    minibatches: Annotated[
        int, count("How many updates a pass makes. With memory, it is at most num_envs.")
    ] = 1
    target_kl: Annotated[
        float | None,
        About(
            "Stop updating on a rollout once the policy's KL divergence is 1.5 times this.", above=0
        ),
    ] = None
    group: int = 1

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
            key: For shuffling and for the updates.
            state: What the updates change.
            inputs: Network `Inputs`, `[T, B]`, or a pytree of them. If a core has a state, whole
                sequences are shuffled; otherwise single rows are.
            rows: Whatever else the loss needs, `[T, B]`.
            ready: As in `repeat`.
        """
        by_network, structure = jax.tree.flatten(inputs, is_leaf=lambda x: hasattr(x, "stacks"))
        cores = [one.core for one in by_network]
        data = [replace(one, core=None) for one in by_network], rows
        minibatches = self.minibatches
        if jax.tree.leaves(cores):
            minibatches = min(minibatches, by_network[0].first.shape[1] // self.group)
        else:
            data = jax.tree.map(lambda x: x[None], merge_time(data))
        shuffle_key, update_key = random.split(key)
        orders = self._minibatches(shuffle_key, jax.tree.leaves(data)[0].shape[1], minibatches)

        def update_on(state: PyTree, drawn: tuple[Array, Array | None]) -> tuple[PyTree, Metrics]:
            key, indices = drawn
            (sequences, rows), states = _take(data, indices, axis=1), _take(cores, indices, axis=0)
            inputs = [replace(one, core=core) for one, core in zip(sequences, states, strict=True)]
            return update(state, jax.tree.unflatten(structure, inputs), rows, key)

        keys = random.split(update_key, self.epochs * minibatches)
        if self.target_kl is None:
            return repeat(update_on, state, (keys, orders), ready)
        return _repeat_while_near(update_on, state, (keys, orders), ready, self.target_kl)

    def _minibatches(self, key: Array, count: int, minibatches: int) -> Array | None:
        if minibatches == 1:
            return None
        count //= self.group
        if minibatches > count:
            raise UsageError(
                f"minibatches ({minibatches}) exceeds the {count} steps of a rollout; "
                "lower it, or raise num_envs or rollout_length"
            )
        size = count // minibatches
        orders = permutations(key, self.epochs, count)
        orders = orders[:, : minibatches * size].reshape(-1, size)
        if self.group == 1:
            return orders
        return (self.group * orders[..., None] + jnp.arange(self.group)[None, None]).reshape(
            len(orders), -1
        )


def _repeat_while_near(
    update: Update, state: PyTree, inputs: PyTree, ready: Array | None, target_kl: float
) -> tuple[PyTree, Metrics]:
    """`repeat`, up to the first update that finds its "kl" too large. That one is only measured."""

    def guarded(carry: tuple[PyTree, Array], one: PyTree) -> tuple[PyTree, Metrics]:
        (state, is_near), (after, metrics) = carry, update(carry[0], one)
        stays_near = is_near & ~(metrics["kl"] > _KL_MARGIN * target_kl)
        metrics = jax.tree.map(lambda x: jnp.where(is_near, x, 0), metrics)
        state = optax.tree.where(stays_near, after, state)
        return (state, stays_near), metrics | {"measured": is_near, "made": stays_near}

    (state, _), metrics = repeat(guarded, (state, jnp.array(True)), inputs, ready)
    updates, measured, made = (metrics.pop(name) for name in ("updates", "measured", "made"))
    metrics = jax.tree.map(lambda x: x / jnp.where(measured > 0, measured, 1), metrics)
    return state, metrics | {"updates": jnp.round(made * updates).astype(jnp.int32)}


def _take(tree: PyTree, indices: Array | None, axis: int) -> PyTree:
    if indices is not None:
        tree = jax.tree.map(lambda x: jnp.take(x, indices, axis, mode="clip"), tree)
    return split_over_devices(tree, axis)
