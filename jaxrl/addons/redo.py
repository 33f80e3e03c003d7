"""ReDo (Sokar et al., 2023): recycling the units that have gone dormant."""

import math
from dataclasses import replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.addons.wrapper import wrap
from jaxrl.errors import UsageError
from jaxrl.networks import Layer, Weights
from jaxrl.settings import share
from jaxrl.types import Agent, Metrics, PyTree, Rollout, Step, TimeStep

_STEPS_REMEMBERED = 256  # A rollout may be a single step, on which half of all ReLUs are silent.


def redo(
    agent: Any,
    period_steps: int,
    threshold: Annotated[
        float,
        share("A unit is dormant if its activation is at most this share of its layer's mean."),
    ] = 0.1,
) -> Agent:
    """Now and then, give each dormant unit fresh incoming weights and zero outgoing ones.

    A unit's score is its mean absolute activation on recent steps, divided by the mean of its
    layer. Only layers that have `readers` are recycled, which leaves out those of the output.

    Args:
        agent: An agent with `weights`, `with_weights` and `activations`.
        period_steps: The environment steps between recyclings.
        threshold: A unit is dormant if its score is at most this.

    Example:
        >>> agent = jaxrl.addons.redo(jaxrl.agents.dqn(env.spec), period_steps=4000)
    """

    def hidden_layers(state: PyTree, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        return {
            name: {path: layer for path, layer in layers.items() if layer.readers}
            for name, layers in agent.activations(state, rollout).items()
        }

    def activity(layers: PyTree, valid: Array) -> PyTree:
        def of_layer(layer: Layer) -> Array:
            each = jnp.abs(layer.values).reshape(*valid.shape, -1, layer.values.shape[-1]).mean(2)
            return jnp.where(valid[..., None], each, 0.0).sum((0, 1), jnp.float32)

        return jax.tree.map(of_layer, layers, is_leaf=lambda node: isinstance(node, Layer))

    def init(key: Array, state: PyTree, timestep: TimeStep) -> tuple[PyTree, PyTree]:
        memory = agent.initial_memory(len(timestep.first))
        acted = agent.act(key, agent.policy(state), memory, timestep, Step.final(), explore=True)
        blank = Rollout.blank(1, timestep, acted[0], acted[2], memory)
        own = activity(hidden_layers(state, blank), blank.valid)
        if not jax.tree.leaves(own):
            raise UsageError("ReDo found no hidden layer that it can recycle; leave it out")
        return state, own

    def learn(
        key: Array, state: PyTree, own: PyTree, rollout: Rollout, step: Step
    ) -> tuple[PyTree, PyTree, Metrics]:
        state, metrics = agent.learn(key, state, rollout, step)
        layers, decay = hidden_layers(state, rollout), math.exp(-step.size / _STEPS_REMEMBERED)
        own = jax.tree.map(lambda a, b: decay * a + b, own, activity(layers, rollout.valid))
        dormant = jax.tree.map(lambda x: (x <= threshold * x.mean()) & x.any(), own)

        def recycle(state: PyTree) -> PyTree:
            example = jax.tree.map(lambda x: x[0], rollout.timestep)
            fresh = agent.weights(agent.init(jax.random.fold_in(key, 2**28), example))
            recycled = {
                name: _recycled(weights, fresh[name], layers[name], dormant[name])
                for name, weights in agent.weights(state).items()
            }
            return agent.with_weights(state, recycled)

        is_due = step.crosses(period_steps) & (step.iteration + 1 < step.iterations)
        state = jax.lax.cond(is_due, recycle, lambda state: state, state)
        share = jnp.concatenate(jax.tree.leaves(dormant)).mean()
        return state, own, metrics | {"dormant_share": share}

    return wrap(agent, "redo", init=init, learn=learn)


def _recycled(
    weights: Weights, fresh: Weights, layers: dict[str, Layer], dormant: dict[str, Array]
) -> Weights:
    def of_array(keys: Any, array: Array, drawn: Array) -> Array:
        path = jax.tree_util.keystr(keys[:-1], simple=True, separator="/")
        if path in dormant:
            array = jnp.where(dormant[path], drawn, array)
        for source, layer in layers.items():
            if path in layer.readers and array.ndim > 1:  # The inputs are a kernel's axis -2.
                array = jnp.where(
                    jnp.resize(dormant[source], array.shape[-2:-1])[:, None], 0, array
                )
        return array

    return replace(weights, params=jax.tree.map_with_path(of_array, weights.params, fresh.params))
