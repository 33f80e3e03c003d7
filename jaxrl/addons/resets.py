"""Shrink-and-perturb resets (Ash and Adams, 2020), as BBF uses them (Schwarzer et al., 2023)."""

from dataclasses import replace
from typing import Annotated, Any

import jax
import optax
from jax import Array

from jaxrl.addons.wrapper import wrap
from jaxrl.networks import Weights
from jaxrl.settings import share
from jaxrl.types import Agent, Metrics, PyTree, Rollout, Step


def resets(
    agent: Any,
    period_steps: int,
    shrink: Annotated[float, share("The share of the torso's weights that a reset keeps.")] = 0.5,
) -> Agent:
    """Now and then, draw the heads afresh, and move the rest part of the way to a fresh draw.

    Outside the head a weight becomes `shrink * weight + (1 - shrink) * fresh`. Replay and the
    normalisers are kept. No reset is made with less than half a period left to recover in.

    Args:
        agent: An agent with `weights` and `with_weights`.
        period_steps: The environment steps between resets.
        shrink: The share of each weight outside the head that is kept.

    Example:
        >>> agent = jaxrl.addons.resets(jaxrl.agents.dqn(env.spec), period_steps=20_000)
    """

    def perturbed(weights: Weights, fresh: Weights) -> Weights:
        params = optax.incremental_update(weights.params, fresh.params, shrink)
        head = {"head": fresh.params["head"]} if "head" in fresh.params else {}
        return replace(weights, params=params | head)  # type: ignore[operator]

    def learn(
        key: Array, state: PyTree, own: None, rollout: Rollout, step: Step
    ) -> tuple[PyTree, None, Metrics]:
        state, metrics = agent.learn(key, state, rollout, step)

        def reset(state: PyTree) -> PyTree:
            example = jax.tree.map(lambda x: x[0], rollout.timestep)
            fresh = agent.weights(agent.init(jax.random.fold_in(key, 2**27), example))
            weights = agent.weights(state).items()
            return agent.with_weights(
                state, {name: perturbed(x, fresh[name]) for name, x in weights}
            )

        iterations_left = step.iterations - step.iteration - 1
        is_due = step.crosses(period_steps) & (iterations_left >= period_steps / (2 * step.size))
        return jax.lax.cond(is_due, reset, lambda state: state, state), own, metrics

    return wrap(agent, "resets", learn=learn)
