"""Auxiliary losses: a user's Flax module, trained beside an agent's own loss."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from gymnasium.spaces import Box
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl import losses
from jaxrl.agents.parts.batch import Batch
from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.networks.modes import Mode, apply, initialize
from jaxrl.networks.network import Inputs, Network, Weights, merge_time
from jaxrl.settings import About
from jaxrl.types import EnvSpec, Metrics, PyTree

AUXILIARY = "auxiliary"
_KEY = 3  # A network folds 0, 1 and 2 into the same key, for its torso, core and head.


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Seen:
    """The transitions that an auxiliary loss is given, `[samples, ...]`.

    With `n_step` above 1, the next observation is up to that many steps on, and `reward` is the
    discounted sum of the rewards between.

    Attributes:
        obs: The observation as the torso takes it: stacked, one-hot and normalised, if it is.
        next_obs: The same for the state that the action led to.
        features: What the head reads, `[samples, F]`. Its gradient reaches the torso and the core.
        next_features: The same for the next state, as a constant.
        action: As the agent gave it.
        reward: As the agent learns it: clipped or scaled, if it is.
        valid: False for a reset between episodes. Such samples are left out of the mean for you,
            so only a loss that compares samples with each other needs it.
    """

    obs: PyTree
    next_obs: PyTree
    features: Any
    next_features: Array
    action: Array
    reward: Array
    valid: Array


@dataclass(frozen=True)
class Auxiliary:
    """Trains a module from `Seen` to named losses. Without a module it does nothing.

    The module's parameters live in the network's weights, under "auxiliary".
    """

    spec: EnvSpec
    module: Annotated[
        nn.Module | None,
        About("A Flax module from `jaxrl.parts.Seen` to named losses, each `[samples]`."),
    ] = None

    def init(self, key: Array, network: Network, weights: Weights) -> Weights:
        """The network's weights, with the module's parameters among them."""
        if self.module is None:
            return weights
        valid, space = jnp.ones((1, 1), bool), self.spec.action_space
        stacks = network.encoder.zeros(2, 1, network.encoder.frame_stack)
        inputs = Inputs(stacks, jnp.ones((2, 1), bool), network.initial_memory(1).core)
        dtype = "float32" if isinstance(space, Box) else "int32"
        action = jnp.zeros((1, 1, *(space.shape or ())), dtype)
        blank = {"action": action, "reward": jnp.zeros((1, 1)), "valid": valid}
        seen = merge_time(self.of_rollout(network, weights, inputs, key, **blank))
        seen = replace(seen, features=seen.next_features)
        _, variables = initialize(self.module, random.fold_in(key, _KEY), seen)
        if extra := sorted(variables.keys() - {"params"}):
            raise UsageError(f"an auxiliary loss may hold only parameters; remove its {extra[0]}")
        return replace(weights, params={**weights.params, AUXILIARY: variables.get("params", {})})

    def of_batch(self, network: Network, weights: Weights, batch: Batch, key: Array) -> Seen | None:
        """What the module sees of a replayed batch, less the features."""
        if self.module is None:
            return None
        obs, next_obs = (network.encoder(weights.moments, stacks) for stacks in batch.stacks())
        return Seen(
            obs=obs,
            next_obs=next_obs,
            features=None,
            next_features=batch.destinations(network, weights, key),
            action=batch.action,
            reward=batch.reward,
            valid=batch.valid,
        )

    def of_rollout(
        self, network: Network, weights: Weights, inputs: Inputs, key: Array, **transitions: Array
    ) -> Seen | None:
        """The same for the inputs of T+1 rows and the `action`, `reward` and `valid` between."""
        if self.module is None:
            return None
        merged = (
            network.encoder(weights.moments, merge_time(inputs.stacks)),
            network.features(weights, inputs, Mode.TARGET, key).rows,
        )
        rows = jax.tree.map(lambda x: x.reshape(*inputs.first.shape, *x.shape[1:]), merged)
        next_obs, next_features = jax.tree.map(lambda x: x[1:], rows)
        obs = jax.tree.map(lambda x: x[:-1], rows[0])
        return Seen(
            obs=obs, next_obs=next_obs, features=None, next_features=next_features, **transitions
        )

    def losses(self, weights: Weights, seen: Seen | None, features: Array, key: Array) -> Metrics:
        """The mean of each of the module's losses over the transitions that count."""
        if self.module is None or seen is None:
            return {}
        variables, seen = {"params": weights.params[AUXILIARY]}, replace(seen, features=features)
        each, _ = apply(
            self.module, variables, seen, mode=Mode.LEARN, key=random.fold_in(key, _KEY)
        )
        if not isinstance(each, Mapping):
            raise UsageError('an auxiliary module must return its losses by name: {"name": losses}')
        for name, values in each.items():
            if jnp.shape(values) != seen.valid.shape:
                raise UsageError(
                    f"the auxiliary loss {name} has shape {jnp.shape(values)}; return one loss for "
                    f"each sample, shape {seen.valid.shape}, and jaxrl will mask and average them"
                )
        return {name: losses.masked_mean(values, seen.valid) for name, values in each.items()}


def with_auxiliary_metrics(metrics: Mapping[str, Any]) -> Metrics:
    """An agent's metrics, with those under "auxiliary" beside them. A name in use gets a prefix."""
    own = {name: value for name, value in metrics.items() if name != AUXILIARY}
    added = metrics[AUXILIARY].items()
    return own | {f"{AUXILIARY}_{name}" if name in own else name: value for name, value in added}
