"""Shrink-and-perturb resets (Ash and Adams, 2020), as BBF uses them (Schwarzer et al., 2023)."""

from dataclasses import replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.addons.wrapper import wrap
from jaxrl.networks import Weights
from jaxrl.settings import About, share
from jaxrl.types import Agent, Metrics, PyTree, Rollout, Step

_DRAWN_AFRESH = "head/", "spr/predictor/"
_KEY = 2**27


def resets(
    agent: Any,
    period_steps: int,
    shrink: Annotated[float, share("The share of the torso's weights that a reset keeps.")] = 0.5,
    recovery: Annotated[
        float, About("Make no reset with less than this many periods left.", at_least=0)
    ] = 0.5,
    targets_apart: Annotated[
        bool, About("Give the target networks random weights of their own at a reset.")
    ] = False,
) -> Agent:
    """Now and then, draw the heads afresh, and move the rest part of the way to a fresh draw.

    Outside the head and SPR's predictor, a weight becomes `shrink * weight + (1 - shrink) * fresh`.
    Replay and the normalisers are kept.

    Args:
        agent: An agent with `weights` and `with_weights`.
        period_steps: The environment steps between resets.
        shrink: The share of each other weight that is kept.
        recovery: No reset is made with less than this many periods left to recover in.
        targets_apart: Treat each target network likewise. Otherwise it copies the new weights.

    Example:
        >>> agent = jaxrl.addons.resets(jaxrl.agents.dqn(env.spec), period_steps=20_000)
    """

    def of_array(keys: Any, array: Array, drawn: Array) -> Array:
        path = jax.tree_util.keystr(keys, simple=True, separator="/")
        return drawn if path.startswith(_DRAWN_AFRESH) else shrink * array + (1 - shrink) * drawn

    def learn(
        key: Array, state: PyTree, own: None, rollout: Rollout, step: Step
    ) -> tuple[PyTree, None, Metrics]:
        state, metrics = agent.learn(key, state, rollout, step)

        def perturbed(networks: dict[str, Weights], draw: int) -> dict[str, Weights]:
            example = jax.tree.map(lambda x: x[0], rollout.timestep)
            fresh = agent.weights(agent.init(jax.random.fold_in(key, _KEY + draw), example))
            return {
                name: replace(
                    x, params=jax.tree.map_with_path(of_array, x.params, fresh[name].params)
                )
                for name, x in networks.items()
            }

        def reset(state: PyTree) -> PyTree:
            after = agent.with_weights(state, perturbed(agent.weights(state), 0))
            if targets_apart and hasattr(agent, "targets"):
                return agent.with_targets(after, perturbed(agent.targets(state), 1))
            return after

        is_due = step.crosses(period_steps) & (
            step.iteration < _latest(step, period_steps, recovery)
        )
        return jax.lax.cond(is_due, reset, lambda state: state, state), own, metrics

    return wrap(agent, "resets", learn=learn)


def _latest(step: Step, period_steps: int, recovery: float) -> Array:
    """The last iteration that may begin just after a reset."""
    return step.iterations - jnp.ceil(recovery * period_steps / step.size).astype(jnp.int32)


def step_of_last_reset(step: Step, period_steps: int, recovery: float) -> Array:
    """The environment step of the latest reset before this iteration, or 0. It is a float."""
    iteration = jnp.clip(_latest(step, period_steps, recovery), 0, step.iteration)
    return iteration.astype(jnp.float32) * step.size // period_steps * period_steps
