"""Auxiliary losses: Flax modules that are trained beside an agent's own loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl import losses
from jaxrl.agents.parts.batch import Batch, Samples
from jaxrl.agents.parts.context import Encoders, horizon_of
from jaxrl.agents.parts.rewards import Rewards
from jaxrl.agents.parts.windows import windows_of
from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.networks.modes import Mode, apply, initialize, is_sown_loss, state_of
from jaxrl.networks.network import Features, Inputs, Network, Weights, merge_time
from jaxrl.settings import About
from jaxrl.types import Metrics, PyTree, Rollout, Step

AUXILIARY = "auxiliary"
# A network folds 0, 1 and 2 into the same key, for its torso, core and head.
_KEYS = {AUXILIARY: 3, "spr": 4}
_STATIC = {"static": True}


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
        latent: The torso's output before it is flattened and before any core, with its gradient.
        weight: The importance weights of prioritised replay, which are not applied for you.
        info: What the task reported after the action.
        extras: What `act` returned beside the action.
        step: How far training has come.
        window: If the module has a `horizon`, a `Rollout` of that many steps from each sample,
            `[horizon + 1, samples]`, with observations and rewards as above. Its `valid` stays
            false once a window has left its episode, or the rollout or sequence that it came from.
        encode: `(obs, target=False) -> [..., F]`, the torso's flattened output for any such
            observations. With `target` it is a constant, from the target network if there is one.
        project: `(features, target=False)`, what the head's first hidden layer makes of those,
            before its activation. Without such a layer, or with a core, it changes nothing.
    """

    obs: PyTree
    next_obs: PyTree
    next_features: Array
    action: Array
    reward: Array
    valid: Array
    features: Any = None
    latent: Any = None
    weight: Any = None
    info: Any = None
    extras: PyTree = None
    step: Any = None
    window: Any = None
    encode: Any = field(default=None, metadata=_STATIC)
    project: Any = field(default=None, metadata=_STATIC)


@dataclass(frozen=True)
class Auxiliary:
    """Trains modules from `Seen` to named losses. Without any it does nothing.

    Their variables live in the network's weights, under "auxiliary" and "spr".
    """

    module: Annotated[
        nn.Module | None,
        About("A Flax module from `jaxrl.parts.Seen` to named losses, each `[samples]`."),
    ] = None
    spr: nn.Module | None = None

    @property
    def modules(self) -> dict[str, nn.Module]:
        """Those that there are, by name."""
        both = {AUXILIARY: self.module, "spr": self.spr}
        return {name: module for name, module in both.items() if module is not None}

    def init(self, encoders: Encoders, blank: Rollout) -> Weights:
        """The online weights, with the modules' variables among them."""
        network, weights, key = encoders.network, encoders.online, encoders.key
        if not self.modules:
            return weights
        blank = jax.tree.map(lambda x: x[:, :1], replace(blank, memory=None))
        stacks = network.encoder.zeros(2, 1, network.encoder.frame_stack)
        inputs = Inputs(stacks, blank.timestep.first, network.initial_memory(1).core)
        taken = {"action": blank.action, "reward": jnp.zeros((1, 1)), "valid": blank.valid}
        seen = merge_time(self.of_rollout(network, weights, inputs, key, **taken))
        features = network.features(weights, inputs.sources(), Mode.TARGET, key)
        steps = partial(windows_of, blank, stacks, partial(Rewards().of, None), jnp.arange(1))
        seen = _completed(seen, features, jnp.ones(()), steps, encoders, Step.final())
        params, states = dict(weights.params), {}
        for name, module in self.modules.items():
            own_key, own = random.fold_in(key, _KEYS[name]), _shown(seen, module, steps, encoders)
            variables = initialize(module, own_key, own)[1]
            if any(map(is_sown_loss, variables)):
                raise UsageError("an auxiliary module must return its losses, and not sow them")
            params[name], states[name] = variables.get("params", {}), state_of(variables)
        states = {name: state for name, state in states.items() if state}
        return replace(weights, params=params, auxiliary_state=states or None)

    def of_batch(self, network: Network, weights: Weights, batch: Batch, key: Array) -> Seen | None:
        """What the modules see of a replayed batch, before the network is run on its sources."""
        if not self.modules:
            return None
        obs, next_obs = (network.encoder(weights.moments, stacks) for stacks in batch.stacks())
        return Seen(
            obs=obs,
            next_obs=next_obs,
            next_features=batch.destinations(network, weights, key),
            action=batch.action,
            reward=batch.reward,
            valid=batch.valid,
        )

    def of_rollout(
        self, network: Network, weights: Weights, inputs: Inputs, key: Array, **transitions: Array
    ) -> Seen | None:
        """The same for the inputs of T+1 rows and the `action`, `reward` and `valid` between."""
        if not self.modules:
            return None
        merged = (
            network.encoder(weights.moments, merge_time(inputs.stacks)),
            network.features(weights, inputs, Mode.TARGET, key).rows,
        )
        rows = jax.tree.map(lambda x: x.reshape(*inputs.first.shape, *x.shape[1:]), merged)
        next_obs, next_features = jax.tree.map(lambda x: x[1:], rows)
        obs = jax.tree.map(lambda x: x[:-1], rows[0])
        return Seen(obs=obs, next_obs=next_obs, next_features=next_features, **transitions)

    def losses(
        self,
        encoders: Encoders,
        seen: Seen | None,
        features: Features,
        samples: Samples,
        step: Step,
    ) -> tuple[Metrics, PyTree]:
        """The mean of each loss over the transitions that count, and the modules' new state."""
        weights, means = encoders.online, dict[str, Array]()
        if seen is None:
            return {}, weights.auxiliary_state
        states = dict(weights.auxiliary_state or {})
        seen = _completed(seen, features, samples.weight, samples.steps, encoders, step)
        for name, module in self.modules.items():
            each, state = apply(
                module,
                {"params": weights.params[name], "batch_stats": states.get(name, {})},
                _shown(seen, module, samples.steps, encoders),
                mode=Mode.LEARN,
                key=random.fold_in(encoders.key, _KEYS[name]),
                mask=seen.valid,
            )
            states |= {name: state} if state else {}
            means |= _means(each, seen.valid)
        return means, states or None


def sown_metric(loss: Array | float) -> Metrics:
    """The sum of the losses that a module sowed, under its name, if it sowed any."""
    return {} if isinstance(loss, float) else {"sown_loss": loss}


def _completed(
    seen: Any,
    features: Features,
    weight: Array,
    steps: Callable[[int], Rollout],
    encoders: Encoders,
    step: Step,
) -> Seen:
    first = steps(1)
    return replace(  # type: ignore[no-any-return]
        seen,
        features=features.rows,
        latent=features.latent,
        weight=jnp.broadcast_to(weight, seen.valid.shape),
        info=jax.tree.map(itemgetter(1), first.timestep.info),
        extras=jax.tree.map(itemgetter(0), first.extras),
        step=replace(step, batch_hooks=(), dataset=None),
        encode=partial(encoders.encode),
        project=partial(encoders.project),
    )


def _shown(seen: Seen, module: Any, steps: Callable[[int], Rollout], encoders: Encoders) -> Seen:
    horizon = horizon_of(module)
    return replace(seen, window=encoders.prepared(steps(horizon))) if horizon > 0 else seen


def _means(each: Any, valid: Array) -> Metrics:
    if not isinstance(each, Mapping):
        raise UsageError('an auxiliary module must return its losses by name: {"name": losses}')
    for name, values in each.items():
        if jnp.shape(values) != valid.shape:
            raise UsageError(
                f"the auxiliary loss {name} has shape {jnp.shape(values)}; return one loss for "
                f"each sample, shape {valid.shape}, and jaxrl will mask and average them"
            )
    return {name: losses.masked_mean(values, valid) for name, values in each.items()}


def with_auxiliary_metrics(metrics: Mapping[str, Any]) -> Metrics:
    """An agent's metrics, with those under "auxiliary" beside them. A name in use gets a prefix."""
    own = {name: value for name, value in metrics.items() if name != AUXILIARY}
    added = metrics[AUXILIARY].items()
    return own | {f"{AUXILIARY}_{name}" if name in own else name: value for name, value in added}
