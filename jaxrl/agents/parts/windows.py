"""The steps that follow each sample of a batch."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.parts.rewards import RewardsOf
from jaxrl.agents.parts.updates import or_zero
from jaxrl.networks.network import merge_time
from jaxrl.types import PyTree, Rollout, valid_transitions


def windows_of(
    rollout: Rollout, stacks: PyTree, rewards_of: RewardsOf, index: Array, horizon: int
) -> Rollout:
    """A rollout of `horizon` steps from each of some rows, `[horizon + 1, samples]`.

    Once a window leaves its episode or the rollout, no later step of it is `valid`, and all but
    the observations are 0 there.

    Args:
        rollout: T steps of B environments.
        stacks: The frame stacks of its rows, which become the windows' observations.
        rewards_of: Gives the rewards as the agent learns them.
        index: Places among its `T * B` transitions, `[samples]`.
        horizon: The steps in a window.
    """
    rows, (length, size) = rollout.timestep, rollout.valid.shape
    reward = jnp.pad(rewards_of(rows)[0], ((1, 0), (0, 0)))
    places = index[None] + size * jnp.arange(horizon + 1)[:, None]

    def take(tree: PyTree, places: Array) -> PyTree:
        return jax.tree.map(lambda x: jnp.take(x, places, 0, mode="clip"), merge_time(tree))

    rows = take(replace(rows, obs=stacks, reward=reward), places)
    valid = jnp.cumprod(valid_transitions(rows) & (places[:-1] < length * size), 0).astype(bool)
    arrived = jnp.concatenate([valid[:1], valid])
    reward, discount, info = jax.tree.map(
        lambda x: or_zero(x, arrived), (rows.reward.at[0].set(0), rows.discount, rows.info)
    )
    first = jnp.concatenate([rows.first[:1], ~valid])
    taken = take((rollout.action, rollout.extras), places[:-1])
    action, extras = jax.tree.map(lambda x: or_zero(x, valid).astype(x.dtype), taken)
    rows = replace(rows, reward=reward, discount=discount, first=first, info=info)
    return Rollout(timestep=rows, action=action, extras=extras)
