"""What `--diagnostics` measures of an agent's networks."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.learner.folding import as_learned
from jaxrl.losses import masked_mean
from jaxrl.networks import Layer
from jaxrl.replay import Dataset
from jaxrl.types import PROBE, Metrics, PyTree, Rollout

_ROWS = 512
_DORMANT = 0.1  # Of a layer's mean activation, as in ReDo.
_RANK_SHARE = 0.99


@register_dataclass
@dataclass(frozen=True)
class Recent:
    """The latest rollouts, `[K]`, with about 512 rows between them, and which of them are there."""

    rollouts: Rollout
    filled: Array

    @staticmethod
    def empty(blank: Rollout) -> "Recent":
        """For rollouts like this one."""
        one = _trimmed(blank)
        count = -(-_ROWS // one.valid.size)
        rollouts = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), one)
        return Recent(rollouts, jnp.zeros(count, bool))

    @staticmethod
    def of_dataset(dataset: Dataset, memory: PyTree) -> "Recent":
        """A data set's first rows, from the `memory` of one environment."""
        whole = dataset.as_rollout()
        rows = jax.tree.map(lambda x: x[: _ROWS + 1], whole.timestep)
        one = Rollout(timestep=rows, action=whole.action[:_ROWS], memory=memory)
        return Recent(jax.tree.map(lambda x: x[None], one), jnp.ones(1, bool))

    def after(self, rollout: Rollout, iteration: Array) -> "Recent":
        """With this rollout in place of the oldest."""
        slot, new = iteration % len(self.filled), Recent(_trimmed(rollout), jnp.array(True))
        return jax.tree.map(lambda kept, x: kept.at[slot].set(x), self, new)  # type: ignore[no-any-return]


def _trimmed(rollout: Rollout) -> Rollout:
    envs = -(-_ROWS // len(rollout.action))
    rows, action = jax.tree.map(
        lambda x: x[:, :envs], (replace(rollout.timestep, info=None), rollout.action)
    )
    return Rollout(
        timestep=rows, action=action, memory=jax.tree.map(lambda x: x[:envs], rollout.memory)
    )


def layer_probes(agent: Any, state: PyTree, rollout: Rollout) -> Metrics:
    """A probe of each layer's activations on a rollout, in the order of the forward pass."""
    rollout = as_learned(agent, rollout)
    networks = agent.activations(state, rollout) if hasattr(agent, "activations") else {}
    layers = [(f"{name}/{path}", x) for name, own in networks.items() for path, x in own.items()]
    return {
        f"{PROBE}{rank}:the layer {path}": jnp.abs(layer.values).max()
        for rank, (path, layer) in enumerate(layers)
    }


def diagnose(agent: Any, state: PyTree, recent: Recent) -> Metrics:
    """Each network's weight norm, and its dormant share and feature rank on the recent rows.

    The dormant share is that of all its hidden units (Sokar et al., 2023). The rank is that of its
    last hidden layer: how many singular values make up 99% of their sum (Kumar et al., 2021).
    """
    if not hasattr(agent, "weights"):
        return {"weight_norm": optax.tree.norm(getattr(agent, "parameters", agent.policy)(state))}
    weights = agent.weights(state).items()
    metrics = {f"{name}_weight_norm": optax.tree.norm(own.params) for name, own in weights}
    if not hasattr(agent, "activations"):
        return metrics

    def hidden_layers(rollout: Rollout) -> dict[str, list[Array]]:
        networks = agent.activations(state, rollout).items()
        return {name: _hidden(layers) for name, layers in networks}

    recent = replace(recent, rollouts=jax.vmap(partial(as_learned, agent))(recent.rollouts))
    valid = (
        jax.vmap(lambda one: one.valid)(recent.rollouts) & recent.filled[:, None, None]
    ).ravel()
    for name, layers in jax.vmap(hidden_layers)(recent.rollouts).items():
        rows = [x.astype(jnp.float32).reshape(len(valid), -1, x.shape[-1]) for x in layers]
        activity = [jax.vmap(masked_mean, (1, None))(jnp.abs(x).mean(1), valid) for x in rows]
        dormant = jnp.concatenate([x <= _DORMANT * x.mean() for x in activity])
        metrics[f"{name}_dormant_share"] = dormant.mean()
        metrics[f"{name}_feature_rank"] = _rank(
            jnp.where(valid[:, None], rows[-1].reshape(len(valid), -1), 0)
        )
    return metrics


def _hidden(layers: dict[str, Layer]) -> list[Array]:
    return [one.values for one in layers.values() if one.readers] or [layers["features"].values]


def _rank(features: Array) -> Array:
    sums = jnp.linalg.svd(jnp.nan_to_num(features, posinf=0, neginf=0), compute_uv=False).cumsum()
    return (sums < _RANK_SHARE * sums[-1]).sum() + 1.0 * (sums[-1] > 0)
