"""The return, length and info of the episodes that end in a rollout."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.types import Metrics, Rollout

EPISODE = "episode_"


def add_exactly(total: Array, term: Array) -> Array:
    """Add to a sum that is held as its value and its rounding error, `[2, ...]` (Kahan, 1965).

    Plain float32 makes 100,958 of a million rewards of 0.1.
    """
    term = term + total[1]
    value = total[0] + term
    return jnp.stack([value, term - (value - total[0])])


def no_episodes(num_envs: int) -> Array:
    """Each environment's return and episode length so far, as `add_exactly` holds them."""
    return jnp.zeros((2, 2, num_envs), jnp.float32)


def count_episodes(so_far: Array, rollout: Rollout) -> tuple[Array, Metrics]:
    """The episodes under way after a rollout, and the means over those that ended in it."""
    valid = rollout.valid
    reward = jnp.where(valid, rollout.timestep.reward[1:], 0.0)
    ends = valid & rollout.timestep.last[1:]

    # Everything up to an environment's latest end belongs to episodes that are now finished.
    time = jnp.arange(len(valid))[:, None]
    is_finished = time <= jnp.where(ends, time, -1).max(0)
    gains = jnp.stack([reward, valid.astype(reward.dtype)])
    finished = jnp.where(is_finished[0], so_far[0], 0) + (gains * is_finished).sum(1)
    so_far = add_exactly(jnp.where(is_finished[0], 0, so_far), (gains * ~is_finished).sum(1))

    sums = dict(zip(("return", "length"), finished.sum(1), strict=True))
    if rollout.timestep.to_move is not None:  # What one side of self-play wins, the other loses.
        del sums["return"]
    for name, values in (rollout.timestep.info or {}).items():
        sums[name] = jnp.where(ends, values[1:], 0.0).sum()
    count = ends.sum(dtype=jnp.int32)
    unknown = jnp.inf if jax.config.values["jax_debug_nans"] else jnp.nan
    means = {
        EPISODE + name: jnp.where(count > 0, total / jnp.maximum(count, 1), unknown)
        for name, total in sums.items()
    }
    return so_far, {"episodes": count, "transitions": valid.sum(dtype=jnp.int32), **means}
